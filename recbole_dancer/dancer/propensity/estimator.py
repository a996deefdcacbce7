"""The contract of a propensity estimator, and the registry of them."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from recbole_dancer.arrays import Floats, Mask
from recbole_dancer.dancer.propensity.cross_fitting import CrossFit, Predictor, PropensityFit
from recbole_dancer.dancer.propensity.grid import Cells, Grid
from recbole_dancer.dancer.propensity.observations import FLOOR, Observations
from recbole_dancer.data.log import Log
from recbole_dancer.data.split_log import SplitLog
from recbole_dancer.errors import SettingsError, unknown_name
from recbole_dancer.io.user_classes import class_reference
from recbole_dancer.models.registry import Named, Registry
from recbole_dancer.notices import logger
from recbole_dancer.settings import ProtocolSettings


@dataclass(frozen=True)
class Scope:
    """Which rows and cells are to be modelled."""

    purpose: str  # "training" or "evaluation"
    key: str  # the setting that chooses the estimator
    data: SplitLog
    rows: Mask
    grid: Grid
    share: float  # of the grid's observed cells, the part that these rows are
    settings: ProtocolSettings


@dataclass
class Propensities:
    """A fitted propensity model."""

    estimator: "PropensityEstimator"
    scope: Scope
    values: Floats  # per row of the log: the chance of its cell being in the log, or NaN
    counts_cells: bool  # whether the sum of 1 / p should come to the number of cells
    scorer: Callable[[Log], Floats] | None
    quality: PropensityFit | None = None

    @property
    def grid(self) -> Grid:
        return self.scope.grid

    def predict(self, rows: Log) -> Floats:
        """For any users and items of the log at any times, on the scale of `values`."""
        self.scorer = self.scorer or self.estimator.propensities(self.scope).scorer
        assert self.scorer is not None
        return self.scorer(rows)

    def __getstate__(self) -> dict[str, Any]:
        """The folds' models are large, and are fitted again where they are needed."""
        return {**vars(self), "scorer": None}


class PropensityEstimator(Named):
    """A model of the chance that a (user, item, period) cell is in the log.

    A subclass defines `fit` and `predict`. A copy of it is fitted for each fold of the cells. The
    keywords of its constructor are its settings, and `search_space` lists values to try for them.
    """

    search_space: ClassVar[Mapping[str, Sequence[Any]]] = {}
    is_static: ClassVar[bool] = False  # blind to age, so that debias=static can use it
    suits_clicks: ClassVar[bool] = True
    reads_ratings: ClassVar[bool] = False  # of the training rows, so it depends on the split
    evidence: ClassVar[str | None] = None  # what it knows beyond who chose what, in words

    def fit(self, observations: Observations) -> None:
        raise NotImplementedError

    def predict(self, cells: Cells) -> Floats:
        """One probability for each cell."""
        raise NotImplementedError

    @classmethod
    def configured(cls, settings: ProtocolSettings, keywords: Mapping[str, Any]) -> Self:
        known = inspect.signature(cls).parameters
        for key in keywords.keys() - known.keys():
            if not known:
                raise SettingsError(f"The constructor of {cls.name} has no keyword {key}.")
            raise unknown_name(f"setting of {cls.name}:", key, known)
        return cls(**keywords)

    @property
    def is_shipped(self) -> bool:
        return ESTIMATORS.find(self.name) is type(self)

    @property
    def reference(self) -> str:
        """What `propensity_model` takes."""
        return self.name if self.is_shipped else class_reference(type(self))

    def propensities(self, scope: Scope) -> Propensities:
        logger.info("Fitting %s propensities (%s).", scope.purpose, self.name)
        values, predict, quality = self._cross_fit(scope)
        clicks, highest = scope.settings.task == "ranking", np.nanmax(values)

        def finished(chance: Floats) -> Floats:
            if clicks:  # exposure is known only up to a factor
                chance = (chance / highest) ** scope.settings.exposure_power
            return np.clip(chance, FLOOR, 1)

        return Propensities(
            self, scope, finished(values), not clicks, lambda rows: finished(predict(rows)), quality
        )

    def _cross_fit(self, scope: Scope) -> tuple[Floats, Callable[[Log], Floats], PropensityFit]:
        """A chance for each row of the log, a function that gives it for others, and its fit."""
        settings, grid, share = scope.settings, scope.grid, scope.share
        seen = Observations.from_log(grid, scope.data.log.take(scope.rows), settings.seed)
        fitted = CrossFit(
            self.fitted_copy, seen, settings.propensity_folds, settings.propensity_calibration
        )
        values = np.full(len(scope.rows), np.nan)
        values[scope.rows] = fitted.observed[seen.cell_of_row] / share
        return values, lambda rows: fitted.predict(grid.cells_of(rows)) / share, fitted.quality

    def fitted_copy(self, observations: Observations) -> Predictor:
        estimator = copy.deepcopy(self)
        estimator.fit(observations)

        def predict(cells: Cells) -> Floats:
            values = np.asarray(estimator.predict(cells))
            if values.shape != (len(cells),) or not ((values >= 0) & (values <= 1)).all():
                raise SettingsError(
                    f"{self.name}.predict must return one probability, from 0 to 1, for each cell. "
                    f"For {len(cells):,} cells it returned shape {values.shape}, with values from "
                    f"{values.min():g} to {values.max():g}."
                )
            return values

        if not estimator.is_shipped and not predict(observations.observed).any():
            raise SettingsError(f"{self.name} gives the chance 0 to every cell of the log.")
        return predict


ESTIMATORS = Registry[PropensityEstimator]("recbole_dancer.dancer.propensity.estimators")


def estimator_class(given: str | type, key: str) -> type[PropensityEstimator]:
    if isinstance(given, str):
        return ESTIMATORS.named(given, key)
    needed = (PropensityEstimator.fit, PropensityEstimator.predict)
    if not issubclass(given, PropensityEstimator) or given.fit in needed or given.predict in needed:
        raise SettingsError(
            f"{key}={given.__name__} must be a subclass of recbole_dancer.PropensityEstimator that "
            "defines fit and predict."
        )
    return given
