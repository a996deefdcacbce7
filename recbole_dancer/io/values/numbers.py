"""Parsing numbers, whichever marks they have for decimals and thousands.

Most cells show their decimal mark, as 3,5 and 1,200.5 do. A cell such as 1.200 is *ambiguous*. It
is read only if the rest of its column or file shows which mark it has.
"""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_dancer.arrays import Floats, Mask
from recbole_dancer.io.table import Column, matches
from recbole_dancer.notices import logger

_CURRENCY_SIGN = r"^\s*\p{Sc}|\p{Sc}\s*$"
# R, databases and spreadsheets write these for "no value". Among ids they are ordinary words.
_EMPTY_CELL = r"(?i)^\s*(|na|n/a|#n/a|<na>|nan|nat|null|none|\\N|0000-00-00( 00:00:00)?)\s*$"
# Thousands may also be set apart by any space, or by the Swiss apostrophe.
_GROUP_GAP = "[\\pZ'\N{RIGHT SINGLE QUOTATION MARK}]"
_EXPONENT = r"([eE][-+]?\d+)?"
# The numbers that can be written with each decimal mark. India groups digits as in 1,20,000.
_NUMBER_PATTERNS = {
    ".": rf"^[-+]?((\d+\.?\d*|\.\d+){_EXPONENT}"
    rf"|([1-9]\d{{0,2}}((,|{_GROUP_GAP})\d{{3}})+|[1-9]\d?(,\d\d)+,\d{{3}})(\.\d+)?)$",
    ",": rf"^[-+]?((\d+|\d*,\d+){_EXPONENT}|[1-9]\d{{0,2}}((\.|{_GROUP_GAP})\d{{3}})+(,\d+)?)$",
}
_AMBIGUOUS_NUMBER = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
_SMALL_INTEGER = r"^[-+]?\d{1,3}$"
_OTHER_MARK = {".": ",", ",": "."}
_MARK_NAMES = {".": "point", ",": "comma"}


def is_empty(column: Column) -> Mask:
    """Mark the cells that are null, NaN, blank, or a word for "no value" such as `NA`."""
    is_null = pc.is_null(column.values, nan_is_null=True).to_numpy()
    if not column.is_text:
        return is_null
    return is_null | matches(column.values, _EMPTY_CELL)


def is_unparsed(column: Column, numbers: Floats) -> Mask:
    """Mark the cells that are not empty, and whose entry in `numbers` is NaN or infinite."""
    has_failed = ~np.isfinite(numbers)
    if has_failed.any():
        failed_cells = column.with_values(column.values.filter(has_failed))
        has_failed[has_failed] = ~is_empty(failed_cells)
    return has_failed


def is_number(texts: pa.ChunkedArray) -> Mask:
    """Mark the texts that are a number under either decimal mark."""
    return matches(_trimmed_with_ascii_minus(texts), "|".join(_NUMBER_PATTERNS.values()))


def without_currency_signs(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.replace_substring_regex(texts, _CURRENCY_SIGN, "")


def parse_numbers(column: Column) -> Floats:
    """Return the cells as floats, with NaN for any cell that is no number."""
    if pa.types.is_temporal(column.values.type):
        return np.full(len(column), np.nan)
    if not column.is_text or not _may_have_thousands_points(column.values):
        numbers = _try_cast_to_floats(column.values)
        if numbers is not None:
            return numbers
    texts = standardized_numbers(column)
    only_numbers = pc.if_else(matches(texts, _NUMBER_PATTERNS["."]), texts, None)
    return np.array(_cast_to_floats(only_numbers))  # The copy is writable.


def _try_cast_to_floats(values: pa.ChunkedArray) -> Floats | None:
    """Cast the values a chunk at a time, to save memory. Return None if Arrow refuses a cell."""
    numbers = np.empty(len(values))
    start = 0
    for chunk in values.chunks:
        try:
            numbers[start : start + len(chunk)] = _cast_to_floats(chunk)
        except pa.ArrowInvalid:
            return None
        start += len(chunk)
    return numbers


def _cast_to_floats(values: pa.Array | pa.ChunkedArray) -> Floats:
    return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _may_have_thousands_points(texts: pa.ChunkedArray) -> bool:
    """Say whether some cells have a point, and all of those are ambiguous like 1.200."""
    has_points = False
    for chunk in texts.chunks:
        with_point = chunk.filter(pc.match_substring(chunk, ".")).unique()
        if len(with_point):
            if not matches(pa.chunked_array([with_point]), _AMBIGUOUS_NUMBER).all():
                return False
            has_points = True
    return has_points


def _trimmed_with_ascii_minus(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.replace_substring(pc.utf8_trim_whitespace(texts), "\N{MINUS SIGN}", "-")


def standardized_numbers(column: Column) -> pa.ChunkedArray:
    """Return a text column's cells with each number written as 1234.5. Others are only trimmed."""
    texts = _trimmed_with_ascii_minus(column.values)
    fits_mark = _fit_of_each_mark(texts)
    has_decimal_comma = fits_mark[","] & ~fits_mark["."]
    is_ambiguous = matches(texts, _AMBIGUOUS_NUMBER)
    if is_ambiguous.any():
        mark = _mark_of_ambiguous_cells(column.with_values(texts), fits_mark, is_ambiguous)
        if mark == ",":
            has_decimal_comma |= is_ambiguous
    has_decimal_point = fits_mark["."] & ~has_decimal_comma

    for mark, has_mark in ((",", has_decimal_comma), (".", has_decimal_point)):
        if has_mark.any():
            thousands_marks = f"[{_OTHER_MARK[mark]}]|{_GROUP_GAP}"
            ungrouped = pc.replace_substring_regex(texts, thousands_marks, "")
            texts = pc.if_else(has_mark, pc.replace_substring(ungrouped, ",", "."), texts)
    return texts


def _fit_of_each_mark(texts: pa.ChunkedArray) -> dict[str, Mask]:
    """For "." and for ",", mark the texts that are a number if that is the decimal mark."""
    return {mark: matches(texts, pattern) for mark, pattern in _NUMBER_PATTERNS.items()}


def _needed_marks(fits_mark: Mapping[str, Mask]) -> set[str]:
    """Return each decimal mark that some cell needs, as 3,5 and 1.200.000 need the comma."""
    return {
        mark for mark, fits in fits_mark.items() if (fits & ~fits_mark[_OTHER_MARK[mark]]).any()
    }


def _mark_of_ambiguous_cells(
    column: Column, fits_mark: Mapping[str, Mask], is_ambiguous: Mask
) -> str:
    """Return the decimal mark for cells such as 1.200, or refuse them if nothing shows it."""
    needed_marks = _needed_marks(fits_mark)
    if len(needed_marks) == 1:
        return needed_marks.pop()

    ambiguous_cells = column.values.filter(is_ambiguous)
    mark = "," if matches(ambiguous_cells, ",").any() else "."
    mixes_marks = bool(needed_marks) or not matches(ambiguous_cells, f"[{mark}]").all()
    if not mixes_marks:
        if _is_decimal_mark(mark, column, ambiguous_cells):
            return mark
        if _is_thousands_mark(mark, column):
            logger.info("%s is read as a number of thousands.", column.describe_first(is_ambiguous))
            return _OTHER_MARK[mark]
    column.refuse_any(
        is_ambiguous & matches(column.values, f"[{mark}]"),
        f"may have a decimal or a thousands {_MARK_NAMES[mark]}. Write thousands with no mark, "
        "as in 1200, and decimals as in 1.2.",
    )
    return mark


def _is_decimal_mark(mark: str, column: Column, ambiguous_cells: pa.ChunkedArray) -> bool:
    """Say whether this is the file's decimal mark, or else the usual one for its separator."""
    if column.decimal_mark:
        return mark == column.decimal_mark
    usual_mark = "," if column.has_semicolons else "."
    if mark != usual_mark:
        return False
    # A program that writes 2 without decimals would write 1.2, and not 1.200.
    has_final_zeros = matches(ambiguous_cells, "0$").any()
    return not (has_final_zeros and _has_small_integers(column))


def _is_thousands_mark(mark: str, column: Column) -> bool:
    """Say whether at least two signs show that this mark stands between thousands."""
    signs = [
        column.decimal_mark == _OTHER_MARK[mark],
        column.has_semicolons and mark == ".",
        _has_small_integers(column),
    ]
    return signs.count(True) >= 2


def _has_small_integers(column: Column) -> bool:
    return bool(matches(column.values, _SMALL_INTEGER).any())


def decimal_mark_of_file(values_by_role: Mapping[str, pa.ChunkedArray]) -> str | None:
    """Return the decimal mark that the first block of a file's numeric columns shows, if any."""
    needed_marks: set[str] = set()
    for role, values in values_by_role.items():
        if role in ("user", "item", "title") or values.type != pa.string() or not values.chunks:
            continue
        distinct = pa.chunked_array([values.chunks[0].unique()])
        texts = _trimmed_with_ascii_minus(without_currency_signs(distinct))
        fits_mark = _fit_of_each_mark(texts)
        is_empty_cell = matches(texts.fill_null(""), _EMPTY_CELL)
        is_numeric_column = (fits_mark["."] | fits_mark[","] | is_empty_cell).all()
        if is_numeric_column:
            needed_marks |= _needed_marks(fits_mark)
    return needed_marks.pop() if len(needed_marks) == 1 else None
