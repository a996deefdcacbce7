"""Finding a text file's separator, header and first row, judging by its first lines."""

import csv
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from recbole_dancer.io.columns.headers import is_known_header, is_number_or_time
from recbole_dancer.io.columns.matching import Positions, match_header, match_without_header
from recbole_dancer.io.columns.request import ColumnRequest
from recbole_dancer.io.table import NoRowsError
from recbole_dancer.notices import logger

Row: TypeAlias = list[str]

# Those least likely to occur inside a value come first, and win a tie.
_SEPARATORS = ("\t", "::", ";", ",", "|", " ")
_UNIT_SEPARATOR = "\x1f"
# Later columns of a wide table may well have years or other numbers as their headers.
_HEADER_CELLS_WITHOUT_NUMBERS = 4


@dataclass(frozen=True)
class Layout:
    """Where the table lies in a text file, and how its lines are split."""

    separator: str
    n_skipped_lines: int  # These come before the first row, and include the header.
    width: int  # The number of fields in a row, up to the last that has a name.
    padded_width: int  # The number of fields with the unnamed ones at the end.
    positions: Positions
    # As in RecBole, such a file's rows may be ragged, its spaces count, and a quote may close in
    # the middle of a value.
    is_atomic_file: bool = False
    header: Sequence[str] = ()

    @property
    def allows_quotes(self) -> bool:
        """Say whether cells may be quoted. With a separator such as `::`, a quote is just text."""
        return len(self.separator) == 1

    @property
    def delimiter(self) -> str:
        """The one character that parsers split on. A control character stands in for `::`."""
        return self.separator if len(self.separator) == 1 else _UNIT_SEPARATOR


class _SeparatorScore(NamedTuple):
    """How well a separator fits a file. A higher tuple is better."""

    reveals_header: bool
    n_rows_of_same_width: float


def find_layout(lines: Sequence[str], request: ColumnRequest, source: str) -> Layout:
    """Return the layout that a file's first lines show, with the requested roles' positions."""
    if not any(line.strip() for line in lines):
        raise NoRowsError(f"{source} is empty. It needs rows of {' and '.join(request.required)}.")
    separator, rows = _split_by_best_separator(lines, request)
    start = _find_known_header(rows, request)
    has_header = start is not None
    if start is None:
        start = _find_first_table_row(rows) if _usual_width(rows) > 1 else 0
        has_header = _is_unfamiliar_header(rows[start], rows[start + 1 :], request)
    _announce_skipped_lines(rows[:start], source)

    first_row = rows[start]
    min_width = min(len(request.roles_by_position or ()), len(first_row))
    if has_header:
        width = max(_filled_width(first_row), min_width)
        positions = match_header(request, first_row[:width], source)
        return Layout(separator, start + 1, width, len(first_row), positions, header=first_row)
    width = max(_usual_width(rows[start:]), min_width)
    full_row = next((row for row in rows[start:] if _filled_width(row) == width), first_row)
    positions = match_without_header(request, full_row[:width], source)
    return Layout(separator, start, width, len(full_row), positions)


def _announce_skipped_lines(rows_above_table: Sequence[Row], source: str) -> None:
    """Log that the table has titles or comments above it, if it has."""
    n_lines_with_text = len([row for row in rows_above_table if any(row)])
    if n_lines_with_text:
        logger.info(
            "%s: the table starts at line %d, and the text above it is skipped (lines: %d).",
            source,
            len(rows_above_table) + 1,
            n_lines_with_text,
        )


def _split_by_best_separator(lines: Sequence[str], request: ColumnRequest) -> tuple[str, list[Row]]:
    """Return the separator that fits the lines best, and the lines as it splits them."""
    rows_by_separator = {
        separator: [_split_line(line, separator) for line in lines] for separator in _SEPARATORS
    }
    if request.required == ("item",) and not request.reads_extra_columns:
        del rows_by_separator[" "]  # In a list of ids, a space is part of an id.
    best = max(
        rows_by_separator,
        key=lambda separator: _score_separator(separator, rows_by_separator[separator], request),
    )
    return best, rows_by_separator[best]


def _split_line(line: str, separator: str) -> Row:
    """Return a line's cells without the spaces around them. A very long line is cut short."""
    line = line[: csv.field_size_limit()]
    if len(separator) > 1:
        cells = line.split(separator)
    else:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _score_separator(
    separator: str, rows: Sequence[Row], request: ColumnRequest
) -> _SeparatorScore:
    """Return how well a separator fits, given the rows that it splits the lines into."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    n_rows_of_same_width = max(widths.values(), default=0)
    if separator != " ":
        reveals_header = _find_known_header(rows, request) is not None
        return _SeparatorScore(reveals_header, n_rows_of_same_width)
    # Any prose has spaces in it, so they beat only a separator that splits no line at all.
    is_table = any(request.is_header(row) or any(map(is_number_or_time, row)) for row in rows)
    return _SeparatorScore(False, 0.5 if is_table and n_rows_of_same_width else 0)


def _filled_width(row: Row) -> int:
    """Return the number of cells up to the last one that is filled."""
    return max((position + 1 for position, cell in enumerate(row) if cell), default=0)


def _usual_width(rows: Sequence[Row]) -> int:
    """Return the number of fields in most rows, less any at the end that only one row fills."""
    length_counts = Counter(len(row) for row in rows if any(row))
    usual_length = max(length_counts, key=lambda length: (length_counts[length], length), default=0)
    cut_rows = [row[:usual_length] for row in rows]
    width_counts = Counter(_filled_width(row) for row in cut_rows if any(row))
    repeated_widths = [width for width, count in width_counts.items() if count > 1]
    return max(repeated_widths or width_counts, default=0)


def _find_known_header(rows: Sequence[Row], request: ColumnRequest) -> int | None:
    """Return the index of the first row that names the required roles, if no data precedes it.

    A header with data above it comes from files that were joined end to end.
    """
    for index, row in enumerate(rows):
        first_cells = row[:_HEADER_CELLS_WITHOUT_NUMBERS]
        if request.is_header(row) and not any(map(is_number_or_time, first_cells)):
            # Two cells above a header may be a note, such as "Exported, 2021-03-04".
            width = max(_filled_width(row), 3)
            full_rows_above = [
                above for above in rows[:index] if len(above) == width and all(above)
            ]
            has_data_above = any(is_number_or_time(above[-1]) for above in full_rows_above)
            return None if has_data_above else index
    return None


def _find_first_table_row(rows: Sequence[Row]) -> int:
    """Return the index of the first row that is not blank, a title or a comment."""
    for index, row in enumerate(rows):
        filled = [cell for cell in row if cell]
        is_comment = bool(filled) and filled[0].startswith("# ")
        if not is_comment and (len(filled) > 1 or any(map(is_number_or_time, filled))):
            return index
    return next((index for index, row in enumerate(rows) if any(row)), 0)


def _is_unfamiliar_header(row: Row, rows_below: Sequence[Row], request: ColumnRequest) -> bool:
    """Say whether the table's first row is a header, although it lacks some required name."""
    if len(row) == 1 or any(map(is_number_or_time, row)):
        return False
    if request.named_headers or any(map(is_known_header, row)):
        return True
    if len(row) == 2:
        # Two ids may both be words, so only a column of nothing but numbers gives a header away.
        columns = zip(*(below for below in rows_below if len(below) == 2), strict=True)
        return any(all(map(is_number_or_time, column)) for column in columns)
    return any(is_number_or_time(cell) for below in rows_below for cell in below)
