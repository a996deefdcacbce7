"""Reading users' files, and writing results. docs/reference/input.md says what is accepted.

The reader never guesses silently. It reads what the file shows, says what it chose, and otherwise
refuses with a message that names the line and the remedy.

A file becomes a `Log` in these steps:

1. `sources.py` lists the parts of a source (files, folders, frames or databases) and reads each.
2. `formats/` opens a part by its format. It returns a `Table` (`table.py`), whose columns still
   hold the cells as they were stored and can say which line each row came from.
3. `columns/` tells the format which columns to read. It matches the header to the *roles* that a
   reader asks for, such as "user", "item" and "time". A `Table` is a dict from role to column.
4. `parts.py` joins the parts' tables into one.
5. `values/` parses a column's cells as ids, numbers, times or event types.
6. `readers/` has one reader for each input. `readers/log.py` drives the steps above, leaves out
   the rows that do not count, and returns the `Log`.

`data_source.py` reads all the inputs of one run, under the user's `ReadOptions` (`options.py`).
`loading/` then filters and splits the log, and `output/` writes the results.

The other modules handle inputs that take none of these steps: RecBole's atomic files, config
files, a user's own classes, and the download of MovieLens.
"""
