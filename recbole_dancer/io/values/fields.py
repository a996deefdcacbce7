"""Parsing ratings, clicks, propensities, quantities and release dates, each by its own rules."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_dancer.arrays import Floats
from recbole_dancer.io.options import ReadOptions
from recbole_dancer.io.table import Column
from recbole_dancer.io.values.numbers import is_unparsed, parse_numbers
from recbole_dancer.io.values.times import parse_release_times
from recbole_dancer.notices import logger

_MIN_PROPENSITY = 1e-30  # Weights are kept in single precision.
_NO_WORDS = ("0", "-1", "false", "no", "f", "n")
_YES_WORDS = ("1", "true", "yes", "t", "y")
_FLAG_VALUES = dict.fromkeys(_NO_WORDS, 0) | dict.fromkeys(_YES_WORDS, 1)


def are_flags(words: Iterable[str]) -> bool:
    """Say whether each of these lower-case words means yes or no."""
    return all(word in _FLAG_VALUES for word in words)


def is_yes(word: str) -> bool:
    """Say whether this lower-case word means yes."""
    return word in _YES_WORDS


def to_ratings(column: Column) -> Floats:
    """Return the ratings, with NaN for an empty cell. Refuse a cell that is no finite number."""
    ratings = parse_numbers(column)
    column.refuse_any(
        is_unparsed(column, ratings),
        "is not a finite number. Correct it, or choose another column with --rating-column or "
        "--columns.",
    )
    return ratings


def to_clicks(column: Column) -> Floats:
    """Return 1 for a yes or a number above 0, and 0 for a no, any other number or an empty cell."""
    values = parse_numbers(column)
    if column.is_text and np.isnan(values).any():
        words = pc.utf8_lower(pc.utf8_trim_whitespace(column.values))
        flag_index = pc.index_in(words, pa.array(list(_FLAG_VALUES))).fill_null(-1).to_numpy()
        flag_values = np.array(list(_FLAG_VALUES.values()))
        values = np.where(flag_index < 0, values, flag_values[flag_index])
    column.refuse_any(
        is_unparsed(column, values),
        "is neither a yes nor a no. Write 1 or 0, or pass --click-column none.",
    )
    return (values > 0).astype(float)


def to_propensities(column: Column) -> Floats:
    """Return the propensities, with NaN for an empty cell. Refuse any outside (0, 1]."""
    propensities = parse_numbers(column)
    column.refuse_any(
        is_unparsed(column, propensities) | (propensities <= 0) | (propensities > 1),
        "is not a probability. It must be above 0 and at most 1.",
    )
    column.refuse_any(
        propensities < _MIN_PROPENSITY, "is too small to divide by. Clip it, for example at 1e-6."
    )
    return propensities


def to_quantities(column: Column) -> Floats:
    """Return the quantities. An empty cell counts as 1, since an event such as a view has none."""
    quantities = parse_numbers(column)
    column.refuse_any(
        is_unparsed(column, quantities),
        "is not a finite number. Correct it, or pass --quantity-column none.",
    )
    return np.nan_to_num(quantities, nan=1)


def to_release_dates(column: Column, options: ReadOptions) -> Floats:
    """Return release dates as Unix seconds. A cell that is no date gives NaN and a warning."""
    column = replace(column, label="release date")
    seconds = parse_release_times(column, options.date_order, options.timezone)
    is_not_date = is_unparsed(column, seconds)
    if is_not_date.any():
        logger.warning(
            "%s is not a date, and counts as unknown (rows like it: %d). Write 1995 or 1995-03-04.",
            column.describe_first(is_not_date),
            is_not_date.sum(),
        )
    return seconds
