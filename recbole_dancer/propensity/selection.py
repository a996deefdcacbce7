"""The propensities of one split log, fitted once and shared by every run on it.

Training propensities see training rows, over cells up to the training cut. Evaluation
propensities are a separate model that sees which cells were observed in the whole log, so that
they do not depend on the model under test. Neither sees a held-out rating.
"""

import logging
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from recbole_dancer.arrays import Floats, Mask
from recbole_dancer.data.ages import times
from recbole_dancer.data.split_log import SplitLog
from recbole_dancer.data.splits import Split, folds
from recbole_dancer.debiasing.weights import any_period
from recbole_dancer.errors import SettingsError
from recbole_dancer.propensity import popularity
from recbole_dancer.propensity.cross_fitting import Method, cross_fit
from recbole_dancer.propensity.grid import Grid
from recbole_dancer.propensity.naive_bayes import RatingLift
from recbole_dancer.propensity.observations import FLOOR, Observations
from recbole_dancer.settings import Settings

logger = logging.getLogger(__name__)

DEFAULT_MODEL = "SmoothPop"
STATIC_MODELS = ("Constant", "Pop", "MF", "logged")
_NAIVE_BAYES_BASE = {"NaiveBayes": "TG-Pop", "NaiveBayes+Pop": "SmoothPop"}


@dataclass(frozen=True)
class Propensities:
    model: str
    values: Floats  # per row of the log: the chance of its cell being in the log, or NaN
    grid: Grid
    share: float  # of the grid's observed cells, the part that these rows are
    counts_cells: bool  # whether the sum of 1 / p should come to the number of cells
    fit: dict[str, Any] = field(default_factory=dict)


class Selection:
    def __init__(self, data: SplitLog) -> None:
        self.data = data
        self._fitted: dict[tuple, Propensities] = {}

    def resplit(self, split: Split) -> "Selection":
        """The same log under another split, keeping the fits that do not depend on the split."""
        other = Selection(replace(self.data, split=split))
        if np.array_equal(other.data.self_selected, self.data.self_selected):
            other._fitted = {
                key: fitted
                for key, fitted in self._fitted.items()
                if key[0] == "evaluation" and fitted.model not in _NAIVE_BAYES_BASE
            }
        return other

    @cached_property
    def grid(self) -> Grid:
        return Grid(self.data.timeline)

    def training(self, settings: Settings) -> Propensities:
        name = settings.propensity_model or self._default(self.data.training, settings)
        if settings.debias != "static":
            return self._get("training", name, settings)
        fitted = self._get("training", name if name in STATIC_MODELS else "Pop", settings)
        return self._without_age(fitted) if fitted.model == "logged" else fitted

    def evaluation(self, settings: Settings) -> Propensities:
        name = settings.eval_propensity_model or self._default(self.data.self_selected, settings)
        return self._get("evaluation", name, settings)

    def _default(self, rows: Mask, settings: Settings) -> str:
        """The best evidence at hand."""
        logged = self.data.log.propensity
        if logged is not None and not np.isnan(logged[rows]).any():
            return "logged"
        has_sample = self.data.has_usable_sample and settings.task == "rating"
        return "NaiveBayes+Pop" if has_sample else DEFAULT_MODEL

    def _get(self, purpose: str, name: str, settings: Settings) -> Propensities:
        method = Method(
            name,
            settings.propensity_folds,
            settings.propensity_calibration,
            settings.propensity_reg_weight,
        )
        key = (purpose, method, settings.task, settings.exposure_power, settings.seed)
        if key not in self._fitted:
            self._fitted[key] = self._fit(purpose, method, settings)
        return self._fitted[key]

    def _fit(self, purpose: str, method: Method, settings: Settings) -> Propensities:
        data, name = self.data, method.name
        key = "propensity_model" if purpose == "training" else "eval_propensity_model"
        clicks = settings.task == "ranking"
        if clicks and name not in (*popularity.MODELS, "logged"):
            raise SettingsError(
                f"{key}={name} would model who clicks what, and dividing by that erases the "
                "preferences it is meant to reveal. For ranking, use logged or SmoothPop."
            )
        rows, grid, share = data.self_selected, self.grid, 1.0
        if purpose == "training":
            cut = data.training_cut()
            in_window = rows & (times(data.log) <= cut[data.log.user])
            rows, share = data.training, data.training.sum() / in_window.sum()
            grid = Grid(data.timeline, cut) if data.split.by_time else grid
        if name == "logged":
            return Propensities(name, self._logged(key, rows), grid, share, not clicks)

        logger.info("Fitting %s propensities (%s).", purpose, name)
        seen = data.log.take(rows)
        evidence = Observations.of(grid, seen, settings.seed)
        fitted, fit = cross_fit(replace(method, name=_NAIVE_BAYES_BASE.get(name, name)), evidence)
        values = np.full(len(rows), np.nan)
        values[rows] = fitted[evidence.cell_of_row] / share
        if name in _NAIVE_BAYES_BASE:
            values[rows] *= self._rating_lift(key, values, settings)[rows]
        if clicks:
            values = (values / np.nanmax(values)) ** settings.exposure_power
        return Propensities(name, np.clip(values, FLOOR, 1), grid, share, not clicks, fit)

    def _logged(self, key: str, rows: Mask) -> Floats:
        logged = self.data.log.propensity
        if logged is None or np.isnan(logged[rows]).any():
            raise SettingsError(
                f"{key}=logged needs a column named propensity in every file. If the test rows "
                "were shown at random, set test_is_random=true."
            )
        return np.where(rows, logged, np.nan)

    def _without_age(self, logged: Propensities) -> Propensities:
        rows, grid = self.data.training, logged.grid
        period = grid.cells_of(self.data.log).period
        cells = grid.cells_per_item_period.sum(0)
        curve = np.bincount(period[rows], minlength=len(cells)) / np.maximum(cells, 1)
        values = np.full(len(rows), np.nan)
        values[rows] = any_period(logged.values[rows], period[rows], curve)
        return replace(logged, values=values, counts_cells=False)

    def _rating_lift(self, key: str, base: Floats, settings: Settings) -> Floats:
        """Fitted on training ratings, after weighting out what `base` already explains."""
        data, sample = self.data, self.data.sample
        if sample is None or sample.rating is None or data.log.rating is None:
            raise SettingsError(
                f"{key}=NaiveBayes needs unbiased_sample, a log of ratings on randomly shown items."
            )
        rating, age, training = data.log.rating, data.age_bin, np.flatnonzero(data.training)
        random = sample.rating, data.timeline.age_bin(sample)

        def fitted_on(rows: Any) -> RatingLift:
            logged = rating[rows], age[rows], 1 / base[rows]
            return RatingLift(logged, random, len(data.timeline.bins))

        lift = fitted_on(training)(rating, age)
        if min(settings.propensity_folds, len(training)) > 1:
            for held in folds(len(training), settings.propensity_folds, settings.seed):
                own = training[held]
                lift[own] = fitted_on(training[~held])(rating[own], age[own])
        return lift
