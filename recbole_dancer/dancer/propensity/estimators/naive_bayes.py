"""How the chance of being observed depends on the rating, learnt from a random sample.

By Bayes' rule, P(observed | rating, age) = P(observed | age) * lift, where
lift = P(rating | observed, age) / P(rating | age). A small sample leaves few ratings per level
and age, so the lift is smoothed: a logistic regression tells logged ratings from random ones.
It has free terms for rating and rating x age, and penalised ones for each level and each age.
"""

from collections.abc import Callable

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.dancer.propensity.cross_fitting import PropensityFit
from recbole_dancer.dancer.propensity.estimator import ESTIMATORS, PropensityEstimator, Scope
from recbole_dancer.dancer.propensity.estimators.popularity import SmoothPop, TGPop
from recbole_dancer.data.log import Log
from recbole_dancer.data.splits import random_folds
from recbole_dancer.errors import SettingsError

_MAX_LEVELS = 21
_FREE = 30.0  # scaling a column up takes the penalty off it
_INVERSE_PENALTY = 0.02


class _WithRatingLift(PropensityEstimator):
    """Multiplies a model of cells by the lift of each row's rating."""

    suits_clicks, reads_ratings = False, True
    evidence = "propensities learnt from the unbiased sample"

    def _cross_fit(self, scope: Scope) -> tuple[Floats, Callable[[Log], Floats], PropensityFit]:
        data, sample, settings = scope.data, scope.data.sample, scope.settings
        if sample is None or sample.rating is None or data.log.rating is None:
            raise SettingsError(
                f"{scope.key}=NaiveBayes needs unbiased_sample, a log of ratings on randomly shown "
                "items."
            )
        base, predict_base, quality = super()._cross_fit(scope)
        rating, age, training = data.log.rating, data.age_bin, np.flatnonzero(data.is_training)
        random = sample.rating, data.timeline.age_bin(sample)

        def fitted_on(rows: Ints) -> RatingLift:
            """After weighting out what `base` already explains."""
            logged = rating[rows], age[rows], 1 / base[rows]
            return RatingLift(logged, random, len(data.timeline.bins))

        whole = fitted_on(training)
        lift = whole(rating, age)
        if min(settings.propensity_folds, len(training)) > 1:
            for held in random_folds(len(training), settings.propensity_folds, settings.seed):
                own = training[held]
                lift[own] = fitted_on(training[~held])(rating[own], age[own])

        def predict(rows: Log) -> Floats:
            if rows.rating is None:  # over all ratings, the lift averages 1
                return predict_base(rows)
            return predict_base(rows) * whole(rows.rating, data.timeline.age_bin(rows))

        return base * lift, predict, quality


@ESTIMATORS.add
class NaiveBayes(_WithRatingLift, TGPop):
    pass


@ESTIMATORS.add
class NaiveBayesPop(_WithRatingLift, SmoothPop):
    name = "NaiveBayes+Pop"


class RatingLift:
    def __init__(
        self, logged: tuple[Floats, Ints, Floats], random: tuple[Floats, Ints], n_ages: int
    ) -> None:
        """`logged` is (rating, age bin, weight) and `random` is (rating, age bin)."""
        from sklearn.linear_model import LogisticRegression

        self._levels = np.unique(np.concatenate([logged[0], random[0]]))
        if len(self._levels) > _MAX_LEVELS:
            self._levels = np.unique(np.quantile(self._levels, np.linspace(0, 1, _MAX_LEVELS)))
        self._shape = (n_ages, len(self._levels))
        observed, shown = self._table(*logged), self._table(*random)
        observed *= len(logged[0]) / observed.sum()
        features = self._features()
        model = LogisticRegression(C=_INVERSE_PENALTY, solver="newton-cholesky").fit(
            np.vstack([features, features]),
            np.repeat([1, 0], len(features)),
            sample_weight=np.concatenate([observed.ravel(), shown.ravel()]),
        )
        odds = np.exp(model.decision_function(features)).reshape(self._shape)
        # Scaled so that, at each age, weighting by 1 / lift keeps the number of rows.
        totals = observed + 1e-9
        self._lift = odds * ((totals / odds).sum(1) / totals.sum(1))[:, None]

    def __call__(self, rating: Floats, age: Ints) -> Floats:
        return self._lift[age, self._level(rating)]

    def _level(self, rating: Floats) -> Ints:
        return ((self._levels[1:] + self._levels[:-1]) / 2).searchsorted(rating)

    def _table(self, rating: Floats, age: Ints, weight: Floats | None = None) -> Floats:
        flat = np.ravel_multi_index((age, self._level(rating)), self._shape)
        return np.bincount(flat, weight, np.prod(self._shape)).reshape(self._shape).astype(float)

    def _features(self) -> Floats:
        age, level = np.indices(self._shape).reshape(2, -1)
        rating = ((self._levels - self._levels.mean()) / (self._levels.std() or 1))[level]
        by_age, by_level = np.eye(self._shape[0])[age], np.eye(self._shape[1])[level]
        trend = age / max(self._shape[0] - 1, 1) - 0.5
        free = np.column_stack([by_age, rating, rating * trend])
        return np.column_stack([_FREE * free, 3 * by_level, by_age * rating[:, None]])
