"""Reading workbooks. A sheet is converted to delimited text, and read by the rules for text."""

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
from recbole_dancer.io.formats.delimited import read_delimited
from recbole_dancer.io.table import Table
from recbole_dancer.notices import logger

# A row's number, from 1, and the text of each of its filled cells, by column from 0.
Row: TypeAlias = tuple[int, dict[int, str]]
# A function that yields those rows of a sheet that have a filled cell.
Sheet: TypeAlias = Callable[[], Iterator[Row]]

_STRICT_NAMESPACE = b"purl.oclc.org/ooxml"  # openpyxl cannot read Strict Open XML.
_EXACT_INTEGER_LIMIT = 1e15  # A spreadsheet keeps 15 digits of a number.
# Number formats that show a code, such as 00000, 000\-0000 and "SKU"00000.
_CODE_FORMAT = re.compile(r'(?P<prefix>(?:"[^"]*"|\\.)*)(?P<digits>0(?:0|\\?-)*0)')


def is_workbook(archive: ZipFile) -> bool:
    """Say whether this zip is an Excel or OpenDocument workbook."""
    return not {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}.isdisjoint(archive.namelist())


def read_workbook(file: IO[bytes], request: ColumnRequest, source: str) -> Table:
    """Read the sheet that the query names, or else the only one that is not empty."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # It warns of unknown styles.
            sheets = _open_sheets(file)
            names = list(sheets)
            if not request.query:
                names = [name for name in names if next(sheets[name](), None)]
            name = request.choose_table(names, source, "sheet")
            rows = list(sheets[name]())
    except (DancerError, MemoryError):
        raise
    except Exception as error:  # A damaged workbook raises errors of many unrelated types.
        raise LogError(f"{source} cannot be read as a workbook: {error}") from None
    sheet_name = f"{source}, sheet {name!r}"
    table = read_delimited(_to_delimited_text(rows, sheet_name), request, sheet_name)
    # Numeric cells were written with a point, whatever mark the sheet's texts use.
    return {role: replace(column, decimal_mark=None) for role, column in table.items()}


def _open_sheets(file: IO[bytes]) -> dict[str, Sheet]:
    """Return a workbook's sheets by name, opened with the library that suits its format."""
    if is_zipfile(file):
        with ZipFile(file) as archive:
            names = archive.namelist()
            if "content.xml" in names:
                return _open_ods_sheets(archive)
            if "xl/workbook.xml" in names and _STRICT_NAMESPACE not in archive.read(
                "xl/workbook.xml"
            ):
                return _open_xlsx_sheets(file)
    return _open_calamine_sheets(file)


def _open_ods_sheets(archive: ZipFile) -> dict[str, Sheet]:
    """Return the sheets of an OpenDocument workbook, by name."""

    def rows_of(name: str) -> Iterator[Row]:
        for number, cells in sheets[name]:
            yield number, {column: _cell_to_text(value) for column, value in cells.items()}

    with archive.open("content.xml") as content:
        sheets = opendocument.read_sheets(content)
    return {name: partial(rows_of, name) for name in sheets}


def _open_xlsx_sheets(file: IO[bytes]) -> dict[str, Sheet]:
    """Return an .xlsx's sheets from openpyxl, which gives formats and stores no empty cell."""
    with needing_extra("excel", "A workbook"):
        from openpyxl import load_workbook

    def rows_of(sheet: Any) -> Iterator[Row]:
        """Yield the sheet's rows. A cell with an error, such as #N/A, counts as empty."""
        sheet.reset_dimensions()  # Otherwise every row is padded to the farthest cell's column.
        for number, cells in enumerate(sheet.iter_rows(), start=1):
            texts = {
                column: _cell_to_text(cell.value, cell.number_format)
                for column, cell in enumerate(cells)
                if cell.value not in (None, "") and cell.data_type != "e"
            }
            if texts:
                yield number, texts

    book = load_workbook(file, read_only=True, data_only=True, keep_links=False)
    return {sheet.title: partial(rows_of, sheet) for sheet in book.worksheets}


def _open_calamine_sheets(file: IO[bytes]) -> dict[str, Sheet]:
    """Return the sheets of an .xls, an .xlsb or a Strict Open XML workbook, from calamine."""
    with needing_extra("excel", "A workbook"):
        from python_calamine import CalamineWorkbook

    def rows_of(name: str) -> Iterator[Row]:
        sheet = book.get_sheet_by_name(name)
        if sheet.start is None:
            return
        for number, cells in enumerate(sheet.iter_rows(), start=1):
            if cells.count("") < len(cells):
                numbered = enumerate(cells, start=sheet.start[1])
                yield (
                    number,
                    {column: _cell_to_text(cell) for column, cell in numbered if cell != ""},
                )

    file.seek(0)
    book = CalamineWorkbook.from_filelike(file)
    return {name: partial(rows_of, name) for name in book.sheet_names}


def _cell_to_text(value: object, number_format: str | None = None) -> str:
    """Return a cell's value as text. A whole number keeps the zeros that its format shows."""
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    if isinstance(value, float) and not value.is_integer():
        return str(value)
    if abs(value) >= _EXACT_INTEGER_LIMIT:  # It may have lost digits. Ids of this form are refused.
        return f"{value:.14E}"
    code_format = _parse_code_format(number_format)
    if code_format is None or value < 0:
        return str(int(value))
    prefix, digit_pattern = code_format
    return prefix + _fill_digit_pattern(int(value), digit_pattern)


@lru_cache(maxsize=64)
def _parse_code_format(number_format: str | None) -> tuple[str, str] | None:
    """Return the prefix and the pattern of digits of a format such as `"SKU"000-00`, else None."""
    match = _CODE_FORMAT.fullmatch(number_format or "")
    if not match:
        return None
    prefix = re.sub(r'["\\]', "", match["prefix"])
    digit_pattern = match["digits"].replace("\\", "")
    return prefix, digit_pattern


def _fill_digit_pattern(number: int, pattern: str) -> str:
    """Return 42 as `00042` for the pattern `00000`, and as `00-42` for `00-00`."""
    digits = list(str(number).zfill(pattern.count("0")))
    backwards = [digits.pop() if symbol == "0" else symbol for symbol in reversed(pattern)]
    surplus_digits = "".join(digits)
    return surplus_digits + "".join(reversed(backwards))


def _to_delimited_text(rows: list[Row], sheet_name: str) -> io.StringIO:
    """Return the rows as tab-separated lines, each on the line that has its row's number.

    A lone cell far from the table adds no empty columns, and one below the table is left out.
    """
    n_cells_by_column = Counter(column for _, cells in rows for column in cells)
    max_cells = max(n_cells_by_column.values(), default=0)
    full_columns = [column for column, count in n_cells_by_column.items() if 2 * count > max_cells]
    last_full_column = max(full_columns, default=0)
    rows = _without_trailing_notes(rows, last_full_column, sheet_name)
    first_column = min(n_cells_by_column, default=0)
    columns = sorted({*range(first_column, last_full_column), *n_cells_by_column})

    text = io.StringIO(newline=None)
    writer = csv.writer(text, "excel-tab", lineterminator="\n")
    previous_number = 0
    for number, cells in rows:
        text.write("\n" * (number - previous_number - 1))
        writer.writerow([cells.get(column, "") for column in columns])
        previous_number = number
    text.seek(0)
    return text


def _without_trailing_notes(rows: list[Row], last_column: int, sheet_name: str) -> list[Row]:
    """Drop the last rows, with a warning, while all their cells lie to the right of the table."""
    n_kept = len(rows)
    while n_kept > 1:
        number, cells = rows[n_kept - 1]
        first_filled_column = min(cells)
        if first_filled_column <= last_column:
            break
        logger.warning(
            "%s: the cell %s%d lies outside the table, and is left out.",
            sheet_name,
            _column_letters(first_filled_column),
            number,
        )
        n_kept -= 1
    return rows[:n_kept]


def _column_letters(column: int) -> str:
    """Return a spreadsheet's name for a column: A for 0, and AA for 26."""
    n_cycles, letter_index = divmod(column, 26)
    prefix = _column_letters(n_cycles - 1) if n_cycles else ""
    return prefix + chr(ord("A") + letter_index)
