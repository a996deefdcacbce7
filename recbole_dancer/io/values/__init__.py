"""Parsing the cells of one column as ids, numbers, times, event types or features."""
