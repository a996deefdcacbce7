"""DancerCTR: the chance of a click on an item that is shown; see docs/methods/rankers.md."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from recbole_dancer.arrays import Array, Floats, Ints, index_or_unknown, pad_to_width
from recbole_dancer.dancer.scores import sigmoid
from recbole_dancer.data.event_store.fitted import FittedEvents
from recbole_dancer.data.event_store.queries import Queries, QueryEvents
from recbole_dancer.data.event_store.store import EventStore
from recbole_dancer.data.events import Events
from recbole_dancer.data.state import restore
from recbole_dancer.data.time_policy import Clock
from recbole_dancer.models.abilities import AnnotatesEvents, HasItemSimilarity, cosines
from recbole_dancer.models.base import FoldIn
from recbole_dancer.models.contract import MODELS
from recbole_dancer.models.description import ModelDescription, ModelSettings
from recbole_dancer.rankers.base import LiveRanker
from recbole_dancer.rankers.dancer_ctr.signals import (
    ROWS_AT_ONCE,
    TASTES,
    age_effects,
    by_user,
    expected,
    item_shifts,
    taste_tables,
    tastes,
)

if TYPE_CHECKING:
    from scipy import sparse

    from recbole_dancer.models.training_set import TrainingSet


@MODELS.add
class DancerCTR(HasItemSimilarity, AnnotatesEvents, LiveRanker):
    """sigmoid(level + user + item + age + the item's recent shift + the user's taste for it)"""

    description = ModelDescription(
        needs_labels=True,
        uses_age=False,
        feature_sources=("item",),
        lineups=("impressions",),
        cost=10,
    )

    def fit(self, data: "TrainingSet", settings: ModelSettings) -> None:
        from recbole_dancer.rankers.dancer_ctr.fitting import fit_clicks

        self.state = fit_clicks(data)

    def predict(self, user: Ints, item: Ints, age: Ints, time: Floats) -> Floats:
        state, logit = self.state, self._of_users(user) + self._of_items[item]
        logit += age_effects(state, self._clock.to_clock_time(time) - state["born"][item])
        for start in range(0, len(user), ROWS_AT_ONCE):
            rows = slice(start, start + ROWS_AT_ONCE)
            own = self._tastes(*(matrix[user[rows]] for matrix in self._by_user))
            logit[rows] += self._tags[item[rows]].multiply(own).sum(1)
        return sigmoid(logit)

    def score_users(self, users: Ints, time: float) -> Floats:
        terms = self._of_items + age_effects(
            self.state, self._clock.to_clock_time(np.array([time])) - self.state["born"]
        )
        return self._chances(self._of_users(users), terms, [own[users] for own in self._by_user])

    def snapshot_times(self, times: Floats) -> Floats:
        return times

    @cached_property
    def fitted_events(self) -> FittedEvents:
        return restore(FittedEvents, self.state)

    def fold_in(self, user: FoldIn, query: Queries) -> Floats:
        history, time = user.items, query.shared_time
        nobody, ones = np.zeros(len(history), int), np.ones(len(history))
        chance = expected(self.state, nobody, history, None)
        own = by_user(Events(nobody, history, nobody, 1, query.n_fitted_items, ones, chance))
        terms = self._of_items + age_effects(self.state, np.array([time]) - self.state["born"])
        return self._chances(self._of_users(nobody[:1]), terms, own)[0]

    def score_live(self, visits: Queries, live: EventStore) -> Floats:
        state, rows, users = self.state, visits.history.events.copy(), visits.users
        is_given = rows["expected_click"] >= 1  # a row of a history, which has not been annotated
        rows["expected_click"][is_given] = expected(
            state, users[visits.history.query[is_given]], rows["item"][is_given], None
        )
        own = replace(visits, history=QueryEvents(visits.history.query, rows))
        # Later impressions move a user's level by one Newton step. A history has no non-clicks.
        residual = (rows["weight"] - rows["expected_click"]) * (rows["tie_key"] > 0) * ~is_given
        curvature = rows["expected_click"] * (1 - rows["expected_click"]) * ~is_given
        gradient, curvature = (
            np.bincount(own.history.query, each, len(users)) for each in (residual, curvature)
        )
        shift = (gradient / (curvature + 1 / state["user_variance"])).clip(-2, 2)

        born = np.where(live.first_seen < visits.shared_time, live.first_seen, np.inf)
        terms = self._item_terms(live.counts(visits.shared_time)) + age_effects(
            self.state, np.array([visits.shared_time]) - born
        )
        matrices = by_user(own.history_as_events(len(state["items"])))
        return self._chances(self._of_users(users) + shift, terms, matrices)

    def annotate_events(self, rows: Array, position: Floats | None) -> Array:
        rows["expected_click"] = expected(self.state, rows["user"], rows["item"], position)
        return rows

    def item_similarity(self, item: int) -> Floats:
        factors = self.state["item_factors"]
        return cosines(factors, index_or_unknown(item, len(factors)))

    def _chances(self, of_users: Floats, of_items: Floats, own: "list[sparse.csr_array]") -> Floats:
        taste = pad_to_width((self._tags @ self._tastes(*own).T).T, len(of_items))
        return sigmoid(taste + of_items + of_users[:, None])

    def _of_users(self, users: Ints) -> Floats:
        offsets = self.state["users"][index_or_unknown(users, len(self.state["users"]))]
        return self.state["level"] + self.state["blend"][0] + self.state["blend"][1] * offsets

    def _item_terms(self, counts: Floats) -> Floats:
        state = self.state
        since_fit, *recent = item_shifts(state, counts)
        fitted = pad_to_width(state["items"], counts.shape[1])
        return state["blend"][2] * fitted + since_fit + state["blend"][3:5] @ np.array(recent)

    def _tastes(self, residual: "sparse.csr_array", curvature: "sparse.csr_array") -> Floats:
        """Return (users, tags), of which `_tags` has each item's."""
        weights, tables = self.state["blend"][5:].reshape(len(TASTES), -1), self._tables
        return np.hstack([
            np.tensordot(own, tastes(table, residual, curvature), 1)
            for own, table in zip(weights, tables, strict=True)
        ])  # fmt: skip

    @cached_property
    def _of_items(self) -> Floats:
        return self._item_terms(self.state["live.counts"])

    @cached_property
    def _tables(self) -> "list[sparse.csr_array]":
        return taste_tables(self.state)

    @cached_property
    def _tags(self) -> "sparse.csr_array":
        from scipy import sparse

        return sparse.hstack(self._tables, format="csr")

    @cached_property
    def _by_user(self) -> "list[sparse.csr_array]":
        return by_user(self.fitted_events.events)

    @property
    def _clock(self) -> Clock:
        return self.fitted_events.events.clock
