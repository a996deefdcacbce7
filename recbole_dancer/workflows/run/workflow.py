"""The steps of `run`."""

from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from recbole_dancer.data.splits import Part
from recbole_dancer.evaluation.baselines import summarise_best_baseline
from recbole_dancer.evaluation.intervals.estimates import effective_sample_size
from recbole_dancer.evaluation.metrics.ranking import UNRANKED, ScoredRanks
from recbole_dancer.experiments.data_summary import (
    describe_data,
    warn_if_ages_mislead,
    warn_of_held_out_repeats,
)
from recbole_dancer.experiments.experiment import Assessment, Experiment
from recbole_dancer.experiments.request import describe_model
from recbole_dancer.experiments.tuning.cache import ResultCache
from recbole_dancer.experiments.tuning.logged_weights import choose_loss, choose_weighting
from recbole_dancer.experiments.tuning.search import Tuning
from recbole_dancer.experiments.tuning.trials import can_use_folds
from recbole_dancer.experiments.tuning.tuning import search_space, tune, tune_before_cutoffs
from recbole_dancer.experiments.tuning.workers import Workers
from recbole_dancer.experiments.unused_settings import warn_of_unused_settings
from recbole_dancer.experiments.weight_summary import Weights, describe_weights, training_weights
from recbole_dancer.io.data_source import DataSource
from recbole_dancer.models.search_space import WEIGHT_POWERS
from recbole_dancer.provenance import recording, step_seconds
from recbole_dancer.serving.recommender import Recommender
from recbole_dancer.settings import Settings, UserSettings
from recbole_dancer.training.fit import Fit
from recbole_dancer.training.model_defaults import ModelRef
from recbole_dancer.workflows.baselines import evaluate_baselines
from recbole_dancer.workflows.click_rates import click_rate_findings
from recbole_dancer.workflows.run.result import RunResult, RunSummary

# Each cutoff of a backtest or a replay chooses these anew, so the last one's do not repeat the run.
_CHOSEN_AT_EACH_CUTOFF = {"eval_args", "age_unit", "age_bins"}


def run_model(
    source: DataSource,
    model: ModelRef,
    user_settings: UserSettings,
    tuning_workers: Workers | None,
    out: Path | None = None,
) -> RunResult:
    """Train one model and test it. With `tuning_workers` it is tuned first, with a cache in `out`.

    The result holds the model that was tested: under a backtest, that of the last cutoff.
    """
    with recording("run") as provenance:
        experiment = Experiment.open(source, model, user_settings)
        model = experiment.model_for_log(model)
        # A search of all settings covers `weight_power` too.
        choose = choose_weighting if tuning_workers is None else choose_loss
        experiment = experiment.with_defaults(choose(experiment, model))
        warn_if_ages_mislead(experiment.data.log, experiment.settings(model), [model])
        warn_of_unused_settings(experiment, model, {})

        cache = None
        if tuning_workers is not None:
            cache_key = [describe_model(model).reference, experiment.identity([model])]
            cache = ResultCache(tuning_workers, out, cache_key)
        experiment, tuning = _choose_settings(experiment, model, cache)
        warn_of_held_out_repeats(experiment, experiment.settings(model))

        assessment = experiment.test(model, tuning.best, serves=True)
        evaluation = assessment.tested
        fit = assessment.last_fit
        settings = experiment.settings(model, tuning.best)
        held_out = {"valid": evaluation.valid, "test": evaluation.test}
        summary: RunSummary = {
            **provenance,
            "model": fit.description.name,
            "task": str(fit.settings.task),
            "debias": fit.settings.debias,
            "data": describe_data(experiment),
            "valid": evaluation.valid.metrics,
            "test": evaluation.test.metrics,
            "intervals": {
                part: scores.intervals for part, scores in held_out.items() if scores.metrics
            },
            **evaluation.summarise_lists(),
            "weights": _summarise_weights(experiment, model, settings, assessment),
            "tuning": tuning.summarise() if cache else None,
            "best_epoch": fit.best_epoch,
            "seconds": step_seconds(load=experiment.load_seconds, **fit.seconds),
            "seed": fit.settings.seed,
        }
        _add_optional_sections(summary, experiment, settings, assessment)

        config = _repeatable_config(experiment, fit, user_settings)
        share_of_log = len(fit.data.log) / len(experiment.data.log)
        recommender = Recommender(*fit.export(as_tested=True, held_share=share_of_log))
    return RunResult(summary, recommender, config, _test_predictions(experiment, assessment))


def _choose_settings(
    experiment: Experiment, model: ModelRef, cache: ResultCache | None
) -> tuple[Experiment, Tuning]:
    """Return the experiment to test on, and the tuning. Without a `cache` there is no search."""
    if experiment.splitter.has_cutoffs:
        # Even with no search, a model that stops early needs its epochs found before the cutoffs.
        tuning = tune_before_cutoffs(experiment, model, {}, cache=cache, search=cache is not None)
        return experiment, tuning
    if cache is None:
        return experiment, Tuning(best={})
    if experiment.data.split.valid_is_borrowed:
        return _tune_on_borrowed_rows(experiment, model, cache)
    return experiment, tune(experiment, model, cache=cache)


def _tune_on_borrowed_rows(
    experiment: Experiment, model: ModelRef, cache: ResultCache
) -> tuple[Experiment, Tuning]:
    """Tune a model on validation rows that were split off the user's training file.

    The experiment that is returned trains on the whole training file again.
    """
    whole_file = experiment.resplit(experiment.data.split.training_on(Part.VALID))
    whole_file = whole_file.with_settings(
        whole_file.user_settings.updated({"train_on_valid": True})
    )
    if can_use_folds(whole_file, search_space(whole_file, model)):
        return whole_file, tune(whole_file, model, cache=cache)  # Folds need no validation rows.

    tuning = tune(experiment, model, cache=cache)
    if not tuning.trials:
        return whole_file, tuning
    # The final fit has no validation rows to stop on, so it is told how many epochs to take.
    epochs = experiment.fit(model, tuning.best).best_epoch
    return whole_file, replace(tuning, best={**tuning.best, "epochs": epochs})


def _add_optional_sections(
    summary: RunSummary, experiment: Experiment, settings: Settings, assessment: Assessment
) -> None:
    """Add to a summary what only impressions, a backtest, a replay or a sequence model have."""
    evaluation = assessment.tested
    description = assessment.last_fit.description
    data = experiment.data

    findings = click_rate_findings(description.name, evaluation, data, settings.topk[0])
    if findings:
        summary["findings"] = {name: finding.summarise() for name, finding in findings.items()}

    if experiment.splitter.has_cutoffs:
        baselines = evaluate_baselines(experiment, settings, already_tested={})
        metric = settings.valid_metric.lower()
        summary["simple_rival"] = summarise_best_baseline(evaluation, baselines, metric)
        sections = experiment.splitter.summarise(description.name, evaluation, baselines, metric)
        summary.update(cast(RunSummary, sections))
    elif description.reads_sequences:
        n_without_history = int(np.sum(~data.has_history[data.split.rows(Part.TEST)]))
        if n_without_history:
            summary["data"]["test_rows_without_history"] = n_without_history


def _repeatable_config(
    experiment: Experiment, fit: Fit, user_settings: UserSettings
) -> dict[str, Any]:
    """Return the settings for config.yaml, which repeat the run on the same data."""
    config = fit.repeatable_settings()
    if experiment.splitter.has_cutoffs:
        config |= experiment.splitter.repeatable_settings()
        for key in _CHOSEN_AT_EACH_CUTOFF - user_settings.stated_keys:
            config.pop(key, None)
    if "dataset" in experiment.source:
        config["dataset"] = experiment.source["dataset"]
    return config


def _summarise_weights(
    experiment: Experiment, model: ModelRef, settings: Settings, assessment: Assessment
) -> Weights:
    """Return diagnostics of the training weights, and of those behind the weighted metrics."""
    weights: Weights = {"training": training_weights(experiment, settings, model)}
    evaluator = assessment.evaluator
    part = Part.TEST if assessment.tested.test.metrics else Part.VALID
    is_scored = evaluator.targets.counted_in(part)
    if not is_scored.any():
        return weights
    weights.update(describe_weights(experiment, settings, evaluator.counted_rows(part)))

    # The headline metric, from no evaluation weights to full ones, shows how much it owes to them.
    scored = evaluator.weights.weigh(assessment.responses, is_scored)
    metric = "snipsmse" if settings.task == "rating" else f"snipsndcg@{settings.topk[0]}"
    values = [
        replace(scored, weight=scored.weight**power).estimate(metric).value
        for power in WEIGHT_POWERS
    ]
    weights["metric_by_power"] = {"metric": metric, "powers": WEIGHT_POWERS, "values": values}

    item_weights = evaluator.weights.reweighting
    if item_weights and isinstance(scored, ScoredRanks) and scored.reweighting:
        is_by_time = experiment.data.split.by_time
        target = "the test period's item distribution" if is_by_time else "a user's random item"
        weights["reweighting"] = {
            **item_weights.summarise(),
            "held_out_effective_sample_size": effective_sample_size(scored.reweighting.weight),
            "reference_covered": scored.reweighting.covered,
            "target": target,
        }
    return weights


def _test_predictions(experiment: Experiment, assessment: Assessment) -> pd.DataFrame:
    """Return the test rows in the log's order, each with its predicted rating or its rank.

    An item that may not be listed has no rank.
    """
    targets = assessment.evaluator.targets
    test_targets = np.flatnonzero(targets.part == Part.TEST)
    test_targets = test_targets[np.argsort(targets.row[test_targets])]
    test_log = experiment.data.log.take(targets.row[test_targets])
    responses = assessment.responses.value[test_targets]

    frame = pd.DataFrame(test_log.id_types.restore(test_log.frame()))
    frame["rating"] = np.nan if test_log.rating is None else test_log.rating
    if assessment.evaluator.settings.task == "rating":
        return frame.assign(prediction=responses)
    frame["rank"] = pd.Series(responses, dtype="Int64").mask(responses == UNRANKED)
    return frame.assign(**experiment.splitter.prediction_columns(test_targets))
