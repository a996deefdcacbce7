"""A log's own clock, which stands still while the log pauses.

Counts decay and windows are measured on it, so a time in which nothing happened erases nothing.
`time_policy.clock_of` decides what a pause is.
"""

from dataclasses import dataclass, field

import numpy as np

from recbole_dancer.arrays import Floats


@dataclass(frozen=True)
class Clock:
    """It agrees with the calendar after the last pause, and is ahead of it before."""

    # The start and the end of each pause, by the calendar, and how far ahead the clock is then.
    dates: Floats = field(default_factory=lambda: np.zeros(0))
    leads: Floats = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def skipping(cls, sorted_times: Floats, skipped: Floats) -> "Clock":
        """Return a clock that leaves out `skipped[n]` seconds between times `n` and `n + 1`."""
        pauses = np.flatnonzero(skipped)
        lead_at_start = skipped[pauses][::-1].cumsum()[::-1]
        lead_at_end = lead_at_start - skipped[pauses]
        dates = np.column_stack([sorted_times[pauses], sorted_times[pauses + 1]])
        leads = np.column_stack([lead_at_start, lead_at_end])
        return cls(dates.ravel(), leads.ravel())

    def reading(self, date: Floats) -> Floats:
        """Return what the clock shows at these calendar times."""
        return date + np.interp(date, self.dates, self.leads) if len(self.dates) else date

    def date(self, reading: Floats) -> Floats:
        """Return the calendar times at which the clock shows these readings."""
        if not len(self.dates):
            return reading
        return reading - np.interp(reading, self.dates + self.leads, self.leads)
