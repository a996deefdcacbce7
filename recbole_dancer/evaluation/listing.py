"""Asking a model for each held-out user's list, as `recommend` would, and ranking the targets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from recbole_dancer.arrays import Ints, Mask, Texts
from recbole_dancer.data.log import Log
from recbole_dancer.evaluation.metrics.ranking import ranks_of
from recbole_dancer.evaluation.replay import Playback
from recbole_dancer.models.contract import SCORES_AT_ONCE, Queries
from recbole_dancer.models.lists import Request
from recbole_dancer.models.scorer import Scorer
from recbole_dancer.models.top import top_items

_QUERIES_AT_ONCE = 256


@dataclass(frozen=True)
class Listing:
    """Lists to be made by one scorer. Users and items are its positions, and 0 if it has none."""

    scorer: Scorer
    queries: Queries  # in order of time, as those that are close are scored together
    names: Texts  # of each query's user
    is_known: Mask | None  # whether the model knows the user; by default, if it trained on them
    line: Ints  # for each target, its query
    item: Ints  # for each target
    playback: Playback | None = None  # of the rows that come between the queries

    def run(self, request: Request, negatives: "Negatives | None") -> tuple[Ints, Ints, Ints]:
        """Return each target's rank, and each query's top `k` and its number of candidates."""
        facts, n = self.scorer.facts, len(self.names)
        ties = np.arange(len(facts.birth)) if facts.tie_order is None else facts.tie_order
        rank, lists = np.empty(len(self.item), np.int32), np.zeros((n, request.k), np.int32)
        candidates, by_line = np.empty(n, np.int32), np.argsort(self.line, kind="stable")
        ends = self.line[by_line].searchsorted(np.arange(n + 1))
        step = int(np.clip(SCORES_AT_ONCE // len(facts.birth), 1, _QUERIES_AT_ONCE))
        step = 1 if self.playback else step
        for start in range(0, n, step):
            block = np.arange(start, min(start + step, n))
            own, queries = by_line[ends[start] : ends[block[-1] + 1]], self.queries.take(block)
            line, item = self.line[own] - start, self.item[own]
            if negatives:
                queries = replace(queries, among=negatives.beside(queries, line, item))
            is_known = None if self.is_known is None else self.is_known[block]
            asked, names = request, self.names[block]
            if self.playback:
                asked = self.playback.request_at(
                    queries.time[0], queries.user[0], names[0], request
                )
            scores = self.scorer.listable(queries, names, asked, is_known)
            rank[own] = ranks_of(scores, line, item, ties)
            candidates[block] = np.count_nonzero(scores > -np.inf, axis=1)
            line, place, item = top_items(scores, request.k, ties)
            lists[start + line, place] = item
        return rank, lists, candidates


class Negatives:
    """RecBole's modes `uni100` and `pop100`: each target competes with so many drawn items."""

    def __init__(self, mode: str, known: Log, n_items: int, seed: Sequence[int]) -> None:
        """The items of a user's `known` rows are never drawn for them."""
        self._count, self._rng = int(mode[3:]), np.random.default_rng(seed)
        entries = np.ones(len(known), bool), (known.user + 1, known.item + 1)
        self._had = sparse.csr_array(entries, (known.n_users + 1, n_items))
        self._weight = np.bincount(known.item + 1, minlength=n_items).astype(float)
        if mode.startswith("uni"):
            self._weight[1 : known.n_items + 1] = 1

    def beside(self, queries: Queries, line: Ints, item: Ints) -> Mask:
        """Return the (queries, items) candidates: the targets, and the draws for each of them."""
        weights = self._weight * ~self._had[queries.user].toarray()
        weights[~weights.any(1)] = self._weight  # a user who has had every item
        draws = self._count * np.bincount(line, minlength=len(weights))
        among = self._rng.multinomial(draws, weights / weights.sum(1, keepdims=True)) > 0
        among[line, item] = True
        return among
