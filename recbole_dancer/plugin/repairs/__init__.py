"""Repairs to RecBole 1.2, applied in memory. docs/guide/recbole.md lists them."""
