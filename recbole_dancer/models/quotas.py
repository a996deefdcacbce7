"""Lists in which no more than so many items share a value of a catalogue's column."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.models.top import top_items

if TYPE_CHECKING:
    from scipy import sparse

# So many candidates are tried for each position, before the items that no longer fit are cleared.
_CANDIDATES_PER_POSITION = 8
_ROUNDING = 1e-9


class ExploredList(NamedTuple):
    """One list's best items, and the items that were drawn at random to fill it up."""

    best: Ints
    drawn: Ints
    propensity: Floats
    """The probability with which each of `drawn` was drawn."""


@dataclass(frozen=True)
class Quota:
    """The most items with each value, such as a category, that one list may hold."""

    item_values: "sparse.csr_array"
    """(items, values), with a 1 where an item has that value."""
    limits: Ints

    def best_items(self, scores: Floats, k: int, tie_order: Ints | None) -> Ints:
        """Go down one user's scores, and take each item that still fits, until there are `k`."""
        taken: list[int] = []
        room = self.limits.copy()
        scores = scores.copy()
        starts = self.item_values.indptr
        n_candidates = _CANDIDATES_PER_POSITION * max(k, 1)
        while len(candidates := top_items(scores[None], n_candidates, tie_order).item):
            for item in candidates.tolist():
                if len(taken) == k:
                    return np.array(taken, int)
                values = self.item_values.indices[starts[item] : starts[item + 1]]
                if room[values].all():
                    room[values] -= 1
                    taken.append(item)
            scores[candidates] = -np.inf
            scores[self._items_with_any(room == 0)] = -np.inf
        return np.array(taken, int)

    def explored_list(
        self, scores: Floats, k: int, n_drawn: int, tie_order: Ints | None, rng: np.random.Generator
    ) -> ExploredList:
        """Return one user's list of `k` items, of which up to `n_drawn` are drawn at random.

        If the quota leaves too little room for the draws, there are fewer, and more of the best.
        """
        best = self.best_items(scores, k, tie_order)
        for n_draws in range(min(n_drawn, len(best)), 0, -1):
            kept = best[: len(best) - n_draws]
            room = self.limits - self.item_values[kept].sum(axis=0)
            can_be_drawn = (scores > -np.inf) & ~self._items_with_any(room == 0)
            can_be_drawn[kept] = False
            items = np.flatnonzero(can_be_drawn)
            group, max_probability = self._competing_groups(items, room, n_draws)
            if max_probability.sum() > n_draws - _ROUNDING:
                probability = _level_probabilities(max_probability, n_draws)
                drawn = _systematic_sample(probability, group, n_draws, rng)
                return ExploredList(kept, items[drawn], probability[drawn])
        return ExploredList(best, drawn=best[:0], propensity=np.zeros(0))

    def _competing_groups(self, items: Ints, room: Ints, n_draws: int) -> tuple[Ints, Floats]:
        """Group the items that compete for room. Return each one's group and highest probability.

        A group's probabilities add up to no more than the least room of any of its values.
        """
        from scipy import sparse
        from scipy.sparse.csgraph import connected_components

        item_values = self.item_values[items]
        scarce_values = np.flatnonzero(room < np.minimum(n_draws, item_values.sum(axis=0)))
        edges = item_values[:, scarce_values]
        graph = sparse.csr_matrix(sparse.bmat([[None, edges], [edges.T, None]]))
        n_groups, group_of_node = connected_components(graph, directed=False)
        group_of_item = group_of_node[: len(items)]
        group_of_value = group_of_node[len(items) :]

        room_of_group = np.full(n_groups, np.inf)
        np.minimum.at(room_of_group, group_of_value, room[scarce_values])
        group_sizes = np.bincount(group_of_item)
        return group_of_item, np.minimum(
            room_of_group[group_of_item] / group_sizes[group_of_item], 1
        )

    def _items_with_any(self, is_selected_value: Mask) -> Mask:
        """Mark the items that have any of the marked values."""
        return self.item_values @ is_selected_value.astype(np.int32) > 0


def _level_probabilities(ceilings: Floats, total: int) -> Floats:
    """Return probabilities that add up to `total`, and are as equal as their ceilings allow."""
    rising = np.sort(ceilings)
    left_to_share = total - rising.cumsum() + rising
    levels = left_to_share / np.arange(len(rising), 0, -1)
    return np.minimum(ceilings, levels.max())


def _systematic_sample(
    probability: Floats, group: Ints, size: int, rng: np.random.Generator
) -> Ints:
    """Draw `size` indices, each with exactly its probability, by Madow's (1949) method.

    Evenly spaced points are laid over the cumulated probabilities. A group's entries lie side by
    side, so it gets no more draws than the sum of its probabilities, rounded up.
    """
    key_in_group = rng.random(len(group))
    key_of_group = rng.permutation(group.max() + 1)
    order = np.lexsort((key_in_group, key_of_group[group]))
    points = rng.random() + np.arange(size)
    boundaries = probability[order].cumsum()[:-1]
    return order[boundaries.searchsorted(points, "right")]
