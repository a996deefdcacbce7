"""What each field of a log may hold. An empty cell comes out as NaN."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_dancer.arrays import Floats
from recbole_dancer.data.log import Log
from recbole_dancer.durations import DAY
from recbole_dancer.errors import LogError
from recbole_dancer.io.columns.headers import is_time
from recbole_dancer.io.options import ReadOptions
from recbole_dancer.io.table import Column, matches
from recbole_dancer.io.values.numbers import is_empty, to_numbers, unread_cells
from recbole_dancer.io.values.times import release_times
from recbole_dancer.notices import logger

_LEAST_PROPENSITY = 1e-30  # weights are kept in single precision
_FLAGS = dict.fromkeys(("0", "-1", "false", "no", "f", "n"), 0) | dict.fromkeys(
    ("1", "true", "yes", "t", "y"), 1
)


def with_clock(dates: Column, clock: Column, is_chosen: bool) -> Column:
    """Join a `date` column and a `time` column that holds the time of day, or take the finer."""
    days = dates.values.cast(pa.string())
    hours = _as_time_of_day(clock).cast(pa.string())
    if matches(days, r"^\d{8}$").any() and _are_hhmmss(hours):  # SAP writes both in digits.
        days = pc.replace_substring_regex(days, r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3")
        hours = pc.utf8_lpad(hours, 6, "0")
        hours = pc.replace_substring_regex(hours, r"^(\d\d)(\d\d)(\d\d)$", r"\1:\2:\3")
    if not matches(hours, r"^\s*\d\d?:\d\d").any():
        is_finer = not (is_chosen or hours.null_count) and is_time(hours[0].as_py())
        return dates.holding(clock.values) if is_finer else dates
    logger.info("The time of day is taken from the column %r.", clock.header)
    days = pc.replace_substring_regex(days, r"[ T]00:00(:00(\.0+)?)?$", "")
    joined = pc.binary_join_element_wise(days, hours.fill_null(""), " ")
    return dates.holding(pc.if_else(is_empty(dates), None, joined))


def _are_hhmmss(cells: pa.ChunkedArray) -> bool:
    """Say whether all cells are times of day such as 93000, which may have lost leading zeros."""
    is_time_of_day = matches(pc.utf8_lpad(cells, 6, "0"), r"^([01]\d|2[0-3])[0-5]\d[0-5]\d$")
    return bool(is_time_of_day.all() and matches(cells, r"^\d{6}$").any())


def _as_time_of_day(clock: Column) -> pa.ChunkedArray:
    """MySQL's TIME and pandas's timedelta hold a time of day as the duration since midnight."""
    if not pa.types.is_duration(clock.values.type):
        return clock.values
    microseconds = clock.values.cast(pa.duration("us"), safe=False).cast(pa.int64())
    seconds = microseconds.to_numpy() / 1e6
    clock.refuse(
        (seconds < 0) | (seconds >= DAY),
        "is no time of day. Add it to its date, so that one column holds the whole time.",
    )
    return microseconds.cast(pa.time64("us"))


def to_ratings(column: Column) -> Floats:
    ratings = to_numbers(column)
    remedy = "Correct it, or choose another column with --rating-column or --columns."
    column.refuse(unread_cells(column, ratings), f"is not a finite number. {remedy}")
    return ratings


def are_flags(names: Iterable[str]) -> bool:
    """Whether these values, in lower case, say only yes and no."""
    return {*names} <= _FLAGS.keys()


def is_yes(name: str) -> bool:
    """Say whether this value, in lower case, is a flag's way of saying yes."""
    return _FLAGS.get(name) == 1


def to_clicks(column: Column) -> Floats:
    """Return 1 for a yes or a number above 0, and 0 for a no, any other number or an empty cell."""
    values = to_numbers(column)
    if column.is_text and np.isnan(values).any():
        words = pc.utf8_lower(pc.utf8_trim_whitespace(column.values))
        places = pc.index_in(words, pa.array([*_FLAGS])).fill_null(-1).to_numpy()
        values = np.where(places < 0, values, np.array([*_FLAGS.values()])[places])
    column.refuse(
        unread_cells(column, values),
        "is neither a yes nor a no. Write 1 or 0, or pass --click-column none.",
    )
    return (values > 0).astype(float)


def to_propensities(column: Column) -> Floats:
    values = to_numbers(column)
    problem = "is not a probability. It must be above 0 and at most 1."
    column.refuse(unread_cells(column, values) | (values <= 0) | (values > 1), problem)
    column.refuse(values < _LEAST_PROPENSITY, "is too small to divide by. Clip it, as at 1e-6.")
    return values


def to_quantities(column: Column) -> Floats:
    """An empty cell, as a view has, is 1."""
    values = to_numbers(column)
    unread = unread_cells(column, values)
    column.refuse(unread, "is not a finite number. Correct it, or pass --quantity-column none.")
    return np.nan_to_num(values, nan=1)


def to_release_dates(column: Column, options: ReadOptions) -> Floats:
    column = replace(column, label="release date")
    seconds = release_times(column, options.date_order, options.timezone)
    if (unread := unread_cells(column, seconds)).any():
        logger.warning(
            "%s is no date and counts as unknown (rows like it: %d). Write 1995 or 1995-03-04.",
            *(column.describe_first(unread), unread.sum()),
        )
    return seconds


def to_releases(column: Column, log: Log, options: ReadOptions) -> Floats:
    """Each item's earliest stated release."""
    if np.isnan(seconds := to_release_dates(column, options)).all():
        raise LogError(
            f"{column.locate(0)}: {options.birth_column!r} holds no date, here or below. "
            "Set birth_field to a column of dates, years or Unix times."
        )
    release = np.full(log.n_items, np.nan)
    np.fmin.at(release, log.item[log.item >= 0], seconds[log.item >= 0])
    return release
