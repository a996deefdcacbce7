"""Yes-or-no questions about a log and about models, each answered with its evidence."""
