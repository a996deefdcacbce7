"""Rating metrics: plain, inverse-propensity weighted, and doubly robust."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.data.rating_scale import RatingScale
from recbole_dancer.evaluation.intervals.estimates import (
    Estimate,
    mean_of_user_ratios,
    sum_per_user,
)
from recbole_dancer.evaluation.metrics import classification as labels
from recbole_dancer.evaluation.metrics.names import split_metric_name
from recbole_dancer.evaluation.metrics.ranking import ScoredRanks


@dataclass(frozen=True)
class ImputedRatings:
    """A second model's guesses at the ratings of the held-out rows and of sampled cells."""

    row_guess: Floats
    errors: Floats  # equally likely values of rating - guess
    cell_user: Ints
    cell_guess: Floats
    cell_prediction: Floats  # of the model under test
    cell_stands_for: Floats
    row_prediction: Floats | None = None  # where another model stands in, on the cells and here


@dataclass(frozen=True)
class ScoredRatings:
    """Held-out ratings with a model's predictions.

    IPS is unbiased if the propensities are right, and DR if they or the imputation are. SNIPS
    has a bias that vanishes with the effective sample size, and far less variance than IPS.
    """

    user: Ints
    rating: Floats
    prediction: Floats
    scale: RatingScale
    weight: Floats  # 1 / propensity
    cells: Floats  # per user: the cells that these rows stand for
    impute: Callable[[], ImputedRatings] | None = (
        None  # None where there is no selection to correct
    )
    ticket: Ints | None = None  # per row, to order a user's equal predictions

    @cached_property
    def ranks(self) -> ScoredRanks:
        """Of each 1 among its user's rows. A user without a 1 has no list to judge."""
        ticket = np.arange(len(self.user)) if self.ticket is None else self.ticket
        rank = labels.ranks_within_users(self.user, self.prediction, ticket)
        is_one = self.rating > 0
        user, weight = self.user[is_one], self.weight[is_one]
        weight = weight * len(weight) / (weight.sum() or 1)
        return ScoredRanks(user, user, rank[is_one], len(self.cells), weight)

    def estimate(self, metric: str) -> Estimate:
        prefix, name = split_metric_name(metric)
        if "@" in metric:
            return self.ranks.estimate(metric)
        if name == "AUC":
            weight = self.weight if prefix else np.ones(len(self.user))
            return labels.auc(self.user, self.rating, self.prediction, weight, len(self.cells))
        if name in ("UserAUC", "CalibrationError"):
            metric_of = labels.auc_within_users if name == "UserAUC" else labels.calibration_error
            return metric_of(self.user, self.rating, self.prediction, len(self.cells))
        loss, root = self._loss(name, self.prediction, self.rating), name == "RMSE"
        if not prefix:
            return Estimate.from_user_sums(self._sum(loss), self._sum(None), root)
        weighted = self._sum(self.weight * loss)
        if prefix == "SNIPS":
            return Estimate.from_user_sums(weighted, self._sum(self.weight), root)
        if prefix == "UserSNIPS":
            return mean_of_user_ratios(weighted, self._sum(self.weight), root)
        if prefix == "DR" and self._imputed is not None:
            weighted += self._imputation_term(name, self._imputed)
        return Estimate.from_user_sums(weighted, self.cells, root)  # Equation 8

    @cached_property
    def _imputed(self) -> ImputedRatings | None:
        return self.impute() if self.impute else None

    def _imputation_term(self, name: str, imputed: ImputedRatings) -> Floats:
        """The guessed loss over all cells, less its IPS estimate from the rows."""

        def guessed(prediction: Floats, guess: Floats) -> Floats:
            ratings = (self.scale.nearest(guess + error) for error in imputed.errors)
            total = sum(self._loss(name, prediction, rating) for rating in ratings)
            return np.divide(total, len(imputed.errors))

        everywhere = guessed(imputed.cell_prediction, imputed.cell_guess) * imputed.cell_stands_for
        prediction = self.prediction if imputed.row_prediction is None else imputed.row_prediction
        on_rows = guessed(prediction, imputed.row_guess) * self.weight
        return sum_per_user(imputed.cell_user, everywhere, len(self.cells)) - self._sum(on_rows)

    def _loss(self, name: str, prediction: Floats, rating: Floats) -> Floats:
        if name == "LogLoss":
            return labels.log_loss(prediction, rating)
        if name == "ACC":
            return (np.abs(self.scale.nearest(prediction) - rating) < self.scale.step / 4).astype(
                float
            )
        return np.abs(prediction - rating) if name == "MAE" else np.square(prediction - rating)

    def _sum(self, values: Floats | None) -> Floats:
        return sum_per_user(self.user, values, len(self.cells))
