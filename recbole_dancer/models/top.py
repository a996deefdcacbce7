"""The best few of many scores, in the order in which an evaluation ranks them."""

from typing import NamedTuple

import numpy as np

from recbole_dancer.arrays import Floats, Ints, Mask

_LANES_PER_POSITION = 4
_MIN_LANES = 256
_MAX_CANDIDATES_PER_POSITION = 8  # With more, ties are thinned out before the sort.


class TopItems(NamedTuple):
    """Lists with one entry for each position that is filled, list by list."""

    query: Ints
    position: Ints
    """It counts from 0 in each list."""
    item: Ints


def top_items(scores: Floats, k: int, tie_order: Ints | None = None) -> TopItems:
    """Return the `k` best items of each row of (queries, items) scores, leaving out any at -inf.

    Of equal scores, the item with the lower `tie_order` is first, or else the one with the lower
    index.
    """
    n_items = scores.shape[1]
    if tie_order is None:
        tie_order = np.arange(n_items)
    thresholds = _lower_bounds_of_kth_score(scores, k)
    is_candidate = scores >= thresholds[:, None]
    if np.count_nonzero(is_candidate) > _MAX_CANDIDATES_PER_POSITION * k * len(scores):
        _drop_surplus_ties(is_candidate, scores, thresholds, k, tie_order)

    query, item = np.divmod(np.flatnonzero(is_candidate), n_items)
    order = np.lexsort((tie_order[item], -scores[query, item], query))
    position = np.arange(len(query)) - query.searchsorted(query)
    is_listed = position < k
    return TopItems(query[is_listed], position[is_listed], item[order[is_listed]])


def _lower_bounds_of_kth_score(scores: Floats, k: int) -> Floats:
    """Return for each row a finite bound, which its `k` best scores above -inf all reach.

    The columns are dealt out over lanes, as popular items tend to be neighbours. The kth highest
    of the lanes' maxima is no higher than the kth highest score, and is far quicker to find.
    """
    n_queries, n_items = scores.shape
    n_lanes = min(n_items, max(_LANES_PER_POSITION * k, _MIN_LANES))
    lane_length = n_items // n_lanes
    lanes = scores[:, : lane_length * n_lanes].reshape(n_queries, lane_length, n_lanes)
    maxima = np.fmax.reduce(lanes, axis=1)
    kth = min(k, n_lanes) - 1
    kth_highest = -np.partition(-maxima, kth, axis=1)[:, kth]
    return np.fmax(kth_highest, np.finfo(scores.dtype).min)


def _drop_surplus_ties(
    is_candidate: Mask, scores: Floats, thresholds: Floats, k: int, tie_order: Ints
) -> None:
    """Of the items that are exactly at a row's threshold, unmark all but the first `k`."""
    items_by_key = np.argsort(tie_order)
    for query, threshold in enumerate(thresholds):
        is_tied = scores[query] == threshold
        tied_items = items_by_key[is_tied[items_by_key]]
        is_candidate[query, tied_items[k:]] = False
