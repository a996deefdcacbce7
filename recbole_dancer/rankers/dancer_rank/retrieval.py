"""The first stage of a real-time list: choosing a few hundred candidates.

Each *source* gives the items scores. An item's priority is the weighted sum of its shares of those:

    priority(i) = sum over s of weight_s * score_s(i) / (sum over offered j of score_s(j))

This is the only part of a request whose work grows with the number of items.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from recbole_dancer.arrays import Floats, Ints, Mask, pad_to_width
from recbole_dancer.compiled import compiled
from recbole_dancer.data.event_store.fitted import RepeatLimits
from recbole_dancer.data.event_store.pool import ItemPool
from recbole_dancer.data.event_store.queries import UserHistory
from recbole_dancer.data.event_store.store import EventStore
from recbole_dancer.data.popularity import decay
from recbole_dancer.rankers.base import PSEUDO_COUNT
from recbole_dancer.rankers.dancer_rank.content import choose_pool
from recbole_dancer.rankers.dancer_rank.counts import HALF_LIVES
from recbole_dancer.rankers.dancer_rank.feature_inputs import ItemStatistics, Request, SeenPairs
from recbole_dancer.rankers.dancer_rank.features import FeatureGroup
from recbole_dancer.rankers.dancer_rank.item_models import ItemModels, history_weights
from recbole_dancer.rankers.sessions import (
    EVENTS_PER_ITEM,
    MAX_RULE_STEPS,
    N_LATEST_ITEMS,
    VOTES_PER_NEIGHBOUR,
)
from recbole_dancer.rankers.solvers.sparse_kernels import add_weighted_rows
from recbole_dancer.rankers.solvers.transitions import (
    NEIGHBOUR_SCORES,
    RULE_SCORES,
    add_neighbour_votes,
    add_rule_scores,
    latest_rows_of_items,
)

N_CANDIDATES = 200

_STEP_WEIGHT = 0.8  # Each item of a history counts this much of the one after it.
_SESSION_SECONDS = 600.0
_N_NEIGHBOURS = 200
_VOTE_FADING = 0.15  # in horizons; a vote of this age counts a quarter in "neighbours_lately"
_MAX_ITEMS_FOR_SIMILARITY = 200
_N_LAST_ITEMS = 5
_ITEM_WEIGHT_SOURCES = ("cosine", "recent_cosine", "ease")


class Source(NamedTuple):
    group: FeatureGroup
    weight: float
    """Its weight in a new fit. A saved model keeps the weights that it was fitted with."""
    pseudo_total: float = 1.0
    """This is added to its total, so that a source with next to no score has next to no say."""


_NO_SMOOTHING = 1e-6  # Even a little evidence of a personal source counts in full.
SOURCES = {
    # The counts of `HALF_LIVES`
    "hot": Source(FeatureGroup.RECENT_POPULARITY, 0.5),
    "warm": Source(FeatureGroup.RECENT_POPULARITY, 0.5),
    "recent": Source(FeatureGroup.RECENT_POPULARITY, 0.5),
    "steady": Source(FeatureGroup.LASTING_POPULARITY, 0.3),
    "lasting": Source(FeatureGroup.LASTING_POPULARITY, 0.2),
    "instant": Source(FeatureGroup.RECENT_POPULARITY, 0.3),
    "flash": Source(FeatureGroup.RECENT_POPULARITY, 0.5),
    "slow": Source(FeatureGroup.LASTING_POPULARITY, 0.3),
    # What other users chose around the user's items
    "next": Source(FeatureGroup.RULES, 1.0, _NO_SMOOTHING),
    "previous": Source(FeatureGroup.RULES, 0.5, _NO_SMOOTHING),
    "next_after_last": Source(FeatureGroup.RULES, 0.5, _NO_SMOOTHING),
    "next_lately": Source(FeatureGroup.RULES, 0.5, _NO_SMOOTHING),
    "next_in_session": Source(FeatureGroup.RULES, 0.5, _NO_SMOOTHING),
    "neighbours": Source(FeatureGroup.NEIGHBOURS, 0.7, _NO_SMOOTHING),
    "neighbours_lately": Source(FeatureGroup.NEIGHBOURS, 0.5, _NO_SMOOTHING),
    # The item models
    "cosine": Source(FeatureGroup.SIMILARITY, 0.5, _NO_SMOOTHING),
    "recent_cosine": Source(FeatureGroup.SIMILARITY, 0.5, _NO_SMOOTHING),
    "ease": Source(FeatureGroup.SIMILARITY, 0.5, _NO_SMOOTHING),
    "embedding": Source(FeatureGroup.EMBEDDING, 1.5),
    # The user's own items, and new releases
    "seen": Source(FeatureGroup.REPEATS, 1.0),
    "just_released": Source(FeatureGroup.ITEM_AGE, 0.3),
}


@dataclass(slots=True)
class Retrieved:
    """A request's candidates, and what retrieval knows of the items that it left out."""

    request: Request
    pool: ItemPool
    pool_priority: Floats
    """The priority of each item of the pool. Any other item has none."""
    pool_is_offered: Mask
    """Whether the model would offer each item of the pool, by its own rule for repeats."""


class _History(NamedTuple):
    """A user's distinct items, latest first."""

    items: Ints
    counts: Floats
    strengths: Floats


class Retriever:
    """Chooses the candidates of requests. It keeps no state, so threads can share it."""

    def __init__(
        self,
        models: ItemModels,
        horizon: float,
        allows_repeats: bool,
        count_names: Iterable[str],
        source_weights: Mapping[str, float],
        repeat_limits: RepeatLimits,
    ) -> None:
        """`count_names` name the rows of the store's counts. A source without a weight gets 0."""
        self._models = models
        self._horizon = horizon
        self._allows_repeats = allows_repeats
        self._repeat_limits = repeat_limits

        # Each source has a row in a (sources, items) array, whose first rows the store fills.
        self._count_names = list(count_names)
        self._names = self._count_names + [name for name in SOURCES if name not in HALF_LIVES]
        self._row = {name: row for row, name in enumerate(self._names)}
        self._count_rows = slice(len(self._count_names))
        self._rule_rows = self._adjacent_rows(RULE_SCORES)
        self._neighbour_rows = self._adjacent_rows(NEIGHBOUR_SCORES)
        self._weights = np.array([source_weights.get(name, 0) for name in self._names], np.float32)
        pseudo_totals = [SOURCES[name].pseudo_total for name in self._names]
        self._pseudo_totals = np.array(pseudo_totals, np.float32)

    def retrieve(self, user: UserHistory, store: EventStore, include_seen: bool) -> Retrieved:
        """Return the candidates of a user at their time, from the events before it.

        With `include_seen`, the user's own items are added where their priority is high enough,
        even if the model offers no repeats. A caller may then still ask for those.
        """
        items, counts = user.latest_items()
        history = _History(items, counts, self._models.encoder.strengths(counts))
        content = self._models.content
        has_interaction = store.first_seen < user.time
        pool = choose_pool(user.time, has_interaction, content, include=items)

        exists = pool.take(has_interaction)
        release = None
        if content is not None:
            release = pool.take(content.release, np.nan)
            exists = exists | (release <= user.time)
        is_offered = exists.copy()
        if not self._allows_repeats:
            is_offered[pool.slot[items]] = False

        embedding_scores = self._embedding_scores(history, pool)
        scores = self._source_scores(user, history, store, pool, embedding_scores, release)
        priority, totals = _mix_sources(scores, is_offered, self._weights, self._pseudo_totals)
        slots = _top_slots(priority, is_offered, exists if include_seen else is_offered)

        candidates = pool.items[slots]
        candidate_scores = scores.take(slots, axis=1)
        top_scores = candidate_scores.compress(is_offered[slots], axis=1).max(axis=1, initial=1e-9)
        source_scores = dict(zip(self._names, candidate_scores, strict=True))
        first_seen = np.minimum(store.first_seen[candidates], user.time)
        last_items = items[:_N_LAST_ITEMS]
        seen, seen_indices = self._seen_candidates(history, candidates)
        request = Request(
            models=self._models,
            time=user.time,
            horizon=self._horizon,
            seconds_since_events=user.time - user.events["time"],
            history=items,
            last_items_first_seen=_first_seen_or_now(store, last_items, user.time),
            last_items_log_counts=self._mean_log_counts(scores, pool.slot[last_items]),
            candidates=candidates,
            priority=priority[slots],
            embedding_scores=embedding_scores[slots],
            first_seen=first_seen,
            source_scores=source_scores,
            top_source_scores=dict(zip(self._names, top_scores, strict=True)),
            source_totals=dict(zip(self._names, totals, strict=True)),
            items=ItemStatistics(
                time=user.time,
                horizon=self._horizon,
                counts={name: source_scores[name] for name in self._count_names},
                first_seen=first_seen,
                release=None if release is None else release[slots],
            ),
            seen=seen,
            seen_indices=seen_indices,
        )
        return Retrieved(request, pool, priority, is_offered)

    def priority_without(self, group: FeatureGroup, request: Request) -> Floats:
        """Return the candidates' priorities if one group's sources gave them all the same share."""
        scores = np.array(list(request.source_scores.values()))
        totals = np.array(list(request.source_totals.values()))
        shares = scores * (self._weights / (totals + self._pseudo_totals))[:, None]
        is_in_group = np.array([SOURCES[name].group is group for name in self._names])
        return shares[~is_in_group].sum(axis=0) + shares[is_in_group].sum(axis=0).mean()

    def _adjacent_rows(self, names: tuple[str, ...]) -> slice:
        """Return the rows of sources that one kernel fills together."""
        rows = slice(self._row[names[0]], self._row[names[-1]] + 1)
        assert tuple(self._names[rows]) == names
        return rows

    def _embedding_scores(self, history: _History, pool: ItemPool) -> Floats:
        """Return the dot product of the user's embedding with that of each item of the pool."""
        models = self._models
        is_fitted = history.items < models.n_items
        embedding = models.encoder.encode_one(
            history.items[is_fitted], history.strengths[is_fitted]
        )
        return pool.take(models.trained_embeddings @ embedding)

    def _source_scores(
        self,
        user: UserHistory,
        history: _History,
        store: EventStore,
        pool: ItemPool,
        embedding_scores: Floats,
        release: Floats | None,
    ) -> Floats:
        """Return the (sources, pool) scores that each source gives each item for this user."""
        row = self._row
        scores = np.zeros((len(row), len(pool)), np.float32)
        step_weights = _STEP_WEIGHT ** np.arange(len(history.items)) * history.strengths
        store.counts(user.time, pool, scores[self._count_rows])
        self._add_transitions(scores, user, history.items, step_weights, store, pool)
        self._add_item_weights(scores, history, pool)

        # The embeddings say how much the user likes an item relative to its exposure.
        exposure = scores[row["recent"]] + scores[row["slow"]] / 10
        scores[row["embedding"]] = np.exp(np.minimum(embedding_scores, 30)) * exposure
        if self._allows_repeats:
            # The factor makes the pseudo-total small beside even one item.
            scores[row["seen"], pool.slot[history.items]] = 10 * step_weights
        if release is not None:
            dated = np.flatnonzero(~np.isnan(release))
            freshness = decay(np.maximum(user.time - release[dated], 0), self._horizon)
            scores[row["just_released"], dated] = freshness / (1 + scores[row["lasting"], dated])
        return scores

    def _add_transitions(
        self,
        scores: Floats,
        user: UserHistory,
        items: Ints,
        weights: Floats,
        store: EventStore,
        pool: ItemPool,
    ) -> None:
        """Fill the rows of the rules and the neighbours, from other users' events on `items`."""
        index = store.index
        limits = self._repeat_limits
        weights = weights[:N_LATEST_ITEMS]
        row_ids, starts = latest_rows_of_items(
            index.events,
            index.last_of_item,
            user.user,
            user.time,
            items[:N_LATEST_ITEMS],
            weights,
            EVENTS_PER_ITEM,
            limits.max_repeats_in_rules,
        )
        add_rule_scores(
            index.events,
            row_ids,
            starts,
            user.time,
            weights,
            MAX_RULE_STEPS,
            _SESSION_SECONDS,
            pool.slot,
            scores[self._rule_rows],
            limits.max_repeats_in_rules,
        )
        add_neighbour_votes(
            index.events,
            index.last_of_user,
            row_ids,
            starts,
            user.time,
            np.sqrt(weights),
            _N_NEIGHBOURS,
            VOTES_PER_NEIGHBOUR,
            _VOTE_FADING * self._horizon,
            pool.slot,
            scores[self._neighbour_rows],
            limits.max_repeats_in_votes,
        )

    def _add_item_weights(self, scores: Floats, history: _History, pool: ItemPool) -> None:
        """Fill the rows of the item-item matrices with each item's similarity to the history."""
        items = history.items[:_MAX_ITEMS_FOR_SIMILARITY]
        strengths = history.strengths[:_MAX_ITEMS_FOR_SIMILARITY]
        steps_back = np.arange(len(items))
        for name in _ITEM_WEIGHT_SOURCES:
            matrix = self._models.item_weights.get(name)
            if matrix is not None:
                weights = history_weights(name, steps_back) * strengths
                csr = (matrix.indptr, matrix.indices, matrix.data)
                add_weighted_rows(*csr, items, weights, pool.slot, scores[self._row[name]])

    def _mean_log_counts(self, scores: Floats, slots: Ints) -> dict[str, float]:
        """Return the mean log count of the pool's items at `slots` by half-life, or 0 for none."""
        log_counts = np.log(scores[self._count_rows, slots] + PSEUDO_COUNT)
        means = log_counts.sum(axis=1) / max(len(slots), 1)
        return dict(zip(self._count_names, means, strict=True))

    def _seen_candidates(
        self, history: _History, candidates: Ints
    ) -> tuple[SeenPairs | None, Ints]:
        """Return the candidates that the user has seen, and their indices among the candidates."""
        if not self._allows_repeats:
            return None, candidates[:0]
        indices, steps_back = np.nonzero(candidates[:, None] == history.items)
        seen = SeenPairs(
            self._models, history.items[steps_back], history.counts[steps_back], steps_back
        )
        return seen, indices


def _first_seen_or_now(store: EventStore, items: Ints, time: float) -> Floats:
    """Return the time of each item's first event, capped at `time`.

    If `items` is empty, the result is `[time]`.
    """
    if not len(items):
        return np.array([time])
    return np.minimum(store.first_seen[items], time)


def _top_slots(priority: Floats, is_offered: Mask, is_eligible: Mask) -> Ints:
    """Return the pool slots of the candidates, by falling priority.

    They are the eligible items that outrank the 201st best offered item. A strict threshold makes
    the result independent of the order of the items.
    """
    offered = pad_to_width(priority[is_offered & (priority > 0)], N_CANDIDATES + 1)
    threshold = np.partition(offered, -N_CANDIDATES - 1)[-N_CANDIDATES - 1]
    slots = np.flatnonzero((priority > threshold) & is_eligible)
    return slots[np.argsort(-priority[slots], kind="stable")]


@compiled(fastmath={"reassoc"})
def _mix_sources(
    scores: Floats, is_offered: Mask, weights: Floats, pseudo_totals: Floats
) -> tuple[Floats, Floats]:
    """Return each item's priority, and each source's total over the offered items.

    `scores` is (sources, items). Each source adds weight * score / (total + pseudo-total).
    """
    n_sources, n_items = scores.shape
    priority = np.zeros(n_items, np.float32)
    totals = np.zeros(n_sources, np.float32)
    for source in range(n_sources):
        source_scores = scores[source]
        total = np.float32(0)
        for item in range(n_items):
            total += source_scores[item] * np.float32(is_offered[item])
        totals[source] = total
        if total:
            factor = weights[source] / (total + pseudo_totals[source])
            for item in range(n_items):
                priority[item] += factor * source_scores[item]
    return priority, totals
