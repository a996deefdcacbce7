"""A cap on undated cold items: those of a catalogue with neither an interaction nor a release date.

Nothing says whether such an item existed at an earlier cutoff, so DancerRank cannot learn its
weights on them. Each is unlikely, but among thousands, some look like any user's favourites.
"""

import numpy as np

from recbole_dancer.arrays import Floats, Ints, Mask, pad_to_width
from recbole_dancer.data.ages import earliest_per_group
from recbole_dancer.data.events import Events

_MAX_REDUCTION = 50  # in log odds


def first_interaction_rate(events: Events, horizon: float) -> float:
    """Return the share of the last horizon's events that were an item's first, smoothed by 1."""
    start = events.end - horizon
    first_seen = earliest_per_group(events.item, events.time, events.n_items)
    n_first = np.count_nonzero((start <= first_seen) & (first_seen <= events.end))
    return float((n_first + 1) / np.count_nonzero(events.time >= start))


def cap_undated_items(
    scores: Floats,
    has_interaction: Mask,
    release: Floats,
    max_odds: float,
    excluded: tuple[Ints, Ints],
) -> None:
    """Lower the (users, items) log odds of undated cold items in place, all by the same amount.

    Afterwards, a user's odds of choosing any of them, against any item with an interaction, are at
    most `max_odds`. `excluded` indexes the scores of items that will not be offered.
    """
    is_undated_and_cold = np.isnan(pad_to_width(release, len(has_interaction))) & ~has_interaction
    is_undated_and_cold[0] = False  # Index 0 stands for any unknown item.
    capped = np.flatnonzero(is_undated_and_cold)
    if not len(capped):
        return
    offered = scores.copy()
    offered[excluded] = -1e30
    log_odds = _log_sum_exp(offered[:, capped]) - _log_sum_exp(offered[:, has_interaction])
    scores[:, capped] -= (log_odds - np.log(max_odds)).clip(0, _MAX_REDUCTION)


def _log_sum_exp(scores: Floats) -> Floats:
    """Return log(sum(exp(scores))) of each row, as a column."""
    highest = scores.max(axis=1, keepdims=True)
    return highest + np.log(np.exp(scores - highest).sum(axis=1, keepdims=True))
