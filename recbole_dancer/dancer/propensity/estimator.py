"""The base class of propensity estimators, what fitting one returns, and their registry."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeAlias

import numpy as np

from recbole_dancer.arrays import Floats, Mask
from recbole_dancer.dancer.propensity.cross_fitting import CellPredictor, CrossFit, PropensityFit
from recbole_dancer.dancer.propensity.grid import Cells, Grid
from recbole_dancer.dancer.propensity.likelihood import MIN_PROPENSITY
from recbole_dancer.dancer.propensity.observations import Observations
from recbole_dancer.data.log import Log
from recbole_dancer.data.split_log import SplitLog
from recbole_dancer.errors import SettingsError, unknown_name
from recbole_dancer.io.user_classes import class_reference
from recbole_dancer.models.registry import Named, Registry
from recbole_dancer.notices import logger

RowPredictor: TypeAlias = Callable[[Log], Floats]


@dataclass(frozen=True)
class EstimationOptions:
    """All the settings that shape a fit of propensities. Equal options give equal fits."""

    keywords: Mapping[str, Any]  # for the estimator's constructor
    n_folds: int
    calibrate: bool
    reg_weight: float  # of the factor models, unless the keywords set it
    is_ranking: bool  # if so, a propensity is an exposure, and known only up to a factor
    exposure_power: float
    seed: int


@dataclass(frozen=True)
class EstimationScope:
    """Which rows of a log are to be modelled, over which cells, and how."""

    purpose: Literal["training", "evaluation"]
    data: SplitLog
    rows: Mask
    grid: Grid
    row_share: float  # the share of the grid's observed cells that these rows are
    options: EstimationOptions

    @property
    def setting_name(self) -> str:
        """The config key that chooses the estimator for this purpose."""
        return "propensity_model" if self.purpose == "training" else "eval_propensity_model"


class RowEstimates(NamedTuple):
    """The chance of being in the log, before any clipping or rescaling."""

    values: Floats  # for each row of the log; NaN outside the scope
    predict: RowPredictor  # the same for any other rows
    quality: PropensityFit


@dataclass
class Propensities:
    """A fitted propensity model."""

    estimator: "PropensityEstimator"
    scope: EstimationScope
    values: Floats  # for each row of the log, the chance of its cell being in the log, or NaN
    weights_count_cells: bool  # whether the sum of 1 / p should come to the number of cells
    predictor: RowPredictor | None  # None after pickling
    quality: PropensityFit | None = None

    @property
    def grid(self) -> Grid:
        return self.scope.grid

    def predict(self, rows: Log) -> Floats:
        """Return the propensities of any rows under the log's ids, on the scale of `values`."""
        if self.predictor is None:
            self.predictor = self.estimator.estimate(self.scope).predictor
        assert self.predictor is not None
        return self.predictor(rows)

    def __getstate__(self) -> dict[str, Any]:
        """Leave the folds' models out of a pickle. They are large, and can be fitted again."""
        return {**vars(self), "predictor": None}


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
        """Learn from which cells were observed."""
        raise NotImplementedError

    def predict(self, cells: Cells) -> Floats:
        """Return, for each cell, the probability that it is observed."""
        raise NotImplementedError

    @classmethod
    def from_options(cls, options: EstimationOptions) -> Self:
        """Construct the estimator, and raise a SettingsError for a keyword that it lacks."""
        parameters = inspect.signature(cls).parameters
        for key in options.keywords.keys() - parameters.keys():
            if not parameters:
                raise SettingsError(f"The constructor of {cls.name} has no keyword {key}.")
            raise unknown_name(f"setting of {cls.name}:", key, parameters)
        return cls(**options.keywords)

    @property
    def is_built_in(self) -> bool:
        return ESTIMATORS.find(self.name) is type(self)

    @property
    def reference(self) -> str:
        """The value of `propensity_model` that selects this class."""
        return self.name if self.is_built_in else class_reference(type(self))

    def estimate(self, scope: EstimationScope) -> Propensities:
        """Fit the propensities of the scope's rows.

        For ranking they are exposures, which are known only up to a factor. So they are scaled to
        a maximum of 1, and raised to `exposure_power`.
        """
        logger.info("Fitting %s propensities (%s).", scope.purpose, self.name)
        options = scope.options
        estimates = self._cross_fit(scope)
        highest = np.nanmax(estimates.values)

        def to_propensity(chance: Floats) -> Floats:
            if options.is_ranking:
                chance = (chance / highest) ** options.exposure_power
            return np.clip(chance, MIN_PROPENSITY, 1)

        predict_chance = estimates.predict
        return Propensities(
            estimator=self,
            scope=scope,
            values=to_propensity(estimates.values),
            weights_count_cells=not options.is_ranking,
            predictor=lambda rows: to_propensity(predict_chance(rows)),
            quality=estimates.quality,
        )

    def _cross_fit(self, scope: EstimationScope) -> RowEstimates:
        """Estimate each row's chance of being in the log, by a model that did not see its cell.

        The models are fitted on the scope's rows, which are only a share of the log. So their
        estimates are divided by that share.
        """
        options = scope.options
        log = scope.data.log.take(scope.rows)
        observations = Observations.from_log(scope.grid, log, options.seed)
        del log  # a copy, which would stay in memory throughout the fit
        cross_fit = CrossFit(self.fit_copy, observations, options.n_folds, options.calibrate)
        values = np.full(len(scope.rows), np.nan)
        values[scope.rows] = cross_fit.observed_propensities[observations.cell_of_row]
        values /= scope.row_share

        def predict(rows: Log) -> Floats:
            return cross_fit.predict(scope.grid.cells_of(rows)) / scope.row_share

        return RowEstimates(values, predict, cross_fit.quality)

    def fit_copy(self, observations: Observations) -> CellPredictor:
        """Fit a copy of this estimator, and return its `predict`, wrapped to check the output."""
        estimator = copy.deepcopy(self)
        estimator.fit(observations)

        def checked_predict(cells: Cells) -> Floats:
            values = np.asarray(estimator.predict(cells))
            if values.shape != (len(cells),) or not ((values >= 0) & (values <= 1)).all():
                raise SettingsError(
                    f"{self.name}.predict must return one probability, from 0 to 1, for each cell. "
                    f"For {len(cells):,} cells it returned shape {values.shape}, with values from "
                    f"{values.min():g} to {values.max():g}."
                )
            return values

        if not estimator.is_built_in and not checked_predict(observations.observed).any():
            raise SettingsError(f"{self.name} gives the chance 0 to every cell of the log.")
        return checked_predict


ESTIMATORS = Registry[PropensityEstimator]("recbole_dancer.dancer.propensity.estimators")


def estimator_class(name_or_class: str | type, setting_name: str) -> type[PropensityEstimator]:
    """Return the estimator that a setting names, or check the class that it holds."""
    if isinstance(name_or_class, str):
        return ESTIMATORS.named(name_or_class, setting_name)
    if (
        not issubclass(name_or_class, PropensityEstimator)
        or name_or_class.fit is PropensityEstimator.fit
        or name_or_class.predict is PropensityEstimator.predict
    ):
        raise SettingsError(
            f"{setting_name}={name_or_class.__name__} must be a subclass of "
            "recbole_dancer.PropensityEstimator that defines fit and predict."
        )
    return name_or_class
