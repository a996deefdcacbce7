"""Items that take off as none did where DancerRank learned its weights.

A calm past teaches that long counts foretell best, and so would bury the first breakout. Such an
item is given at least the share of the picks that it surely has now.

Each user counts as 1 here. With the weights of event kinds, one purchase would pass for a crowd.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.data.events import Events
from recbole_dancer.data.popularity import decayed_counts
from recbole_dancer.rankers.dancer_rank.signals import HALF_LIVES

_NAMES = ("warm", "recent", "lasting")
_HOT, *_ROWS = ([*HALF_LIVES].index(name) for name in ("hot", *_NAMES))
_CUTS = 7  # a horizon apart
_SURE = 3.0  # standard deviations
_UNPRECEDENTED = 3.0  # times the usual highest surge


def usual_surge(events: Events, horizon: float) -> Floats:
    """Return the highest surge of any item, as the median over some cuts before the end."""
    picks = replace(events.take(events.is_first), weight=None)
    cuts = events.end - horizon * np.arange(_CUTS, 0, -1)
    counts = np.array([decayed_counts(picks, HALF_LIVES[name] * horizon, cuts) for name in _NAMES])
    _, surges = _surges(counts, counts.sum(-1))
    return np.median(surges.max(1, initial=1), keepdims=True)


def lift_breakouts(
    scores: Floats,
    counts: Floats,
    totals: Floats,
    usual: float,
    had: Any,
    columns: Ints | None = None,
) -> None:
    """Raise (users, items) log odds, so that each user picks a breakout with at least its share.

    `counts` has a row for each of HALF_LIVES, and `totals` has their sums over all items. `had`
    indexes the scores of items that will not be offered. `columns` says which items are counted.
    """
    share, surge = _surges(counts[_ROWS], totals[_ROWS])
    share = np.minimum(share, counts[_HOT] / (totals[_HOT] + 1))  # so the lift ends with the burst
    if len(items := np.flatnonzero((surge > _UNPRECEDENTED * usual) & (share > 0))):
        odds = np.exp(scores - (highest := scores.max(1, keepdims=True)))
        odds[had] = 0
        total = highest + np.log(odds.sum(1, keepdims=True) + 1e-30)
        own = items if columns is None else columns[items]
        scores[:, own] = np.maximum(scores[:, own], total + np.log(share[items]))


def _surges(counts: Floats, totals: Floats) -> tuple[Floats, Floats]:
    """Return the share that each item surely has now, and that over its share of all time."""
    (*short, lasting), totals = counts, totals[..., None] + 1
    least = [own - _SURE * np.sqrt(own / 2) for own in short]  # the variance is half the count
    share = (least / totals[:-1]).max(0, initial=0)
    return share, share * totals[-1] / (lasting + 1)
