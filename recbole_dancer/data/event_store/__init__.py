"""The events of a fitted model, which can be appended to and read as of any time."""
