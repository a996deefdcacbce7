"""Writing results: output folders, tables of rows, and JSON or YAML."""
