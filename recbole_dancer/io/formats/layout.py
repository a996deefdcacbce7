"""Where the table lies in a text file, judging by its first lines."""

import csv
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from recbole_dancer.io.columns.headers import is_known_header, is_value
from recbole_dancer.io.columns.request import ColumnRequest
from recbole_dancer.io.table import NoRowsError
from recbole_dancer.notices import logger

# Those least likely to occur inside a value come first, and win a tie.
_SEPARATORS = ("\t", "::", ";", ",", "|", " ")


@dataclass(frozen=True)
class Layout:
    separator: str
    skip: int  # lines before the first row
    width: int  # fields in a row, up to the last that has a name
    padded_width: int  # with the unnamed ones after it
    positions: dict[str, int]  # by role
    as_recbole: bool = False  # rows may be ragged, spaces count, and a quote may close mid-value
    header: Sequence[str] = ()

    @property
    def quoted(self) -> bool:
        return len(self.separator) == 1

    @property
    def delimiter(self) -> str:
        """Parsers split on one character, so a control character stands in for several."""
        return self.separator if self.quoted else "\x1f"


def find_layout(lines: Sequence[str], wanted: ColumnRequest, source: str) -> Layout:
    if not any(line.strip() for line in lines):
        raise NoRowsError(f"{source} is empty. It needs rows of {' and '.join(wanted.required)}.")
    splits = {separator: [_split(line, separator) for line in lines] for separator in _SEPARATORS}
    if wanted.required == ("item",) and not wanted.others:
        del splits[" "]  # in a list of ids, a space is part of one
    separator = max(splits, key=lambda mark: _fit(mark, splits[mark], wanted))
    rows = splits[separator]
    start = _header_row(rows, wanted)
    has_header = start is not None
    if start is None:
        start = _first_table_row(rows) if _usual_width(rows) > 1 else 0
        has_header = _is_unfamiliar_header(rows[start], rows[start + 1 :], wanted)
    if titles := sum(any(row) for row in rows[:start]):
        logger.info(
            "%s: the table starts at line %d; lines of text above it: %d.",
            source,
            start + 1,
            titles,
        )

    first = rows[start]
    if has_header:
        width = max(_filled_width(first), min(len(wanted.positions or ()), len(first)))
        positions = wanted.in_header(first[:width], source)
        return Layout(separator, start + 1, width, len(first), positions, header=first)
    width = max(_usual_width(rows[start:]), min(len(wanted.positions or ()), len(first)))
    example = next((row for row in rows[start:] if _filled_width(row) == width), first)
    positions = wanted.without_header(example[:width], source)
    return Layout(separator, start, width, len(example), positions)


def _split(line: str, separator: str) -> list[str]:
    start = line[: csv.field_size_limit()]
    if len(separator) > 1:
        cells = start.split(separator)
    else:
        cells = next(csv.reader([start], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _fit(separator: str, rows: Sequence[list[str]], wanted: ColumnRequest) -> tuple[bool, float]:
    """Whether it uncovers a header, then how many lines it cuts into the same number of fields."""
    alike = max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)
    if separator == " ":  # any prose has spaces in it, so they only just beat no separator at all
        is_table = any(wanted.is_header(row) or any(map(is_value, row)) for row in rows)
        return False, 0.5 * (is_table and alike > 0)
    return _header_row(rows, wanted) is not None, alike


def _filled_width(row: Sequence[str]) -> int:
    return max((i + 1 for i, cell in enumerate(row) if cell), default=0)


def _usual_width(rows: Sequence[list[str]]) -> int:
    """The fields in most rows, without those at the end that hold only a stray value."""
    lengths = Counter(len(row) for row in rows if any(row))
    length = max(lengths, key=lambda n: (lengths[n], n), default=0)
    widths = Counter(_filled_width(row[:length]) for row in rows if any(row[:length]))
    return max(widths, key=lambda width: (widths[width] > 1, width), default=0)


def _header_row(rows: Sequence[list[str]], wanted: ColumnRequest) -> int | None:
    for i, row in enumerate(rows):
        if wanted.is_header(row) and not any(map(is_value, row[:4])):
            # A header with data above it comes from files joined end to end. That is no title.
            width = max(_filled_width(row), 3)
            full = [above for above in rows[:i] if len(above) == width and all(above)]
            return None if any(is_value(above[-1]) for above in full) else i
    return None


def _first_table_row(rows: Sequence[list[str]]) -> int:
    """The first that is neither blank nor a title or comment."""
    for i, row in enumerate(rows):
        filled = [cell for cell in row if cell]
        is_comment = bool(filled) and filled[0].startswith("# ")
        if not is_comment and (len(filled) > 1 or any(map(is_value, filled))):
            return i
    return next((i for i, row in enumerate(rows) if any(row)), 0)


def _is_unfamiliar_header(
    row: list[str], below: Sequence[list[str]], wanted: ColumnRequest
) -> bool:
    if any(map(is_value, row)) or len(row) == 1:
        return False
    values_below = any(is_value(cell) for other in below for cell in other)
    if len(row) == 2 and not any(map(is_known_header, row)) and not wanted.named:
        # Two ids may both be words, so only a column of nothing but numbers gives a header away.
        columns = zip(*(other for other in below if len(other) == 2), strict=True)
        return any(all(map(is_value, column)) for column in columns)
    return values_below or bool(wanted.named) or any(map(is_known_header, row))
