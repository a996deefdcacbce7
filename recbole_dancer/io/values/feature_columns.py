"""What one column of a catalogue holds: numbers, categories or text."""

import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recbole_dancer.arrays import Floats, Ints, Mask, Texts
from recbole_dancer.data.features import Feature, FeatureType, split_words
from recbole_dancer.io.table import Column
from recbole_dancer.io.values.ids import as_texts, lookalikes
from recbole_dancer.io.values.numbers import CURRENCY, is_empty, is_number, to_numbers
from recbole_dancer.notices import logger

RECBOLE_TYPE = re.compile(r":(token|float)(_seq)?$")

_CODE = re.compile(r"((?i:(^|[\W_])(id|code))|Id|ID|Code|(?i:zip|post)code)\s*$")
_KINDS = re.compile(
    r"(?i)^(?!(n|no|num|number|count|total)[\W_])(.*[\W_])?(tag|categor(y|ie)|genre|type|brand|department)s?\s*$"
)
_CELLS_PER_SLIP = 10  # In a column of numbers, one cell in so many may be something else.
_PROSE_WORDS, _PROSE_CELLS = 3, 1000  # words in a cell, on average over so many cells
_LISTED_BY_COMMAS = 0.2  # of the cells
_NO_CATEGORY = "(no genres listed)"


def to_feature(column: Column, kind: FeatureType | None = None) -> Feature:
    """Return a value for each row, of the kind that suits the column unless one is given."""
    texts = tidy_texts(column)
    empty = is_empty(column)
    declared = RECBOLE_TYPE.search(column.header or "")
    if declared and declared[0] == ":token_seq":
        return Feature("category", [text.split() for text in texts])
    is_code = (declared and declared[1] == "token") or _CODE.search(column.header or "")
    is_code = is_code or (not declared and _KINDS.search(column.header or ""))
    if kind == "number" or (kind is None and not is_code and not empty.all()):
        bare = pc.replace_substring_regex(pa.chunked_array([texts], pa.string()), CURRENCY, "")
        unread = ~is_number(bare) & ~empty
        if kind or _holds_numbers(column, unread, int((~empty).sum())):
            # Numbers that were stored as such have no mark between thousands.
            numbers = to_numbers(column.holding(bare) if column.is_text else column)
            unread = ~np.isfinite(numbers) & ~empty
            if unread.any():
                logger.warning(
                    "%s is no number, and counts as unknown (rows like it: %d). Correct it.",
                    column.describe_first(unread),
                    unread.sum(),
                )
            return Feature("number", listed(np.where(unread, np.nan, numbers)))
    filled = pd.Series(texts[~empty], dtype=object)
    with_bars = filled.str.contains("|", regex=False)
    if kind is None and _is_prose(filled) and not with_bars.mean() > 0.1:
        return Feature("text", texts.tolist())
    has_commas = not with_bars.any() and filled.str.contains(",").mean() > _LISTED_BY_COMMAS
    has_commas |= bool(filled.str.fullmatch(r"\d+(, ?\d+)*").all())
    separator = "," if has_commas else "|"
    categories = [_categories(text, separator) for text in np.where(empty, "", texts)]
    _warn_of_lookalikes(categories, column)
    return Feature("category", categories)


def tidy_texts(column: Column) -> Texts:
    """Return each cell so that texts which look the same are the same."""
    texts = (text.replace("\N{NO-BREAK SPACE}", " ") for text in as_texts(column))
    return np.array([unicodedata.normalize("NFC", text) for text in texts], object)


def _categories(text: str, separator: str) -> list[str]:
    names = map(str.strip, text.split(separator))
    return [name for name in names if name not in ("", _NO_CATEGORY)]


def _warn_of_lookalikes(categories: list[list[str]], column: Column) -> None:
    # Models and filters ignore case, so that is no difference here.
    spellings = {name.casefold(): name for cell in categories for name in cell}
    names = np.array(list(spellings.values()), object)
    pair = lookalikes(names)
    if pair:
        logger.warning(
            "The column %r has both %r and %r, which count as two categories. If they are one, "
            "spell them alike.",
            column.header,
            names[pair[0]],
            names[pair[1]],
        )


def _holds_numbers(column: Column, unread: Mask, n_filled: int) -> bool:
    """Say whether the cells that are no numbers are few enough to be slips."""
    n_unread = int(unread.sum())
    if 2 * n_unread >= n_filled:
        return False
    if n_unread <= max(1, n_filled // _CELLS_PER_SLIP):
        return True
    logger.warning(
        "%s is no number (rows like it: %d), so the column is not read as numbers. If it should "
        "be, correct or empty those cells.",
        column.describe_first(unread),
        n_unread,
    )
    return False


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
        max(len(text.split()), len(split_words(text)) / 3 * (not text.isascii())) for text in some
    ]
    return bool(np.mean(lengths) >= _PROSE_WORDS)
