"""Parsing one column of item or user features as numbers, categories or text."""

import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from recbole_dancer.arrays import Floats, Ints, Mask, Texts
from recbole_dancer.data.features import Feature, FeatureType, split_words
from recbole_dancer.io.table import Column
from recbole_dancer.io.values.ids import find_lookalikes, trimmed_texts
from recbole_dancer.io.values.numbers import (
    is_empty,
    is_number,
    parse_numbers,
    without_currency_signs,
)
from recbole_dancer.notices import logger

# The type at the end of a header in RecBole's atomic files, as in `genre:token_seq`.
RECBOLE_TYPE = re.compile(r":(token|float)(_seq)?$")

# Under these headers, digits name categories. A header such as `num_tags` is a count.
_CODE_HEADER = re.compile(r"((?i:(^|[\W_])(id|code))|Id|ID|Code|(?i:zip|post)code)\s*$")
_CATEGORY_HEADER = re.compile(
    r"(?i)^(?!(n|no|num|number|count|total)[\W_])"
    r"(.*[\W_])?(tag|categor(y|ie)|genre|type|brand|department)s?\s*$"
)
_CELLS_PER_TYPO = 10  # In a column of numbers, one cell in so many may be something else.
_MIN_WORDS_IN_PROSE = 3  # This is the mean over a sample of cells.
_SAMPLED_CELLS = 1000
_TOKENS_PER_UNSPACED_WORD = 3  # `split_words` cuts Chinese or Thai into about so many per word.
# A separator counts if it is in more than this share of the cells.
_MIN_SHARE_WITH_BARS = 0.1
_MIN_SHARE_WITH_COMMAS = 0.2
_NO_CATEGORY = "(no genres listed)"  # MovieLens writes this.


def to_feature(column: Column, feature_type: FeatureType | None = None) -> Feature:
    """Return a feature with a value for each row. Its type is inferred unless one is given."""
    texts = normalized_texts(column)
    is_missing = is_empty(column)
    header = column.header or ""
    if header.endswith(":token_seq"):
        return Feature("category", [text.split() for text in texts])

    may_be_numbers = feature_type is None and not _names_categories(header) and not is_missing.all()
    if feature_type == "number" or may_be_numbers:
        amounts = without_currency_signs(pa.chunked_array([texts], pa.string()))
        if feature_type == "number" or _holds_numbers(column, amounts, is_missing):
            # Numbers that were stored as such have no mark between thousands.
            numeric_column = column.with_values(amounts) if column.is_text else column
            return _to_number_feature(column, parse_numbers(numeric_column), is_missing)

    filled = pd.Series(texts[~is_missing], dtype=object)
    has_bar = filled.str.contains("|", regex=False)
    lists_categories = has_bar.mean() > _MIN_SHARE_WITH_BARS
    if feature_type is None and _is_prose(filled) and not lists_categories:
        return Feature("text", texts.tolist())

    separator = _category_separator(filled, has_bars=bool(has_bar.any()))
    categories = [_split_categories(text, separator) for text in np.where(is_missing, "", texts)]
    _warn_of_lookalikes(categories, column)
    return Feature("category", categories)


def normalized_texts(column: Column) -> Texts:
    """Return each cell as trimmed text, with one form for accents and for spaces."""
    texts = (text.replace("\N{NO-BREAK SPACE}", " ") for text in trimmed_texts(column))
    return np.array([unicodedata.normalize("NFC", text) for text in texts], object)


def _names_categories(header: str) -> bool:
    """Say whether the header shows that the cells are categories, even if they are digits."""
    declared_type = RECBOLE_TYPE.search(header)
    if declared_type:
        return declared_type[1] == "token"
    return bool(_CODE_HEADER.search(header) or _CATEGORY_HEADER.search(header))


def _holds_numbers(column: Column, texts: pa.ChunkedArray, is_missing: Mask) -> bool:
    """Say whether the texts that are no numbers are few enough to be typos.

    If they are too many, but most texts are numbers, that gets a warning.
    """
    is_other = ~is_number(texts) & ~is_missing
    n_other = int(is_other.sum())
    n_filled = int((~is_missing).sum())
    if 2 * n_other >= n_filled:
        return False
    if n_other <= max(1, n_filled // _CELLS_PER_TYPO):
        return True
    logger.warning(
        "%s is not a number (rows like it: %d), so the column is not read as numbers. If it "
        "should be, correct or empty those cells.",
        column.describe_first(is_other),
        n_other,
    )
    return False


def _to_number_feature(column: Column, numbers: Floats, is_missing: Mask) -> Feature:
    """Return the column's parsed numbers as a feature, and warn of the cells that gave none."""
    is_typo = ~np.isfinite(numbers) & ~is_missing
    if is_typo.any():
        logger.warning(
            "%s is not a number, and counts as unknown (rows like it: %d). Correct it.",
            column.describe_first(is_typo),
            is_typo.sum(),
        )
    return Feature("number", nan_to_none(np.where(is_typo, np.nan, numbers)))


def _is_prose(cells: pd.Series) -> bool:
    """Say whether most cells are distinct, and have several words on average."""
    if cells.nunique() <= len(cells) / 2:
        return False
    sample = cells[:: len(cells) // _SAMPLED_CELLS + 1]
    return bool(np.mean([_count_words(text) for text in sample]) >= _MIN_WORDS_IN_PROSE)


def _count_words(text: str) -> float:
    """Estimate the number of words in a text, also in a script that has no spaces."""
    n_spaced_words = len(text.split())
    if text.isascii():
        return n_spaced_words
    return max(n_spaced_words, len(split_words(text)) / _TOKENS_PER_UNSPACED_WORD)


def _category_separator(cells: pd.Series, has_bars: bool) -> str:
    """Return "," if commas separate the categories in a cell, and otherwise "|"."""
    has_many_commas = not has_bars and cells.str.contains(",").mean() > _MIN_SHARE_WITH_COMMAS
    are_lists_of_codes = cells.str.fullmatch(r"\d+(, ?\d+)*").all()
    return "," if has_many_commas or are_lists_of_codes else "|"


def _split_categories(text: str, separator: str) -> list[str]:
    names = map(str.strip, text.split(separator))
    return [name for name in names if name not in ("", _NO_CATEGORY)]


def _warn_of_lookalikes(categories: list[list[str]], column: Column) -> None:
    """Warn if two categories differ only in the width of their letters or a final period."""
    # Models and filters ignore case, so that is no difference here.
    spellings = {name.casefold(): name for cell in categories for name in cell}
    names = np.array(list(spellings.values()), object)
    lookalikes = find_lookalikes(names)
    if lookalikes:
        earlier, later = lookalikes
        logger.warning(
            "The column %r has both %r and %r, which count as two categories. If they are one, "
            "spell them alike.",
            column.header,
            names[earlier],
            names[later],
        )


def merge_rows_by_id(feature: Feature, id_codes: Ints, n_ids: int) -> Feature:
    """Turn a value for each row into a value for each id, as a product's variants share an id.

    An id gets all the categories of its rows, their lowest number or date, or their first text.
    """
    merged: list[Any] = [None] * n_ids
    for code, value in zip(id_codes.tolist(), feature.values, strict=True):
        earlier = merged[code]
        if earlier in (None, ""):
            merged[code] = value
        elif feature.kind == "category":
            merged[code] = list(dict.fromkeys(earlier + value))
        elif feature.is_numeric and value is not None:
            merged[code] = min(earlier, value)
    return Feature(feature.kind, merged)


def nan_to_none(numbers: Floats) -> list[Any]:
    """Return the numbers as a list that JSON can hold, with None for NaN."""
    return [None if np.isnan(number) else number for number in numbers.tolist()]
