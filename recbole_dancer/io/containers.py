"""Files that may hold several tables: workbooks and zip archives."""

import csv
import io
from collections.abc import Sequence
from typing import IO
from zipfile import ZipFile

from recbole_dancer.errors import LogError, needing_extra
from recbole_dancer.io.columns import Wanted
from recbole_dancer.io.delimited import read_delimited
from recbole_dancer.io.table import NoRows, Table

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_MOST_DIGITS = 1e15  # a spreadsheet rounds longer numbers


def chosen_table(names: Sequence[str], wanted: Wanted, source: str, kind: str) -> str:
    """Return the table, sheet or file that the query names, or else the only one."""
    query = (wanted.query or "").strip()
    found = [name for name in names if not query or query.casefold() == name.casefold()]
    if not names:
        raise NoRows(f"{source} has no {kind} to read.")
    if len(found) != 1:
        listed = ", ".join(map(repr, names[:20])) + ", ..." * (len(names) > 20)
        raise LogError(f"{source} has the {kind}s {listed}. Name one with {wanted.query_option}.")
    return found[0]


def chosen_member(archive: ZipFile, wanted: Wanted, source: str) -> str:
    """Return the name of the archive's log. Notes, and what macOS adds, do not count."""
    members = {name: name.rpartition("/")[2] for name in archive.namelist()}
    skipped = (".", "_", "readme", "license", "licence")
    names = [
        name for name, last in members.items() if last and not last.lower().startswith(skipped)
    ]
    names = [name for name in names if members[name] == wanted.query] or names
    is_named = len(names) == 1 and members[names[0]] == wanted.query
    return names[0] if is_named else chosen_table(names, wanted, source, "file")


def read_workbook(file: IO[bytes], wanted: Wanted, source: str) -> Table:
    """Read a sheet as the text that it would be saved as, so that the rules for text apply."""
    with needing_extra("excel", "A workbook"):
        from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(file)
        sheets = {name: book.get_sheet_by_name(name) for name in book.sheet_names}
    except CalamineError as error:
        raise LogError(f"{source} cannot be read as a workbook: {error}") from None
    filled = [name for name, sheet in sheets.items() if sheet.height]
    name, text = chosen_table(filled, wanted, source, "sheet"), io.StringIO(newline=None)
    rows, margin = sheets[name].to_python(skip_empty_area=False), (sheets[name].start or (0, 0))[1]
    csv.writer(text, "excel-tab", lineterminator="\n").writerows(
        map(_as_text, row[margin:]) for row in rows
    )
    text.seek(0)
    return read_delimited(text, wanted, f"{source}, sheet {name!r}")


def _as_text(cell: object) -> str:
    """Write a number that may have lost digits in the form that the reader of ids refuses."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell)) if abs(cell) < _MOST_DIGITS else f"{cell:.14E}"
    return str(cell)
