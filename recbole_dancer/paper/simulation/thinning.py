"""Independent coin flips over a huge matrix, at a cost that follows the number of heads."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from recbole_dancer.arrays import Floats, Ints

_BATCH = 2**17
_BANDS_PER_DOUBLING = 2
_MAX_DOUBLINGS = 16


def propose(
    row_bound: Floats, column_bound: Floats, rng: np.random.Generator
) -> Iterator[tuple[Ints, Ints, float]]:
    """Batches of (rows, columns, q): each entry is proposed at most once, with probability q.

    Since q >= min(1, row_bound[r] * column_bound[c]), keeping a proposal with probability p / q
    draws that entry with probability p exactly, for any p up to the bound.
    """
    for rows, columns in product(_bands(row_bound), _bands(column_bound)):
        chance = min(1.0, float(row_bound[rows].max() * column_bound[columns].max()))
        for entries in heads(len(rows) * len(columns), chance, rng):
            row, column = np.divmod(entries, len(columns))
            yield rows[row], columns[column], chance


def _bands(bound: Floats) -> list[Ints]:
    """The positions of positive bounds, grouped by size so that a group's largest is tight."""
    positive = np.flatnonzero(bound > 0)
    doublings = np.log2(bound.max(initial=0) / bound[positive])
    band = (_BANDS_PER_DOUBLING * doublings.clip(max=_MAX_DOUBLINGS)).astype(int)
    return [positive[band == level] for level in np.unique(band)]


def heads(flips: int, chance: float, rng: np.random.Generator) -> Iterator[Ints]:
    """Which of the flips come up heads, in batches."""
    step = int(min(flips, _BATCH / chance))
    for first in range(0, flips, step):
        size = min(step, flips - first)
        if count := rng.binomial(size, chance):
            yield first + rng.choice(size, count, replace=False, shuffle=False)
