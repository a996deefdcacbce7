"""What the rankers share: they score all items at once, as of one of a few snapshots or live."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from recbole_dancer.arrays import Floats, Ints, pad_to_width
from recbole_dancer.data.event_store.fitted import FittedEvents
from recbole_dancer.data.event_store.queries import Queries
from recbole_dancer.data.event_store.store import EventStore
from recbole_dancer.data.popularity import (
    best_half_life,
    best_real_time_half_life,
    decayed_counts,
    latest_snapshot,
    snapshot_times,
)
from recbole_dancer.data.state import stored_as
from recbole_dancer.durations import parse_duration
from recbole_dancer.errors import SettingsError
from recbole_dancer.models.base import FoldInModel, score_by_time
from recbole_dancer.models.description import ModelDescription, ModelSettings
from recbole_dancer.models.pairs import score_pairs

if TYPE_CHECKING:
    from recbole_dancer.models.training_set import LossProperties, TrainingSet
    from recbole_dancer.settings import Settings as RunSettings

PSEUDO_COUNT = 0.1  # It is added to a count before its logarithm is taken.
_DEFAULT_NEAREST_SHARE = 0.04


class Ranker(FoldInModel):
    """A model that scores all items for a user at once, and knows no item ages.

    A subclass defines `n_items`, `score_users` and `fold_in`. If its scores change over the
    training period, it also defines `snapshot_times`.
    """

    description = ModelDescription(tasks=("ranking",), uses_age=False, lineups=("ranking",))

    @property
    def n_items(self) -> int:
        """The number of item indices that the fit knew, with 0."""
        raise NotImplementedError

    def score_users(self, users: Ints, time: float) -> Floats:
        """Return new (users, items) scores from the training data, as of one time."""
        raise NotImplementedError

    def score_user_pairs(
        self, users: Ints, user_index: Ints, items: Ints, time: float
    ) -> Floats | None:
        """Return `score_users(users, time)[user_index, items]` by a shorter way, if there is one.

        `user_index` is in rising order. A pair that needs its user's other scores gets NaN.
        """
        return None

    def snapshot_times(self, times: Floats) -> Floats:
        """Return for each time one with the same scores, so that queries can be scored together."""
        return np.zeros(len(times))

    def score_as_fitted(self, queries: Queries) -> Floats:
        snapshots = self.snapshot_times(queries.times)
        return score_by_time(queries.fitted_users, snapshots, self.score_users)

    def predict(self, user: Ints, item: Ints, age: Ints, time: Floats) -> Floats:
        """Return the score that each row's item has in its user's list."""
        scores = np.empty(len(user))
        snapshots = self.snapshot_times(time)
        for snapshot in np.unique(snapshots):
            rows = np.flatnonzero(snapshots == snapshot)
            scores[rows] = score_pairs(
                user[rows],
                item[rows],
                self.n_items,
                partial(self.score_users, time=snapshot),
                partial(self.score_user_pairs, time=snapshot),
            )
        return scores


class LiveRanker(Ranker):
    """A ranker that scores from the event store at any time after its fit.

    A subclass also defines `fitted_events` and `score_live`.
    """

    def score_live(self, queries: Queries, store: EventStore) -> Floats:
        """Return new (queries, store.n_items) scores from every event before the queries' time.

        The queries share one time, and their histories include their users' training events.
        """
        raise NotImplementedError

    def score(self, queries: Queries, store: EventStore) -> Floats:
        """Score the queries after the fit live, and the others as the model was fitted."""
        is_live = store.is_live_at(queries.times)
        if not is_live.any():
            return super().score(queries, store)
        if (queries.times == queries.shared_time).all():
            return self.score_live(queries, store)

        scores = np.empty((len(queries), store.n_items))
        if not is_live.all():
            as_fitted = super().score(queries.take(~is_live), store)
            scores[~is_live] = pad_to_width(as_fitted, store.n_items, -np.inf)
        for time in np.unique(queries.times[is_live]):
            group = np.flatnonzero(queries.times == time)
            scores[group] = self.score_live(queries.take(group), store)
        return scores


@dataclass(frozen=True)
class ForecastSettings(ModelSettings):
    half_life: str | float | None = None
    """The half-life of an item's popularity count, such as `7d`. By default each fit
    [chooses it from its training rows](../methods/rankers.md#the-half-life)."""


@dataclass(frozen=True)
class Forecast:
    """A value for each item, such as its recent popularity, as of a few times in training."""

    times: Floats = stored_as("moments")
    values: Floats = stored_as("forecast")
    """The shape is (times, items)."""

    def as_of(self, time: float) -> Floats:
        """Return the items' values in the latest snapshot up to this time, or else the first."""
        return self.values[latest_snapshot(self.times, time)]

    def snapshot_times(self, times: Floats) -> Floats:
        """Return the time of the snapshot that serves each of these times."""
        return self.times[latest_snapshot(self.times, times)]


@dataclass(frozen=True, kw_only=True)
class PopularityState:
    """Each item's recent popularity in the training period, and the events that continue it."""

    forecast: Forecast = stored_as("")
    fitted: FittedEvents | None = stored_as("")


class PopularityRanker(LiveRanker):
    """A live ranker whose scores include each item's recent popularity."""

    description = replace(Ranker.description, settings_class=ForecastSettings)
    state: PopularityState

    @property
    def n_items(self) -> int:
        return self.state.forecast.values.shape[1]

    @property
    def fitted_events(self) -> FittedEvents | None:
        return self.state.fitted

    def snapshot_times(self, times: Floats) -> Floats:
        return self.state.forecast.snapshot_times(times)

    @classmethod
    def check(cls, settings: Any, run: "RunSettings", loss: "LossProperties") -> None:
        half_life_in(settings)


def fit_popularity(
    data: "TrainingSet", settings: ForecastSettings
) -> tuple[Forecast, FittedEvents]:
    """Return the snapshots of recent popularity, and the events from which it continues.

    The events have counts at two half-lives: for batch lists, and for real-time lists.
    """
    key = f"popularity {data.horizon} {half_life_in(settings)}"
    if key not in data.events.fit_cache:  # Many models are fitted on the same events.
        data.events.fit_cache[key] = _fit_popularity(data, half_life_in(settings))
    return data.events.fit_cache[key]


def _fit_popularity(data: "TrainingSet", half_life: float | None) -> tuple[Forecast, FittedEvents]:
    events = data.events
    latest_events = events.one_per_pair(events.is_last)
    batch_half_life = half_life
    real_time_half_life = batch_half_life
    if batch_half_life is None or real_time_half_life is None:
        batch_half_life = best_half_life(latest_events, data.horizon)
        real_time_half_life = best_real_time_half_life(events.without_repeats(), data.horizon)

    times = snapshot_times(events)
    counts = decayed_counts(latest_events, batch_half_life, times).astype(np.float32)
    forecast = Forecast(events.clock.to_calendar_time(times), counts)
    half_lives = [batch_half_life, real_time_half_life]
    return forecast, FittedEvents.with_counts(events, half_lives, counts_latest=True)


def current_popularity(queries: Queries, store: EventStore) -> Floats:
    """Return the (queries, items) counts of `fit_popularity`, as of the queries' shared time.

    A real-time query looks less far ahead than a batch one, so it has a half-life of its own.
    """
    return store.counts(queries.shared_time)[queries.is_real_time.astype(int)]


def nearest_share_in(settings: object) -> float:
    """Return the share of the rows that show a RecBole ranker what was exposed at a row's time."""
    share = getattr(settings, "nearest_share", None)
    if share is None:
        return _DEFAULT_NEAREST_SHARE
    if isinstance(share, bool) or not isinstance(share, int | float) or not 0 < share <= 1:
        raise SettingsError(f"nearest_share={share}: it is above 0, and up to 1.")
    return share


def half_life_in(settings: object) -> float | None:
    """Return the `half_life` of these settings in seconds, or None if they state none."""
    half_life = getattr(settings, "half_life", None)
    try:
        return None if half_life is None else parse_duration(half_life)
    except ValueError as error:
        raise SettingsError(f"Setting half_life={half_life!r}: {error}.") from None
