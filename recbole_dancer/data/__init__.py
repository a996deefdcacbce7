"""A log, its ages and its splits, in memory."""
