"""`run`: one model, tuned if asked, with everything that its result reports."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recbole_dancer.data.splits import Part
from recbole_dancer.evaluation.baselines import summarise_best_baseline
from recbole_dancer.evaluation.intervals.estimates import effective_sample_size
from recbole_dancer.evaluation.metrics.ranking import UNRANKED, ScoredRanks
from recbole_dancer.experiments import summary
from recbole_dancer.experiments.experiment import Assessment, Experiment
from recbole_dancer.experiments.idle_settings import warn_of_idle_settings
from recbole_dancer.experiments.request import describe_model
from recbole_dancer.experiments.summary import Weights
from recbole_dancer.experiments.tuning.cache import ResultCache
from recbole_dancer.experiments.tuning.search import Tuning
from recbole_dancer.experiments.tuning.trials import can_use_folds
from recbole_dancer.experiments.tuning.tuning import search_space, tune, tune_before_cuts
from recbole_dancer.experiments.tuning.workers import Workers
from recbole_dancer.io.data_source import DataSource
from recbole_dancer.models.search_space import POWERS
from recbole_dancer.provenance import recording, step_seconds
from recbole_dancer.serving.recommender import Recommender
from recbole_dancer.settings import UserSettings
from recbole_dancer.training.spec import ModelRef
from recbole_dancer.workflows.rivals import simple_rivals
from recbole_dancer.workflows.run.result import RunResult, RunSummary
from recbole_dancer.workflows.summary import earnings_finding


def run_model(
    source: DataSource,
    model: ModelRef,
    user_settings: UserSettings,
    workers: Workers | None,
    out: Path | None = None,
) -> RunResult:
    """With `workers`, the model is tuned on them first, with a cache in `out`.

    The saved model is the one that was tested: under a backtest, that of the last cut.
    """
    with recording("run") as record:
        experiment, cache, tuning = Experiment.open(source, model, user_settings), None, Tuning({})
        model = experiment.model_for_log(model)
        summary.warn_if_ages_mislead(experiment.data.log, experiment.settings(model), [model])
        warn_of_idle_settings(experiment, model, {})
        if workers is not None:
            cache = ResultCache(
                workers, out, [describe_model(model).reference, experiment.identity([model])]
            )
        if experiment.splitter.has_cutoffs:
            tuning = tune_before_cuts(experiment, model, {}, cache=cache, search=cache is not None)
        elif cache:
            experiment, tuning = _tuned(experiment, model, cache)
        summary.warn_of_held_out_repeats(experiment, experiment.settings(model))
        assessed = experiment.test(model, tuning.best, serves=True)
        tested, fit = assessed.tested, assessed.last_fit
        held_out = {"valid": tested.valid, "test": tested.test}
        described: RunSummary = {
            **record,
            "model": fit.description.name,
            "task": str(fit.settings.task),
            "debias": fit.settings.debias,
            "data": summary.describe_data(experiment),
            "valid": tested.valid.metrics,
            "test": tested.test.metrics,
            "intervals": {part: own.intervals for part, own in held_out.items() if own.metrics},
            **tested.summarise_lists(),
            "weights": _weights(experiment, model, tuning, assessed),
            "tuning": tuning.summarise() if cache else None,
            "best_epoch": fit.best_epoch,
            "seconds": step_seconds(load=experiment.load_seconds, **fit.seconds),
            "seed": fit.settings.seed,
        }
        config, data = fit.repeatable_settings(), experiment.data
        if found := earnings_finding(fit.description.name, tested, data, fit.settings.topk[0]):
            described["findings"] = {name: own.summarise() for name, own in found.items()}
        if experiment.splitter.has_cutoffs:
            settings = experiment.settings(model, tuning.best)
            rivals, metric = simple_rivals(experiment, settings, {}), settings.valid_metric.lower()
            described["simple_rival"] = summarise_best_baseline(tested, rivals, metric)
            config |= experiment.splitter.repeatable_settings()
            sections: Any = experiment.splitter.summarise(
                fit.description.name, tested, rivals, metric
            )
            described.update(sections)
            for of_one_cut in {"eval_args", "age_unit", "age_bins"} - user_settings.stated_keys:
                del config[of_one_cut]
        elif fit.description.reads_sequences and (
            n := np.sum(~data.has_history[data.split.rows(Part.TEST)])
        ):
            described["data"]["test_rows_without_history"] = int(n)
        if "dataset" in experiment.source:
            config["dataset"] = experiment.source["dataset"]
        saved = Recommender(
            *fit.export(as_tested=True, held_share=len(fit.data.log) / len(data.log))
        )
    return RunResult(
        described, saved, config=config, predictions=_predictions(experiment, assessed)
    )


def _tuned(
    experiment: Experiment, model: ModelRef, cache: ResultCache
) -> tuple[Experiment, Tuning]:
    """Validation rows borrowed from the training file go back to it for the final fit."""
    split = experiment.data.split
    if not split.valid_is_borrowed:
        return experiment, tune(experiment, model, cache=cache)
    whole = experiment.resplit(split.training_on(Part.VALID))
    whole = whole.with_settings(whole.user_settings.updated({"train_on_valid": True}))
    if can_use_folds(whole, search_space(whole, model)):
        return whole, tune(whole, model, cache=cache)  # folds need no validation rows
    tuning = tune(experiment, model, cache=cache)
    if not tuning.trials:
        return whole, tuning
    epochs = experiment.fit(model, tuning.best).best_epoch
    return whole, replace(tuning, best={**tuning.best, "epochs": epochs})


def _weights(
    experiment: Experiment, model: ModelRef, tuning: Tuning, assessed: Assessment
) -> Weights:
    evaluator, settings = assessed.evaluator, experiment.settings(model, tuning.best)
    weights: Weights = {"training": summary.training_weights(experiment, settings, model)}
    part = Part.TEST if assessed.tested.test.metrics else Part.VALID
    if not (entries := evaluator.targets.counted_in(part)).any():
        return weights
    weights.update(summary.describe_weights(experiment, settings, evaluator.counted_rows(part)))
    # The headline metric from no evaluation weights to full ones shows how much it owes to them.
    scored = evaluator.weights.weigh(assessed.responses, entries)
    name = "snipsmse" if settings.task == "rating" else f"snipsndcg@{settings.topk[0]}"
    values = [replace(scored, weight=scored.weight**p).estimate(name).value for p in POWERS]
    weights["metric_by_power"] = {"metric": name, "powers": POWERS, "values": values}
    if (
        evaluator.weights.reweighting
        and isinstance(scored, ScoredRanks)
        and (rows := scored.reweighting)
    ):
        by_time = experiment.data.split.by_time
        weights["reweighting"] = {
            **evaluator.weights.reweighting.summarise(),
            "held_out_effective_sample_size": effective_sample_size(rows.weight),
            "reference_covered": rows.covered,
            "target": "the test period's item distribution" if by_time else "a user's random item",
        }
    return weights


def _predictions(experiment: Experiment, assessed: Assessment) -> pd.DataFrame:
    """Return the test rows in the log's order. An item that may not be listed has no rank."""
    targets = assessed.evaluator.targets
    entries = np.flatnonzero(targets.part == Part.TEST)
    entries = entries[np.argsort(targets.row[entries])]
    log, value = experiment.data.log.take(targets.row[entries]), assessed.responses.value[entries]
    frame = log.frame().assign(rating=np.nan if log.rating is None else log.rating)
    if assessed.evaluator.settings.task == "rating":
        return frame.assign(prediction=value)
    frame["rank"] = pd.Series(value, dtype="Int64").mask(value == UNRANKED)
    return frame.assign(**experiment.splitter.prediction_columns(entries))
