"""The context in which a rating is given, which moves it whatever the item's age.

People rate old favourites from memory when they sign up, or many in one session, and new releases
one at a time as they see them. They also grow harsher with experience. Each would pass for age.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.data.log import Log
from recbole_dancer.durations import DAY

_STEPS_IN_A_DAY = 32  # It is a power of two, so that one bin of tenures ends at exactly a day.
_SETTLED_DAYS = 32
_SESSION_REACH = 0.5  # days, either way


@dataclass(frozen=True)
class RatingContext:
    """Confounders of item age. Each puts the rows into bins, each twice as wide as the last."""

    session_size: Ints  # by the number of rows that the user has within half a day
    tenure: Ints  # by the time since the user's first row
    early_tenure: Ints  # the same, with one bin for all that follows the first month
    experience: Ints  # by the number of the user's earlier rows

    @classmethod
    def from_log(cls, log: Log, rows: Ints) -> "RatingContext":
        """Describe the context of these rows, from all of their users' rows in the log."""
        assert log.time is not None
        history_rows = np.flatnonzero(np.isin(log.user, log.user[rows]))
        user = log.user[history_rows].astype(np.int64)
        days = (log.time[history_rows] - log.time.min()) / DAY
        tenure = days - pd.Series(days).groupby(user).transform("min").to_numpy()

        # The users' histories are laid end to end, so that one search counts within each of them.
        user_start = user * (tenure.max() + 2)
        timeline = np.sort(user_start + tenure)
        wanted = np.searchsorted(history_rows, rows)
        tenure = tenure[wanted]
        user_start = user_start[wanted]
        point = user_start + tenure
        session_start = timeline.searchsorted(point - _SESSION_REACH)
        session_stop = timeline.searchsorted(point + _SESSION_REACH)
        n_earlier = timeline.searchsorted(point) - timeline.searchsorted(user_start)
        return cls(
            session_size=_doubling_bins(session_stop - session_start),
            tenure=_doubling_bins(tenure * _STEPS_IN_A_DAY),
            early_tenure=_doubling_bins(tenure.clip(max=_SETTLED_DAYS) * _STEPS_IN_A_DAY),
            experience=_doubling_bins(n_earlier),
        )

    def groupings(self) -> list[Ints]:
        """Return the groupings to adjust for in a regression that has an effect for each date."""
        return [self.session_size, self.tenure, self.experience]

    def short_term_groupings(self) -> list[Ints]:
        """Return only the groupings that do not grow in step with time, and so hide no trend."""
        return [self.session_size, self.early_tenure]


def _doubling_bins(values: Floats | Ints) -> Ints:
    """Return bin 0 for values below 1, bin 1 for those up to 2, bin 2 up to 4, and so on."""
    return np.floor(np.log2(2 * np.maximum(values, 0.5))).astype(np.int64)
