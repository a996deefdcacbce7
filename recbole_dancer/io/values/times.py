"""Parsing times, however they are written, into Unix seconds.

`dates.py` handles those that are text, and `numeric_times.py` those that are numbers. A `timezone`
applies to the dates that have no offset, and None stands for UTC.
"""

from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime, timedelta
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_dancer.arrays import Floats
from recbole_dancer.durations import DAY, SECONDS
from recbole_dancer.errors import LogError, SettingsError, unknown_name
from recbole_dancer.io.columns.headers import looks_like_time, spaced_name
from recbole_dancer.io.options import SECONDS_PER_UNIT, DateOrder
from recbole_dancer.io.table import Column, matches
from recbole_dancer.io.values.dates import (
    parse_text_dates,
    timestamps_to_seconds,
    try_parse_iso_dates,
)
from recbole_dancer.io.values.numbers import is_empty, is_unparsed, parse_numbers
from recbole_dancer.io.values.numeric_times import (
    MAX_UNIX_SECONDS,
    event_numbers_to_seconds,
    release_numbers_to_seconds,
)
from recbole_dancer.notices import logger
from recbole_dancer.timezones import DEFAULT_TIMEZONE

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MIN_UNIX_SECONDS = -6e10  # This is in the year 68.
_START_OF_YEAR_1 = -62_135_596_800  # .NET writes it for "no date".
_END_OF_YEAR_9999 = 253_402_300_799  # Databases write it for "no date".

# A spreadsheet shows a long number as 1.6E+09, and saves it so.
_ROUNDED_NUMBER = r"^\s*\d[.,]\d{1,5}E\+\d\d\s*$"
_ROWS_SEARCHED_FOR_ROUNDING = 100
_MIN_ROWS_TO_DOUBT_UNIT = 100
# A date such as 03/04/21, or a number such as 1,995.
_AMBIGUOUS_RELEASE = r"^\s*(\d\d?[-/.]\d\d?[-/.]\d|[-+]?\d+,\d+\s*$)"
_FORMAT_ADVICE = "Write it as 2021-03-04, 2021-03-04T10:30:00+01:00 or Unix seconds."


def format_date(seconds: float) -> str:
    """Return a Unix time as ISO 8601 in UTC, to the second. Midnight gives the date alone."""
    clipped = min(max(float(seconds), _START_OF_YEAR_1), _END_OF_YEAR_9999)
    text = (_EPOCH + timedelta(seconds=clipped // 1)).isoformat()
    return text.removesuffix("T00:00:00+00:00").replace("+00:00", "Z")


def parse_date(
    value: str | int | float | date | datetime, name: str, timezone: str | None
) -> float:
    """Return the value of the setting `name` as Unix seconds. A four-digit number is a year."""
    try:
        seconds = parse_release_times(_column_of_texts([value], "date"), None, timezone)[0]
    except LogError:
        raise SettingsError(
            f"{name}: {value!r} can be read in more than one way. {_FORMAT_ADVICE}"
        ) from None
    if np.isnan(seconds):
        raise SettingsError(f"{name}: {value!r} is not a date. {_FORMAT_ADVICE}")
    return float(seconds)


def parse_release_dates(values: Iterable[str | float | None], timezone: str | None) -> Floats:
    """Return dates, years or Unix times as seconds. Ambiguous ones become NaN, with a warning."""
    column = _column_of_texts(values, "date")
    try:
        return parse_release_times(column, None, timezone)
    except LogError:
        is_ambiguous = matches(column.values, _AMBIGUOUS_RELEASE)
        logger.warning(
            "Release dates such as %r are ambiguous, and count as unknown (%d). %s",
            str(column.values[int(is_ambiguous.argmax())]),
            is_ambiguous.sum(),
            _FORMAT_ADVICE,
        )
        unambiguous = column.with_values(pc.if_else(is_ambiguous, None, column.values))
        return parse_release_times(unambiguous, None, timezone)


def parse_release_times(column: Column, order: DateOrder | None, timezone: str | None) -> Floats:
    """Return release dates as Unix seconds, with NaN for a cell that is no date.

    Unlike a log's times, each number may have a form of its own, such as a year or a Unix time.
    """
    numbers_to_seconds = partial(release_numbers_to_seconds, timezone=timezone)
    seconds = _parse_times(column, order, timezone, numbers_to_seconds)
    is_plausible = (seconds >= _MIN_UNIX_SECONDS) & (seconds < MAX_UNIX_SECONDS)
    return np.where(is_plausible, seconds, np.nan)


def parse_event_times(
    column: Column, order: DateOrder | None, unit: str | None = None, timezone: str | None = None
) -> Floats:
    """Return a log's times as Unix seconds, with NaN for an empty cell. Refuse any other cell.

    All numbers in the column have one unit, which is inferred unless `unit` gives it.
    """
    if unit not in (None, *SECONDS_PER_UNIT):
        raise unknown_name("--time-unit", unit, SECONDS_PER_UNIT)
    if timezone != DEFAULT_TIMEZONE and _header_says_utc(column):
        timezone = None
    _refuse_rounded_times(column)

    def numbers_to_seconds(numbers: Floats) -> Floats:
        if unit:
            seconds = numbers * SECONDS_PER_UNIT[unit]
        else:
            seconds = event_numbers_to_seconds(numbers, column, order, timezone)
        is_out_of_range = (seconds < _MIN_UNIX_SECONDS) | (seconds > _END_OF_YEAR_9999)
        column.refuse_any(
            is_out_of_range & np.isfinite(seconds),
            "is thousands of years away. Write all times in one unit.",
        )
        return seconds

    seconds = _parse_times(column, order, timezone, numbers_to_seconds)
    column.refuse_any(is_unparsed(column, seconds), f"is not a date or time. {_FORMAT_ADVICE}")
    return seconds


def parse_event_time(
    value: object, order: DateOrder | None, unit: str | None = None, timezone: str | None = None
) -> float:
    """Return one event's time as Unix seconds, by the rules for a log's column. None gives NaN."""
    return float(parse_event_times(_column_of_texts([value], "time"), order, unit, timezone)[0])


def _header_says_utc(column: Column) -> bool:
    words = spaced_name(column.header or "").split()
    return "utc" in words or "gmt" in words


def _refuse_rounded_times(column: Column) -> None:
    """Refuse times such as 1.6E+09. For speed, only the first rows are searched for one."""
    first_cells = column.values[:_ROWS_SEARCHED_FOR_ROUNDING]
    if column.is_text and matches(first_cells, _ROUNDED_NUMBER).any():
        column.refuse_any(
            matches(column.values, _ROUNDED_NUMBER),
            "has been rounded, as a spreadsheet shows a long number. Export all its digits, or "
            "pass --time-column none.",
        )


def refuse_unknown_unit(column: Column, seconds: Floats) -> None:
    """Refuse times that look like counts of days or weeks, and would be misread as seconds.

    Those are small numbers that have fractions or that many rows share. A row counter passes.
    """
    known = seconds[~np.isnan(seconds)]
    if len(known) < _MIN_ROWS_TO_DOUBT_UNIT or np.abs(known).max() >= SECONDS["year"]:
        return
    are_mostly_distinct = 2 * len(np.unique(known)) > len(known)
    is_row_counter = are_mostly_distinct and not (known % 1).any()
    if 0 < np.ptp(known) < DAY and not is_row_counter:
        column.refuse_any(
            ~np.isnan(seconds),
            "is a count of unknown units. Name them with --time-unit, as in --time-unit d for "
            "days. If the numbers only give an order, pass --time-unit s.",
        )


def _parse_times(
    column: Column,
    order: DateOrder | None,
    timezone: str | None,
    numbers_to_seconds: Callable[[Floats], Floats],
) -> Floats:
    """Return timestamps, numbers and text dates as Unix seconds, with NaN for any other cell."""
    value_type = column.values.type
    if pa.types.is_timestamp(value_type):
        return timestamps_to_seconds(column.values, timezone)
    if pa.types.is_duration(value_type) or pa.types.is_time(value_type):
        column.refuse_any(
            ~is_empty(column),
            "is a duration or a time of day, and has no date. Add it to the date that it counts "
            "from, or give the two columns the headers date and time.",
        )
        return np.full(len(column), np.nan)
    if not column.is_text:
        return numbers_to_seconds(parse_numbers(column))

    iso_seconds = try_parse_iso_dates(column.values, timezone)
    if iso_seconds is not None:
        return iso_seconds
    seconds = numbers_to_seconds(parse_numbers(column))
    may_be_date = is_unparsed(column, seconds)
    if may_be_date.any():
        dates = column.with_values(pc.if_else(may_be_date, column.values, None))
        seconds[may_be_date] = parse_text_dates(dates, order, timezone)[may_be_date]
    return seconds


def _column_of_texts(values: Iterable[object], label: str) -> Column:
    """Return Python values as a column of text, so that the rules for a column apply to them."""
    texts = pa.chunked_array([[str(value) for value in values]], pa.string())
    return Column(texts, label, lambda row: f"value {row + 1}")


def join_date_and_clock(dates: Column, clock: Column, is_date_chosen: bool) -> Column:
    """Return one column of times from a `date` column and the `time` column beside it.

    If `clock` holds times of day, they are appended to the dates. If it holds whole times, it
    replaces the dates, unless the user chose the column of dates. Otherwise it is ignored.
    """
    days = dates.values.cast(pa.string())
    hours = _durations_as_times_of_day(clock).cast(pa.string())
    if matches(days, r"^\d{8}$").any() and _are_hhmmss(hours):  # SAP writes both in digits.
        days = pc.replace_substring_regex(days, r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3")
        hours = pc.utf8_lpad(hours, 6, "0")
        hours = pc.replace_substring_regex(hours, r"^(\d\d)(\d\d)(\d\d)$", r"\1:\2:\3")

    has_times_of_day = matches(hours, r"^\s*\d\d?:\d\d").any()
    if has_times_of_day:
        logger.info("The time of day is taken from the column %r.", clock.header)
        days = pc.replace_substring_regex(days, r"[ T]00:00(:00(\.0+)?)?$", "")
        joined = pc.binary_join_element_wise(days, hours.fill_null(""), " ")
        return dates.with_values(pc.if_else(is_empty(dates), None, joined))
    has_whole_times = hours.null_count == 0 and looks_like_time(hours[0].as_py())
    if has_whole_times and not is_date_chosen:
        return dates.with_values(clock.values)
    return dates


def _are_hhmmss(cells: pa.ChunkedArray) -> bool:
    """Say whether all cells are times of day such as 93000, which may have lost leading zeros."""
    is_time_of_day = matches(pc.utf8_lpad(cells, 6, "0"), r"^([01]\d|2[0-3])[0-5]\d[0-5]\d$")
    return bool(is_time_of_day.all() and matches(cells, r"^\d{6}$").any())


def _durations_as_times_of_day(clock: Column) -> pa.ChunkedArray:
    """Return the column's values, with durations converted to times of day.

    MySQL's TIME and pandas's timedelta hold a time of day as the duration since midnight.
    """
    if not pa.types.is_duration(clock.values.type):
        return clock.values
    microseconds = clock.values.cast(pa.duration("us"), safe=False).cast(pa.int64())
    seconds = microseconds.to_numpy() / 1e6
    clock.refuse_any(
        (seconds < 0) | (seconds >= DAY),
        "is no time of day. Add it to its date, so that one column holds the whole time.",
    )
    return microseconds.cast(pa.time64("us"))
