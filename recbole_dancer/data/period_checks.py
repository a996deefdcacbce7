"""Whether a log's times are fine enough, and vary enough, for a time axis."""

import numpy as np

from recbole_dancer.arrays import Floats
from recbole_dancer.data.periods import Cycle, Hour, Month, TimeAxis, Weekday
from recbole_dancer.durations import DAY
from recbole_dancer.timezones import DEFAULT_TIMEZONE, unix_to_local

# If this share of the rows is at one point of the day, week, month or year, they are dated by it.
_ROUNDED_SHARE = 0.9
_MAX_CHECKED_ROWS = 100_000
_NUMPY_UNITS = {"day": "D", "week": "W", "month": "M", "year": "Y"}
# Times that are rounded to one of these units do not show a cycle's step.
_TOO_COARSE: dict[type[TimeAxis], tuple[str, ...]] = {
    Hour: ("day",),
    Weekday: ("month", "week"),
    Month: ("year",),
}


def why_axis_is_unusable(axis: TimeAxis, time: Floats, position: Floats) -> str | None:
    """Return why rows with these times and positions say nothing about an axis, or else None."""
    if np.ptp(time) == 0:
        return "all rows have the same time"
    some_times = time[:: len(time) // _MAX_CHECKED_ROWS + 1]
    # Dates may have been written as midnight in UTC, whatever the log's zone is.
    for timezone in dict.fromkeys([axis.timezone, DEFAULT_TIMEZONE]):
        for unit in _TOO_COARSE.get(type(axis), ()):
            if _is_dated_by(unit, unix_to_local(some_times, timezone)):
                return f"the log is dated by {unit}, so it does not show the {axis.noun}"
    if np.ptp(position) > 0:
        return None
    if isinstance(axis, Cycle):
        return f"all rows have the same {axis.noun}"
    return f"the {axis.noun} is 0 in every row"


def _is_dated_by(unit: str, local_times: Floats) -> bool:
    """Say whether nearly all times are equally far into their day, week, month or year."""
    days = (local_times // DAY).astype(np.int64).astype("datetime64[D]")
    first_days = days.astype(f"datetime64[{_NUMPY_UNITS[unit]}]").astype("datetime64[D]")
    seconds_into_unit = local_times - first_days.astype(np.int64) * DAY
    _, counts = np.unique(seconds_into_unit, return_counts=True)
    return bool(counts.max() >= _ROUNDED_SHARE * len(local_times))
