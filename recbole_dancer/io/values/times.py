"""Times, however they are written, as Unix seconds.

A `timezone` places the dates that have no offset, and None stands for UTC. Unix times need none.
"""

from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime, timedelta
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.durations import DAY, SECONDS
from recbole_dancer.errors import LogError, SettingsError, unknown_name
from recbole_dancer.io.columns.headers import spaced_name
from recbole_dancer.io.options import SECONDS_PER_UNIT, DateOrder
from recbole_dancer.io.table import Column, matches
from recbole_dancer.io.values.dates import date_seconds, iso_seconds, timestamp_seconds
from recbole_dancer.io.values.numbers import is_empty, to_numbers, unread_cells
from recbole_dancer.notices import logger
from recbole_dancer.timezones import DEFAULT_TIMEZONE, local_to_unix

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DAY_COUNTS, _DAYS_TO_1970 = (30_000, 60_000), 25_569  # a spreadsheet's, from 1982 to 2064
# Dates in digits alone whose order only the user can give, by their number of digits.
_ORDERED_DIGITS = {
    6: {"ymd": "%y%m%d", "dmy": "%d%m%y", "mdy": "%m%d%y"},
    8: {"ymd": "%y%m%d%H", "dmy": "%d%m%Y", "mdy": "%m%d%Y"},
}
_SAMPLE, _NEARLY_ALL = 1000, 0.9
_FEWEST_ROWS, _ROWS_PER_STEP = 100, 2  # of a log whose times count days or weeks
_EARLIEST, _LATEST = -6e10, 1e11  # the years 68 and 5138; larger numbers are in a finer unit
_YEAR_1 = -62_135_596_800  # its start, which .NET writes for "no date"
_YEAR_9999 = 253_402_300_799  # its end, which databases write for "no date"
_UNITS = ("seconds", "milliseconds", "microseconds", "nanoseconds")
_DIGIT_FORMATS = {
    4: "%Y",
    6: "%Y%m",
    8: "%Y%m%d",
    10: "%Y%m%d%H",
    12: "%Y%m%d%H%M",
    14: "%Y%m%d%H%M%S",
}
_ROUNDED = r"^\s*\d[.,]\d{1,5}E\+\d\d\s*$"
_FORMS = "Write it as 2021-03-04, 2021-03-04T10:30:00+01:00 or Unix seconds."


def parse_date(
    value: str | int | float | date | datetime, name: str, timezone: str | None
) -> float:
    """The instant that the setting `name` stands for. A bare four-digit number is a year."""
    try:
        seconds = release_times(_as_column([value]), None, timezone)[0]
    except LogError:
        raise SettingsError(
            f"{name}: {value!r} can be read in more than one way. {_FORMS}"
        ) from None
    if np.isnan(seconds):
        raise SettingsError(f"{name}: {value!r} is not a date. {_FORMS}")
    return float(seconds)


def parse_release_dates(values: Iterable[str | float | None], timezone: str | None) -> Floats:
    """Release dates, years or Unix times; NaN where one cannot be read without guessing."""
    column = _as_column(values)
    try:
        return release_times(column, None, timezone)
    except LogError:
        unclear = matches(column.values, r"^\s*(\d\d?[-/.]\d\d?[-/.]\d|[-+]?\d+,\d+\s*$)")
        logger.warning(
            "Release dates such as %r are ambiguous, and count as unknown (%d). %s",
            *(str(column.values[int(unclear.argmax())]), unclear.sum(), _FORMS),
        )
        clear = column.holding(pc.if_else(unclear, None, column.values))
        return release_times(clear, None, timezone)


def format_date(seconds: float) -> str:
    """ISO 8601 in UTC, to the second; the date alone at midnight."""
    moment = _EPOCH + timedelta(seconds=min(max(float(seconds), _YEAR_1), _YEAR_9999) // 1)
    return moment.isoformat().removesuffix("T00:00:00+00:00").replace("+00:00", "Z")


def parse_event_times(
    column: Column, order: DateOrder | None, unit: str | None = None, timezone: str | None = None
) -> Floats:
    """Return a log's times, NaN where a cell is empty. All numbers in the column share one unit."""
    if unit not in (None, *SECONDS_PER_UNIT):
        raise unknown_name("--time-unit", unit, SECONDS_PER_UNIT)
    if timezone != DEFAULT_TIMEZONE and {"utc", "gmt"} & set(
        spaced_name(column.header or "").split()
    ):
        timezone = None  # The header says where these times are.
    if column.is_text and matches(column.values[:_FEWEST_ROWS], _ROUNDED).any():
        column.refuse(
            matches(column.values, _ROUNDED),
            "has been rounded, as a spreadsheet shows a long number. Export all its digits, or "
            "pass --time-column none.",
        )

    def from_numbers(numbers: Floats) -> Floats:
        if unit:
            seconds = numbers * SECONDS_PER_UNIT[unit]
        else:
            seconds = _in_one_unit(numbers, column, order, timezone)
        is_far = np.isfinite(seconds) & ((seconds < _EARLIEST) | (seconds > _YEAR_9999))
        column.refuse(is_far, "is thousands of years away. Write all times in one unit.")
        return seconds

    seconds = _to_seconds(column, order, timezone, from_numbers)
    column.refuse(unread_cells(column, seconds), f"is not a date or time. {_FORMS}")
    return seconds


def refuse_unknown_unit(column: Column, seconds: Floats) -> None:
    """Refuse small numbers that are fractions or that rows share, as counts of days would be."""
    known = seconds[~np.isnan(seconds)]
    if len(known) < _FEWEST_ROWS or np.abs(known).max() >= SECONDS["year"]:
        return
    is_counter = len(known) < _ROWS_PER_STEP * len(np.unique(known)) and not (known % 1).any()
    if 0 < np.ptp(known) < DAY and not is_counter:
        column.refuse(
            ~np.isnan(seconds),
            "is a count of unknown units. Name them with --time-unit, as in --time-unit d for "
            "days. If the numbers only give an order, pass --time-unit s.",
        )


def release_times(column: Column, order: DateOrder | None, timezone: str | None) -> Floats:
    """Dates that may each be written in their own way, NaN where a cell is none."""
    seconds = _to_seconds(column, order, timezone, partial(_each_in_its_unit, timezone=timezone))
    return np.where((seconds >= _EARLIEST) & (seconds < _LATEST), seconds, np.nan)


def _to_seconds(
    column: Column,
    order: DateOrder | None,
    timezone: str | None,
    from_numbers: Callable[[Floats], Floats],
) -> Floats:
    if pa.types.is_timestamp(column.values.type):
        return timestamp_seconds(column.values, timezone)
    if pa.types.is_duration(column.values.type) or pa.types.is_time(column.values.type):
        column.refuse(
            ~is_empty(column),
            "is a duration or a time of day, and has no date. Add it to the date that it counts "
            "from, or give the two columns the headers date and time.",
        )
        return np.full(len(column), np.nan)
    if column.is_text and (seconds := iso_seconds(column.values, timezone)) is not None:
        return seconds
    seconds = from_numbers(to_numbers(column))
    if column.is_text and (unread := unread_cells(column, seconds)).any():
        dates = column.holding(pc.if_else(unread, column.values, None))
        seconds[unread] = date_seconds(dates, order, timezone)[unread]
    return seconds


def _in_one_unit(
    numbers: Floats, column: Column, order: DateOrder | None, timezone: str | None
) -> Floats:
    known = np.isfinite(numbers)
    if not known.any():
        return numbers
    low, high = numbers.min(where=known, initial=np.inf), numbers.max(where=known, initial=-np.inf)
    if _are_day_counts(numbers):
        logger.info("Times are read as a spreadsheet's counts of days.")
        return local_to_unix(_from_day_counts(numbers), timezone)
    sample = numbers[known][:: np.count_nonzero(known) // _SAMPLE + 1]
    middle = np.median(sample, keepdims=True)
    evident = [style for n, style in _DIGIT_FORMATS.items() if _has_date_digits(middle, n)[0]]
    orders = next((own for n, own in _ORDERED_DIGITS.items() if 10 ** (n - 2) < middle < 10**n), {})
    for style in [*evident, *(own for name, own in orders.items() if order in (None, name))]:
        if np.isfinite(_from_digits(sample, style)).mean() > _NEARLY_ALL:
            if style not in evident and not order:
                column.refuse(
                    known,
                    "looks like a date in digits. Pass --date-order ymd, dmy or mdy; or "
                    "--time-unit s if it counts seconds.",
                )
            logger.info("Times are read as dates of the form %s.", style)
            is_date = known & (numbers > 0)  # a placeholder stays in 1970, where it is an outlier
            numbers[is_date] = local_to_unix(_from_digits(numbers[is_date], style), timezone)
            return numbers
    if max(-low, high) >= _LATEST and (unit := int(_unit(np.median(numbers[known])))):
        logger.info("Times are read as Unix %s.", _UNITS[unit])
        numbers /= 1000.0**unit
    return numbers


def _are_day_counts(numbers: Floats) -> bool:
    """Whether nearly all lie in that narrow range. The rest may be placeholders."""
    inside = np.count_nonzero((_DAY_COUNTS[0] <= numbers) & (numbers <= _DAY_COUNTS[1]))
    return bool(inside > _NEARLY_ALL * np.count_nonzero(np.isfinite(numbers)))


def _from_day_counts(numbers: Floats) -> Floats:
    return np.round((numbers - _DAYS_TO_1970) * DAY)


def _each_in_its_unit(numbers: Floats, timezone: str | None) -> Floats:
    if _are_day_counts(numbers):
        return np.where(numbers < 1000, np.nan, local_to_unix(_from_day_counts(numbers), timezone))
    seconds = numbers / 1000.0 ** _unit(numbers)
    is_year = (numbers >= 1000) & (numbers <= 9999) & (np.floor(numbers) == numbers)
    if 2 * is_year.sum() >= np.count_nonzero(np.abs(numbers) >= 1000) > 0:
        seconds[np.abs(numbers) < 1000] = np.nan  # among years, 0 and -1 stand for "unknown"
    years = (numbers[is_year] - 1970).astype(np.int64).astype("datetime64[Y]")
    seconds[is_year] = local_to_unix(years.astype("datetime64[s]").astype(np.float64), timezone)
    for digits in (8, 12, 14):
        rows = _has_date_digits(numbers, digits)
        dates = local_to_unix(_from_digits(numbers[rows], _DIGIT_FORMATS[digits]), timezone)
        seconds[rows] = np.where(np.isnan(dates), seconds[rows], dates)
    return seconds


def _unit(numbers: ArrayLike) -> Ints:
    """Positions in `_UNITS`."""
    return np.digitize(np.abs(numbers), _LATEST * 1000.0 ** np.arange(3))


def _has_date_digits(numbers: Floats, digits: int) -> Mask:
    year = numbers / 10 ** (digits - 4)
    return (year >= 1900) & (year < 2100)


def _from_digits(numbers: Floats, style: str) -> Floats:
    codes, distinct = pd.factorize(numbers)
    width = len(style) + 2 * style.count("Y")  # the parser would take a digit less for a date too
    texts = [f"{number:0{width}.0f}" if number.is_integer() else "" for number in distinct]
    stamps = pd.to_datetime(texts, format=style, errors="coerce")
    return timestamp_seconds(pa.chunked_array([pa.array(stamps)]))[codes]


def _as_column(values: Iterable[object]) -> Column:
    texts = pa.chunked_array([[str(value) for value in values]], pa.string())
    return Column(texts, "date", lambda row: f"value {row + 1}")
