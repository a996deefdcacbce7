"""A run's settings in full: what the user gave, over the defaults of the task and of the model.

Our own verbs and RecBole's loop both come through `resolve`, so they cannot disagree.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from recbole_dancer.dancer.losses import LOSSES, Loss, loss_named
from recbole_dancer.dancer.propensity.estimator import estimator_class
from recbole_dancer.errors import SettingsError
from recbole_dancer.evaluation.metrics.names import (
    display_name,
    is_click_rate,
    is_top_k,
    needs_full_ranking,
    needs_labels,
    split_metric_name,
    weighted_name,
)
from recbole_dancer.models.contract import MODELS
from recbole_dancer.models.description import ModelDescription
from recbole_dancer.notices import logger
from recbole_dancer.settings import Settings, Task, WeightlessSettings, modes_in

_METRICS = {
    "rating": [
        *("MSE", "RMSE", "MAE", "ACC"),
        *("IPSMSE", "SNIPSMSE", "SNIPSMAE", "SNIPSACC", "UserSNIPSMSE"),
    ],
    "ranking": ["Recall", "NDCG", "Hit", "MRR", "SNIPSRecall", "SNIPSNDCG"],
}
_LABEL_METRICS = ["AUC", "LogLoss", "SNIPSAUC", "SNIPSLogLoss"]
IMPRESSION_METRICS = ["UserAUC", "CalibrationError"]
_REWEIGHTED_METRICS = [f"Reweighted{name}" for name in ("Recall", "NDCG", "Hit", "MRR")]
_TO_GET_LABELS = (
    "which needs labels of 0 and 1. To make them from ratings, set threshold, as in {rating: 4}"
)


@dataclass(frozen=True)
class LogTraits:
    """What the defaults need to know of a log."""

    has_ratings: bool = True
    has_labels: bool | None = None  # None until the ratings are read
    has_times: bool = False
    is_impression_log: bool = False  # whether its rows were impressions, whatever is left of them


def resolve(
    spec: ModelDescription, given: Mapping[str, Any], log: LogTraits, order: str = "TO"
) -> Settings:
    """Return the complete settings, or raise a SettingsError if they cannot work together.

    `order` is that of the default split, where the log has times.
    """
    asked = Settings.of(given)
    task = _task_of(spec, asked_task(asked), log.has_ratings)
    own = spec.defaults_for(task if spec.predicts_labels else "ranking", asked.solver)
    values = {**own, **asked.stated, "task": task}
    loss = loss_named(values.get("debias", asked.debias))
    values["debias"] = loss.name
    if loss.weight_power is not None:
        values.setdefault("weight_power", loss.weight_power)
    for key in ("propensity_model", "eval_propensity_model"):
        if values.get(key) is not None:
            estimator = estimator_class(values[key], key)
            values[key] = estimator.name if isinstance(values[key], str) else estimator

    how = {"split": {"RS": [0.8, 0.1, 0.1]}, "order": order if log.has_times else "RO"}
    if log.is_impression_log and log.has_times and not asked.eval_args.keys() & {"split", "order"}:
        how["split"] = {"TS": [0.8, 0.1, 0.1]}
    how |= {"group_by": "user", **own.get("eval_args", {})}
    how |= {"mode": "labeled"} if task == "rating" else {}
    values["eval_args"] = {**how, **asked.eval_args, "mode": modes_in(how | asked.eval_args)}

    metrics = asked.metrics or [
        *(_LABEL_METRICS[:2] + IMPRESSION_METRICS) * (task == "rating" and log.is_impression_log),
        *_METRICS[task],
        *_LABEL_METRICS
        * (task == "rating" and bool(asked.threshold or log.has_labels or log.is_impression_log)),
    ]
    valid_metric = asked.valid_metric or _matching_metric(spec, loss, task, asked.topk[0])
    values["metrics"] = completed_metrics(
        [*dict.fromkeys(metrics)], asked, valid_metric, not asked.metrics
    )
    settings = settings_for(spec, {**values, "valid_metric": valid_metric})
    check_metrics(settings)
    if log.has_labels is not None:
        check_labels(spec, settings, log.has_labels)
    _check_model(spec, settings, loss)
    return settings


def completed_metrics(
    metrics: Sequence[str], asked: Settings, valid_metric: str, are_defaults: bool
) -> list[str]:
    """Return the metrics with the one that validates, and those that a reference date brings."""
    names = [*metrics, *_REWEIGHTED_METRICS * (are_defaults and asked.reference_date is not None)]
    needed = valid_metric.partition("@")[0]
    return names + [needed] * (needed.lower() not in map(str.lower, names))


def settings_for(spec: ModelDescription, values: Mapping[str, Any]) -> Settings:
    """Return values that are already complete as the settings of this model."""
    return (Settings if spec.takes_weights else WeightlessSettings).of(values)


def asked_task(asked: Settings) -> str | None:
    """Return the task that the user's settings imply. None leaves it to the model and the log."""
    names = filter(None, [*asked.metrics, asked.valid_metric])
    kinds = {"ranking" if is_top_k(name) else "rating" for name in names if not is_click_rate(name)}
    if "labeled" in modes_in(asked.eval_args).values():
        if asked.task == "ranking":
            logger.warning("Under mode: labeled, models predict labels, whatever `task` says.")
        return "rating"
    if len(kinds) > 1:
        raise SettingsError(
            "Rating and ranking metrics cannot share a run, unless each user's own test items are "
            "ranked, by eval_args: {mode: labeled}. Keep one kind."
        )
    if asked.task and kinds - {asked.task}:
        raise SettingsError(f"task={asked.task} cannot be scored by {kinds.pop()} metrics.")
    return asked.task or next(iter(kinds), None)


def check_labels(spec: ModelDescription, settings: Settings, has_labels: bool) -> None:
    """Refuse a model or a metric that needs labels, on a log of other ratings."""
    if settings.task != "rating" or has_labels:
        return
    if spec.needs_labels:
        raise SettingsError(f"{spec.name} predicts clicks on impressions, {_TO_GET_LABELS}.")
    if "rating" not in spec.tasks:
        raise SettingsError(
            f"{spec.name} is a ranking model; it cannot do task=rating, but for predicting who "
            f"likes what, {_TO_GET_LABELS}."
        )
    for name in settings.metrics:
        if needs_labels(name) or is_top_k(name):
            how = " under mode: labeled" * is_top_k(name)
            raise SettingsError(f"This asks for {display_name(name)}{how}, {_TO_GET_LABELS}.")


def _task_of(spec: ModelDescription, asked: str | None, has_ratings: bool) -> str:
    """Any model can score labels, which `check_labels` looks for once the log is read."""
    able = [task for task in get_args(Task) if task in spec.tasks]
    task = asked or (able[0] if has_ratings else able[-1])
    if task == "ranking" and task not in able:
        raise SettingsError(f"{spec.name} is a rating model; it cannot do task={task}.")
    if task == "rating" and not has_ratings and spec.is_for_impressions:
        raise SettingsError(f"{spec.name} trains on impressions, and these rows are all clicks.")
    if task == "rating" and not has_ratings:
        raise SettingsError(
            "The log has no ratings, or all are equal, so it is read as clicks and has no rating "
            "error to measure. Use a ranking model and ranking metrics, such as TMF with Recall."
        )
    return task


def _matching_metric(spec: ModelDescription, loss: type[Loss], task: str, k: int) -> str:
    """Early stopping watches an estimate of what the loss estimates, whatever else is reported."""
    prefix = loss.metric_prefix if spec.takes_weights else ""
    if task == "rating":
        return weighted_name(prefix, "MSE" if spec.predicts_labels else "AUC")
    return f"{'SNIPS' if prefix else ''}NDCG@{k}"


def check_metrics(settings: Settings) -> None:
    rates, is_dated = settings.task == "rating", settings.reference_date is not None
    if rates and is_dated:
        raise SettingsError("reference_date reweights ranking metrics. Add task=ranking.")
    if rates and {*settings.eval_args["mode"].values()} != {"labeled"}:
        raise SettingsError(
            "Ratings and labels are scored as they are. Use eval_args.mode labeled."
        )
    if not is_dated and any(
        split_metric_name(name)[0] == "Reweighted" for name in settings.metrics
    ):
        raise SettingsError("Reweighted metrics need reference_date, such as 2015-01-01.")
    name, at, k = settings.valid_metric.partition("@")
    has_cutoff = is_top_k(name) and not needs_full_ranking(name)
    if has_cutoff != bool(at) or (at and k not in map(str, settings.topk)):
        raise SettingsError(
            f"valid_metric={settings.valid_metric}: a ranking metric ends in @k, with k one of "
            f"topk {settings.topk}, and a rating metric does not."
        )


def _check_model(spec: ModelDescription, settings: Settings, loss: type[Loss]) -> None:
    task, rates = str(settings.task), settings.task == "rating"
    if not spec.accepts(loss, task):
        able = [model.name for model in MODELS if model.description.accepts(loss, "rating")]
        instead = next(each.name for each in reversed(list(LOSSES)) if spec.accepts(each, task))
        raise SettingsError(
            f"debias={loss.name} is for {', '.join(able)} on ratings. Use debias={instead}."
        )
    spec.check(settings, loss)
    if settings.age_correction and not (
        spec.has_setting("age_correction") and rates and loss.weighted
    ):
        raise SettingsError(
            "age_correction needs a factor model on ratings, and a debias other than naive."
        )
    if settings.solver == "als" and not (spec.has_setting("solver") and rates):
        raise SettingsError("solver=als fits the factor models to ratings. Leave solver unset.")
    negatives = settings.train_neg_sample_args
    if rates and "rating" in spec.tasks and negatives and negatives.get("distribution") != "none":
        raise SettingsError("Ratings have no negatives to sample. Set train_neg_sample_args to ~.")
