"""Cells as numbers, whichever marks they have for decimals and thousands."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_dancer.arrays import Floats, Mask
from recbole_dancer.io.table import Column, Table, matches
from recbole_dancer.notices import logger

CURRENCY = r"^\s*\p{Sc}|\p{Sc}\s*$"

# What R, databases and spreadsheets write for "no value". Among ids these are ordinary words.
_EMPTY = r"(?i)^\s*(|na|n/a|#n/a|<na>|nan|nat|null|none|\\N|0000-00-00( 00:00:00)?)\s*$"
_SPACE = "[\\pZ'\N{RIGHT SINGLE QUOTATION MARK}]"  # or the Swiss apostrophe
_EXPONENT = r"([eE][-+]?\d+)?"
# The numbers that can be written under each decimal mark. India groups as in 1,20,000.
_NUMBERS = {
    ".": rf"^[-+]?((\d+\.?\d*|\.\d+){_EXPONENT}"
    rf"|([1-9]\d{{0,2}}((,|{_SPACE})\d{{3}})+|[1-9]\d?(,\d\d)+,\d{{3}})(\.\d+)?)$",
    ",": rf"^[-+]?((\d+|\d*,\d+){_EXPONENT}|[1-9]\d{{0,2}}((\.|{_SPACE})\d{{3}})+(,\d+)?)$",
}
_AMBIGUOUS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
_SMALL_WHOLE_NUMBER = r"^[-+]?\d{1,3}$"
_OTHER_MARK = {".": ",", ",": "."}
_NUMERIC_ROLES = ("rating", "quantity", "propensity", "prediction", "rank", "event_value")


def is_empty(column: Column) -> Mask:
    empty = pc.is_null(column.values, nan_is_null=True).to_numpy()
    return empty | matches(column.values, _EMPTY) if column.is_text else empty


def unread_cells(column: Column, numbers: Floats) -> Mask:
    """The cells that gave no finite number although they are not empty."""
    rows = ~np.isfinite(numbers)
    if rows.any():
        rows[rows] = ~is_empty(column.holding(column.values.filter(rows)))
    return rows


def is_number(texts: pa.ChunkedArray) -> Mask:
    """Mark the texts that are a number under either decimal mark."""
    return matches(_tidied(texts), "|".join(_NUMBERS.values()))


def to_numbers(column: Column) -> Floats:
    """Return the cells as numbers, with NaN where a cell is none."""
    if pa.types.is_temporal(column.values.type):
        return np.full(len(column), np.nan)
    if not column.is_text or not _may_have_thousands_points(column.values):
        numbers = _plain_numbers(column.values)
        if numbers is not None:
            return numbers
    texts = _in_plain_form(column)
    return np.array(_floats(pc.if_else(matches(texts, _NUMBERS["."]), texts, None)))


def _plain_numbers(values: pa.ChunkedArray) -> Floats | None:
    """Convert a chunk at a time, to save memory. Return None if any cell needs more care."""
    numbers = np.empty(len(values))
    start = 0
    for chunk in values.chunks:
        try:
            numbers[start : start + len(chunk)] = _floats(chunk)
        except pa.ArrowInvalid:
            return None
        start += len(chunk)
    return numbers


def _floats(values: pa.Array | pa.ChunkedArray) -> Floats:
    return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _may_have_thousands_points(texts: pa.ChunkedArray) -> bool:
    """Say whether there are points, and each could stand before a group of thousands."""
    has_points = False
    for chunk in texts.chunks:
        with_point = chunk.filter(pc.match_substring(chunk, ".")).unique()
        if len(with_point):
            if not matches(pa.chunked_array([with_point]), _AMBIGUOUS).all():
                return False
            has_points = True
    return has_points


def _tidied(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.replace_substring(pc.utf8_trim_whitespace(texts), "\N{MINUS SIGN}", "-")


def _in_plain_form(column: Column) -> pa.ChunkedArray:
    """Return the texts with each number written as 1234.5, and any other cell as it is."""
    texts = _tidied(column.values)
    fits = {mark: matches(texts, pattern) for mark, pattern in _NUMBERS.items()}
    has_decimal_comma = fits[","] & ~fits["."]
    ambiguous = matches(texts, _AMBIGUOUS)
    if ambiguous.any() and _decimal_mark(column.holding(texts), fits, ambiguous) == ",":
        has_decimal_comma |= ambiguous
    for mark, rows in ((",", has_decimal_comma), (".", fits["."] & ~has_decimal_comma)):
        if rows.any():
            bare = pc.replace_substring_regex(texts, f"[{_OTHER_MARK[mark]}]|{_SPACE}", "")
            texts = pc.if_else(rows, pc.replace_substring(bare, ",", "."), texts)
    return texts


def _marks_shown(fits: Mapping[str, Mask]) -> set[str]:
    """Return each decimal mark that some cell needs, as 3,5 and 1.200.000 need the comma."""
    return {mark for mark in fits if (fits[mark] & ~fits[_OTHER_MARK[mark]]).any()}


def _decimal_mark(column: Column, fits: Mapping[str, Mask], ambiguous: Mask) -> str:
    """Return the decimal mark for cells such as 1.200, or refuse them if nothing shows it."""
    shown = _marks_shown(fits)
    if len(shown) == 1:
        return shown.pop()
    mark = "," if matches(column.values.filter(ambiguous), ",").any() else "."
    has_both_marks = shown or not matches(column.values.filter(ambiguous), f"[{mark}]").all()
    if not has_both_marks:
        if _is_decimal(column, mark, ambiguous):
            return mark
        if _is_between_thousands(column, mark):
            logger.info("%s is read as a number of thousands.", column.describe_first(ambiguous))
            return _OTHER_MARK[mark]
    name = "comma" if mark == "," else "point"
    column.refuse(
        ambiguous & matches(column.values, f"[{mark}]"),
        f"may have a decimal or a thousands {name}. Write thousands with no mark, as in 1200, "
        "and decimals as in 1.2.",
    )
    return mark


def _is_decimal(column: Column, mark: str, ambiguous: Mask) -> bool:
    """Say whether this is the file's decimal mark, or else the usual one for its separator."""
    if column.decimal_mark:
        return mark == column.decimal_mark
    usual_mark = "," if column.has_semicolons else "."
    # A program that writes 2 without decimals would write 1.2, and not 1.200.
    ends_in_zero = matches(column.values.filter(ambiguous), "0$").any()
    return mark == usual_mark and not (ends_in_zero and _has_small_whole_numbers(column))


def _is_between_thousands(column: Column, mark: str) -> bool:
    """Say whether at least two things point to that."""
    signs = [
        column.decimal_mark == _OTHER_MARK[mark],
        column.has_semicolons and mark == ".",
        _has_small_whole_numbers(column),
    ]
    return sum(signs) >= 2


def _has_small_whole_numbers(column: Column) -> bool:
    return bool(matches(column.values, _SMALL_WHOLE_NUMBER).any())


def decimal_mark_of_file(columns: Mapping[str, pa.ChunkedArray]) -> str | None:
    """Return the decimal mark that the first block of a file's numeric columns shows, if any."""
    shown: set[str] = set()
    for role, values in columns.items():
        if role in ("user", "item", "title") or values.type != pa.string() or not values.chunks:
            continue
        distinct = pa.chunked_array([values.chunks[0].unique()])
        texts = _tidied(pc.replace_substring_regex(distinct, CURRENCY, ""))
        fits = {mark: matches(texts, pattern) for mark, pattern in _NUMBERS.items()}
        if (fits["."] | fits[","] | matches(texts.fill_null(""), _EMPTY)).all():
            shown |= _marks_shown(fits)
    return shown.pop() if len(shown) == 1 else None


def with_shared_marks(parts: list[Table]) -> list[Table]:
    """Prepare the parts of one log to be joined, so that each number keeps its meaning."""
    firsts = [next(iter(part.values())) for part in parts]
    marks = {column.decimal_mark for column in firsts} - {None}
    if len(marks) <= 1 and len({column.has_semicolons for column in firsts}) == 1:
        mark = marks.pop() if marks else None
        return [
            {role: replace(column, decimal_mark=mark) for role, column in part.items()}
            for part in parts
        ]
    return [{role: _with_decimal_point(column) for role, column in part.items()} for part in parts]


def _with_decimal_point(column: Column) -> Column:
    if column.label not in _NUMERIC_ROLES:
        return replace(column, decimal_mark=None)
    values = _in_plain_form(column) if column.is_text else column.values
    return replace(column, values=values, decimal_mark=".", has_semicolons=False)
