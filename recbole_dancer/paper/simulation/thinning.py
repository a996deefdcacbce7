"""Independent coin flips over a huge matrix, at a cost that follows the number of heads."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from recbole_dancer.arrays import Floats, Ints

_HEADS_PER_BATCH = 2**17  # on average
_BANDS_PER_DOUBLING = 2
_MAX_DOUBLINGS = 16


class Proposals(NamedTuple):
    """Entries of a matrix, each of which had the same chance of being proposed."""

    row: Ints
    column: Ints
    chance: float


def propose_entries(
    row_bound: Floats, column_bound: Floats, rng: np.random.Generator
) -> Iterator[Proposals]:
    """Yield batches of a matrix's entries, each proposed at most once and with a known chance q.

    Since q >= min(1, row_bound[r] * column_bound[c]), keeping a proposal with probability p / q
    draws that entry with probability p exactly, for any p up to the bound.
    """
    for rows, columns in product(_bands_by_size(row_bound), _bands_by_size(column_bound)):
        chance = min(1.0, float(row_bound[rows].max() * column_bound[columns].max()))
        for entries in flip_coins(len(rows) * len(columns), chance, rng):
            row, column = np.divmod(entries, len(columns))
            yield Proposals(rows[row], columns[column], chance)


def _bands_by_size(bound: Floats) -> list[Ints]:
    """Group the indices of the positive bounds, so that each group's bounds are of similar size."""
    positive = np.flatnonzero(bound > 0)
    doublings_below_max = np.log2(bound.max(initial=0) / bound[positive])
    band = (_BANDS_PER_DOUBLING * doublings_below_max.clip(max=_MAX_DOUBLINGS)).astype(int)
    return [positive[band == level] for level in np.unique(band)]


def flip_coins(n_flips: int, chance: float, rng: np.random.Generator) -> Iterator[Ints]:
    """Yield, in batches, the indices of the flips that come up heads with this chance."""
    flips_per_batch = int(min(n_flips, _HEADS_PER_BATCH / chance))
    for first in range(0, n_flips, flips_per_batch):
        batch_size = min(flips_per_batch, n_flips - first)
        n_heads = rng.binomial(batch_size, chance)
        if n_heads > 0:
            yield first + rng.choice(batch_size, n_heads, replace=False, shuffle=False)
