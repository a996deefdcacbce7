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
from recbole_dancer.evaluation.metrics import classification
from recbole_dancer.evaluation.metrics.names import split_metric_name
from recbole_dancer.evaluation.metrics.ranking import ScoredRanks


@dataclass(frozen=True)
class ImputedRatings:
    """An imputation model's guesses at the ratings of the held-out rows, and of sampled cells."""

    row_guess: Floats
    errors: Floats  # equally likely values of rating - guess
    cell_user: Ints
    cell_guess: Floats
    cell_prediction: Floats  # of the model under test
    cell_stands_for: Floats  # how many cells of the whole grid each sampled one represents
    # If the model under test cannot be asked about cells, another stands in, there and on the rows.
    row_prediction: Floats | None = None


@dataclass(frozen=True)
class ScoredRatings:
    """Held-out ratings with a model's predictions. A *cell* is a user, an item and a period."""

    user: Ints
    rating: Floats
    prediction: Floats
    scale: RatingScale
    weight: Floats  # 1 / propensity
    cells: Floats  # per user: the number of cells that these rows stand for
    impute: Callable[[], ImputedRatings] | None = None  # None if there is no selection to correct
    tie_break_key: Ints | None = None  # per row, to order a user's equal predictions

    @property
    def n_users(self) -> int:
        return len(self.cells)

    @cached_property
    def ranks(self) -> ScoredRanks:
        """The rank of each positive label among its user's held-out rows, for top-k metrics."""
        keys = np.arange(len(self.user)) if self.tie_break_key is None else self.tie_break_key
        rank = classification.ranks_within_users(self.user, self.prediction, keys)
        is_positive = self.rating > 0
        user = self.user[is_positive]
        weight = self.weight[is_positive]
        if weight.any():
            weight = weight * len(weight) / weight.sum()
        return ScoredRanks(user, user, rank[is_positive], self.n_users, weight)

    def estimate(self, metric: str) -> Estimate:
        """Return a metric of the predictions, such as "snipsmse", "auc" or "ndcg@5"."""
        if "@" in metric:
            return self.ranks.estimate(metric)
        prefix, name = split_metric_name(metric)
        rows = (self.user, self.rating, self.prediction)
        if name == "AUC":
            weight = self.weight if prefix else np.ones(len(self.user))
            return classification.auc(*rows, weight, self.n_users)
        if name == "UserAUC":
            return classification.auc_within_users(*rows, self.n_users)
        if name == "CalibrationError":
            return classification.calibration_error(*rows, self.n_users)
        return self._mean_loss(prefix, name)

    def _mean_loss(self, estimator: str, name: str) -> Estimate:
        """Estimate the mean loss L over all cells, from held-out rows with weights w = 1 / p.

        - "" is the naive Σ L / n (Equation 3). It is biased if selection is related to the loss.
        - IPS, inverse propensity scoring, is Σ w L / cells (Equation 4, or 8 with propensities that
          change with age). It is unbiased if the propensities are right.
        - SNIPS, self-normalised IPS, is Σ w L / Σ w. It has far less variance than IPS, and a bias
          that vanishes as the effective sample size grows.
        - UserSNIPS is the mean of the users' SNIPS. It is biased where users have few rows.
        - DR, doubly robust, is (Σ_cells G + Σ w (L - G)) / cells, where G is the imputed loss. It
          is unbiased if either the propensities or the imputation is right.
        """
        loss = self._loss(name, self.prediction, self.rating)
        root = name == "RMSE"
        if not estimator:
            return Estimate.from_user_sums(self._user_sums(loss), self._user_sums(None), root)
        weighted_loss = self._user_sums(self.weight * loss)
        if estimator == "SNIPS":
            return Estimate.from_user_sums(weighted_loss, self._user_sums(self.weight), root)
        if estimator == "UserSNIPS":
            return mean_of_user_ratios(weighted_loss, self._user_sums(self.weight), root)
        if estimator == "DR" and self._imputed is not None:
            weighted_loss += self._imputation_term(name, self._imputed)
        return Estimate.from_user_sums(weighted_loss, self.cells, root)

    @cached_property
    def _imputed(self) -> ImputedRatings | None:
        return self.impute() if self.impute else None

    def _imputation_term(self, name: str, imputed: ImputedRatings) -> Floats:
        """Return per user what DR adds to IPS: the imputed loss on all cells, minus its IPS."""

        def expected_loss(prediction: Floats, guess: Floats) -> Floats:
            ratings = (self.scale.nearest(guess + error) for error in imputed.errors)
            total = sum(self._loss(name, prediction, rating) for rating in ratings)
            return np.divide(total, len(imputed.errors))

        cell_loss = expected_loss(imputed.cell_prediction, imputed.cell_guess)
        on_cells = sum_per_user(
            imputed.cell_user, cell_loss * imputed.cell_stands_for, self.n_users
        )
        prediction = self.prediction if imputed.row_prediction is None else imputed.row_prediction
        on_rows = self._user_sums(expected_loss(prediction, imputed.row_guess) * self.weight)
        return on_cells - on_rows

    def _loss(self, name: str, prediction: Floats, rating: Floats) -> Floats:
        """Return each row's term in the metric of this name. For ACC, a right answer is 1."""
        if name == "LogLoss":
            return classification.log_loss(prediction, rating)
        if name == "ACC":
            is_right = np.abs(self.scale.nearest(prediction) - rating) < self.scale.step / 4
            return is_right.astype(float)
        if name == "MAE":
            return np.abs(prediction - rating)
        return np.square(prediction - rating)  # Equation 2

    def _user_sums(self, values: Floats | None) -> Floats:
        """Return each user's sum of these values, or their number of rows if there are none."""
        return sum_per_user(self.user, values, self.n_users)
