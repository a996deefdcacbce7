"""Repairs to RecBole 1.2, applied in memory. docs/recbole.md lists them."""
