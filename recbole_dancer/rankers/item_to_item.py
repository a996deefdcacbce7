"""RecBole's Pop, ItemKNN and EASE, answering from their arrays alone."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from recbole_dancer.arrays import Array, Floats, Ints
from recbole_dancer.data.event_store.queries import Queries
from recbole_dancer.data.histories import Histories
from recbole_dancer.data.state import SparseMatrix, restore, stored_as
from recbole_dancer.models.abilities import HasItemSimilarity
from recbole_dancer.models.base import FoldIn
from recbole_dancer.rankers.base import Ranker
from recbole_dancer.rankers.solvers.sparse_rows import SparseRows


@dataclass(frozen=True, kw_only=True)
class ItemToItemState:
    """The users' training items, and either item-item weights or a score for each item."""

    histories: Histories = stored_as("history")
    item_scores: Floats = stored_as("offsets")
    dense_weights: Floats | None = stored_as("links", default=None)
    sparse_weights: SparseMatrix | None = stored_as("links", default=None)


class ItemToItem(HasItemSimilarity, Ranker):
    """Scores by (the user's item counts) @ (item-item weights). Pop has one score per item."""

    State = ItemToItemState
    state: ItemToItemState

    def __init__(self, state: ItemToItemState, name: str) -> None:
        super().__init__(state)
        vars(self)["name"] = name  # It goes by the name of the RecBole model that it stands for.
        has_weights = state.dense_weights is not None or state.sparse_weights is not None
        self.description = replace(self.description, name=name, is_personalized=has_weights)

    def with_arrays(self, arrays: Mapping[str, Array]) -> Self:
        return type(self)(restore(self.State, arrays), self.name)

    @property
    def n_items(self) -> int:
        return len(self.state.item_scores)

    def score_users(self, users: Ints, time: float) -> Floats:
        return self._score_histories(self.state.histories.take(users))

    def fold_in(self, history: FoldIn, query: Queries) -> Floats:
        return self._score_histories(Histories.from_items(np.unique(history.items)))[0]

    def item_similarities(self, items: Ints) -> Floats | None:
        if not self.description.is_personalized:
            return None
        ones = np.ones(len(items), np.float32)
        return self._score_histories(Histories(np.arange(len(items) + 1), items, ones, ones, ones))

    def _score_histories(self, histories: Histories) -> Floats:
        """Return the (users, items) scores of users who have these histories."""
        state = self.state
        interactions = histories.matrix(histories.count, self.n_items)
        if state.dense_weights is not None:
            return interactions @ state.dense_weights
        if state.sparse_weights is not None:
            from recbole_dancer.rankers.solvers.sparse_kernels import add_product

            scores = np.zeros(interactions.shape, np.float32)
            weights = SparseRows.from_matrix(state.sparse_weights)
            add_product(SparseRows.from_matrix(interactions), weights, scores)
            return scores
        return np.tile(state.item_scores, (len(histories.sizes), 1))
