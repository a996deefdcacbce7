"""Workbooks. A sheet is read as the text that it would be saved as, by the rules for text."""

import csv
import datetime
import io
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import IO, Any, TypeAlias
from zipfile import ZipFile, is_zipfile

from recbole_dancer.errors import DancerError, LogError, needing_extra
from recbole_dancer.io.columns.request import ColumnRequest
from recbole_dancer.io.formats import opendocument
from recbole_dancer.io.formats.containers import chosen_table
from recbole_dancer.io.formats.delimited import read_delimited
from recbole_dancer.io.table import Table
from recbole_dancer.notices import logger

# A row's number, from 1, and the text of each of its filled cells, by column from 0.
Row: TypeAlias = tuple[int, dict[int, str]]
Sheet: TypeAlias = Callable[[], Iterator[Row]]  # which yields the rows that have a filled cell

_STRICT = b"purl.oclc.org/ooxml"  # marks Strict Open XML, which openpyxl cannot read
_MOST_DIGITS = 1e15  # A spreadsheet rounds longer numbers.
# Number formats that show a code, such as 00000, 000\-0000 and "SKU"00000.
_CODE_FORMAT = re.compile(r'((?:"[^"]*"|\\.)*)(0(?:0|\\?-)*0)')


def is_workbook(archive: ZipFile) -> bool:
    """Say whether this zip is an Excel or OpenDocument workbook."""
    return not {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}.isdisjoint(archive.namelist())


def read_workbook(file: IO[bytes], wanted: ColumnRequest, source: str) -> Table:
    """Read the sheet that the query names, or else the only one that is not empty."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # of styles that it passes over
            sheets = _sheets_in(file)
            names = list(sheets)
            if not wanted.query:
                names = [name for name in names if next(sheets[name](), None)]
            name = chosen_table(names, wanted, source, "sheet")
            rows = list(sheets[name]())
    except (DancerError, MemoryError):
        raise
    except Exception as error:  # A damaged workbook raises errors of many unrelated types.
        raise LogError(f"{source} cannot be read as a workbook: {error}") from None
    place = f"{source}, sheet {name!r}"
    table = read_delimited(_as_delimited(rows, place), wanted, place)
    # Numeric cells were written with a point, whatever mark the sheet's texts use.
    return {role: replace(column, decimal_mark=None) for role, column in table.items()}


def _sheets_in(file: IO[bytes]) -> dict[str, Sheet]:
    if is_zipfile(file):
        with ZipFile(file) as archive:
            names = archive.namelist()
            if "content.xml" in names:
                return _ods_sheets(archive)
            if "xl/workbook.xml" in names and _STRICT not in archive.read("xl/workbook.xml"):
                return _xlsx_sheets(file)
    return _other_sheets(file)


def _ods_sheets(archive: ZipFile) -> dict[str, Sheet]:
    def rows_of(name: str) -> Iterator[Row]:
        for number, cells in sheets[name]:
            yield number, {column: _as_shown(value) for column, value in cells.items()}

    with archive.open("content.xml") as content:
        sheets = opendocument.read_sheets(content)
    return {name: partial(rows_of, name) for name in sheets}


def _xlsx_sheets(file: IO[bytes]) -> dict[str, Sheet]:
    """Open a workbook with openpyxl, which gives number formats and stores no empty cell."""
    with needing_extra("excel", "A workbook"):
        from openpyxl import load_workbook

    def rows_of(sheet: Any) -> Iterator[Row]:
        sheet.reset_dimensions()  # Otherwise every row is padded to the farthest cell's column.
        for number, cells in enumerate(sheet.iter_rows(), start=1):
            texts = {
                column: _as_shown(cell.value, cell.number_format)
                for column, cell in enumerate(cells)
                if cell.value not in (None, "") and cell.data_type != "e"
            }
            if texts:
                yield number, texts

    book = load_workbook(file, read_only=True, data_only=True, keep_links=False)
    return {sheet.title: partial(rows_of, sheet) for sheet in book.worksheets}


def _other_sheets(file: IO[bytes]) -> dict[str, Sheet]:
    """Open an .xls, an .xlsb or a Strict Open XML workbook with calamine."""
    with needing_extra("excel", "A workbook"):
        from python_calamine import CalamineWorkbook

    def rows_of(name: str) -> Iterator[Row]:
        sheet = book.get_sheet_by_name(name)
        if sheet.start is None:
            return
        for number, cells in enumerate(sheet.iter_rows(), start=1):
            if cells.count("") < len(cells):
                numbered = enumerate(cells, start=sheet.start[1])
                yield number, {column: _as_shown(cell) for column, cell in numbered if cell != ""}

    file.seek(0)
    book = CalamineWorkbook.from_filelike(file)
    return {name: partial(rows_of, name) for name in book.sheet_names}


def _as_shown(value: object, number_format: str | None = None) -> str:
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    is_whole = type(value) is int or (isinstance(value, float) and value.is_integer())
    if not (is_whole and isinstance(value, int | float)):
        return str(value)
    if abs(value) >= _MOST_DIGITS:  # It may have lost digits. Ids of this form are refused.
        return f"{value:.14E}"
    layout = _code_layout(number_format)
    return _as_code(int(value), *layout) if layout and value >= 0 else str(int(value))


@lru_cache(maxsize=64)
def _code_layout(number_format: str | None) -> tuple[str, str] | None:
    """Return the prefix and the places of the digits, if this format shows numbers as codes."""
    match = _CODE_FORMAT.fullmatch(number_format or "")
    if not match:
        return None
    return re.sub(r'["\\]', "", match[1]), match[2].replace("\\", "")


def _as_code(number: int, prefix: str, places: str) -> str:
    """Return 42 as `00042` for the places `00000`, and as `00-42` for `00-00`."""
    digits = list(str(number).zfill(places.count("0")))
    backwards = [digits.pop() if place == "0" else place for place in reversed(places)]
    return prefix + "".join(digits) + "".join(reversed(backwards))


def _as_delimited(rows: list[Row], place: str) -> io.StringIO:
    """Return the rows as lines with tabs, leaving out the empty area that a stray cell adds."""
    counts = Counter(column for _, cells in rows for column in cells)
    most = max(counts.values(), default=0)
    last_full = max((column for column in counts if 2 * counts[column] > most), default=0)
    while len(rows) > 1 and min(rows[-1][1]) > last_full:
        number, cells = rows.pop()
        logger.warning(
            "%s: the cell %s%d lies outside the table, and is left out.",
            place,
            _column_letters(min(cells)),
            number,
        )
    columns = sorted({*range(min(counts, default=0), last_full), *counts})
    text = io.StringIO(newline=None)
    writer = csv.writer(text, "excel-tab", lineterminator="\n")
    previous = 0
    for number, cells in rows:
        text.write("\n" * (number - previous - 1))
        writer.writerow([cells.get(column, "") for column in columns])
        previous = number
    text.seek(0)
    return text


def _column_letters(column: int) -> str:
    """Return A for 0, and AA for 26."""
    above, letter = divmod(column, 26)
    return (_column_letters(above - 1) if above else "") + chr(ord("A") + letter)
