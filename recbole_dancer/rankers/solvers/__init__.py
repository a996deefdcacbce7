"""The numerical routines behind the rankers."""
