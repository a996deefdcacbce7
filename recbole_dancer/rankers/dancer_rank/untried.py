"""Items that have neither a row nor a release date.

Nothing says whether such an item existed at an earlier cut, so DancerRank cannot learn its weights
on them. Each is unlikely, but among thousands some look like anyone's favourites.
"""

from typing import Any

import numpy as np

from recbole_dancer.arrays import Floats, Mask, pad_to_width
from recbole_dancer.data.ages import earliest_per_group
from recbole_dancer.data.events import Events


def first_pick_rate(events: Events, horizon: float) -> Floats:
    """Return the share of the last horizon's rows that were an item's first."""
    first, start = (
        earliest_per_group(events.item, events.time, events.n_items),
        events.end - horizon,
    )
    n_first = np.count_nonzero((start <= first) & (first <= events.end))
    return np.array([(n_first + 1) / np.count_nonzero(events.time >= start)])


def hold_untried(scores: Floats, is_seen: Mask, release: Floats, rate: float, had: Any) -> None:
    """Lower (users, items) log odds, so that a user's joint odds of such items are within `rate`.

    `had` indexes the scores of items that will not be offered.
    """
    is_untried = np.isnan(pad_to_width(release, len(is_seen))) & ~is_seen
    if len(untried := np.flatnonzero(is_untried[1:]) + 1):
        offered = scores.copy()
        offered[had] = -1e30
        excess = _log_total(offered[:, untried]) - _log_total(offered[:, is_seen]) - np.log(rate)
        scores[:, untried] -= excess.clip(0, 50)


def _log_total(scores: Floats) -> Floats:
    highest = scores.max(1, keepdims=True)
    return highest + np.log(np.exp(scores - highest).sum(1, keepdims=True))
