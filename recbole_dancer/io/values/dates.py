"""Dates written as text, in Unix seconds. A `timezone` places those that have no offset."""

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

_TICKS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_SAMPLE = 10_000
_YEAR_LAST = r"^(?P<a>\d\d?)[-/.](?P<b>\d\d?)[-/.](?P<year>\d{4}|\d\d)(?P<clock>$|[ T,].*)"
# The parser would take a 13th month for a day, so none may reach it.
_YEAR_FIRST = r"^\d{4}([-/.](0?[1-9]|1[0-2])[-/.]\d|-(0[1-9]|1[0-2])$|(0[1-9]|1[0-2])\d\dT)"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# The parser would fill in a missing year, so one must be in sight.
_MONTH_NAME = rf"(?i){_MONTH}.*\b\d{{4}}\b|^\d{{4}}\W{_MONTH}|^\d\d?\W{_MONTH}\W\d\d\b"
_ZONE_NAME = r"\d:\d\d(\.\d+)?( ?[AP]M)? [A-Z]{2,5}( \d{4})?$"
_TIME_OF_DAY = r"(?:\d\d?:\d\d(?::\d\d)?|T\d{2,6})(?:[.,]\d+)?(?: ?[AaPp][Mm])?"
_OFFSET = rf"{_TIME_OF_DAY} ?(Z|[-+]\d\d(:?\d\d)?)$"
# Go writes "+0800 CST m=+0.01", JavaScript "+0800 (China Standard Time)", and Java
# "+08:00[Asia/Shanghai]".
_NAME_AFTER_OFFSET = r" (?:[A-Za-z]+|[-+]\d+)(?: m=\S+)?| ?\(.*\)|\[.*\]"
# These rewrite the ways of giving a time's zone, in this order, as an offset at its end.
_AS_PLAIN_OFFSET = (
    # The year may come last, as in "Tue Nov 14 22:13:20 +0100 2023".
    (rf"({_TIME_OF_DAY}) (UTC|GMT|[-+]\d{{4}}) (\d{{4}})$", r"\3 \1 \2"),
    # The parser follows POSIX, where GMT+2 is two hours behind. Exports mean ahead.
    (r" ?(?:UTC|GMT)([-+]\d)", r"\1"),
    # A name adds nothing to an offset.
    (rf"({_TIME_OF_DAY} ?(?:Z|[-+]\d\d:?\d\d))(?:{_NAME_AFTER_OFFSET})$", r"\1"),
    (rf"({_TIME_OF_DAY}) ?(?:UTC|GMT)$", r"\1+00:00"),
    (r" (?:UTC|GMT)$", " 00:00+00:00"),
    (rf"({_TIME_OF_DAY} ?[-+])(\d)(:\d\d)?$", r"\10\2\3"),
)


def timestamp_seconds(stamps: pa.ChunkedArray, timezone: str | None = None) -> Floats:
    ticks = stamps.cast(pa.int64()).to_numpy()  # floats, with NaN, if any is missing
    seconds = ticks / _TICKS[stamps.type.unit]
    return seconds if stamps.type.tz else local_to_unix(seconds, timezone)


def iso_seconds(texts: pa.ChunkedArray, timezone: str | None) -> Floats | None:
    """The quick way, for a column of nothing but ISO dates, all with an offset or all without."""
    for zone in (None, "UTC"):
        try:
            texts[:1].cast(pa.timestamp("us", zone))  # a cast is slow to fail, so try one first
            return timestamp_seconds(texts.cast(pa.timestamp("us", zone)), timezone)
        except pa.ArrowInvalid:
            continue
    return None


def date_seconds(column: Column, order: DateOrder | None, timezone: str | None) -> Floats:
    """NaN where a cell is no date."""
    texts = pc.utf8_trim_whitespace(column.values)
    texts = _put_year_first(column.holding(texts), order)
    for pattern, replacement in _AS_PLAIN_OFFSET:
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    if (seconds := iso_seconds(texts, timezone)) is not None:
        return seconds
    column.refuse(
        matches(texts, _ZONE_NAME) & ~matches(texts, r"(?i)\d ?[AP]M$"),
        "names a time zone, and such names are ambiguous. Write its offset, as in -05:00.",
    )
    seconds = np.full(len(texts), np.nan)
    is_date = matches(texts, _YEAR_FIRST) | matches(texts, _MONTH_NAME)
    has_offset = matches(texts, _OFFSET)
    for style in ("ISO8601", "mixed"):  # the second takes a hundred times as long
        # Parsed together, older pandas lends one time's offset to the next that has none.
        for group in (has_offset, ~has_offset):
            rows = is_date & group & np.isnan(seconds)
            codes, distinct = pd.factorize(texts.filter(rows).to_pandas())
            stamps = pd.to_datetime(distinct, format=style, utc=True, errors="coerce")
            seconds[rows] = timestamp_seconds(pa.chunked_array([pa.array(stamps)]))[codes]
    return np.where(has_offset, seconds, local_to_unix(seconds, timezone))


def _put_year_first(column: Column, order: DateOrder | None) -> pa.ChunkedArray:
    if order not in (None, *get_args(DateOrder)):
        raise SettingsError(f"Unknown --date-order {order!r}. Choose dmy, mdy or ymd.")
    if not matches(column.values, _YEAR_LAST).any():
        return column.values
    parts = pc.extract_regex(column.values.cast(pa.string()), _YEAR_LAST)
    a, b, year, clock = (pc.struct_field(parts, name) for name in ("a", "b", "year", "clock"))
    first, second = (part.cast(pa.float64()).to_numpy() for part in (a, b))
    last = year.cast(pa.float64()).to_numpy()
    if not order and _fits_year_first(first, second, last):
        column.refuse(
            ~np.isnan(first),
            "may have its year first or last. Pass --date-order ymd, or --date-order dmy.",
        )
    order = order or _evident_order(column, first, second)
    column.refuse(
        ((first if order == "mdy" else second) > 12) | ((last > 31) & (order == "ymd")),
        f"is not in {order} order. Check --date-order, and write all dates one way.",
    )
    ordered = {"dmy": (year, b, a), "mdy": (year, a, b), "ymd": (a, b, year)}[order]
    year, month, day = (pc.utf8_lpad(part, 2, "0") for part in ordered)
    year = pc.replace_substring_regex(year, r"^(69|[7-9]\d)$", r"19\1")  # as strptime's %y
    year = pc.replace_substring_regex(year, r"^(\d\d)$", r"20\1")
    dates = pc.binary_join_element_wise(year, "-", month, "-", day, clock, "")
    return pc.coalesce(dates, column.values.cast(pa.string()))


def _fits_year_first(first: Floats, second: Floats, last: Floats) -> bool:
    """As in 21/03/04 and 21/03/17, which lie days apart that way and years apart the other."""
    first_span, last_span = (np.nanmax(part) - np.nanmin(part) for part in (first, last))
    return bool(np.nanmax(second) <= 12 and np.nanmax(last) <= 31 and first_span < last_span)


def _evident_order(column: Column, first: Floats, second: Floats) -> DateOrder:
    day_first, month_first = (first > 12).sum(), (second > 12).sum()
    if not day_first and not month_first:
        column.refuse(
            np.abs(first - second) > 0,
            "fits day-first and month-first alike. Pass --date-order dmy or --date-order mdy.",
        )
    order: DateOrder = "dmy" if day_first >= month_first else "mdy"
    logger.info("Dates are read %s first.", "day" if order == "dmy" else "month")
    return order


def order_shown_by(column: Column) -> DateOrder | None:
    """Return the order of dates such as 25/03/21, which a few later ones might not show."""
    if not column.is_text:
        return None
    some = column.values.take(np.arange(0, len(column), len(column) // _SAMPLE + 1))
    parts = pc.extract_regex(pc.utf8_trim_whitespace(some).cast(pa.string()), _YEAR_LAST)
    first, second = (pc.struct_field(parts, name).cast(pa.float64()).to_numpy() for name in "ab")
    return "dmy" if (first > 12).any() else "mdy" if (second > 12).any() else None
