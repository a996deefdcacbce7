"""The best few of many scores, in the order that an evaluation ranks them."""

import numpy as np

from recbole_dancer.arrays import Floats, Ints

_LANES_PER_PLACE, _LEAST_LANES = 4, 256
_CROWDED = 8  # candidates for each place


def top_items(scores: Floats, k: int, tie_order: Ints | None) -> tuple[Ints, Ints, Ints]:
    """The row, the place from 0 and the column of each row's k best scores above -inf.

    Equal scores go by `tie_order`, or else by position. Columns are spread over lanes, as popular
    items tend to be neighbours. The kth highest of the lanes' peaks is no higher than the kth
    score, so only the few scores that reach it are sorted.
    """
    n_items = scores.shape[1]
    tie_order = np.arange(n_items) if tie_order is None else tie_order
    lanes = min(n_items, max(_LANES_PER_PLACE * k, _LEAST_LANES))
    spread = scores[:, : n_items // lanes * lanes].reshape(len(scores), n_items // lanes, lanes)
    peaks, last = np.fmax.reduce(spread, axis=1), min(k, lanes) - 1
    least = np.fmax(-np.partition(-peaks, last, axis=1)[:, last], np.finfo(scores.dtype).min)
    reaches = scores >= least[:, None]
    if np.count_nonzero(reaches) > _CROWDED * k * len(scores):  # by ties, of which k are enough
        by_ticket = np.argsort(tie_order)
        for row, own, edge in zip(reaches, scores, least, strict=True):
            tied = by_ticket[(own == edge)[by_ticket]]
            row[tied[k:]] = False
    line, item = np.divmod(np.flatnonzero(reaches), n_items)
    order = np.lexsort((tie_order[item], -scores[line, item], line))
    place = np.arange(len(line)) - line.searchsorted(line)
    return line[place < k], place[place < k], item[order[place < k]]
