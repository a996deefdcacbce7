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
_FULL_INSTANTS = 10  # so many with as many rows make that usual
_MOST_SHARE = 0.05  # of the rows; more are a part of the log, unless they lie an era away
_UNLIKE = 10.0  # a ratio that chance does not give


def stray_times(time: Floats) -> Mask:
    """Mark the times beyond an unusual gap after which the log does not go on as before.

    An empty time, which is NaN, is no stray.
    """
    known = np.sort(time[~np.isnan(time)])
    if len(known) < _FEWEST_ROWS:
        return np.zeros(len(time), bool)
    known = known[: known.searchsorted(_last_sound(known, _LATE_GAP), "right")]
    return (time > _end_without_pile(known)) | (-time > _last_sound(-known[::-1], _EARLY_GAP))


def _end_without_pile(time: Floats) -> float:
    """Return the last of these sorted times, or the one before if far too many rows share it.

    An export may stamp its undated rows with its own time. A log that is dated by the hour or the
    day may really end in a rush, and is left alone.
    """
    ends = np.flatnonzero(np.diff(time, append=np.inf))
    counts = np.diff(ends, prepend=-1)
    if len(ends) < _FEWEST_ROWS or np.diff(time[ends]).min() >= SECONDS["hour"]:
        return float(time[-1])
    usual = np.partition(counts[:-1], -_FULL_INSTANTS)[-_FULL_INSTANTS]
    return float(time[ends[-2 if counts[-1] > max(_UNLIKE * usual, _FEW_ROWS) else -1]])


def _last_sound(time: Floats, least_gap: float) -> float:
    """Return the last of these sorted times that is no stray."""
    middle, pace = (len(time) - 1) // 2, Pace.of(time)
    least = max(least_gap, _UNUSUAL * pace.longest_gap) if pace.longest_gap < np.inf else _ERA
    for before in middle + np.flatnonzero(np.diff(time[middle:]) > least)[::-1]:
        gap, beyond = time[before + 1] - time[before], time[before + 1 :]
        is_minor = len(beyond) <= max(1, _MOST_SHARE * len(time))
        rest = time[: before + 1]
        if gap > _ERA or (
            is_minor and (not _resumes(beyond, gap, pace) or _fills_hole(beyond, rest, pace))
        ):
            time = rest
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


def _fills_hole(beyond: Floats, rest: Floats, pace: Pace) -> bool:
    """Whether a batch with a mistyped year is missing from just that place among the rest."""
    if np.ptp(beyond) <= pace.trickle:  # so short a hole is no evidence
        return False
    for days in (round(365.25 * years) + leap for years in range(1, 11) for leap in (-1, 0, 1)):
        first, last = beyond[[0, -1]] - days * DAY
        place = rest.searchsorted(first, "right")
        if place < len(rest) and last <= rest[place] <= last + pace.trickle:
            return True
    return False
