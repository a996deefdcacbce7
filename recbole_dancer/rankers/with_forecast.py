"""Any ranker, with a forecast of each item's exposure added to its scores.

This is the second half of ExposureMF, for the models that RecBole trains. plugin/exposure/ has the
first half, which takes exposure out in training. docs/methods/recbole-rankers.md has both.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from recbole_dancer.arrays import Array, Floats, Ints, Mask, index_or_unknown, pad_to_width
from recbole_dancer.data.event_store.fitted import FittedEvents
from recbole_dancer.data.event_store.queries import Queries
from recbole_dancer.data.event_store.store import EventStore
from recbole_dancer.data.popularity import latest_snapshot
from recbole_dancer.data.state import flatten, restore
from recbole_dancer.models.abilities import HasItemSimilarity, similarities_to
from recbole_dancer.models.contract import Model
from recbole_dancer.rankers.base import (
    PSEUDO_COUNT,
    Forecast,
    ForecastSettings,
    PopularityState,
    current_popularity,
    fit_popularity,
    half_life_in,
)

if TYPE_CHECKING:
    from recbole_dancer.models.training_set import TrainingSet

# The ranker's arrays are saved under this prefix. A release that knows no forecast then fails to
# load the model, where it would otherwise give other scores.
_RANKER_PREFIX = "ranker."

EXPOSURE_KEYS = ("half_life", "nearest_share")  # RecBole's rankers share these with ExposureMF.


@dataclass(frozen=True)
class ForecastPowers:
    """How far the forecast counts against the ranker's score, in batch and in real-time lists."""

    batch: float
    real_time: float


@dataclass(frozen=True, kw_only=True)
class WithForecastState:
    popularity: PopularityState
    powers: ForecastPowers


class LogExposure(NamedTuple):
    """The log of each item's forecast exposure, for some queries. Many queries share a row."""

    rows: Floats  # (distinct forecasts, items)
    row_of_query: Ints


class WithForecast(HasItemSimilarity, Model):
    """(The ranker's score of item i for user u) + power * log(recent popularity of i + 0.1)

    It is live: later events move the forecast, so it can offer items that the ranker never saw.
    """

    State = WithForecastState
    state: WithForecastState

    def __init__(self, ranker: Model, state: WithForecastState) -> None:
        super().__init__(state)
        self.ranker = ranker
        vars(self)["name"] = ranker.name  # It goes by the name of the model inside it.
        self.description = ranker.description

    @classmethod
    def around(cls, ranker: Model, popularity: PopularityState, powers: ForecastPowers) -> Model:
        """Return the ranker with the forecast, or by itself if both powers are 0."""
        if not (powers.batch or powers.real_time):
            return ranker
        return cls(ranker, WithForecastState(popularity=popularity, powers=powers))

    @staticmethod
    def split_arrays(arrays: Mapping[str, Array]) -> tuple[dict[str, Array], WithForecastState]:
        """Return the ranker's arrays and the forecast's state, from what `to_arrays` returned."""
        ranker_arrays = {
            name.removeprefix(_RANKER_PREFIX): array
            for name, array in arrays.items()
            if name.startswith(_RANKER_PREFIX)
        }
        return ranker_arrays, restore(WithForecastState, arrays)

    def with_arrays(self, arrays: Mapping[str, Array]) -> Self:
        ranker_arrays, forecast = self.split_arrays(arrays)
        return type(self)(self.ranker.with_arrays(ranker_arrays), forecast)

    def to_arrays(self) -> dict[str, Array]:
        ranker_arrays = self.ranker.to_arrays()
        prefixed = {_RANKER_PREFIX + name: array for name, array in ranker_arrays.items()}
        return prefixed | flatten(self.state)

    @property
    def reads_histories(self) -> bool:
        return self.ranker.reads_histories

    @property
    def scores_on_threads(self) -> bool:
        return self.ranker.scores_on_threads

    @property
    def fitted_events(self) -> FittedEvents | None:
        return self.state.popularity.fitted

    def item_similarities(self, items: Ints) -> Floats | None:
        return similarities_to(self.ranker, items)

    def predict(self, user: Ints, item: Ints, age: Ints, time: Floats) -> Floats:
        forecast = self.state.popularity.forecast
        popularity = forecast.values[latest_snapshot(forecast.times, time), item]
        bonus = self.state.powers.batch * np.log(popularity + PSEUDO_COUNT)
        return self.ranker.predict(user, item, age, time) + bonus

    def score(self, queries: Queries, store: EventStore) -> Floats:
        """Return the ranker's scores plus the forecast, at the power for each query's list."""
        is_live = store.is_live_at(queries.times)
        if is_live.any():
            scores = self._live_preferences(queries, store, is_live)
        else:
            scores = self.ranker.score(queries, store)
        powers = self.state.powers
        power = np.where(is_live & queries.is_real_time, powers.real_time, powers.batch)
        if power.any():
            exposure = self.log_exposure(queries, store, scores.shape[1])
            for query, row in enumerate(exposure.row_of_query.tolist()):
                scores[query] += power[query] * exposure.rows[row]
        return scores

    def log_exposure(self, queries: Queries, store: EventStore, n_items: int) -> LogExposure:
        """Return the forecast for each query: a snapshot up to the fit's end, and then live."""
        forecast = self.state.popularity.forecast
        is_live = store.is_live_at(queries.times)
        times = np.where(is_live, queries.times, forecast.snapshot_times(queries.times))
        _, first_query, row_of_query = np.unique(
            np.c_[times, is_live & queries.is_real_time],
            axis=0,
            return_index=True,
            return_inverse=True,
        )
        counts = np.empty((len(first_query), n_items))
        for row, query in enumerate(first_query.tolist()):
            if is_live[query]:
                popularity = current_popularity(queries.take(slice(query, query + 1)), store)[0]
            else:
                popularity = forecast.as_of(times[query])
            counts[row] = pad_to_width(popularity, n_items)[:n_items]
        return LogExposure(np.log(counts + PSEUDO_COUNT), row_of_query)

    def _live_preferences(self, queries: Queries, store: EventStore, is_live: Mask) -> Floats:
        """Return the ranker's (queries, store.n_items) scores, of which some are after the fit.

        There, an item without a training row gets the user's mean score of the items that were
        popular as training ended. A user of whom the ranker knows nothing gets 0 for every item.
        """
        is_trained = pad_to_width(self._is_trained_item, store.n_items, False)
        events = queries.history.events
        # The ranker has the training events already. They are those without a tie-break key.
        is_later = events["tie_key"] > 0
        is_usable = is_later & is_trained[index_or_unknown(events["item"], len(is_trained))]
        history = queries.history.where(is_usable)
        scores = self.ranker.score(replace(queries, history=history), store).astype(float)

        is_known = store.seen.is_trained[queries.fitted_users]
        if self.ranker.reads_histories:
            is_known[history.query] = True
        scores[is_live & ~is_known] = 0

        shares = self._last_shares
        mean_scores = np.nan_to_num(scores[:, : len(shares)], neginf=0) @ shares
        scores = pad_to_width(scores, store.n_items, -np.inf)
        live_queries = np.flatnonzero(is_live)
        scores[np.ix_(live_queries, np.flatnonzero(~is_trained))] = mean_scores[live_queries, None]
        return scores

    @cached_property
    def _is_trained_item(self) -> Mask:
        fitted = self.fitted_events
        assert fitted is not None
        return np.bincount(fitted.columns.item, minlength=fitted.n_items) > 0

    @cached_property
    def _last_shares(self) -> Floats:
        """Each item's share of the recent popularity at the end of training."""
        counts = self.state.popularity.forecast.values[-1].astype(float)
        return counts / max(counts.sum(), np.finfo(float).tiny)


def fit_forecast(
    data: "TrainingSet", half_life: str | float | None, uses_time: bool
) -> PopularityState:
    """Return the items' popularity in the training rows. Later fits on those rows reuse it.

    Unless it `uses_time`, it is each item's number of users over all time, whenever it is asked.
    """
    events = data.events
    key = f"forecast {data.horizon} {half_life} {uses_time}"
    if key in events.fit_cache:
        return events.fit_cache[key]

    if uses_time:
        settings = ForecastSettings(half_life=half_life)
        forecast, fitted = fit_popularity(data, settings)
        fitted = fitted.add_cold_start(events, data.horizon, half_life_in(settings))
    else:
        fitted = FittedEvents.with_counts(events, [np.inf, np.inf], counts_latest=True)
        forecast = Forecast(events.clock.to_calendar_time(events.time[-1:]), fitted.counts[:1])
        fitted = fitted.add_cold_start(events, data.horizon)
    events.fit_cache[key] = PopularityState(forecast=forecast, fitted=fitted)
    return events.fit_cache[key]
