"""A split log with its propensities, which are fitted once and shared by every run on it.

Training propensities see the training rows, over the cells up to the training cutoff. Evaluation
propensities are a separate model that sees which cells were observed in the whole log, so that
they do not depend on the model under test. Neither sees a held-out rating.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from recbole_dancer.arrays import Mask
from recbole_dancer.dancer.propensity.estimator import (
    EstimationOptions,
    EstimationScope,
    Propensities,
    PropensityEstimator,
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


class _CacheKey(NamedTuple):
    estimator: type[PropensityEstimator]
    options: str  # their repr, since an estimator's keywords need not be hashable


class WeightedLog:
    """A split log, with the propensities that weight its rows. Each is fitted on first use."""

    def __init__(self, data: SplitLog) -> None:
        self.data = data
        self._training_fits: dict[_CacheKey, Propensities] = {}
        self._evaluation_fits: dict[_CacheKey, Propensities] = {}

    def resplit(self, split: Split) -> "WeightedLog":
        """Return the same log under another split, with the fits that do not depend on a split."""
        other = WeightedLog(self.data.with_split(split))
        if np.array_equal(other.data.is_self_selected, self.data.is_self_selected):
            other._evaluation_fits = {
                key: fitted
                for key, fitted in self._evaluation_fits.items()
                if not key.estimator.reads_ratings
            }
        return other

    @cached_property
    def for_fitting(self) -> "WeightedLog":
        """The log whose propensities weight the training and validation rows.

        A test file may have been shown at random. Whether the user says so must not change a fit,
        so its rows are ignored here, unless they are known to be a part of the same log.
        """
        data = self.data
        if not data.has_test_file or data.test_is_random:
            return self
        if data.log.propensity is None:
            test_is_part_of_log = data.split.by_time
        else:
            test_is_part_of_log = not np.isnan(data.log.propensity).any()
        return self if test_is_part_of_log else WeightedLog(replace(data, test_is_random=True))

    @cached_property
    def grid(self) -> Grid:
        """The cells of the whole log."""
        data = self.data
        if data.split.cutoff is None:  # then the split itself depends on the order of the rows
            return Grid(data.timeline)
        fingerprints = Fingerprints.from_log(data.log.take(data.is_self_selected))
        return Grid(data.timeline, fingerprints=fingerprints)

    def training_estimator(self, settings: Settings) -> type[PropensityEstimator]:
        """Return the estimator that `propensity_model` names, or the default for this log."""
        if settings.propensity_model is None:
            return self._default_estimator(self.data.is_training, settings)
        return estimator_class(settings.propensity_model, "propensity_model")

    def evaluation_estimator(self, settings: ProtocolSettings) -> type[PropensityEstimator]:
        """Return the estimator that `eval_propensity_model` names, or the default for this log."""
        if settings.eval_propensity_model is None:
            return self._default_estimator(self.data.is_self_selected, settings)
        return estimator_class(settings.eval_propensity_model, "eval_propensity_model")

    def training_propensities(self, settings: Settings) -> Propensities:
        """Return the propensities of the training rows, from a model that saw no other row."""
        if self.for_fitting is not self:
            return self.for_fitting.training_propensities(settings)
        estimator = self.training_estimator(settings)
        options = _options(settings, settings.propensity_settings or {}, settings.seed)
        key = _CacheKey(estimator, repr(options))
        if key not in self._training_fits:
            self._training_fits[key] = _estimate(estimator, self._training_scope(options))
        return self._training_fits[key]

    def evaluation_propensities(self, settings: ProtocolSettings) -> Propensities:
        """Return the propensities of all self-selected rows, which weight the metrics.

        The training estimator, its settings and the model's seed play no part in them.
        """
        estimator = self.evaluation_estimator(settings)
        options = _options(settings, keywords={}, seed=self.data.seed)
        key = _CacheKey(estimator, repr(options))
        if key not in self._evaluation_fits:
            scope = EstimationScope(
                purpose="evaluation",
                data=self.data,
                rows=self.data.is_self_selected,
                grid=self.grid,
                row_share=1.0,
                options=options,
            )
            self._evaluation_fits[key] = _estimate(estimator, scope)
        return self._evaluation_fits[key]

    def _training_scope(self, options: EstimationOptions) -> EstimationScope:
        """Return the rows and cells on which the training propensities are estimated.

        Under a split by time, a user's cells end at their training cutoff. Later cells would count
        as unobserved only because their rows are held out.
        """
        data = self.data
        cutoffs = data.training_cutoffs()
        if data.split.by_time:
            fingerprints = None if data.split.cutoff is None else data.training_fingerprints
            grid = Grid(data.timeline, until=cutoffs, fingerprints=fingerprints)
        else:
            grid = self.grid
        is_in_grid = data.is_self_selected & (data.log.time_or_zero <= cutoffs[data.log.user])
        return EstimationScope(
            purpose="training",
            data=data,
            rows=data.is_training,
            grid=grid,
            row_share=data.is_training.sum() / is_in_grid.sum(),
            options=options,
        )

    def _default_estimator(
        self, rows: Mask, settings: ProtocolSettings
    ) -> type[PropensityEstimator]:
        """Return the estimator to use if the user names none.

        Logged propensities come first, then an unbiased sample of ratings, and then counts alone.
        """
        logged = self.data.log.propensity
        if logged is not None and not np.isnan(logged[rows]).any():
            return Logged
        if self.data.has_usable_sample and settings.task == "rating":
            return NaiveBayesPop
        return SmoothPop


def _options(
    settings: ProtocolSettings, keywords: Mapping[str, Any], seed: int
) -> EstimationOptions:
    """Collect the settings that shape a fit of propensities."""
    return EstimationOptions(
        keywords=dict(keywords),
        n_folds=settings.propensity_folds,
        calibrate=settings.propensity_calibration,
        reg_weight=settings.propensity_reg_weight,
        is_ranking=settings.task == "ranking",
        exposure_power=settings.exposure_power,
        seed=seed,
    )


def _estimate(estimator: type[PropensityEstimator], scope: EstimationScope) -> Propensities:
    """Construct and fit an estimator, after checking that it suits the task."""
    if scope.options.is_ranking and not estimator.suits_clicks:
        raise SettingsError(
            f"{scope.setting_name}={estimator.name} would model who clicks what, and dividing by "
            "that erases the preferences it is meant to reveal. For ranking, use logged or "
            "SmoothPop."
        )
    return estimator.from_options(scope.options).estimate(scope)
