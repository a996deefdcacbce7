"""The losses that `debias` names. A model asks a loss what it needs, and never for its name."""

from dataclasses import replace
from typing import ClassVar, Literal

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.dancer.propensity.estimator import Propensities, PropensityEstimator
from recbole_dancer.dancer.propensity.estimators.logged import Logged
from recbole_dancer.dancer.propensity.weighted_log import WeightedLog
from recbole_dancer.models.registry import Named, Registry
from recbole_dancer.settings import Settings


def inverse_weights(propensity: Floats, power: float = 1.0, clip: float = 0.0) -> Floats:
    """max(p, clip) ** -power, scaled to mean 1. Power 0 is the naive loss and 1 is full IPS."""
    weights = np.maximum(propensity, clip) ** -power
    return weights / weights.mean()


def static_propensity(propensity: Floats, period: Ints, age_curve: Floats) -> Floats:
    """Equation 4's static propensity: the chance of being observed in any period.

    A log gives a pair's propensity in one period only. The others are taken to follow
    `age_curve`, the overall rate per period, which is exact if age scales all pairs alike.
    """
    level = propensity / age_curve[period]
    never = np.ones(len(propensity))
    for rate in age_curve:
        never *= 1 - np.minimum(level * rate, 1)
    return 1 - never


class Loss(Named):
    """By default, each row's loss over its propensity."""

    weighted: ClassVar[bool] = True
    exposure_differs: ClassVar[Literal["never", "by item", "by item and time"]] = "by item and time"
    imputes: ClassVar[bool] = False  # if so, weights on the log's rows are not all that it needs
    corrects_ages: ClassVar[bool] = False  # whether tuning turns the age correction on
    metric_prefix: ClassVar[str] = "SNIPS"  # of the metrics that estimate what this loss does
    weight_power: ClassVar[float | None] = None  # in place of the usual default
    tuned_after: ClassVar[str | None] = "naive"  # its search starts from that loss's settings

    @classmethod
    def accepts(cls, estimator: type[PropensityEstimator]) -> bool:
        return True

    @classmethod
    def propensities(cls, weighted_log: WeightedLog, settings: Settings) -> Propensities:
        return weighted_log.training_propensities(settings)


LOSSES = Registry[Loss]()


@LOSSES.add
class Naive(Loss):
    """Equation 3."""

    name, weighted, metric_prefix, tuned_after = "naive", False, "", None
    exposure_differs = "never"


@LOSSES.add
class Static(Loss):
    """Equation 4. Pop stands in for an estimator that knows ages."""

    name = "static"
    exposure_differs = "by item"

    @classmethod
    def accepts(cls, estimator: type[PropensityEstimator]) -> bool:
        return estimator.is_static or estimator is Logged

    @classmethod
    def propensities(cls, weighted_log: WeightedLog, settings: Settings) -> Propensities:
        if not cls.accepts(weighted_log.training_estimator(settings)):
            stand_in = {"propensity_model": "Pop", "propensity_settings": None}
            settings = settings.model_copy(update=stand_in)
        fitted = weighted_log.training_propensities(settings)
        if fitted.estimator.is_static or weighted_log.data.timeline.n_periods == 1:
            return fitted
        rows, grid = weighted_log.data.is_training, fitted.grid
        period = grid.cells_of(weighted_log.data.log).period
        cells = grid.cells_per_item_period.sum(0)
        curve = np.bincount(period[rows], minlength=len(cells)) / np.maximum(cells, 1)
        values = np.full(len(rows), np.nan)
        values[rows] = static_propensity(fitted.values[rows], period[rows], curve)
        return replace(fitted, values=values, counts_cells=False)


@LOSSES.add
class Dancer(Loss):
    """Equation 8."""

    name, corrects_ages = "dancer", True


@LOSSES.add
class DoublyRobust(Loss):
    """An imputed rating in every cell, corrected by the observed ones."""

    name, metric_prefix, tuned_after = "dr", "DR", "dancer"
    imputes = corrects_ages = True
    weight_power = 1.0  # under tempered weights it would not be doubly robust


def loss_named(name: str) -> type[Loss]:
    return LOSSES.named(name, "debias")


def propensities_for_loss(weighted_log: WeightedLog, settings: Settings) -> Propensities | None:
    """None where no row is weighted."""
    loss = loss_named(settings.debias)
    return (
        loss.propensities(weighted_log, settings)
        if loss.weighted and settings.weighs_rows
        else None
    )
