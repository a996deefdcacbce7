"""The losses that `debias` names, and the weights that they give to rows (Equations 3, 4 and 8).

Each loss is a weighted mean of the observed rows' errors. A model asks a loss what it needs, and
never for its name.
"""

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
    """Return the weights max(p, clip) ** -power, scaled to a mean of 1.

    Power 0 gives the naive loss (Equation 3). Power 1 gives Equation 4 for static propensities,
    and Equation 8 for dynamic ones.
    """
    weights = np.maximum(propensity, clip) ** -power
    return weights / weights.mean()


def static_propensity(propensity: Floats, period: Ints, rate_by_period: Floats) -> Floats:
    """Return each row's chance of being observed in any period: 1 - prod_t (1 - p_t) (Equation 4).

    A log gives a pair's propensity in one period only. The others are taken to be proportional to
    the overall `rate_by_period`, which is exact if age scales all pairs alike.
    """
    pair_level = propensity / rate_by_period[period]
    never_observed = np.ones(len(propensity))
    for rate in rate_by_period:
        never_observed *= 1 - np.minimum(pair_level * rate, 1)
    return 1 - never_observed


class Loss(Named):
    """A training loss. By default it is each row's error over its propensity."""

    weighted: ClassVar[bool] = True
    exposure_differs: ClassVar[Literal["never", "by item", "by item and time"]] = "by item and time"
    imputes: ClassVar[bool] = False  # if so, it also needs imputed ratings in unobserved cells
    corrects_ages: ClassVar[bool] = False  # whether tuning turns the age correction on
    metric_prefix: ClassVar[str] = "SNIPS"  # of the metrics that estimate what this loss does
    weight_power: ClassVar[float | None] = None  # in place of the usual default
    tuned_after: ClassVar[str | None] = "naive"  # its search starts from that loss's settings

    @classmethod
    def accepts(cls, estimator: type[PropensityEstimator]) -> bool:
        """Say whether this loss can use an estimator's propensities."""
        return True

    @classmethod
    def propensities(cls, weighted_log: WeightedLog, settings: Settings) -> Propensities:
        """Return the propensities by which this loss weights the training rows."""
        return weighted_log.training_propensities(settings)


LOSSES = Registry[Loss]()


@LOSSES.add
class Naive(Loss):
    """The mean of L(u, i, t) over the observed rows, which ignores selection bias (Equation 3)."""

    name = "naive"
    weighted = False
    exposure_differs = "never"
    metric_prefix = ""
    tuned_after = None


@LOSSES.add
class Static(Loss):
    """The sum of L(u, i, t) / p(u, i), under propensities that ignore age (Equation 4)."""

    name = "static"
    exposure_differs = "by item"

    @classmethod
    def accepts(cls, estimator: type[PropensityEstimator]) -> bool:
        return estimator.is_static or estimator is Logged

    @classmethod
    def propensities(cls, weighted_log: WeightedLog, settings: Settings) -> Propensities:
        """Return propensities that ignore age. Pop replaces any estimator that uses ages.

        Pop stands in for an estimator that knows ages. Logged propensities are turned into the
        chance of being observed in any period.
        """
        if not cls.accepts(weighted_log.training_estimator(settings)):
            use_pop = {"propensity_model": "Pop", "propensity_settings": None}
            settings = settings.model_copy(update=use_pop)
        fitted = weighted_log.training_propensities(settings)
        data = weighted_log.data
        if fitted.estimator.is_static or data.timeline.n_periods == 1:
            return fitted

        is_training = data.is_training
        period = fitted.grid.cells_of(data.log).period[is_training]
        n_cells = fitted.grid.cells_per_item_period.sum(axis=0)
        rate_by_period = np.bincount(period, minlength=len(n_cells)) / np.maximum(n_cells, 1)
        values = np.full(len(data.log), np.nan)
        values[is_training] = static_propensity(fitted.values[is_training], period, rate_by_period)
        return replace(fitted, values=values, weights_count_cells=False)


@LOSSES.add
class Dancer(Loss):
    """The sum of L(u, i, t) / p(u, i, t), which is unbiased if p is right (Equations 8 and 9)."""

    name = "dancer"
    corrects_ages = True


@LOSSES.add
class DoublyRobust(Loss):
    """The loss against an imputed rating in every cell, corrected by the observed rows."""

    name = "dr"
    imputes = True
    corrects_ages = True
    metric_prefix = "DR"
    weight_power = 1.0  # under tempered weights it would not be doubly robust
    tuned_after = "dancer"


def loss_named(name: str) -> type[Loss]:
    """Return the loss that a value of `debias` names, or raise a SettingsError."""
    return LOSSES.named(name, "debias")


def propensities_for_loss(weighted_log: WeightedLog, settings: Settings) -> Propensities | None:
    """Return the propensities that weight a run's training rows, or None if it has no weights."""
    loss = loss_named(settings.debias)
    if not (loss.weighted and settings.weighs_rows):
        return None
    return loss.propensities(weighted_log, settings)
