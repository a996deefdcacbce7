"""Parsing dates that are written as text, into Unix seconds.

A `timezone` applies to the dates that have no offset, and None stands for UTC.
"""

from typing import get_args

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recbole_dancer.arrays import Floats
from recbole_dancer.errors import SettingsError
from recbole_dancer.io.options import DateOrder
from recbole_dancer.io.table import Column, matches
from recbole_dancer.notices import logger
from recbole_dancer.timezones import local_to_unix

_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_SAMPLED_ROWS = 10_000
_LAST_MONTH = 12
_LAST_DAY = 31

# A date such as 03/04/21, whose three numbers may be in any `DateOrder`.
_NUMERIC_DATE = (
    r"^(?P<first>\d\d?)[-/.](?P<second>\d\d?)[-/.](?P<last>\d{4}|\d\d)(?P<clock>$|[ T,].*)"
)
# pandas would take a 13th month for a day, so none may reach it.
_YEAR_FIRST_DATE = r"^\d{4}([-/.](0?[1-9]|1[0-2])[-/.]\d|-(0[1-9]|1[0-2])$|(0[1-9]|1[0-2])\d\dT)"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# pandas would fill in a missing year, so the date must have one.
_DATE_WITH_MONTH_NAME = rf"(?i){_MONTH}.*\b\d{{4}}\b|^\d{{4}}\W{_MONTH}|^\d\d?\W{_MONTH}\W\d\d\b"
_ZONE_NAME = r"\d:\d\d(\.\d+)?( ?[AP]M)? [A-Z]{2,5}( \d{4})?$"
_ENDS_IN_AM_OR_PM = r"(?i)\d ?[AP]M$"
_TIME_OF_DAY = r"(?:\d\d?:\d\d(?::\d\d)?|T\d{2,6})(?:[.,]\d+)?(?: ?[AaPp][Mm])?"
_OFFSET = rf"{_TIME_OF_DAY} ?(Z|[-+]\d\d(:?\d\d)?)$"
# Go writes "+0800 CST m=+0.01", JavaScript "+0800 (China Standard Time)", and Java
# "+08:00[Asia/Shanghai]".
_NAME_AFTER_OFFSET = r" (?:[A-Za-z]+|[-+]\d+)(?: m=\S+)?| ?\(.*\)|\[.*\]"
# Applied in this order, these rewrite each way of giving a time's zone as an offset at its end.
_OFFSET_REWRITES = (
    # The year may come last, as in "Tue Nov 14 22:13:20 +0100 2023".
    (rf"({_TIME_OF_DAY}) (UTC|GMT|[-+]\d{{4}}) (\d{{4}})$", r"\3 \1 \2"),
    # pandas follows POSIX, where GMT+2 is two hours behind. Exports mean ahead.
    (r" ?(?:UTC|GMT)([-+]\d)", r"\1"),
    # A name adds nothing to an offset.
    (rf"({_TIME_OF_DAY} ?(?:Z|[-+]\d\d:?\d\d))(?:{_NAME_AFTER_OFFSET})$", r"\1"),
    # UTC may follow a time of day, or a bare date.
    (rf"({_TIME_OF_DAY}) ?(?:UTC|GMT)$", r"\1+00:00"),
    (r" (?:UTC|GMT)$", " 00:00+00:00"),
    # An offset's hours need two digits.
    (rf"({_TIME_OF_DAY} ?[-+])(\d)(:\d\d)?$", r"\10\2\3"),
)


def timestamps_to_seconds(timestamps: pa.ChunkedArray, timezone: str | None = None) -> Floats:
    """Return Arrow timestamps as Unix seconds, with NaN for a null."""
    ticks = timestamps.cast(pa.int64()).to_numpy()  # They are floats if any is null.
    seconds = ticks / _TICKS_PER_SECOND[timestamps.type.unit]
    return seconds if timestamps.type.tz else local_to_unix(seconds, timezone)


def parse_with_pandas(texts: pd.Index | list[str], date_format: str, utc: bool = False) -> Floats:
    """Return the texts as seconds, with NaN for those that do not have this format.

    A date without an offset is taken to be in UTC. Pass `utc` if the offsets may differ.
    """
    timestamps = pd.to_datetime(texts, format=date_format, utc=utc, errors="coerce")
    return timestamps_to_seconds(pa.chunked_array([pa.array(timestamps)]))


def try_parse_iso_dates(texts: pa.ChunkedArray, timezone: str | None) -> Floats | None:
    """Parse ISO 8601 dates quickly, if all have an offset or all lack one. Else return None."""
    for timestamp_type in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        try:
            texts[:1].cast(timestamp_type)  # A cast is slow to fail, so try one cell first.
            return timestamps_to_seconds(texts.cast(timestamp_type), timezone)
        except pa.ArrowInvalid:
            continue
    return None


def parse_text_dates(column: Column, order: DateOrder | None, timezone: str | None) -> Floats:
    """Return dates in any accepted form as Unix seconds, with NaN for a cell that is no date."""
    texts = pc.utf8_trim_whitespace(column.values)
    texts = _put_year_first(column.with_values(texts), order)
    for pattern, replacement in _OFFSET_REWRITES:
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    seconds = try_parse_iso_dates(texts, timezone)
    if seconds is not None:
        return seconds

    column.refuse_any(
        matches(texts, _ZONE_NAME) & ~matches(texts, _ENDS_IN_AM_OR_PM),
        "names a time zone, and such names are ambiguous. Write its offset, as in -05:00.",
    )
    seconds = np.full(len(texts), np.nan)
    is_date = matches(texts, _YEAR_FIRST_DATE) | matches(texts, _DATE_WITH_MONTH_NAME)
    has_offset = matches(texts, _OFFSET)
    for date_format in ("ISO8601", "mixed"):  # The second takes a hundred times as long.
        # Parsed together, older pandas lends one time's offset to the next that has none.
        for is_in_group in (has_offset, ~has_offset):
            is_pending = is_date & is_in_group & np.isnan(seconds)
            codes, distinct = pd.factorize(texts.filter(is_pending).to_pandas())
            seconds[is_pending] = parse_with_pandas(distinct, date_format, utc=True)[codes]
    return np.where(has_offset, seconds, local_to_unix(seconds, timezone))


def _put_year_first(column: Column, order: DateOrder | None) -> pa.ChunkedArray:
    """Rewrite dates such as 25/03/21 as 2021-03-25, and leave other cells as they are."""
    if order not in (None, *get_args(DateOrder)):
        raise SettingsError(f"Unknown --date-order {order!r}. Choose dmy, mdy or ymd.")
    if not matches(column.values, _NUMERIC_DATE).any():
        return column.values
    texts = column.values.cast(pa.string())
    fields = pc.extract_regex(texts, _NUMERIC_DATE)
    first = _field_as_numbers(fields, "first")
    second = _field_as_numbers(fields, "second")
    last = _field_as_numbers(fields, "last")
    order = order or _infer_order(column, first, second, last)

    is_impossible = (first if order == "mdy" else second) > _LAST_MONTH
    if order == "ymd":
        is_impossible |= last > _LAST_DAY
    column.refuse_any(
        is_impossible, f"is not in {order} order. Check --date-order, and write all dates one way."
    )

    def digits_of(letter: str) -> pa.ChunkedArray:
        return pc.utf8_lpad(pc.struct_field(fields, order.index(letter)), 2, "0")

    # Two-digit years run from 1969 to 2068, as for strptime's %y.
    year = pc.replace_substring_regex(digits_of("y"), r"^(69|[7-9]\d)$", r"19\1")
    year = pc.replace_substring_regex(year, r"^(\d\d)$", r"20\1")
    clock = pc.struct_field(fields, "clock")
    dates = pc.binary_join_element_wise(year, "-", digits_of("m"), "-", digits_of("d"), clock, "")
    return pc.coalesce(dates, texts)


def _field_as_numbers(fields: pa.ChunkedArray, name: str) -> Floats:
    """Return one group of each match of `_NUMERIC_DATE`, with NaN where a cell did not match."""
    return pc.struct_field(fields, name).cast(pa.float64()).to_numpy()


def _infer_order(column: Column, first: Floats, second: Floats, last: Floats) -> DateOrder:
    """Return the order that the dates' three numbers show, or refuse them if it is unclear."""
    if _may_have_year_first(first, second, last):
        column.refuse_any(
            ~np.isnan(first),
            "may have its year first or last. Pass --date-order ymd, or --date-order dmy.",
        )
    n_day_first = np.count_nonzero(first > _LAST_MONTH)
    n_month_first = np.count_nonzero(second > _LAST_MONTH)
    if not n_day_first and not n_month_first:
        column.refuse_any(
            np.abs(first - second) > 0,  # The order does not matter in 04/04/21.
            "fits day-first and month-first alike. Pass --date-order dmy or --date-order mdy.",
        )
    if n_day_first >= n_month_first:
        logger.info("Dates are read day first.")
        return "dmy"
    logger.info("Dates are read month first.")
    return "mdy"


def _may_have_year_first(first: Floats, second: Floats, last: Floats) -> bool:
    """Say whether the dates are valid with the year first, and would then span fewer years.

    21/03/04 and 21/03/17 lie days apart that way, and years apart with the year last.
    """
    is_valid = np.nanmax(second) <= _LAST_MONTH and np.nanmax(last) <= _LAST_DAY
    first_span = np.nanmax(first) - np.nanmin(first)
    last_span = np.nanmax(last) - np.nanmin(last)
    return bool(is_valid and first_span < last_span)


def evident_date_order(column: Column) -> DateOrder | None:
    """Return the order of day, month and year in dates such as 25/03/21, or None if unclear.

    It is judged on a sample. A model remembers it, because a few later dates might not show it.
    """
    if not column.is_text:
        return None
    step = len(column) // _SAMPLED_ROWS + 1
    sample = column.values.take(np.arange(0, len(column), step))
    fields = pc.extract_regex(pc.utf8_trim_whitespace(sample).cast(pa.string()), _NUMERIC_DATE)
    if (_field_as_numbers(fields, "first") > _LAST_MONTH).any():
        return "dmy"
    if (_field_as_numbers(fields, "second") > _LAST_MONTH).any():
        return "mdy"
    return None
