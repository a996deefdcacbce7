"""The propensities of one split log, fitted once and shared by every run on it.

Training propensities see training rows, over cells up to the training cut. Evaluation
propensities are a separate model that sees which cells were observed in the whole log, so that
they do not depend on the model under test. Neither sees a held-out rating.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from recbole_dancer.arrays import Mask
from recbole_dancer.dancer.propensity.estimator import (
    Propensities,
    PropensityEstimator,
    Scope,
    estimator_class,
)
from recbole_dancer.dancer.propensity.estimators.logged import Logged
from recbole_dancer.dancer.propensity.estimators.naive_bayes import NaiveBayesPop
from recbole_dancer.dancer.propensity.estimators.popularity import SmoothPop
from recbole_dancer.dancer.propensity.grid import Grid
from recbole_dancer.data.split_log import SplitLog
from recbole_dancer.data.splits import Split
from recbole_dancer.data.tie_breaking import Fingerprints
from recbole_dancer.errors import SettingsError
from recbole_dancer.settings import ProtocolSettings, Settings

Estimator = type[PropensityEstimator]

_SHAPE_A_FIT = {
    *("propensity_folds", "propensity_calibration", "propensity_reg_weight"),
    *("task", "exposure_power", "seed"),
}


class WeightedLog:
    def __init__(self, data: SplitLog) -> None:
        self.data = data
        self._training: dict[tuple[Estimator, str], Propensities] = {}
        self._evaluation: dict[tuple[Estimator, str], Propensities] = {}

    def resplit(self, split: Split) -> "WeightedLog":
        """The same log under another split, keeping the fits that do not depend on the split."""
        other = WeightedLog(self.data.with_split(split))
        if np.array_equal(other.data.is_self_selected, self.data.is_self_selected):
            other._evaluation = {
                k: v for k, v in self._evaluation.items() if not k[0].reads_ratings
            }
        return other

    @cached_property
    def for_fitting(self) -> "WeightedLog":
        """What weighs the training and validation rows.

        A test file may have been shown at random. Whether the user says so must not change a fit,
        so it is left out here, unless it is known to be a part of the log.
        """
        data, logged = self.data, self.data.log.propensity
        if not data.has_test_file or data.test_is_random:
            return self
        is_part_of_log = data.split.by_time if logged is None else not np.isnan(logged).any()
        return self if is_part_of_log else WeightedLog(replace(data, test_is_random=True))

    @cached_property
    def grid(self) -> Grid:
        """Any split but one by date itself depends on the order of the rows, and needs no marks."""
        data = self.data
        marks = (
            None
            if data.split.cutoff is None
            else Fingerprints.from_log(data.log.take(data.is_self_selected))
        )
        return Grid(data.timeline, marks=marks)

    def training_estimator(self, settings: Settings) -> Estimator:
        if settings.propensity_model is None:
            return self._best_at_hand(self.data.is_training, settings)
        return estimator_class(settings.propensity_model, "propensity_model")

    def training_propensities(self, settings: Settings) -> Propensities:
        if self.for_fitting is not self:
            return self.for_fitting.training_propensities(settings)
        data, estimator = self.data, self.training_estimator(settings)
        keywords = settings.propensity_settings or {}
        if (key := _identity(estimator, settings, keywords)) not in self._training:
            cut = data.training_cutoffs()
            in_window = data.is_self_selected & (data.log.time_or_zero <= cut[data.log.user])
            marks = None if data.split.cutoff is None else data.training_fingerprints
            grid = Grid(data.timeline, cut, marks) if data.split.by_time else self.grid
            share = data.is_training.sum() / in_window.sum()
            scope = Scope(
                "training", "propensity_model", data, data.is_training, grid, share, settings
            )
            self._training[key] = _fit(estimator, scope, keywords)
        return self._training[key]

    def evaluation_estimator(self, settings: ProtocolSettings) -> Estimator:
        if settings.eval_propensity_model is None:
            return self._best_at_hand(self.data.is_self_selected, settings)
        return estimator_class(settings.eval_propensity_model, "eval_propensity_model")

    def evaluation_propensities(self, settings: ProtocolSettings) -> Propensities:
        """The estimator under test, its settings and the model's seed play no part here."""
        settings = settings.model_copy(update={"seed": self.data.seed})
        rows, name = self.data.is_self_selected, "eval_propensity_model"
        estimator = self.evaluation_estimator(settings)
        if (key := _identity(estimator, settings, {})) not in self._evaluation:
            scope = Scope("evaluation", name, self.data, rows, self.grid, 1.0, settings)
            self._evaluation[key] = _fit(estimator, scope, {})
        return self._evaluation[key]

    def _best_at_hand(self, rows: Mask, settings: ProtocolSettings) -> Estimator:
        logged = self.data.log.propensity
        if logged is not None and not np.isnan(logged[rows]).any():
            return Logged
        has_sample = self.data.has_usable_sample and settings.task == "rating"
        return NaiveBayesPop if has_sample else SmoothPop


def _identity(
    estimator: Estimator, settings: ProtocolSettings, keywords: dict[str, Any]
) -> tuple[Estimator, str]:
    return estimator, repr([keywords, *map(settings.get, sorted(_SHAPE_A_FIT))])


def _fit(estimator: Estimator, scope: Scope, keywords: dict[str, Any]) -> Propensities:
    if scope.settings.task == "ranking" and not estimator.suits_clicks:
        raise SettingsError(
            f"{scope.key}={estimator.name} would model who clicks what, and dividing by that "
            "erases the preferences it is meant to reveal. For ranking, use logged or SmoothPop."
        )
    return estimator.configured(scope.settings, keywords).propensities(scope)
