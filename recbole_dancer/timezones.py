"""Conversion between Unix times and the local times of an IANA time zone.

A local time is held as the Unix time that the same date and time of day would be in UTC.
"""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

import numpy as np

from recbole_dancer.arrays import Floats
from recbole_dancer.durations import DAY
from recbole_dancer.errors import SettingsError, likely_meant

DEFAULT_TIMEZONE = "UTC"
# In any time zone, days and hours begin and clocks are changed on the quarter hour.
QUARTER_HOUR = 900

_EPOCH = datetime(1970, 1, 1)
_DATETIME_RANGE = (-6e10, 2.5e11)  # Python's dates reach a little further each way.


def get_timezone(name: str) -> ZoneInfo:
    """Return the time zone with this IANA name, or raise SettingsError."""
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        guess = likely_meant(name, available_timezones()) if "/" in name else None
        raise SettingsError(
            f"Unknown timezone {name!r}. It takes an IANA name, such as {guess or 'Asia/Tokyo'}."
        ) from None


def local_to_unix(local_times: Floats, timezone: str | None) -> Floats:
    """Return the Unix times at which the zone's clocks showed these times. NaN stays NaN.

    In the hour that comes twice when clocks go back, a time is taken for the first. In the hour
    that is skipped when they go forward, it is read as if they had not changed yet.
    """
    if timezone is None or timezone == DEFAULT_TIMEZONE:
        return local_times
    return local_times - _utc_offsets(local_times, get_timezone(timezone).utcoffset)


def unix_to_local(times: Floats, timezone: str | None) -> Floats:
    """Return what the zone's clocks showed at these Unix times. NaN stays NaN."""
    if timezone is None or timezone == DEFAULT_TIMEZONE:
        return times
    zone = get_timezone(timezone)

    def offset_at(utc_date: datetime) -> timedelta | None:
        return utc_date.replace(tzinfo=UTC).astimezone(zone).utcoffset()

    return times + _utc_offsets(times, offset_at)


def _utc_offsets(times: Floats, offset_at: Callable[[datetime], timedelta | None]) -> Floats:
    """Return the offset from UTC at each time, in seconds.

    Each day is looked up at its two ends, and by the quarter hour only if those differ.
    """

    def look_up(moments: Floats) -> Floats:
        dates = (_EPOCH + timedelta(seconds=moment) for moment in moments.tolist())
        return np.array([(offset_at(date) or timedelta()).total_seconds() for date in dates], float)

    times = np.nan_to_num(times).clip(*_DATETIME_RANGE)
    days, day_index = np.unique(times // DAY, return_inverse=True)
    at_day_start = look_up(days * DAY)
    offsets = at_day_start[day_index]
    is_on_change = (at_day_start != look_up((days + 1) * DAY))[day_index]
    quarters, quarter_index = np.unique(times[is_on_change] // QUARTER_HOUR, return_inverse=True)
    offsets[is_on_change] = look_up(quarters * QUARTER_HOUR)[quarter_index]
    return offsets
