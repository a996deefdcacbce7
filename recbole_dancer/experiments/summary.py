"""The parts of result.json that describe the data and the weights."""

from collections.abc import Iterable, Sequence
from typing import Any, NotRequired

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
from recbole_dancer.data.ages import warn_of_cut_off_ages
from recbole_dancer.data.log import Log
from recbole_dancer.data.splits import Part
from recbole_dancer.evaluation.intervals.estimates import MIN_EFFECTIVE_ROWS, effective_sample_size
from recbole_dancer.evaluation.reweighting import ItemWeights
from recbole_dancer.experiments.experiment import Experiment
from recbole_dancer.experiments.request import describe_model
from recbole_dancer.io.values.times import format_date
from recbole_dancer.models.abilities import TempersWeights
from recbole_dancer.models.search_space import POWERS
from recbole_dancer.notices import logger
from recbole_dancer.paper.curves import Curve
from recbole_dancer.settings import Settings
from recbole_dancer.training.spec import ModelRef

_USABLE_SHARE = 0.05  # of the rows, as an effective sample
_USABLE_GAP = 0.3


class LogSummary(TypedDict):
    """The size of a log, and how many rows were left out for each reason."""

    source: dict[str, str]
    rows: int
    users: int
    items: int
    left_out: dict[str, int]


class SampleSummary(TypedDict):
    """The size of an unbiased sample."""

    rows: int
    left_out: dict[str, int]


class SplitSummary(LogSummary):
    """A log and the sizes of its training, validation and test parts."""

    split: str
    train_rows: int
    valid_rows: int
    test_rows: int
    test_rows_unseen_user: int
    test_rows_unseen_item: int
    test_rows_unseen: int
    test_pairs_in_training: int
    age_unit: str
    age_bins: list[float]
    rows_per_age_bin: list[int]
    cells: int
    test_rows_sharing_user_day: NotRequired[int]
    test_rows_without_history: NotRequired[int]
    test_users_without_positive: NotRequired[int]
    dates: NotRequired[list[str]]
    unbiased_sample: NotRequired[SampleSummary]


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
    values: Curve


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


def warn_if_ages_mislead(log: Log, settings: Settings, models: Iterable[ModelRef]) -> None:
    """Ages that the log's start cuts off matter only to a model that uses the age bins."""
    if any(describe_model(model).uses_age_bins(settings) for model in models):
        warn_of_cut_off_ages(log)


def warn_of_held_out_repeats(experiment: Experiment, settings: Settings) -> None:
    if settings.task == "ranking":
        experiment.splitter.warn_of_repeats(settings)


def describe_log(experiment: Experiment, announces_merges: bool = True) -> LogSummary:
    log, left_out = experiment.data.without_merged_repeats().log, dict(experiment.data.log.left_out)
    if promoted := int((~experiment.data.log.is_organic).sum()):
        left_out["promoted"] = promoted
    if merged := len(experiment.data.log) - len(log):
        left_out["repeated_in_period"] = merged
    if merged and announces_merges:
        logger.info(
            "%d rows repeat a user and an item in one period. Of ratings the latest stands, and "
            "picks still add to their pair's count.", merged,
        )  # fmt: skip
    return {
        "source": experiment.source,
        "rows": len(log),
        "users": int(np.count_nonzero(np.bincount(log.user))),
        "items": int(np.count_nonzero(np.bincount(log.item))),
        "left_out": left_out,
    }


def describe_data(experiment: Experiment, announces_merges: bool = True) -> SplitSummary:
    data = experiment.data.without_merged_repeats()
    log, timeline, split = data.log, data.timeline, data.split
    training, test = log.take(data.is_training), log.take(split.part == Part.TEST)
    new_user = np.bincount(training.user, minlength=log.n_users)[test.user] == 0
    new_item = np.bincount(training.item, minlength=log.n_items)[test.item] == 0
    kind = "time" if split.by_time else "random"
    described: SplitSummary = {
        **describe_log(experiment, announces_merges),
        "split": "ready-made" if data.has_test_file else kind,
        "train_rows": len(training),
        "valid_rows": int((split.part == Part.VALID).sum()),
        "test_rows": len(test),
        "test_rows_unseen_user": int(new_user.sum()),
        "test_rows_unseen_item": int(new_item.sum()),
        "test_rows_unseen": int((new_user | new_item).sum()),
        "test_pairs_in_training": _count_shared(
            (test.user, test.item), (training.user, training.item)
        ),
        "age_unit": timeline.unit,
        "age_bins": list(timeline.bins),
        "rows_per_age_bin": np.bincount(data.age_bin, minlength=len(timeline.bins)).tolist(),
        "cells": experiment.weighted_log.grid.size,
    }
    if training.time is not None and test.time is not None and log.time is not None:
        start = log.time.min() // 86_400
        days = [(each.user, each.time // 86_400 - start) for each in (test, training)]  # type: ignore[operator]
        described["test_rows_sharing_user_day"] = _count_shared(*days)
        described["dates"] = [format_date(log.time.min()), format_date(log.time.max())]
    if data.has_labels and test.rating is not None and np.any(log.rating == 0):
        with_one = len(np.unique(test.user[test.rating == 1]))
        described["test_users_without_positive"] = len(np.unique(test.user)) - with_one
    if data.sample is not None:
        described["unbiased_sample"] = {"rows": len(data.sample), "left_out": data.sample.left_out}
    return described


def _count_shared(pairs: tuple[Ints, Any], among: tuple[Ints, Any]) -> int:
    own, other = (a.astype(np.int64) << 32 | b.astype(np.int64) for a, b in (pairs, among))
    other.sort()
    return int(
        (other[other.searchsorted(np.sort(own)).clip(max=len(other) - 1)] == np.sort(own)).sum()
    )


def training_weights(
    experiment: Experiment, settings: Settings, model: ModelRef | None = None
) -> WeightSummary | None:
    """Diagnostics of the loss's weights, with a warning if they are unusable."""
    data, propensities = experiment.data, propensities_for_loss(experiment.weighted_log, settings)
    if propensities is None:
        return None
    rows = data.split.rows(Part.TRAIN)
    propensity = propensities.values[rows]
    weights = inverse_weights(propensity, settings.weight_power, settings.weight_clip)
    described = _describe(propensities, weights)
    model_class = describe_model(model).model_class if model else None
    own = weights
    if model_class is not None and issubclass(model_class, TempersWeights):
        own = model_class.temper_weights(weights)
    if own is not weights:
        described["factors_effective_sample_size"] = effective_sample_size(own)
    elif described["effective_sample_size"] < _USABLE_SHARE * len(rows):
        logger.warning(
            "The training weights leave an effective sample of %.0f rows out of %d, so the fit "
            "is mostly noise. Lower weight_power, set weight_clip, or pass --tune.",
            *(described["effective_sample_size"], len(rows)),
        )
    by_power: list[AtPower] = []
    for power in POWERS:
        tempered = inverse_weights(propensity, power, settings.weight_clip)
        by_power.append({"power": power, "effective_sample_size": effective_sample_size(tempered)})
        if data.log.rating is not None:
            by_power[-1]["mean_rating"] = float(np.average(data.log.rating[rows], weights=tempered))
    return {
        **described,
        "power": settings.weight_power,
        "clip": settings.weight_clip,
        "balance": balance(data, propensities, rows, weights),
        "by_power": by_power,
    }


def describe_weights(experiment: Experiment, settings: Settings, rows: Ints) -> Weights:
    evaluation = evaluation_weights(experiment, settings, rows)
    return {"evaluation": evaluation, "effective_sample_size": evaluation["effective_sample_size"]}


def evaluation_weights(experiment: Experiment, settings: Settings, rows: Ints) -> WeightSummary:
    """Diagnostics of the weights behind the weighted metrics on these held-out rows."""
    held_out = HeldOutWeights(experiment.weighted_log, settings, rows)
    if held_out.is_random:
        return _concentration(None, held_out.weight)
    propensities = held_out.weighted_log.evaluation_propensities(settings)
    described = _describe(propensities, held_out.weight)
    if described["effective_sample_size"] < MIN_EFFECTIVE_ROWS:
        logger.warning(
            "The weighted metrics rest on an effective sample of %.0f rows out of %d, too few to "
            "compare models by. Hold out more rows, or choose a coarser eval_propensity_model "
            "such as TG-Pop.",
            *(described["effective_sample_size"], len(rows)),
        )
    logged = experiment.data.log.propensity
    if logged is not None and np.isnan(logged[rows]).all():
        logger.warning(
            "The test file has no propensities, though another file has. If its items were shown "
            "at random, set test_is_random=true."
        )
    # Balance is judged on all the rows that these propensities model, not on the few held out.
    modelled = np.flatnonzero(held_out.weighted_log.data.is_self_selected_cell)
    weights = 1 / propensities.values[modelled]
    shares = balance(experiment.data, propensities, modelled, weights)
    if settings.task == "rating" and shares["popularity"]["gap_after"] > _USABLE_GAP:
        logger.warning(
            "Weighted figures still favour popular items: %.0f%% of the weight belongs on rarer "
            "ones. That happens when many items have a row or two. To leave those out, set "
            "item_inter_num_interval, as in --item_inter_num_interval='[5,inf)'.",
            100 * shares["popularity"]["gap_after"],
        )
    return {**described, "balance": shares}


def _concentration(model: str | None, weights: Floats) -> WeightSummary:
    return {
        "model": model,
        "rows": len(weights),
        "effective_sample_size": effective_sample_size(weights),
        "largest_share": float(weights.max() / weights.sum()),
    }


def _describe(propensities: Propensities, weights: Floats) -> WeightSummary:
    ratio = weight_sum_ratio(propensities)
    key = propensities.scope.key
    name = propensities.estimator.name
    if is_off_scale(ratio):
        logger.warning(
            "The inverse propensities of %s=%s add up to %.2g times the number of cells, where "
            "right ones give about 1. IPS and DR figures are off by that factor: read SNIPS "
            "instead, or choose another %s.",
            *(key, name, ratio, key),
        )
    quality = propensities.quality or PropensityFit()
    return {**_concentration(name, weights), **quality, "weight_sum_over_cells": ratio}
