"""Finding the columns: which column of a source has which role, such as "user" or "time"."""
