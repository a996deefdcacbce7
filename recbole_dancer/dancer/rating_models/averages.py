"""Averages of ratings: the two baselines of the paper's Section 8.1, and shrunk means."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.data.event_store.queries import Queries
from recbole_dancer.data.event_store.store import EventStore
from recbole_dancer.errors import SettingsError
from recbole_dancer.models.base import score_by_time
from recbole_dancer.models.contract import MODELS, Model
from recbole_dancer.models.description import ModelDescription, ModelSettings
from recbole_dancer.models.rating_rows import Rows
from recbole_dancer.models.search_space import Grid, Open, Power, SearchSpace

if TYPE_CHECKING:
    from recbole_dancer.models.training_set import TrainingSet


_SWEEPS = 10


@MODELS.add
class Avg(Model):
    """The item's mean training rating."""

    description = ModelDescription(
        takes_weights=True, uses_age=False, lineups=("rating",), cost=0.1
    )

    def fit(self, data: "TrainingSet", settings: ModelSettings) -> None:
        rows = data.rows
        self.state = {"means": np.tile(item_means(rows)[:, None], rows.n_ages)}

    def predict(self, user: Ints, item: Ints, age: Ints, time: Floats) -> Floats:
        return self.state["means"][item, age]

    def score(self, queries: Queries, store: EventStore) -> Floats:
        def score_users(users: Ints, time: float) -> Floats:
            ages = queries.ages_at(time)
            return np.tile(self.state["means"][np.arange(len(ages)), ages], (len(users), 1))

        return score_by_time(queries.fitted_users, queries.times, score_users)


@MODELS.add
class TAvg(Avg):
    """The item's mean training rating at that age."""

    name = "T-Avg"
    description = replace(Avg.description, uses_age=True, cost=0.2)

    def fit(self, data: "TrainingSet", settings: ModelSettings) -> None:
        self.state = {"means": item_age_means(data.rows)}


@dataclass(frozen=True)
class OffsetSettings(ModelSettings):
    prior_rows: float = 5.0
    """Each offset starts from this many rows that say it is 0."""


@MODELS.add
class Offsets(Model):
    """The mean rating, plus a shrunk offset for the item and another for the user."""

    description = ModelDescription(
        settings_class=OffsetSettings,
        takes_weights=True,
        uses_age=False,
        search_space=SearchSpace([Grid("prior_rows", Open([2.0, 5.0, 20.0])), Power()]),
        lineups=("rating", "impressions"),
        cost=0.3,
    )

    def fit(self, data: "TrainingSet", settings: OffsetSettings) -> None:
        rows = data.rows

        def offsets(group: Ints, size: int, others: Floats) -> Floats:
            total = np.bincount(group, rows.weight * (rows.rating - rows.mean - others), size)
            return total / (np.bincount(group, rows.weight, size) + settings.prior_rows)

        users = np.zeros(rows.n_users)
        for _ in range(_SWEEPS):
            items = offsets(rows.item, rows.n_items, users[rows.user])
            users = offsets(rows.user, rows.n_users, items[rows.item])
        self.state = {"users": users, "items": rows.mean + items}

    def predict(self, user: Ints, item: Ints, age: Ints, time: Floats) -> Floats:
        return self.state["users"][user] + self.state["items"][item]

    def score(self, queries: Queries, store: EventStore) -> Floats:
        return self.state["users"][queries.fitted_users, None] + self.state["items"]

    @classmethod
    def check(cls, settings: OffsetSettings, run: object, loss: object) -> None:
        if not settings.prior_rows > 0:
            raise SettingsError(f"prior_rows={settings.prior_rows}: it must be above 0.")


@MODELS.add
class ShrunkRate(Avg):
    """The item's mean, as if it also had `prior_rows` rows at the mean of all."""

    description = replace(
        Avg.description,
        settings_class=OffsetSettings,
        search_space=SearchSpace([Grid("prior_rows", Open([5.0, 20.0, 100.0])), Power()]),
        lineups=("impressions",),
    )

    def fit(self, data: "TrainingSet", settings: OffsetSettings) -> None:  # type: ignore[override]
        rows = data.rows
        total = np.bincount(rows.item, rows.weight * (rows.rating - rows.mean), rows.n_items)
        count = np.bincount(rows.item, rows.weight, rows.n_items) + settings.prior_rows
        self.state = {"means": np.tile((rows.mean + total / count)[:, None], rows.n_ages)}

    check = Offsets.check


def item_means(rows: Rows) -> Floats:
    """Avg: (items,) mean ratings. An item without ratings gets the overall mean."""
    return _means(rows, rows.item, np.full(rows.n_items, rows.mean))


def item_age_means(rows: Rows) -> Floats:
    """T-Avg: (items, ages) mean ratings. An age without ratings gets the item's mean."""
    cell = rows.item.astype(np.int64) * rows.n_ages + rows.age
    means = _means(rows, cell, np.repeat(item_means(rows), rows.n_ages))
    return means.reshape(rows.n_items, rows.n_ages)


def _means(rows: Rows, group: Ints, fallback: Floats) -> Floats:
    weight = np.bincount(group, rows.weight, len(fallback))
    total = np.bincount(group, rows.weight * rows.rating.astype(np.float64), len(fallback))
    return np.divide(total, weight, out=fallback, where=weight > 0)
