"""Propensities that also know how busy a user was in a cell's period."""

import numpy as np

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.compiled import kernel
from recbole_dancer.dancer.propensity.estimator import ESTIMATORS
from recbole_dancer.dancer.propensity.estimators.factors import Covariate, FactorEstimator
from recbole_dancer.dancer.propensity.grid import Cells
from recbole_dancer.dancer.propensity.observations import Observations
from recbole_dancer.dancer.scores import SCORE_FUNCTIONS


@ESTIMATORS.add
class Activity(FactorEstimator):
    """p = sigmoid(TMTF's score + slope * log(1 + u's other ratings in i's period t))"""

    score_function = SCORE_FUNCTIONS["TMTF"]

    def fit_covariate(self, observations: Observations) -> Covariate:
        """Return the user's log activity in each cell, less its mean over the observed cells.

        Centred in that way, its slope need not drag every offset along.
        """
        activity = _UserActivity(observations)
        in_observed = activity.log_counts(observations.observed)
        mean = np.float32(in_observed.mean() if len(in_observed) else 0)
        return lambda cells: activity.log_counts(cells) - mean


class _UserActivity:
    """The axis's readings at each user's ratings, without those in the held-out fold's cells."""

    def __init__(self, observations: Observations) -> None:
        self._grid = observations.grid
        is_visible = observations.observed_is_visible
        user = observations.cells.user[is_visible]
        time = self._grid.timeline.axis.reading(observations.time[is_visible])
        order = np.lexsort((time, user))
        self._times = time[order]
        self._user_starts = user[order].searchsorted(np.arange(self._grid.n_users + 1))
        # The last entry keeps every search within bounds.
        self._counted_ids = np.append(observations.cell_ids[is_visible], np.iinfo(np.int64).max)

    def log_counts(self, cells: Cells) -> Floats:
        """Return log(1 + the user's ratings of other items during the cell's period)."""
        start, end = map(np.asarray, self._grid.readings(cells))
        count = _count_times_between(self._times, self._user_starts, cells.user, start, end)
        # A cell's own rating would give away that it is observed.
        count[self._is_counted(cells) & (count > 0)] -= 1
        return np.log1p(count, dtype=np.float32)

    def _is_counted(self, cells: Cells) -> Mask:
        """Mark the cells whose own rating is among the stored times, and must not count itself."""
        cell_ids = self._grid.encode(cells)
        nearest = self._counted_ids[self._counted_ids.searchsorted(cell_ids)]
        return (nearest == cell_ids) & self._grid.contains(cells)


@kernel
def _count_times_between(
    times: Floats, user_starts: Ints, user: Ints, start: Floats, end: Floats
) -> Ints:
    """Count, for each n, the times of `user[n]` in [start[n], end[n]).

    User u's times are `times[user_starts[u]:user_starts[u + 1]]`, and are sorted.
    """
    count = np.empty(len(user), np.int32)
    for n in range(len(user)):
        user_times = times[user_starts[user[n]] : user_starts[user[n] + 1]]
        count[n] = np.searchsorted(user_times, end[n]) - np.searchsorted(user_times, start[n])
    return count
