"""Interpreting times that are written as numbers.

A number may be a Unix time in one of four units, a spreadsheet's count of days, or a date in
digits such as 20210304. A `timezone` applies to the last two, and None stands for UTC.
"""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.durations import DAY
from recbole_dancer.io.options import DateOrder
from recbole_dancer.io.table import Column
from recbole_dancer.io.values.dates import parse_with_pandas
from recbole_dancer.notices import logger
from recbole_dancer.timezones import local_to_unix

# In seconds this is the year 5138, so a larger Unix time must be in a finer unit.
MAX_UNIX_SECONDS = 1e11
_UNIX_UNITS = ("seconds", "milliseconds", "microseconds", "nanoseconds")

# A spreadsheet's counts of days for 1970, 1982 and 2064.
_DAY_COUNT_OF_1970 = 25_569
_MIN_DAY_COUNT = 30_000
_MAX_DAY_COUNT = 60_000

# The formats of dates in digits that begin with a whole year, by their number of digits.
_YEAR_FIRST_FORMATS = {
    4: "%Y",
    6: "%Y%m",
    8: "%Y%m%d",
    10: "%Y%m%d%H",
    12: "%Y%m%d%H%M",
    14: "%Y%m%d%H%M%S",
}
# The formats of dates in digits whose order only the user can give, by their number of digits.
_FORMATS_BY_ORDER = {
    6: {"ymd": "%y%m%d", "dmy": "%d%m%y", "mdy": "%m%d%y"},
    8: {"ymd": "%y%m%d%H", "dmy": "%d%m%Y", "mdy": "%m%d%Y"},
}
_MIN_YEAR = 1000
_MAX_YEAR = 9999

_SAMPLED_ROWS = 1000
_NEARLY_ALL = 0.9  # The rest may be placeholders, such as 0.


def can_only_be_unix_seconds(number: float) -> bool:
    """Say whether `event_numbers_to_seconds` keeps a column of numbers like this one as it is.

    That holds from 1973 to 2030. Smaller numbers may be counts of days or dates in digits, and
    larger ones may be such dates with an hour, as in 1900010100.
    """
    return 1e8 <= number < 1.9e9  # From March 1973 to March 2030.


def event_numbers_to_seconds(
    numbers: Floats, column: Column, order: DateOrder | None, timezone: str | None
) -> Floats:
    """Return a log's numeric times as Unix seconds, inferring one form for the whole column.

    `numbers` are the parsed cells of `column`. They may be overwritten, to save memory.
    """
    is_finite = np.isfinite(numbers)
    if not is_finite.any():
        return numbers
    if _are_day_counts(numbers):
        logger.info("Times are read as a spreadsheet's counts of days.")
        return local_to_unix(_day_counts_to_seconds(numbers), timezone)

    date_format = _find_digit_format(numbers, column, order)
    if date_format:
        logger.info("Times are read as dates of the form %s.", date_format)
        # A placeholder such as 0 stays in 1970, where it is an outlier.
        is_date = is_finite & (numbers > 0)
        numbers[is_date] = local_to_unix(
            _digits_to_seconds(numbers[is_date], date_format), timezone
        )
        return numbers

    lowest = numbers.min(where=is_finite, initial=np.inf)
    highest = numbers.max(where=is_finite, initial=-np.inf)
    if max(-lowest, highest) >= MAX_UNIX_SECONDS:
        unit = int(_unix_unit_index(np.median(numbers[is_finite])))
        if unit > 0:
            logger.info("Times are read as Unix %s.", _UNIX_UNITS[unit])
            numbers /= 1000.0**unit
    return numbers


def _find_digit_format(numbers: Floats, column: Column, order: DateOrder | None) -> str | None:
    """Return the format under which nearly all the numbers are dates in digits, if there is one.

    The column is refused if that format needs a date order which the user has not given.
    """
    is_finite = np.isfinite(numbers)
    step = np.count_nonzero(is_finite) // _SAMPLED_ROWS + 1
    sample = numbers[is_finite][::step]
    median = np.median(sample, keepdims=True)

    def fits_sample(date_format: str) -> bool:
        return bool(np.isfinite(_digits_to_seconds(sample, date_format)).mean() > _NEARLY_ALL)

    for n_digits, date_format in _YEAR_FIRST_FORMATS.items():
        if _starts_with_year(median, n_digits)[0] and fits_sample(date_format):
            return date_format

    for n_digits, formats in _FORMATS_BY_ORDER.items():
        # As a number, the date may have lost a leading zero.
        if not 10 ** (n_digits - 2) < median[0] < 10**n_digits:
            continue
        for format_order, date_format in formats.items():
            if order in (None, format_order) and fits_sample(date_format):
                if order is None:
                    column.refuse_any(
                        is_finite,
                        "looks like a date in digits. Pass --date-order ymd, dmy or mdy; or "
                        "--time-unit s if it counts seconds.",
                    )
                return date_format
    return None


def release_numbers_to_seconds(numbers: Floats, timezone: str | None) -> Floats:
    """Return numeric release dates as Unix seconds. Each may be a year, a date or a Unix time."""
    if _are_day_counts(numbers):
        seconds = local_to_unix(_day_counts_to_seconds(numbers), timezone)
        return np.where(numbers < _MIN_YEAR, np.nan, seconds)

    seconds = numbers / 1000.0 ** _unix_unit_index(numbers)
    is_year = (numbers >= _MIN_YEAR) & (numbers <= _MAX_YEAR) & (np.floor(numbers) == numbers)
    n_large = np.count_nonzero(np.abs(numbers) >= _MIN_YEAR)
    are_mostly_years = n_large > 0 and 2 * is_year.sum() >= n_large
    if are_mostly_years:
        seconds[np.abs(numbers) < _MIN_YEAR] = np.nan  # Among years, 0 and -1 mean "unknown".
    years = (numbers[is_year] - 1970).astype(np.int64).astype("datetime64[Y]")
    seconds[is_year] = local_to_unix(years.astype("datetime64[s]").astype(np.float64), timezone)

    for n_digits in (8, 12, 14):  # A number of ten digits is more likely a Unix time.
        may_be_date = _starts_with_year(numbers, n_digits)
        local_seconds = _digits_to_seconds(numbers[may_be_date], _YEAR_FIRST_FORMATS[n_digits])
        dates = local_to_unix(local_seconds, timezone)
        seconds[may_be_date] = np.where(np.isnan(dates), seconds[may_be_date], dates)
    return seconds


def _are_day_counts(numbers: Floats) -> bool:
    """Say whether nearly all the numbers could be a spreadsheet's counts of days."""
    n_in_range = np.count_nonzero((numbers >= _MIN_DAY_COUNT) & (numbers <= _MAX_DAY_COUNT))
    return bool(n_in_range > _NEARLY_ALL * np.count_nonzero(np.isfinite(numbers)))


def _day_counts_to_seconds(day_counts: Floats) -> Floats:
    """Return a spreadsheet's counts of days as whole seconds since 1970, in local time."""
    return np.round((day_counts - _DAY_COUNT_OF_1970) * DAY)


def _unix_unit_index(unix_times: ArrayLike) -> Ints:
    """Return the unit that each time's size suggests, from 0 for seconds to 3 for nanoseconds."""
    return np.digitize(np.abs(unix_times), MAX_UNIX_SECONDS * 1000.0 ** np.arange(3))


def _starts_with_year(numbers: Floats, n_digits: int) -> Mask:
    """Mark the numbers that have so many digits, and begin with a year from 1900 to 2099."""
    year = numbers / 10 ** (n_digits - 4)
    return (year >= 1900) & (year < 2100)


def _digits_to_seconds(numbers: Floats, date_format: str) -> Floats:
    """Return dates such as 20210304 as seconds since 1970 in local time, or NaN if invalid."""
    codes, distinct = pd.factorize(numbers)
    # Each field has two digits, but %Y has four. pandas would also accept one digit fewer.
    n_digits = len(date_format) + 2 * date_format.count("Y")
    texts = [f"{number:0{n_digits}.0f}" if number.is_integer() else "" for number in distinct]
    return parse_with_pandas(texts, date_format)[codes]
