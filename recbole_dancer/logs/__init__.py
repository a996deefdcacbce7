"""Reading a log, its ages and its splits."""
