"""Items that take off as none did where DancerRank learned its weights.

A calm past teaches that long counts foretell best, and so would bury the first breakout. Such an
item is given at least the share of the picks that it surely has now.
"""

from collections.abc import Mapping

import numpy as np

from recbole_dancer.arrays import Floats
from recbole_dancer.data.events import Events
from recbole_dancer.data.popularity import decayed_counts
from recbole_dancer.models.blend.signals import HALF_LIVES

_SHORT = ("warm", "recent")
_SURE = 3.0  # standard deviations
_UNPRECEDENTED = 3.0  # times the highest surge of the past


def highest_surge(events: Events, horizon: float) -> Floats:
    """Return the highest surge of any item, one or two horizons before the end."""
    picks, cuts = events.news(), events.end - horizon * np.array([2.0, 1.0])
    names = (*_SHORT, "lasting")
    counts = {name: decayed_counts(picks, HALF_LIVES[name] * horizon, cuts) for name in names}
    return np.array([_surges(counts)[1].max(initial=1)])


def breakout_shares(counts: Mapping[str, Floats], precedent: float) -> Floats:
    """Return each item's sure share of the picks if its surge is unprecedented, and else 0."""
    share, surge = _surges(counts)
    return share * (surge > _UNPRECEDENTED * precedent)


def lift_breakouts(scores: Floats, shares: Floats) -> None:
    """Raise (users, items) log odds, so that each user picks an item with at least its share."""
    if len(items := np.flatnonzero(shares)):
        highest = scores.max(1, keepdims=True)
        total = highest + np.log(np.exp(scores - highest).sum(1, keepdims=True))
        scores[:, items] = np.maximum(scores[:, items], total + np.log(shares[items]))


def _surges(counts: Mapping[str, Floats]) -> tuple[Floats, Floats]:
    """Return the share that each item surely has now, and that over its share of all time."""
    # The variance of a decayed count is half its mean.
    sure = [_share(own - _SURE * np.sqrt(own / 2), own) for own in (counts[n] for n in _SHORT)]
    share, lasting = np.maximum(*sure).clip(0), counts["lasting"]
    return share, share / _share(lasting + 1, lasting)


def _share(counts: Floats, of: Floats) -> Floats:
    return counts / (of.sum(-1, keepdims=True) + 1)
