"""Diagnostics of the training and evaluation weights, with warnings where they are unusable."""

from collections.abc import Sequence
from typing import NotRequired

import numpy as np
from typing_extensions import TypedDict

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.dancer.losses import inverse_weights, propensities_for_loss
from recbole_dancer.dancer.propensity.cross_fitting import PropensityFit
from recbole_dancer.dancer.propensity.diagnostics import (
    Balance,
    balance,
    is_off_scale,
    weight_sum_ratio,
)
from recbole_dancer.dancer.propensity.estimator import Propensities
from recbole_dancer.dancer.propensity.held_out import HeldOutWeights
from recbole_dancer.data.splits import Part
from recbole_dancer.evaluation.intervals.estimates import MIN_EFFECTIVE_ROWS, effective_sample_size
from recbole_dancer.evaluation.reweighting import ItemWeights
from recbole_dancer.experiments.experiment import Experiment
from recbole_dancer.experiments.request import describe_model
from recbole_dancer.models.abilities import TempersWeights
from recbole_dancer.models.search_space import WEIGHT_POWERS
from recbole_dancer.notices import logger
from recbole_dancer.settings import ProtocolSettings, Settings
from recbole_dancer.training.model_defaults import ModelRef

_MIN_EFFECTIVE_SHARE = 0.05  # of the training rows, as an effective sample size
_MAX_POPULARITY_GAP = 0.3  # the share of the weight that is on too popular items


class AtPower(TypedDict):
    """What the training weights would be at one value of `weight_power`."""

    power: float
    effective_sample_size: float
    mean_rating: NotRequired[float]


class WeightSummary(PropensityFit):
    """Diagnostics of one set of inverse-propensity weights."""

    model: str | None  # None for rows that were shown at random
    rows: int
    effective_sample_size: float
    largest_share: float
    weight_sum_over_cells: NotRequired[float | None]
    balance: NotRequired[dict[str, Balance]]
    of: NotRequired[str]  # this and the rest are of training weights
    factors_effective_sample_size: NotRequired[float]  # where the model tempers them for these
    power: NotRequired[float]
    clip: NotRequired[float]
    by_power: NotRequired[list[AtPower]]


class MetricByPower(TypedDict):
    """The headline metric, from no evaluation weights (power 0) to full ones (1)."""

    metric: str
    powers: Sequence[float]
    values: Sequence[float]


class HeldOutItemWeights(ItemWeights):
    """Item weights, and what they do to the held-out rows."""

    held_out_effective_sample_size: float
    reference_covered: float
    target: str


class Weights(TypedDict, total=False):
    """The `weights` of result.json."""

    training: WeightSummary | None
    evaluation: WeightSummary
    effective_sample_size: float
    metric_by_power: MetricByPower
    reweighting: HeldOutItemWeights


def training_weights(
    experiment: Experiment, settings: Settings, model: ModelRef | None = None
) -> WeightSummary | None:
    """Return diagnostics of the loss's weights, or None if it has none. Warn of unusable ones."""
    propensities = propensities_for_loss(experiment.weighted_log, settings)
    if propensities is None:
        return None
    data = experiment.data
    rows = data.split.rows(Part.TRAIN)
    propensity = propensities.values[rows]
    weights = inverse_weights(propensity, settings.weight_power, settings.weight_clip)
    summary = _describe_propensities(propensities, weights)

    model_class = describe_model(model).model_class if model else None
    factor_weights = weights
    if model_class is not None and issubclass(model_class, TempersWeights):
        factor_weights = model_class.temper_weights(weights)
    if factor_weights is not weights:
        summary["factors_effective_sample_size"] = effective_sample_size(factor_weights)
    elif summary["effective_sample_size"] < _MIN_EFFECTIVE_SHARE * len(rows):
        logger.warning(
            "The training weights leave an effective sample of %.0f rows out of %d, so the fit "
            "is mostly noise. Lower weight_power, set weight_clip, or pass --tune.",
            summary["effective_sample_size"],
            len(rows),
        )

    rating = None if data.log.rating is None else data.log.rating[rows]
    return {
        **summary,
        "power": settings.weight_power,
        "clip": settings.weight_clip,
        "balance": balance(data, propensities, rows, weights),
        "by_power": [
            _describe_power(power, propensity, settings.weight_clip, rating)
            for power in WEIGHT_POWERS
        ],
    }


def describe_weights(experiment: Experiment, settings: ProtocolSettings, rows: Ints) -> Weights:
    """Return the `weights` of result.json, with the evaluation weights of these held-out rows."""
    evaluation = evaluation_weights(experiment, settings, rows)
    return {"evaluation": evaluation, "effective_sample_size": evaluation["effective_sample_size"]}


def evaluation_weights(
    experiment: Experiment, settings: ProtocolSettings, rows: Ints
) -> WeightSummary:
    """Return diagnostics of the weighted metrics' weights on these rows. Warn of unusable ones."""
    held_out = HeldOutWeights(experiment.weighted_log, settings, rows)
    if held_out.is_random:
        return _describe_concentration(None, held_out.weight)
    propensities = held_out.weighted_log.evaluation_propensities(settings)
    summary = _describe_propensities(propensities, held_out.weight)
    if summary["effective_sample_size"] < MIN_EFFECTIVE_ROWS:
        logger.warning(
            "The weighted metrics rest on an effective sample of %.0f rows out of %d, too few to "
            "compare models by. Hold out more rows, or choose a coarser eval_propensity_model "
            "such as TG-Pop.",
            summary["effective_sample_size"],
            len(rows),
        )
    logged = experiment.data.log.propensity
    if logged is not None and np.isnan(logged[rows]).all():
        logger.warning(
            "The test file has no propensities, though another file has. If its items were shown "
            "at random, set test_is_random=true."
        )

    # Balance is judged on all the rows that these propensities model, not on the few held out.
    modelled_rows = np.flatnonzero(held_out.weighted_log.data.is_self_selected_cell)
    weights = 1 / propensities.values[modelled_rows]
    summary["balance"] = balance(experiment.data, propensities, modelled_rows, weights)
    popularity_gap = summary["balance"]["popularity"]["gap_after"]
    if settings.task == "rating" and popularity_gap > _MAX_POPULARITY_GAP:
        logger.warning(
            "Weighted figures still favour popular items: %.0f%% of the weight belongs on rarer "
            "ones. That happens when many items have a row or two. To leave those out, set "
            "item_inter_num_interval, as in --item_inter_num_interval='[5,inf)'.",
            100 * popularity_gap,
        )
    return summary


def _describe_power(
    power: float, propensity: Floats, clip: float, rating: Floats | None
) -> AtPower:
    """Return the effective sample size and the weighted mean rating at one `weight_power`."""
    weights = inverse_weights(propensity, power, clip)
    summary: AtPower = {"power": power, "effective_sample_size": effective_sample_size(weights)}
    if rating is not None:
        summary["mean_rating"] = float(np.average(rating, weights=weights))
    return summary


def _describe_concentration(estimator_name: str | None, weights: Floats) -> WeightSummary:
    """Return how far the total weight is concentrated on few rows."""
    return {
        "model": estimator_name,
        "rows": len(weights),
        "effective_sample_size": effective_sample_size(weights),
        "largest_share": float(weights.max() / weights.sum()),
    }


def _describe_propensities(propensities: Propensities, weights: Floats) -> WeightSummary:
    """Return the fit of some propensities and their weights' spread. Warn if they are off scale."""
    ratio = weight_sum_ratio(propensities)
    key = propensities.scope.setting_name
    name = propensities.estimator.name
    if is_off_scale(ratio):
        logger.warning(
            "The inverse propensities of %s=%s add up to %.2g times the number of cells, where "
            "right ones give about 1. IPS and DR figures are off by that factor: read SNIPS "
            "instead, or choose another %s.",
            key,
            name,
            ratio,
            key,
        )
    quality = propensities.quality or PropensityFit()
    return {**_describe_concentration(name, weights), **quality, "weight_sum_over_cells": ratio}
