"""The real-time head, for a user who is waiting: a small network reranks retrieved candidates."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from recbole_dancer.arrays import Floats
from recbole_dancer.data.event_store.queries import UserHistory
from recbole_dancer.data.event_store.store import EventStore
from recbole_dancer.rankers.dancer_rank.breakouts import lift_breakouts
from recbole_dancer.rankers.dancer_rank.feature_inputs import Request
from recbole_dancer.rankers.dancer_rank.features import (
    LOG_PRIORITY,
    Feature,
    FeatureGroup,
    Heads,
    Scope,
    features_for_new_fit,
    features_named,
)
from recbole_dancer.rankers.dancer_rank.retrieval import Retrieved, Retriever
from recbole_dancer.rankers.dancer_rank.state import DancerRankState

_TINY = np.float32(1e-30)  # It keeps the logarithm of a priority of 0 finite.


@dataclass(frozen=True)
class NetworkInputs:
    """The features that a network reads, in the order of its columns."""

    of_candidates: list[Feature]
    of_context: list[Feature]

    @classmethod
    def available_in(cls, request: Request) -> "NetworkInputs":
        """Return the features for a new fit: those of the table that this log can provide."""
        available = [
            feature
            for feature in features_for_new_fit(Heads.REAL_TIME)
            if _compute(feature, request) is not None
        ]
        return cls(
            of_candidates=[feature for feature in available if feature.scope is not Scope.CONTEXT],
            of_context=[feature for feature in available if feature.scope is Scope.CONTEXT],
        )

    def candidate_values(self, request: Request) -> Floats:
        """Return the (candidates, features) values of the features of each candidate."""
        values = np.zeros((len(self.of_candidates), len(request.candidates)), np.float32)
        for row, feature in enumerate(self.of_candidates):
            if feature.scope is Scope.SEEN_ITEM:
                values[row, request.seen_indices] = _compute(feature, request)
            else:
                values[row] = _compute(feature, request)
        return values.T

    def context_values(self, request: Request) -> Floats:
        """Return the values of the features of the request as a whole."""
        return np.array([feature.compute(request) for feature in self.of_context], np.float32)


def _compute(feature: Feature, request: Request) -> Floats | None:
    """Call a feature's function on the part of the request that its scope asks for."""
    if feature.scope is Scope.ITEM:
        return feature.compute(request.items)
    if feature.scope is Scope.SEEN_ITEM:
        return None if request.seen is None else feature.compute(request.seen)
    return feature.compute(request)


def column_numbers(features: Iterable[Feature]) -> dict[str, int]:
    """Return the features' names, each with its index."""
    return {feature.name: column for column, feature in enumerate(features)}


class RealTimeHead:
    def __init__(self, state: DancerRankState) -> None:
        real_time = state.real_time
        assert real_time is not None and state.fitted_events is not None
        assert state.usual_surge is not None  # Only a log with times gets this head.
        self._usual_surge = state.usual_surge
        self._count_names = list(state.half_lives)
        self._network = real_time.network
        self._priority_column = real_time.feature_columns[LOG_PRIORITY]
        self._inputs = NetworkInputs(
            features_named(real_time.feature_columns), features_named(real_time.context_columns)
        )
        self._retriever = Retriever(
            state.item_models,
            state.horizon,
            state.allows_repeats,
            state.half_lives,
            real_time.source_weights,
            state.fitted_events.repeat_limits,
        )

    def score(self, user: UserHistory, store: EventStore) -> Floats:
        """Return a score for every item: the network's for candidates, and below those the rest."""
        retrieved = self._retriever.retrieve(user, store, include_seen=True)
        request = retrieved.request
        scores = np.log(retrieved.pool_priority + _TINY)
        if not retrieved.pool.is_whole:
            scores = scores[retrieved.pool.slot]
        if not len(request.candidates):
            return scores

        reranked = self._network.score(
            self._inputs.candidate_values(request), self._inputs.context_values(request)
        )
        self._lift_breakouts(reranked, retrieved, store)
        # Items that were not reranked keep the order of their priority, below all that were.
        lowest_log_priority = np.log(request.priority[-1])
        scores += reranked.min() - lowest_log_priority - 1
        scores[request.candidates] = reranked
        return scores

    def scores_by_group(self, user: UserHistory, store: EventStore) -> dict[str, Floats]:
        """Return how far each score would fall if one group's features were the candidates' mean.

        Each array has a value for every item, which is NaN unless the item is a candidate.
        """
        request = self._retriever.retrieve(user, store, include_seen=True).request
        if not len(request.candidates):
            return {}
        values = self._inputs.candidate_values(request)
        context = self._inputs.context_values(request)
        scores = self._network.score(values, context)

        groups = [feature.group for feature in self._inputs.of_candidates]
        terms = {}
        for group in dict.fromkeys(groups):
            if group is FeatureGroup.PRIORITY:
                continue
            is_in_group = np.array([column_group is group for column_group in groups])
            levelled = values.copy()
            levelled[:, is_in_group] = levelled[:, is_in_group].mean(axis=0)
            priority = self._retriever.priority_without(group, request)
            levelled[:, self._priority_column] = np.log(priority + _TINY)
            term = np.full(store.n_items, np.nan)
            term[request.candidates] = scores - self._network.score(levelled, context)
            terms[group.value] = term
        return terms

    def _lift_breakouts(self, scores: Floats, retrieved: Retrieved, store: EventStore) -> None:
        """Raise the scores of those candidates that are breakouts, in place."""
        request = retrieved.request
        slots = retrieved.pool.slot[request.candidates]
        user_counts = store.user_counts(request.time, retrieved.pool)
        if user_counts is None:  # All events weigh alike, so the counts are counts of users.
            counts = request.items.counts
            totals = request.source_totals
        else:
            user_totals = user_counts @ retrieved.pool_is_offered
            counts = dict(zip(self._count_names, user_counts[:, slots], strict=True))
            totals = dict(zip(self._count_names, user_totals, strict=True))
        is_excluded = ~retrieved.pool_is_offered[slots]
        lift_breakouts(scores[None], counts, totals, self._usual_surge, is_excluded[None])
