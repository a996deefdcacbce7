"""The plugin's models as plain arrays. Position 0 stands for a user or item that is unknown."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from recbole_dancer.arrays import Array, Floats, Ints
from recbole_dancer.catalog import AVERAGE_MODELS, BAYES_MODEL, FACTOR_MODELS
from recbole_dancer.errors import SettingsError
from recbole_dancer.factors import scores
from recbole_dancer.models.bayes import posterior


@dataclass
class Scorer:
    model: str
    arrays: dict[str, Array]
    details: dict[str, Any] = field(default_factory=dict)  # whatever else it needs, as JSON

    scores_strangers = True  # whether position 0 gets a meaningful score

    def score(self, user: Ints, item: Ints, age: Ints, time: Floats) -> Floats:
        raise NotImplementedError

    def score_all(self, users: Ints, ages: Ints, time: float) -> Floats:
        """(users, items) scores, when item i is in age bin `ages[i]`."""
        raise NotImplementedError

    def spread(self, user: Ints, item: Ints, age: Ints, time: Floats) -> Floats:
        raise SettingsError(f"{self.model} gives no standard deviation; {BAYES_MODEL} does.")


class AverageScorer(Scorer):
    def score(self, user: Ints, item: Ints, age: Ints, time: Floats) -> Floats:
        return self.arrays["means"][item, age]

    def score_all(self, users: Ints, ages: Ints, time: float) -> Floats:
        return np.tile(self.arrays["means"][np.arange(len(ages)), ages], (len(users), 1))


class FactorScorer(Scorer):
    def score(self, user: Ints, item: Ints, age: Ints, time: Floats) -> Floats:
        values = scores.score_in_blocks(scores.FORMS[self.model], self.arrays, user, item, age)
        return self._or_item_mean(values, user, item)

    def score_all(self, users: Ints, ages: Ints, time: float) -> Floats:
        items = np.arange(len(ages))
        values = scores.score_all(scores.FORMS[self.model], self.arrays, users, items, ages)
        return self._or_item_mean(values, users[:, None], items)

    def _or_item_mean(self, values: Floats, user: Ints, item: Ints) -> Floats:
        if "item_means" not in self.arrays:
            return values
        return scores.or_item_mean(self.arrays, values, user, item)


class BayesScorer(Scorer):
    def score(self, user: Ints, item: Ints, age: Ints, time: Floats) -> Floats:
        return posterior.predict_mean(self.arrays, user, item, age, time)

    def score_all(self, users: Ints, ages: Ints, time: float) -> Floats:
        return posterior.score_all(self.arrays, users, ages, time)

    def spread(self, user: Ints, item: Ints, age: Ints, time: Floats) -> Floats:
        return posterior.predict(self.arrays, user, item, age, time)[1]


SCORERS: dict[str, type[Scorer]] = {
    **dict.fromkeys(AVERAGE_MODELS, AverageScorer),
    **dict.fromkeys(FACTOR_MODELS, FactorScorer),
    BAYES_MODEL: BayesScorer,
}
