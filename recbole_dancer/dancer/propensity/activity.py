"""How busy a user was while an item had a given age."""

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.compiled import kernel
from recbole_dancer.dancer.propensity.grid import Cells
from recbole_dancer.dancer.propensity.observations import Observations


class UserActivity:
    """log(1 + the user's other visible ratings in the cell's calendar window)."""

    def __init__(self, observations: Observations) -> None:
        self._grid = observations.grid
        visible = observations.is_visible(observations.hashes)
        user, time = observations.cells.user[visible], observations.time[visible]
        order = np.lexsort((time, user))
        self._time = time[order]
        self._starts = user[order].searchsorted(np.arange(self._grid.shape[0] + 1))
        self._counted = np.append(observations.number[visible], np.iinfo(np.int64).max)

    def __call__(self, cells: Cells) -> Floats:
        timeline = self._grid.timeline
        opens = timeline.birth[cells.item] + cells.period * timeline.period
        last = cells.period == timeline.n_periods - 1
        closes = np.where(last, np.finfo(float).max, opens + timeline.period)
        count = _count_between(self._time, self._starts, cells.user, opens, closes)
        number = self._grid.number(cells)
        own = (self._counted[self._counted.searchsorted(number)] == number) & (count > 0)
        return np.log1p(count - (own & self._grid.contains(cells)), dtype=np.float32)


@kernel
def _count_between(time: Floats, starts: Ints, user: Ints, opens: Floats, closes: Floats) -> Ints:
    count = np.empty(len(user), np.int32)
    for n in range(len(user)):
        own = time[starts[user[n]] : starts[user[n] + 1]]
        count[n] = np.searchsorted(own, closes[n]) - np.searchsorted(own, opens[n])
    return count
