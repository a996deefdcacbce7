"""Times that lie apart from the rest of a log, as mistyped dates and placeholders do."""

import numpy as np

from recbole_dancer.arrays import Floats, Mask
from recbole_dancer.data.clock import Pace
from recbole_dancer.durations import DAY, SECONDS

_FEWEST_ROWS = 20  # a shorter log has no usual pace
_LATE_GAP, _EARLY_GAP = 2 * DAY, 30 * DAY  # an early row does less harm, and logs start slowly
_ERA, _FORTNIGHT = 10 * SECONDS["year"], 14 * DAY
_UNUSUAL = 5.0  # times the longest usual gap
_FEW_ROWS = 20
_MOST_SHARE = 0.05  # of the rows; more are a part of the log, unless they lie an era away
_UNLIKE = 10.0  # a ratio that chance does not give


def stray_times(time: Floats) -> Mask:
    """Mark the times beyond an unusual gap after which the log does not go on as before.

    An empty time, which is NaN, is no stray. docs/input.md states the rule.
    """
    known = np.sort(time[~np.isnan(time)])
    if len(known) < _FEWEST_ROWS:
        return np.zeros(len(time), bool)
    return (time > _last_sound(known, _LATE_GAP)) | (-time > _last_sound(-known[::-1], _EARLY_GAP))


def _last_sound(time: Floats, least_gap: float) -> float:
    """Return the last of these sorted times that is no stray."""
    middle, pace = (len(time) - 1) // 2, Pace.of(time)
    least = max(least_gap, _UNUSUAL * pace.longest_gap) if pace.longest_gap < np.inf else _ERA
    for before in middle + np.flatnonzero(np.diff(time[middle:]) > least)[::-1]:
        gap, beyond = time[before + 1] - time[before], time[before + 1 :]
        is_minor = len(beyond) <= max(1, _MOST_SHARE * len(time))
        if gap > _ERA or (is_minor and not _resumes(beyond, gap, pace)):
            time = time[: before + 1]
    return float(time[-1])


def _resumes(beyond: Floats, gap: float, pace: Pace) -> bool:
    """Whether the times after a gap look like the log going on at its pace."""
    if len(beyond) < min(gap / DAY, _FEW_ROWS):
        return False
    if gap + np.ptp(beyond) < _FORTNIGHT:
        return True
    steps = np.diff(beyond)
    is_scattered = np.median(steps) > pace.trickle and gap > _UNLIKE * steps.mean()
    is_one_instant = not steps.any() and len(beyond) > _UNLIKE * pace.rows_per_instant
    return not (is_scattered or is_one_instant)
