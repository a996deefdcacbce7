"""Cells as numbers."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_dancer.arrays import Floats, Mask
from recbole_dancer.io.table import Column, matches

# What R, databases and spreadsheets write for "no value". Among ids these are ordinary words.
_EMPTY = r"(?i)^\s*(|na|n/a|#n/a|<na>|nan|nat|null|none|\\N|0000-00-00( 00:00:00)?)\s*$"
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
# With two marks or more they can only stand between thousands.
_GROUPED = r"^-?\d{1,3}((,\d{3}){2,}|(\.\d{3}){2,}|([\pZ']\d{3})+)$"
# With two kinds of mark, the last is the decimal one.
_GROUPED_WITH_DECIMALS = {
    r"^-?\d{1,3}([,\pZ']\d{3})+\.\d+$": r"[,\pZ']",
    r"^-?\d{1,3}([.\pZ']\d{3})+,\d+$": r"[.\pZ']",
}
_WITH_COMMA = r"^[-+]?\d*,\d+([eE][-+]?\d+)?$"
_DECIMAL_OR_THOUSANDS = r"^[-+]?[1-9]\d{0,2},\d{3}$"
_POINT_OR_THOUSANDS = r"^-?[1-9]\d{0,2}\.\d{3}$"


def is_empty(column: Column) -> Mask:
    empty = pc.is_null(column.values, nan_is_null=True).to_numpy()
    return empty | matches(column.values, _EMPTY) if column.is_text else empty


def unread_cells(column: Column, numbers: Floats) -> Mask:
    """The cells that gave no finite number although they are not empty."""
    rows = ~np.isfinite(numbers)
    if rows.any():
        rows[rows] = ~is_empty(column.holding(column.values.filter(rows)))
    return rows


def to_numbers(column: Column) -> Floats:
    """NaN where a cell is no number."""
    if pa.types.is_timestamp(column.values.type):
        return np.full(len(column), np.nan)
    numbers = np.empty(len(column))
    start = 0
    for chunk in column.values.chunks:
        try:
            numbers[start : start + len(chunk)] = _floats(chunk)
        except pa.ArrowInvalid:
            return _from_untidy_text(column)
        start += len(chunk)
    return numbers


def _floats(values: pa.Array | pa.ChunkedArray) -> Floats:
    return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _from_untidy_text(column: Column) -> Floats:
    texts = pc.replace_substring(pc.utf8_trim_whitespace(column.values), "\N{MINUS SIGN}", "-")
    has_commas = matches(texts, _WITH_COMMA)
    grouped = matches(texts, _GROUPED)
    if (has_commas & ~matches(texts, _DECIMAL_OR_THOUSANDS)).any():  # then a point is no decimal
        grouped |= matches(texts, _POINT_OR_THOUSANDS)
    if grouped.any():
        texts = pc.if_else(grouped, pc.replace_substring_regex(texts, r"[^-\d]", ""), texts)
    for pattern, marks in _GROUPED_WITH_DECIMALS.items():
        if (grouped := matches(texts, pattern)).any():
            bare = pc.replace_substring_regex(texts, marks, "")
            texts = pc.if_else(grouped, pc.replace_substring(bare, ",", "."), texts)
    if (commas := matches(texts, _WITH_COMMA)).any():
        unclear = matches(texts, _DECIMAL_OR_THOUSANDS)
        if not column.decimal_comma and not (commas & ~unclear).any():
            column.refuse(unclear, "may have a decimal or a thousands comma. Write 1234 or 1.234.")
        texts = pc.replace_substring(texts, ",", ".")
    return np.array(_floats(pc.if_else(matches(texts, _NUMBER), texts, None)))
