"""What one column of a catalogue holds: numbers, categories or text."""

import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.data.features import Feature, Kind
from recbole_dancer.data.words import words_of
from recbole_dancer.io.ids import as_texts
from recbole_dancer.io.numbers import is_empty, to_numbers
from recbole_dancer.io.table import Column, matches
from recbole_dancer.notices import logger

RECBOLE_TYPE = re.compile(r":(token|float)(_seq)?$")

_CODE = re.compile(r"((?i:(^|[\W_])(id|code))|Id|ID|Code|(?i:zip|post)code)\s*$")
_KINDS = re.compile(
    r"(?i)^(?!(n|no|num|number|count|total)[\W_])(.*[\W_])?(tag|categor(y|ie)|genre|type|brand|department)s?\s*$"
)
_CURRENCY = r"^\s*\p{Sc}|\p{Sc}\s*$"
_READABLE = 0.9  # of the cells of a column of numbers
_PROSE_WORDS, _PROSE_CELLS = 3, 1000  # words in a cell, on average over so many cells
_LISTED_BY_COMMAS = 0.2  # of the cells
_NO_CATEGORY = "(no genres listed)"


def to_feature(column: Column, kind: Kind | None = None) -> Feature:
    """Return a value for each row, of the kind that suits the column unless one is given."""
    texts, declared = as_texts(column), RECBOLE_TYPE.search(column.header or "")
    empty = is_empty(column)
    if declared and declared[0] == ":token_seq":
        return Feature("category", [text.split() for text in texts])
    is_code = (declared and declared[1] == "token") or _CODE.search(column.header or "")
    is_code = is_code or (not declared and _KINDS.search(column.header or ""))
    if kind == "number" or (kind is None and not is_code and not empty.all()):
        bare = pc.replace_substring_regex(pa.chunked_array([texts], pa.string()), _CURRENCY, "")
        numbers = to_numbers(column.holding(_without_thousands_points(bare, column)))
        unread = ~np.isfinite(numbers) & ~empty
        if kind or unread[~empty].mean() <= 1 - _READABLE:
            if unread.any():
                logger.warning(
                    "%s is no number, and counts as unknown (rows like it: %d). Correct it.",
                    *(column.describe_first(unread), unread.sum()),
                )
            return Feature("number", listed(np.where(unread, np.nan, numbers)))
    filled = pd.Series(texts[~empty], dtype=object)
    with_bars = filled.str.contains("|", regex=False)
    if kind is None and _is_prose(filled) and not with_bars.mean() > 0.1:
        return Feature("text", texts.tolist())
    has_commas = not with_bars.any() and filled.str.contains(",").mean() > _LISTED_BY_COMMAS
    has_commas |= bool(filled.str.fullmatch(r"\d+(, ?\d+)*").all())
    cells = (text.split("," if has_commas else "|") for text in np.where(empty, "", texts))
    parts = (map(str.strip, cell) for cell in cells)
    return Feature("category", [[p for p in own if p not in ("", _NO_CATEGORY)] for own in parts])


def merged(feature: Feature, codes: Ints, n_ids: int) -> Feature:
    """Return one value for each id from those of its rows, as of a product's variants.

    That is all of their categories, the lowest number or date, or the first text.
    """
    values: list[Any] = [None] * n_ids
    for code, value in zip(codes.tolist(), feature.values, strict=True):
        if code < 0:
            continue
        if (held := values[code]) in (None, ""):
            values[code] = value
        elif feature.kind == "category":
            values[code] = list(dict.fromkeys(held + value))
        elif feature.is_numeric and value is not None:
            values[code] = min(held, value)
    return Feature(feature.kind, values)


def listed(numbers: Floats) -> list[Any]:
    """Return the numbers as JSON holds them, with None for NaN."""
    return [None if np.isnan(number) else number for number in numbers.tolist()]


def _is_prose(cells: pd.Series) -> bool:
    if cells.nunique() <= len(cells) / 2:
        return False
    some = cells[:: len(cells) // _PROSE_CELLS + 1]
    # An unspaced script gives about three tokens for each word.
    lengths = [
        max(len(text.split()), len(words_of(text)) / 3 * (not text.isascii())) for text in some
    ]
    return bool(np.mean(lengths) >= _PROSE_WORDS)


def _without_thousands_points(texts: pa.ChunkedArray, column: Column) -> pa.ChunkedArray:
    """Where commas are decimal, 1.150 beside 95 is a thousand and more."""
    grouped = matches(texts, r"^\s*[1-9]\d{0,2}\.\d{3}\s*$")
    if column.decimal_comma and grouped.any() and (matches(texts, r"\.") == grouped).all():
        logger.info("%s is read with a point between thousands.", column.describe_first(grouped))
        return pc.replace_substring(texts, ".", "")
    return texts
