"""Propensities that depend on the rating, learnt with the help of randomly shown items.

By Bayes' rule, P(observed | rating, age) = P(observed | age) * lift, where
lift = P(rating | observed, age) / P(rating | age). A small sample leaves few ratings for each level
and age, so the lift is smoothed: a logistic regression tells logged ratings from random ones.
"""

from typing import NamedTuple

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.dancer.propensity.estimator import (
    ESTIMATORS,
    EstimationScope,
    PropensityEstimator,
    RowEstimates,
)
from recbole_dancer.dancer.propensity.estimators.popularity import SmoothPop, TGPop
from recbole_dancer.data.log import Log
from recbole_dancer.data.splits import random_folds
from recbole_dancer.errors import SettingsError

_MAX_LEVELS = 21
_INVERSE_PENALTY = 0.02
# Scaling a column up weakens the penalty on its coefficient.
_UNPENALISED_SCALE = 30.0
_LEVEL_SCALE = 3


class _Ratings(NamedTuple):
    rating: Floats
    age: Ints  # the age bin
    weight: Floats | None = None


class _WithRatingLift(PropensityEstimator):
    """A mixin that multiplies an estimator's propensities by the lift of each row's rating.

    The lift says how much likelier than average a rating of that value is to be observed.
    """

    suits_clicks = False
    reads_ratings = True
    evidence = "propensities learnt from the unbiased sample"

    def _cross_fit(self, scope: EstimationScope) -> RowEstimates:
        """Estimate each row's chance of being in the log, given its rating.

        The lift is cross-fitted: each training row gets the lift that was fitted on the other
        folds.
        """
        data = scope.data
        if data.sample is None or data.sample.rating is None or data.log.rating is None:
            raise SettingsError(
                f"{scope.setting_name}=NaiveBayes needs unbiased_sample, a log of ratings on "
                "randomly shown items."
            )
        base = super()._cross_fit(scope)
        rating = data.log.rating
        age = data.period_bin
        shown_at_random = _Ratings(data.sample.rating, data.timeline.period_bin(data.sample))

        def fit_lift(rows: Ints) -> _RatingLift:
            # The weights take out what the base model already explains.
            logged = _Ratings(rating[rows], age[rows], weight=1 / base.values[rows])
            return _RatingLift(logged, shown_at_random, n_ages=len(data.timeline.bins))

        training_rows = np.flatnonzero(data.is_training)
        overall_lift = fit_lift(training_rows)
        lift = overall_lift.predict(rating, age)
        n_folds = scope.options.n_folds
        if min(n_folds, len(training_rows)) > 1:
            for in_fold in random_folds(len(training_rows), n_folds, scope.options.seed):
                rows = training_rows[in_fold]
                lift[rows] = fit_lift(training_rows[~in_fold]).predict(rating[rows], age[rows])

        def predict(rows: Log) -> Floats:
            if rows.rating is None:  # over all ratings, the lift averages 1
                return base.predict(rows)
            row_age = data.timeline.period_bin(rows)
            return base.predict(rows) * overall_lift.predict(rows.rating, row_age)

        return RowEstimates(base.values * lift, predict, base.quality)


@ESTIMATORS.add
class NaiveBayes(_WithRatingLift, TGPop):
    """p = TG-Pop * P(y | observed, t) / P(y | t)"""


@ESTIMATORS.add
class NaiveBayesPop(_WithRatingLift, SmoothPop):
    """p = SmoothPop * P(y | observed, t) / P(y | t)"""

    name = "NaiveBayes+Pop"


class _RatingLift:
    """How much likelier than average each rating value is to be observed, at each item age.

    It is a smoothed (ages, rating levels) table of P(rating | observed, age) / P(rating | age).
    """

    def __init__(self, logged: _Ratings, shown_at_random: _Ratings, n_ages: int) -> None:
        from sklearn.linear_model import LogisticRegression

        self._levels = np.unique(np.concatenate([logged.rating, shown_at_random.rating]))
        if len(self._levels) > _MAX_LEVELS:
            self._levels = np.unique(np.quantile(self._levels, np.linspace(0, 1, _MAX_LEVELS)))
        self._shape = (n_ages, len(self._levels))

        # The weights are rescaled to add up to the number of rows, which is how much evidence there
        # is against the regression's penalty.
        logged_weight = self._total_weights(logged)
        logged_weight *= len(logged.rating) / logged_weight.sum()
        random_weight = self._total_weights(shown_at_random)
        features = self._features()
        classifier = LogisticRegression(C=_INVERSE_PENALTY, solver="newton-cholesky").fit(
            np.vstack([features, features]),
            np.repeat([1, 0], len(features)),
            sample_weight=np.concatenate([logged_weight.ravel(), random_weight.ravel()]),
        )
        odds = np.exp(classifier.decision_function(features)).reshape(self._shape)

        # Scale the odds so that, at each age, weighting by 1 / lift keeps the number of rows.
        weight = logged_weight + 1e-9  # An age without rows must not divide by 0.
        mean_inverse_odds = (weight / odds).sum(axis=1) / weight.sum(axis=1)
        self._lift = odds * mean_inverse_odds[:, None]

    def predict(self, rating: Floats, age: Ints) -> Floats:
        """Return the lift of each rating, in its age bin."""
        return self._lift[age, self._nearest_level(rating)]

    def _nearest_level(self, rating: Floats) -> Ints:
        midpoints = (self._levels[1:] + self._levels[:-1]) / 2
        return midpoints.searchsorted(rating)

    def _total_weights(self, ratings: _Ratings) -> Floats:
        """Return the (ages, levels) table of the ratings' total weight."""
        level = self._nearest_level(ratings.rating)
        flat_index = np.ravel_multi_index((ratings.age, level), self._shape)
        totals = np.bincount(flat_index, ratings.weight, minlength=np.prod(self._shape))
        return totals.reshape(self._shape).astype(float)

    def _features(self) -> Floats:
        """Return the regression's design matrix, with a row for each (age, level) pair.

        Each age's intercept, the rating's slope and its trend over the ages are nearly free. Each
        level's intercept and each age's slope are penalised.
        """
        n_ages, n_levels = self._shape
        age, level = np.indices(self._shape).reshape(2, -1)
        standard_levels = (self._levels - self._levels.mean()) / (self._levels.std() or 1)
        rating = standard_levels[level]
        centred_age = age / max(n_ages - 1, 1) - 0.5
        one_hot_age = np.eye(n_ages)[age]
        one_hot_level = np.eye(n_levels)[level]
        unpenalised = np.column_stack([one_hot_age, rating, rating * centred_age])
        return np.column_stack(
            [
                _UNPENALISED_SCALE * unpenalised,
                _LEVEL_SCALE * one_hot_level,
                one_hot_age * rating[:, None],
            ]
        )
