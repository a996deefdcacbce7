"""Readers for each file format and database. All of them return a `Table`."""
