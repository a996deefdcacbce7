"""The best few of many scores, in the order that an evaluation ranks them."""

import numpy as np

from recbole_dancer.arrays import Floats, Ints

_RUNS_PER_PLACE = 4


def top_items(scores: Floats, k: int, tie_order: Ints | None) -> tuple[Ints, Ints, Ints]:
    """The row, the place from 0 and the column of each row's k best scores above -inf.

    Equal scores go by `tie_order`, or else by column. Of the peaks of runs of columns, the kth
    highest is no higher than the kth score, so only the few scores that reach it are sorted.
    """
    n_items = scores.shape[1]
    starts = np.arange(0, n_items, max(1, n_items // (_RUNS_PER_PLACE * k)))
    peaks, last = np.fmax.reduceat(scores, starts, axis=1), min(k, len(starts)) - 1
    least = np.fmax(-np.partition(-peaks, last, axis=1)[:, last], np.finfo(scores.dtype).min)
    line, item = np.divmod(np.flatnonzero(scores >= least[:, None]), n_items)
    order = np.lexsort((item if tie_order is None else tie_order[item], -scores[line, item], line))
    place = np.arange(len(line)) - line.searchsorted(line)
    return line[place < k], place[place < k], item[order[place < k]]
