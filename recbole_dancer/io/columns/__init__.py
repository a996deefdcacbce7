"""The columns."""
