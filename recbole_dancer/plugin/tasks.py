"""What a run predicts: ratings, labels of 0 and 1, or lists. Labels are a kind of rating."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from recbole.evaluator import metric_information, metric_types
from recbole.utils import EvaluatorType

from recbole_dancer.config.settings import Task
from recbole_dancer.errors import SettingsError
from recbole_dancer.evaluation.names import display_name, needs_labels
from recbole_dancer.plugin.metrics import SCORED
from recbole_dancer.plugin.specs import ModelSpec, spec_of

logger = logging.getLogger(__name__)

_TO_GET_LABELS = (
    "which needs labels of 0 and 1. To make them from ratings, set threshold, as in {rating: 4}"
)


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def metrics_in(given: Mapping[str, Any]) -> list[str]:
    """With the one that validates."""
    names = listed(given.get("metrics", []))
    if "valid_metric" in given:
        names.append(str(given["valid_metric"]).partition("@")[0])
    return list(map(str, names))


def is_top_k(metric: str) -> bool:
    return metric_types.get(metric.lower()) == EvaluatorType.RANKING


def needs_all_ranks(metric: str) -> bool:
    return "rec.meanrank" in metric_information[metric.lower()]


def ranks_own_rows(given: Mapping[str, Any]) -> bool:
    """RecBole's `mode: labeled`, in which a user's held-out rows are the only candidates."""
    how = given.get("eval_args")
    mode = how.get("mode") if isinstance(how, dict) else None
    return "labeled" in (mode.values() if isinstance(mode, dict) else [mode])


def asked_task(given: Mapping[str, Any]) -> str | None:
    """By the user's settings. None leaves it to the model and the log."""
    task = given.get("task") and str(given["task"]).lower()
    kinds = {"ranking" if is_top_k(name) else "rating" for name in metrics_in(given)}
    if ranks_own_rows(given):
        if task == "ranking":
            logger.warning("Under mode: labeled, models predict labels, whatever `task` says.")
        return "rating"
    if len(kinds) > 1:
        raise SettingsError(
            "Rating and ranking metrics cannot share a run, unless each user's own test items are "
            "ranked, by eval_args: {mode: labeled}. Keep one kind."
        )
    if task and kinds - {task}:
        raise SettingsError(f"task={task} cannot be scored by {kinds.pop()} metrics.")
    return task or next(iter(kinds), None)


def task_of(spec: ModelSpec, asked: str | None, has_ratings: bool) -> str:
    """Any model can score labels, which `check_labels` looks for once the log is read."""
    able = [task for task in get_args(Task) if task in spec.tasks]
    task = asked or (able[0] if has_ratings else able[-1])
    if task == "ranking" and task not in able:
        raise SettingsError(f"{spec.name} is a rating model; it cannot do task={task}.")
    if task == "rating" and not has_ratings:
        raise SettingsError(
            "The log has no ratings, or all are equal, so it is read as clicks and has no rating "
            "error to measure. Use a ranking model and ranking metrics, such as TMF with Recall."
        )
    return task


def check_labels(config: Any, has_labels: bool) -> None:
    if config["task"] != "rating":
        return
    spec = spec_of(config.model_class)
    if not has_labels and "rating" not in spec.tasks:
        raise SettingsError(
            f"{spec.name} is a ranking model; it cannot do task=rating, but for predicting who "
            f"likes what, {_TO_GET_LABELS}."
        )
    for name in config["metrics"]:
        if is_top_k(name) and {*metric_information[name.lower()]} - {"rec.topk", SCORED}:
            raise SettingsError(f"{name} needs all items ranked, so it cannot take mode: labeled.")
        if not has_labels and (needs_labels(name) or is_top_k(name)):
            how = " under mode: labeled" * is_top_k(name)
            raise SettingsError(f"This asks for {display_name(name)}{how}, {_TO_GET_LABELS}.")


def learns_clicks(config: Any) -> bool:
    """On labels too, a maker of lists trains on the 1s alone."""
    return config["task"] == "ranking" or not spec_of(config.model_class).predicts_labels


def header_of(config: Any) -> set[str]:
    """The fields of a dataset's interactions, before it is loaded."""
    merged = {**config.internal_config_dict, **config.external_config_dict}
    folder = Path(merged["data_path"]) / config.dataset
    for path in sorted(folder.glob(f"{config.dataset}*.inter")):
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            columns = file.readline().split(merged["field_separator"])
        return {column.partition(":")[0].strip() for column in columns}
    return {merged["RATING_FIELD"]}  # RecBole's own ml-100k; a missing one is reported later
