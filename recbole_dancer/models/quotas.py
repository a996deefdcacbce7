"""Lists in which no more than so many items share a value of a catalogue's column."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.models.top import top_items

if TYPE_CHECKING:
    from scipy import sparse

_LOOKED_AT = 8  # candidates for each place, before the items that no longer fit are cleared away


@dataclass(frozen=True)
class Quota:
    values: "sparse.csr_array"  # (items, values): 1 where an item has that value
    most: Ints  # for each value

    def best(self, scores: Floats, k: int, tie_order: Ints | None) -> Ints:
        """Go down one row of scores, and take each item that still fits, until there are `k`."""
        taken, room, scores = list[int](), self.most.copy(), scores.copy()
        starts, values = self.values.indptr, self.values.indices
        while len(leaders := top_items(scores[None], _LOOKED_AT * max(k, 1), tie_order)[2]):
            for item in leaders.tolist():
                if len(taken) == k:
                    return np.array(taken, int)
                if room[own := values[starts[item] : starts[item + 1]]].all():
                    room[own] -= 1
                    taken.append(item)
            scores[leaders] = scores[self._holders_of(room == 0)] = -np.inf
        return np.array(taken, int)

    def explored(
        self, scores: Floats, k: int, n_drawn: int, tie_order: Ints | None, rng: np.random.Generator
    ) -> tuple[Ints, Ints, Floats]:
        """Return the best items, those drawn for the other places, and each one's chance of that.

        If the quota leaves too little room for the draws, there are fewer, and more of the best.
        """
        best = self.best(scores, k, tie_order)
        for size in range(min(n_drawn, len(best)), 0, -1):
            kept = best[: len(best) - size]
            room = self.most - self.values[kept].sum(0)
            is_open = (scores > -np.inf) & ~self._holders_of(room == 0)
            is_open[kept] = False
            items = np.flatnonzero(is_open)
            group, ceiling = self._groups(items, room, size)
            if ceiling.sum() > size - 1e-9:
                chance = _levelled(ceiling, size)
                drawn = _systematic_sample(chance, group, size, rng)
                return kept, items[drawn], chance[drawn]
        return best, best[:0], np.zeros(0)

    def _groups(self, items: Ints, room: Ints, n_drawn: int) -> tuple[Ints, Floats]:
        """Join the items that compete for room, and return each one's group and highest chance.

        A group's chances add up to no more than the least room of any of its values.
        """
        from scipy import sparse
        from scipy.sparse.csgraph import connected_components

        held = self.values[items]
        tight = np.flatnonzero(room < np.minimum(n_drawn, held.sum(0)))
        links = sparse.bmat([[None, held[:, tight]], [held[:, tight].T, None]])
        count, labels = connected_components(sparse.csr_matrix(links), directed=False)
        group, most = labels[: len(items)], np.full(count, np.inf)
        np.minimum.at(most, labels[len(items) :], room[tight])
        return group, np.minimum(most[group] / np.bincount(group)[group], 1)

    def _holders_of(self, values: Mask) -> Mask:
        return self.values @ values.astype(np.int32) > 0


def _levelled(ceiling: Floats, total: int) -> Floats:
    """Return chances with this sum that are as equal as their ceilings allow."""
    ordered = np.sort(ceiling)
    levels = (total - ordered.cumsum() + ordered) / np.arange(len(ordered), 0, -1)
    return np.minimum(ceiling, levels.max())


def _systematic_sample(chance: Floats, group: Ints, size: int, rng: np.random.Generator) -> Ints:
    """Draw each entry with exactly its chance, by Madow's (1949) evenly spaced points.

    A group lies in one stretch, so it gets no more draws than the sum of its chances, rounded up.
    """
    order = np.lexsort((rng.random(len(group)), rng.permutation(group.max() + 1)[group]))
    points = rng.random() + np.arange(size)
    return order[chance[order].cumsum()[:-1].searchsorted(points, "right")]
