"""The steps of `evaluate`, and its result."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from recbole_dancer.data.splits import Part
from recbole_dancer.errors import LogError, SettingsError
from recbole_dancer.evaluation.evaluator import Evaluator
from recbole_dancer.evaluation.findings.click_rate_lift import click_rate_finding
from recbole_dancer.evaluation.listing import mark_unlistable
from recbole_dancer.evaluation.metrics.names import (
    is_click_rate,
    needs_full_ranking,
    smaller_is_better,
)
from recbole_dancer.evaluation.metrics.ranking import UNRANKED
from recbole_dancer.evaluation.scores import MetricValues, ModelEvaluation
from recbole_dancer.experiments import data_summary, weight_summary
from recbole_dancer.experiments.data_summary import LogSummary
from recbole_dancer.experiments.experiment import DEFAULT_MODEL, Experiment
from recbole_dancer.experiments.weight_summary import Weights
from recbole_dancer.io.data_source import DataSource
from recbole_dancer.io.readers.external import ExternalOutput, read_lists, read_predictions
from recbole_dancer.io.sources import is_frame, source_name
from recbole_dancer.io.user_classes import import_user_class
from recbole_dancer.notices import logger, muted_warnings
from recbole_dancer.provenance import recording, step_seconds
from recbole_dancer.settings import Settings, UserSettings
from recbole_dancer.training.model_defaults import ModelRef
from recbole_dancer.training.resolving import requested_task
from recbole_dancer.workflows.click_rates import click_rate_findings
from recbole_dancer.workflows.evaluate.earnings import earnings_of
from recbole_dancer.workflows.evaluate.matching import predictions_for, ranks_for
from recbole_dancer.workflows.evaluate.opening import describe_impressions, may_use_all, open_log
from recbole_dancer.workflows.evaluate.result import (
    EvaluateResult,
    EvaluationSummary,
    SystemSummary,
)

MAX_SYSTEMS = 100
_NO_SCORES = (ModelEvaluation(MetricValues(), MetricValues()), 0)
_File: TypeAlias = str | Path | pd.DataFrame
Systems: TypeAlias = _File | Sequence[_File] | Mapping[str, _File]


def evaluate_systems(
    source: DataSource,
    systems: Systems,
    task: str,
    user_settings: UserSettings,
    encoding: str | None,
) -> EvaluateResult:
    """Score files on the test rows that `run` has under the same settings, or on impressions."""
    with recording("evaluate") as record:
        _check_settings(user_settings, task)
        read = read_predictions if task == "rating" else read_lists
        options = source.with_settings(user_settings.to_config()).options
        files = {name: read(file, options, encoding) for name, file in _named(systems).items()}
        model = import_user_class(user_settings.get("model") or DEFAULT_MODEL)
        experiment, shown, is_split = open_log(source, model, user_settings.updated({"task": task}))
        settings = _settings_of(experiment, model, user_settings)

        earned = {}
        if task == "ranking" and shown:
            k = settings.topk[0] if "topk" in experiment.user_settings else None
            earned = earnings_of(files, shown, k, may_use_all(source, user_settings))
        judged: dict[str, tuple[ModelEvaluation, int]] = dict.fromkeys(files, _NO_SCORES)
        weights: Weights = {}
        # A click rate counts every impression, so it is not affected by merged repeats.
        data: LogSummary = data_summary.describe_log(experiment, announces_merges=not earned)
        if is_split:
            judged, weights = _on_test_rows(experiment, settings, files, are_optional=bool(earned))
            data = data_summary.describe_data(experiment, announces_merges=False)

    seconds = record["seconds"]
    loading = experiment.load_seconds
    seconds |= step_seconds(load=loading, evaluate=seconds["total"] - loading)

    headline = "snipsmse" if task == "rating" else f"ndcg@{settings.topk[0]}"
    for name, earnings in earned.items():
        tested, n_missing = judged[name]
        judged[name] = (replace(tested, test=tested.test.with_click_rate(earnings)), n_missing)
        headline = f"clickrate@{earnings.k}"
    if shown and earned:
        data = describe_impressions(shown, data, source)
    present = next(iter(judged.values()))[0].test.metrics
    metric = (experiment.user_settings.valid_metric or headline).lower()
    metric = metric if metric in present else next(iter(present))
    order = _best_first(judged, metric)
    best = judged[order[0]][0]
    findings = {}
    if task == "ranking":
        findings = click_rate_findings(order[0], best, experiment.data, settings.topk[0])
    described: EvaluationSummary = {
        **record,
        "findings": {name: finding.summarise() for name, finding in findings.items()},
        "task": task,
        "metric": metric,
        "models": [_describe(name, *judged[name], best) for name in order],
        "data": data,
        "weights": weights,
        "seed": settings.seed,
    }
    return EvaluateResult(described)


def _check_settings(user_settings: UserSettings, task: str) -> None:
    asked = requested_task(user_settings) or task
    if asked != task:
        raise SettingsError(f"These files are for task={task}, and the settings for {asked}.")
    if user_settings.replay:
        raise SettingsError(
            "A replay asks a model anew for each event, which a file cannot answer. Leave "
            "replay unset, or pass your model's class to run."
        )


def _settings_of(experiment: Experiment, model: ModelRef, user_settings: UserSettings) -> Settings:
    settings = experiment.settings(model)
    if experiment.user_settings.task == "rating" and "metrics" not in user_settings:
        settings = experiment.settings(model, {"metrics": [*settings.metrics, "DRMSE", "DRMAE"]})
    for name in filter(needs_full_ranking, settings.metrics):
        raise SettingsError(f"{name} needs every item's rank, which a list does not give.")
    return settings


def _best_first(judged: Mapping[str, tuple[ModelEvaluation, int]], metric: str) -> list[str]:
    """Order the systems. A click rate that the log cannot support comes after all that it can."""
    sign = 1 if smaller_is_better(metric) else -1

    def place(name: str) -> tuple[bool, float]:
        scores = judged[name][0].test
        is_guess = (
            scores.click_rate is not None and click_rate_finding(scores.click_rate).effect is None
        )
        return is_guess and is_click_rate(metric), sign * scores.metrics[metric]

    return sorted(judged, key=place)


def _named(systems: Systems) -> Mapping[str, _File]:
    """By each file's stem; those that share one also get their folder's name."""
    files: list[Any] = list(systems) if isinstance(systems, list | tuple | Mapping) else [systems]
    if len(files) > MAX_SYSTEMS:
        raise SettingsError(
            f"There are {len(files):,} files to evaluate; the limit is {MAX_SYSTEMS}."
        )
    if isinstance(systems, Mapping):
        return systems
    paths = [Path(f"frame {n}" if is_frame(f) else source_name(f)) for n, f in enumerate(files, 1)]
    stems = [Path(path.name.removesuffix(".gz")).stem for path in paths]
    names = [
        stem if stems.count(stem) == 1 else f"{path.resolve().parent.name}/{stem}"
        for stem, path in zip(stems, paths, strict=True)
    ]
    for name, count in Counter(names).items():
        if count > 1:
            raise SettingsError(f"Two of the files are called {name}. Rename one.")
    return dict(zip(names, files, strict=True))


def _on_test_rows(
    experiment: Experiment,
    settings: Settings,
    files: Mapping[str, ExternalOutput],
    are_optional: bool,
) -> tuple[dict[str, tuple[ModelEvaluation, int]], Weights]:
    """Return each file's figures and their weights. Beside click rates they `are_optional`."""
    evaluator = experiment.evaluator(settings)

    def figures() -> tuple[dict[str, tuple[ModelEvaluation, int]], Weights]:
        if not len(rows := evaluator.counted_rows(Part.TEST)):
            raise LogError("No test row is a click, so there is nothing to score lists on.")
        judged = {name: _judged(evaluator, name, answers) for name, answers in files.items()}
        return judged, weight_summary.describe_weights(experiment, settings, rows)

    if not are_optional:
        return figures()
    with muted_warnings(), suppress(LogError):
        return figures()
    return dict.fromkeys(files, _NO_SCORES), {}


def _judged(
    evaluator: Evaluator, name: str, answers: ExternalOutput
) -> tuple[ModelEvaluation, int]:
    """Return one file's figures, and for how many users it has no list."""
    splitter, targets, responses = (
        evaluator.splitter,
        evaluator.targets,
        evaluator.blank_responses(),
    )
    data, entries, missing = splitter.weighted_log.data, targets.part == Part.TEST, 0
    tested = data.log.take(targets.row[entries])
    if evaluator.settings.task == "rating":
        responses.value[entries] = predictions_for(tested, answers, data.scale, name)
    else:
        window = splitter.test_window_numbers(targets.time[entries])
        if window is None:
            window = np.ones(len(tested), int)
        ranked = ranks_for(tested, window, answers, responses.lists.shape[1], name)
        responses.value[entries], responses.lists[entries], missing = ranked
        items = np.column_stack([data.log.item[targets.row] + 1, responses.lists])
        barred = mark_unlistable(splitter, items, evaluator.settings.repeatable)
        responses.value[barred[:, 0]] = UNRANKED
        if wasted := barred[np.unique(responses.query, return_index=True)[1], 1:].sum():
            logger.warning(
                "%s lists %d items that their user had before the test, which count as misses. "
                "Leave them out, or set repeatable=true.", name, wasted,
            )  # fmt: skip
    test, new_users = (
        evaluator.score_targets(responses, entries & own)
        for own in (targets.is_counted, ~targets.is_counted)
    )
    return ModelEvaluation(MetricValues(), test, new_users=new_users), missing


def _describe(
    name: str, own: ModelEvaluation, missing: int, best: ModelEvaluation
) -> SystemSummary:
    described: SystemSummary = {
        "name": name,
        "test": own.test.metrics,
        "intervals": {"test": own.test.intervals},
        "test_minus_winner": own.test.summarise_differences(best.test),
        "missing_users": missing,
        **own.summarise_lists(),
    }
    return described
