"""One reader for each file format and database. Each takes a `ColumnRequest` and gives a `Table`.

`files.py` detects a file's format, unpacks it, and calls the reader for that format.
"""
