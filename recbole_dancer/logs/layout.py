"""Where the table lies in a text file, judging by its first lines."""

import csv
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from recbole_dancer.errors import LogError
from recbole_dancer.logs.columns import Wanted, is_known_header, is_value

logger = logging.getLogger(__name__)

# MovieLens's "::" is swapped for this control character, since parsers split on one character.
DOUBLE_COLON = "\x1f"
# Those least likely to occur inside a value come first, and win a tie.
_SEPARATORS = ("\t", DOUBLE_COLON, ";", ",", "|", " ")


@dataclass(frozen=True)
class Layout:
    separator: str
    skip: int  # lines before the first row
    width: int  # fields in a row, up to the last that has a name
    padded_width: int  # with the unnamed ones after it
    positions: dict[str, int]  # by role

    @property
    def quoted(self) -> bool:
        return self.separator != DOUBLE_COLON


def find_layout(lines: Sequence[str], wanted: Wanted, source: str) -> Layout:
    if not any(line.strip() for line in lines):
        raise LogError(f"{source} is empty. It needs rows of {' and '.join(wanted.required)}.")
    splits = {separator: [_split(line, separator) for line in lines] for separator in _SEPARATORS}
    # Any title has spaces in it, so they are the last resort.
    separator = max(
        splits, key=lambda s: min(_evenness(splits[s]), 0.5 if s == " " else len(lines))
    )
    rows = splits[separator]
    start = next((i for i, row in enumerate(rows) if _names_columns(row, wanted)), None)
    has_header = start is not None
    if start is None:
        start = _first_table_row(rows)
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
        return Layout(separator, start + 1, width, len(first), positions)
    width = max(_usual_width(rows[start:]), min(len(wanted.positions or ()), len(first)))
    example = next((row for row in rows[start:] if _filled_width(row) == width), first)
    positions = wanted.without_header(example[:width], source)
    return Layout(separator, start, width, len(example), positions)


def _split(line: str, separator: str) -> list[str]:
    quoting = csv.QUOTE_NONE if separator == DOUBLE_COLON else csv.QUOTE_MINIMAL
    start = line[: csv.field_size_limit()]
    cells = next(csv.reader([start], delimiter=separator, quoting=quoting, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _evenness(rows: Sequence[list[str]]) -> int:
    """How many lines fall into one and the same number of fields, two or more."""
    return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)


def _filled_width(row: Sequence[str]) -> int:
    return max((i + 1 for i, cell in enumerate(row) if cell), default=0)


def _usual_width(rows: Sequence[list[str]]) -> int:
    widths = Counter(_filled_width(row) for row in rows if any(row))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _names_columns(row: Sequence[str], wanted: Wanted) -> bool:
    return wanted.is_header(row) and not any(map(is_value, row[:4]))


def _first_table_row(rows: Sequence[list[str]]) -> int:
    """The first that is neither blank nor a title or comment."""
    for i, row in enumerate(rows):
        filled = [cell for cell in row if cell]
        is_comment = bool(filled) and filled[0].startswith("# ")
        if not is_comment and (len(filled) > 1 or any(map(is_value, filled))):
            return i
    return next((i for i, row in enumerate(rows) if any(row)), 0)


def _is_unfamiliar_header(row: list[str], below: Sequence[list[str]], wanted: Wanted) -> bool:
    if any(map(is_value, row)):
        return False
    values_below = any(is_value(cell) for other in below for cell in other)
    if len(row) == 2 and not any(map(is_known_header, row)) and not wanted.named:
        # Two ids may both be words, so only a column of nothing but numbers gives a header away.
        columns = zip(*(other for other in below if len(other) == 2), strict=True)
        return any(all(map(is_value, column)) for column in columns)
    return values_below or bool(wanted.named) or any(map(is_known_header, row))
