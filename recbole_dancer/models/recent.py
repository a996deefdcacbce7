"""The two lists that a practitioner would try first."""

from typing import TYPE_CHECKING

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.data.histories import Histories
from recbole_dancer.models.contract import MODELS
from recbole_dancer.models.rankers import Forecaster, ForecastSettings

if TYPE_CHECKING:
    from recbole_dancer.debiasing.training_set import TrainingSet


@MODELS.add
class RecentPop(Forecaster):
    """The item's users, each counted as 2 ** -(time since / half_life)."""

    cost = 0.2

    def score_all(self, users: Ints, ages: Ints, time: float) -> Floats:
        return np.tile(self.forecast(time), (len(users), 1))

    def score_history(self, history: Ints, ages: Ints, time: float) -> Floats:
        return self.forecast(time).copy()


@MODELS.add
class BuyAgain(Forecaster):
    """How often the user had the item. Recent popularity breaks ties, and fills the list."""

    is_for_repeats, cost = True, 0.3

    def fit(self, data: "TrainingSet", settings: ForecastSettings) -> None:
        super().fit(data, settings)
        self.state |= Histories.of(data.events).state

    def score_all(self, users: Ints, ages: Ints, time: float) -> Floats:
        return self._scores(Histories.restored(self.state).take(users), time)

    def score_history(self, history: Ints, ages: Ints, time: float) -> Floats:
        return self._scores(Histories.of_one(history), time)[0]

    def _scores(self, own: Histories, time: float) -> Floats:
        forecast = self.forecast(time).astype(float)
        scores = np.tile(forecast / (1 + forecast.max()), (len(own.sizes), 1))
        scores[own.line, own.item] += own.count
        return scores
