"""The occasion on which a rating is given, which moves it whatever the item's age.

People rate old favourites from memory when they sign up, or many at a sitting, and new releases one
at a time as they see them. They also grow harsher with experience. Each would pass for age.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.data.log import Log
from recbole_dancer.durations import SECONDS

_STEPS_IN_A_DAY = 32  # a power of two, so that one group of tenures ends at exactly a day
_SETTLED_DAYS = 32


@dataclass(frozen=True)
class Occasions:
    """Each field puts the rows into groups, each twice as wide as the one before."""

    sitting: Ints  # by the number of rows that the user has within half a day
    tenure: Ints  # by the time since the user's first row
    early_tenure: Ints  # the same, with one group for all that follows the first month
    experience: Ints  # by the number of the user's earlier rows

    def groupings(self) -> list[Ints]:
        return [self.sitting, self.tenure, self.experience]

    @classmethod
    def of(cls, log: Log, rows: Ints) -> "Occasions":
        """Describe these rows. The user's other rows in the log count too."""
        assert log.time is not None
        of_their_users = np.flatnonzero(np.isin(log.user, log.user[rows]))
        user = log.user[of_their_users].astype(np.int64)
        days = (log.time[of_their_users] - log.time.min()) / SECONDS["day"]
        tenure = days - pd.Series(days).groupby(user).transform("min").to_numpy()

        # Lay the users' histories end to end, so that one search counts within each of them.
        user_start = user * (tenure.max() + 2)
        line = np.sort(user_start + tenure)
        wanted = np.searchsorted(of_their_users, rows)
        tenure = tenure[wanted]
        user_start = user_start[wanted]
        place = user_start + tenure
        nearby = np.searchsorted(line, place + 0.5) - np.searchsorted(line, place - 0.5)
        earlier = np.searchsorted(line, place) - np.searchsorted(line, user_start)
        return cls(
            sitting=_doubling_groups(nearby),
            tenure=_doubling_groups(tenure * _STEPS_IN_A_DAY),
            early_tenure=_doubling_groups(tenure.clip(max=_SETTLED_DAYS) * _STEPS_IN_A_DAY),
            experience=_doubling_groups(earlier),
        )


def _doubling_groups(values: Floats | Ints) -> Ints:
    """0 for values below 1, then 1 up to 2, 2 up to 4, and so on."""
    return np.floor(np.log2(2 * np.maximum(values, 0.5))).astype(np.int64)
