"""A log's own clock, which stands still while the log pauses.

Counts decay and windows are measured on it, so a time in which nothing happened erases nothing.
"""

from dataclasses import dataclass, field

import numpy as np

from recbole_dancer.arrays import Floats

_LONG_GAPS = 10  # so many gaps of a length make it usual, as nights and weekends are
PAUSE = 2.0  # times the longest usual gap
_TRICKLE = 10.0  # times the mean gap
_LAST_SHARE = 0.05  # of the rows; they may be mistyped, so they do not say what is usual


@dataclass(frozen=True)
class Pace:
    """How closely a log's later rows follow each other, in seconds."""

    longest_gap: float  # of the usual ones; infinite if the rows share one instant
    mean_gap: float
    rows_per_instant: float

    @classmethod
    def of(cls, time: Floats) -> "Pace":
        """Measure it on sorted times."""
        later = time[len(time) // 2 : len(time) - int(_LAST_SHARE * len(time))]
        gaps = np.diff(later)
        if not len(gaps := gaps[gaps > 0]):
            return cls(np.inf, np.inf, len(later))
        rank = min(_LONG_GAPS, (len(gaps) + 1) // 2)
        longest = float(np.partition(gaps, -rank)[-rank])
        mean = float(gaps.clip(max=longest).sum() / (len(later) - 1))
        return cls(longest, mean, len(later) / (len(gaps) + 1))

    @property
    def trickle(self) -> float:
        """Rows that stay further apart than this are a trickle."""
        return _TRICKLE * self.mean_gap


@dataclass(frozen=True)
class Clock:
    """It agrees with the calendar after the last pause, and is ahead of it before."""

    # The start and the end of each pause, by the calendar, and how far ahead the clock is then.
    dates: Floats = field(default_factory=lambda: np.zeros(0))
    leads: Floats = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def of(cls, time: Floats) -> "Clock":
        """Shorten the pauses in the later half of these sorted times, and a trickle at their end.

        An earlier pause has half of the rows after it, and so erases nothing that is needed.
        """
        pace, late = Pace.of(time), time[len(time) // 2 :]
        gaps = np.diff(late)[::-1]  # from the end backwards
        skipped = np.where(gaps > PAUSE * pace.longest_gap, gaps - pace.longest_gap, 0)
        allowed = pace.longest_gap + pace.trickle * np.arange(1, len(gaps) + 1)
        excess = np.maximum.accumulate(((gaps - skipped).cumsum() - allowed).clip(0))
        skipped = (skipped + np.diff(excess, prepend=0))[::-1]
        pauses = np.flatnonzero(skipped)
        at_starts = skipped[pauses][::-1].cumsum()[::-1]
        dates = np.c_[late[pauses], late[pauses + 1]]
        return cls(dates.ravel(), np.c_[at_starts, at_starts - skipped[pauses]].ravel())

    def reading(self, date: Floats) -> Floats:
        """Return what the clock shows at these calendar times."""
        return date + np.interp(date, self.dates, self.leads) if len(self.dates) else date

    def date(self, reading: Floats) -> Floats:
        """Return the calendar times at which the clock shows these readings."""
        if not len(self.dates):
            return reading
        return reading - np.interp(reading, self.dates + self.leads, self.leads)
