"""The two lists that a practitioner would try first."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.data.event_store.visits import Visits
from recbole_dancer.data.histories import Histories
from recbole_dancer.models.contract import MODELS
from recbole_dancer.models.search_space import SearchSpace, grids
from recbole_dancer.rankers.base import Forecaster, ForecastSettings

if TYPE_CHECKING:
    from recbole_dancer.data.event_store.log import LiveLog
    from recbole_dancer.models.training_set import TrainingSet


@MODELS.add
class RecentPop(Forecaster):
    """The item's users, each counted as 2 ** -(time since / half_life)."""

    description = replace(Forecaster.description, is_personalized=False, cost=0.2)

    def score_all(self, users: Ints, ages: Ints, time: float) -> Floats:
        return np.tile(self.forecast(time), (len(users), 1))

    def score_history(self, history: Ints, ages: Ints, time: float) -> Floats:
        return self.forecast(time).copy()

    def score_live(self, live: "LiveLog", visits: Visits) -> Floats:
        return self.live_forecast(live, visits)


@dataclass(frozen=True)
class BuyAgainSettings(ForecastSettings):
    by_quantity: bool = True
    """Count units, or else events."""


@MODELS.add
class BuyAgain(Forecaster):
    """How much of the item the user had. Recent popularity breaks ties, and fills the list."""

    description = replace(
        Forecaster.description,
        settings_class=BuyAgainSettings,
        is_for_repeats=True,
        cost=0.3,
        search_space=SearchSpace(grids({"by_quantity": [True, False]})),
    )

    def fit(self, data: "TrainingSet", settings: BuyAgainSettings) -> None:
        super().fit(data, settings)
        self.state |= Histories.from_events(data.events).state
        self.state["by_units"] = np.array([settings.by_quantity])

    def score_all(self, users: Ints, ages: Ints, time: float) -> Floats:
        return self._scores(Histories.restored(self.state).take(users), self.forecast(time))

    def score_history(self, history: Ints, ages: Ints, time: float) -> Floats:
        return self._scores(Histories.of_one(history), self.forecast(time))[0]

    def score_after(
        self, user: int, earlier: Ints, latest: Ints, ages: Ints, time: float
    ) -> Floats:
        return self._scores(
            Histories.restored(self.state).continued(user, latest), self.forecast(time)
        )[0]

    def score_live(self, live: "LiveLog", visits: Visits) -> Floats:
        return self._scores(
            Histories.from_events(visits.events(live.n_items)), self.live_forecast(live, visits)
        )

    def _scores(self, own: Histories, forecast: Floats) -> Floats:
        forecast = forecast.astype(float)
        amounts = own.units if self.state["by_units"][0] else own.count
        scores = _least_steps(own, amounts)[:, None] * (
            forecast / (1 + forecast.max(-1, keepdims=True))
        )
        scores[own.line, own.item] += amounts
        return scores


def _least_steps(own: Histories, amounts: Floats) -> Floats:
    """Return for each user the least difference between their amounts, or from none, up to 1."""
    steps, order = np.ones(len(own.sizes)), np.lexsort((amounts, own.line))
    line, rising = own.line[order], amounts[order].astype(float)
    gaps = np.where(np.diff(line, prepend=-1) > 0, rising, np.diff(rising, prepend=0))
    np.minimum.at(steps, line[gaps > 0], gaps[gaps > 0])
    return steps
