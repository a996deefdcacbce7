"""RecBole's Pop, ItemKNN and EASE, answering from their arrays alone."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from recbole_dancer.arrays import Array, Floats, Ints
from recbole_dancer.data.histories import Histories
from recbole_dancer.models.abilities import HasItemSimilarity
from recbole_dancer.rankers.base import Ranker
from recbole_dancer.rankers.solvers.sparse_matrix import links_in


class ItemToItem(HasItemSimilarity, Ranker):
    """offsets + (the user's row of counts) @ links. The links are dense, sparse or absent."""

    def __init__(self, state: Mapping[str, Array], name: str) -> None:
        super().__init__(state)
        vars(self)["name"] = name
        has_weights = any(key.startswith("links") for key in state)
        self.description = replace(self.description, name=name, is_personalized=has_weights)

    def score_all(self, users: Ints, ages: Ints, time: float) -> Floats:
        return self._scores(Histories.restored(self.state).take(users))

    def score_history(self, history: Ints, ages: Ints, time: float) -> Floats:
        return self._scores(Histories.of_one(np.unique(history)))[0]

    def item_similarity(self, item: int) -> Floats | None:
        if not self.description.is_personalized:
            return None
        return self._scores(Histories.of_one(np.array([item])))[0]

    def _scores(self, own: Histories) -> Floats:
        had = own.matrix(own.count, self.n_items)
        if "links" in self.state:
            return had @ self.state["links"]
        if (links := links_in(self.state, "links")) is not None:
            return (had @ links).toarray()
        return np.tile(self.state["offsets"], (len(own.sizes), 1))

    @property
    def n_items(self) -> int:
        return len(self.state["offsets"])
