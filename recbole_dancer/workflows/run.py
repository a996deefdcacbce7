"""`run`: one model, tuned if asked, with everything that its result reports."""

import logging
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from recbole_dancer.arrays import Ints
from recbole_dancer.data.splits import Part
from recbole_dancer.evaluation.ratings import ScoredRatings
from recbole_dancer.io.csv_output import write_csv
from recbole_dancer.io.data_source import DataSource
from recbole_dancer.io.output import as_yaml, plain, write_result
from recbole_dancer.io.ownership import Outputs
from recbole_dancer.models.search_space import POWERS
from recbole_dancer.notices import recorded_warnings
from recbole_dancer.plugin.fitting import Evaluation, Fit
from recbole_dancer.plugin.idle_settings import warn_of_idle_settings
from recbole_dancer.plugin.specs import ModelRef, spec_of
from recbole_dancer.results import ConfigValues, MetricByPower, RunSummary, Weights
from recbole_dancer.serving.recommender import Recommender
from recbole_dancer.tuning.cache import ResultCache
from recbole_dancer.tuning.experiment import Experiment
from recbole_dancer.tuning.search import Tuning
from recbole_dancer.tuning.trials import can_use_folds
from recbole_dancer.tuning.tuning import tune
from recbole_dancer.tuning.workers import Workers
from recbole_dancer.versions import versions
from recbole_dancer.workflows import summary
from recbole_dancer.workflows.backtest.benchmark import Backtest
from recbole_dancer.workflows.backtest.plan import is_asked_for
from recbole_dancer.workflows.backtest.summary import describe_backtest
from recbole_dancer.workflows.scores import Scores, Tested

logger = logging.getLogger(__name__)

FILES = Outputs("run", ["config.yaml", "predictions.csv", "model"])


@dataclass(frozen=True, repr=False)
class RunResult:
    summary: RunSummary  # the contents of result.json
    config: ConfigValues  # settings that repeat the run
    predictions: pd.DataFrame  # one row per test row
    model: Recommender

    def __repr__(self) -> str:
        return f"<RunResult {self.model.name}: test {self.test}>"

    @property
    def valid(self) -> dict[str, float]:
        return self.summary["valid"]

    @property
    def test(self) -> dict[str, float]:
        return self.summary["test"]

    def write(self, folder: Path) -> None:
        self.model.save(folder / "model")
        write_csv(self.predictions, folder / "predictions.csv")
        (folder / "config.yaml").write_text(as_yaml(self.config), encoding="utf-8")
        write_result(folder, self.summary)


def run_model(
    source: DataSource,
    model: ModelRef,
    given: ConfigValues,
    workers: Workers | None,
    out: Path | None = None,
) -> RunResult:
    """With `workers`, the model is tuned on them first, with a cache in `out`."""
    with recorded_warnings() as warnings:
        experiment, tuning = Experiment.open(source, model, given), None
        config = experiment.config(model)
        summary.warn_if_ages_mislead(experiment.data.log, config, [model])
        warn_of_idle_settings(config, experiment.dataset)
        cache = None
        if workers is not None:
            cache = ResultCache(
                workers, out, [spec_of(model).reference, experiment.identity([model])]
            )
        if is_asked_for(experiment):
            return _backtested(experiment, model, cache, warnings)
        if cache:
            experiment, tuning = _tuned(experiment, model, cache)
        fit = experiment.fit(model, tuning.best if tuning else None)
        valid, test = fit.evaluate(Part.VALID), fit.evaluate(Part.TEST)
        tested = Tested(Scores.of(valid), Scores.of(test))
        weights = _weights(experiment, fit, test or valid)
        described = _describe(experiment, fit, tested, weights, tuning, warnings)
        if test and (n := described["data"]["test_rows"] - len(test.rows)):
            described["data"]["test_rows_without_history"] = n
        recommender = fit.recommender()
        if fit.settings.task == "ranking" and (new := fit.n_items_without_rows):
            logger.warning(
                "%d items of the catalogue have no row. `recommend` offers them, but on a split "
                "they compete for no place. A backtest (windows) has them compete.", new,
            )  # fmt: skip
    predictions = _predictions(experiment, fit, test)
    return RunResult(plain(described), _config(experiment, fit), predictions, recommender)


def _backtested(
    opened: Experiment, model: ModelRef, cache: ResultCache | None, warnings: list[str]
) -> RunResult:
    """The saved model is that of the last cut. With a cache, it is tuned first."""
    started = time.perf_counter()
    backtest = Backtest.of(replace(opened, given={"task": "ranking", **opened.given}), model)
    main, targets = backtest.main, backtest.plan.targets
    tuning = backtest.settings_for(model, {}, cache=cache, search=cache is not None)
    listed = backtest.lists_of(model, tuning.best)
    fit, tested = listed.last_fit, backtest.scores_of(listed)
    seconds = {**fit.seconds, "fit": time.perf_counter() - started}
    evaluation = summary.evaluation_weights(main, backtest.settings, backtest.tested_rows)
    weights: Weights = {
        "training": summary.training_weights(main, main.settings(model, tuning.best), model)
    }
    weights["evaluation"] = evaluation
    weights["effective_sample_size"] = evaluation["effective_sample_size"]
    described = _describe(main, fit, tested, weights, tuning if cache else None, warnings)
    described["seconds"] |= seconds
    described["backtest"] = describe_backtest(backtest, tested)
    config = {**_config(main, fit), "windows": backtest.plan.n_tests}
    for of_one_cut in {"eval_args", "age_unit", "age_bins"} - opened.given.keys():
        del config[of_one_cut]
    entries = np.flatnonzero(backtest.plan.is_tested)
    entries = entries[np.argsort(targets.row[entries])]
    predictions = _rows(main, targets.row[entries]).assign(
        rank=_ranks(pd.Series(listed.rank[entries]), main.data.log.n_items),
        window=targets.window[entries] - backtest.plan.n_tests + 1,
        returning=targets.returning[entries],
    )
    model_of_cut = fit.recommender(held_share=len(fit.dataset.log) / len(main.data.log))
    return RunResult(plain(described), config, predictions, model_of_cut)


def _config(experiment: Experiment, fit: Fit) -> ConfigValues:
    config = fit.repeatable_settings()
    if "dataset" in experiment.source:
        config["dataset"] = experiment.source["dataset"]
    return config


def _tuned(
    experiment: Experiment, model: ModelRef, cache: ResultCache
) -> tuple[Experiment, Tuning]:
    """Validation rows borrowed from the training file go back to it for the final fit."""
    split = experiment.data.split
    if not split.valid_is_borrowed:
        return experiment, tune(experiment, model, cache=cache)
    whole = experiment.resplit(split.training_on(Part.VALID))
    whole = replace(whole, given={**whole.given, "train_on_valid": True})
    if can_use_folds(whole, whole.search_space(model)):
        return whole, tune(whole, model, cache=cache)  # folds need no validation rows
    tuning = tune(experiment, model, cache=cache)
    if not tuning.trials:
        return whole, tuning
    epochs = experiment.fit(model, tuning.best).best_epoch
    return whole, replace(tuning, best={**tuning.best, "epochs": epochs})


def _weights(experiment: Experiment, fit: Fit, last: Evaluation | None) -> Weights:
    weights: Weights = {
        "training": summary.training_weights(experiment, fit.settings, fit.config.model_class)
    }
    if last:
        weights["evaluation"] = summary.evaluation_weights(experiment, fit.settings, last.rows)
        weights["effective_sample_size"] = weights["evaluation"]["effective_sample_size"]
        weights["metric_by_power"] = _metric_by_power(last, fit)
        if reweighting := fit.reweighting_summary():
            weights["reweighting"] = reweighting
    return weights


def _describe(
    experiment: Experiment,
    fit: Fit,
    tested: Tested,
    weights: Weights,
    tuning: Tuning | None,
    warnings: list[str],
) -> RunSummary:
    settings, held_out = fit.settings, {"valid": tested.valid, "test": tested.test}
    return {
        "command": "run",
        "model": fit.spec.name,
        "task": str(settings.task),
        "debias": settings.debias,
        "data": summary.describe_data(experiment),
        "valid": tested.valid.metrics,
        "test": tested.test.metrics,
        "intervals": {part: own.intervals for part, own in held_out.items() if own.metrics},
        **summary.describe_lists(tested),
        "weights": weights,
        "tuning": summary.describe_tuning(tuning) if tuning else None,
        "best_epoch": fit.best_epoch,
        "seconds": {"load": experiment.load_seconds, **fit.seconds},
        "seed": settings.seed,
        "versions": versions(),
        "warnings": warnings,
    }


def _metric_by_power(evaluation: Evaluation, fit: Fit) -> MetricByPower:
    """The headline metric from no evaluation weights to full ones: how much it owes to them."""
    scored = evaluation.scored
    name = "snipsmse" if isinstance(scored, ScoredRatings) else f"snipsndcg@{fit.config['topk'][0]}"
    values = [replace(scored, weight=scored.weight**p).estimate(name).value for p in POWERS]
    return {"metric": name, "powers": POWERS, "values": values}


def _predictions(experiment: Experiment, fit: Fit, test: Evaluation | None) -> pd.DataFrame:
    """In the log's order. A row that a model could not rank has no rank."""
    rows = experiment.data.split.rows(Part.TEST)
    output = pd.Series(test.output if test else [], test.rows if test else [], float).reindex(rows)
    if fit.settings.task == "rating":
        return _rows(experiment, rows).assign(prediction=output.to_numpy())
    return _rows(experiment, rows).assign(rank=_ranks(output, experiment.data.log.n_items))


def _rows(experiment: Experiment, rows: Ints) -> pd.DataFrame:
    log = experiment.data.log.take(rows)
    return pd.DataFrame({
        "user": log.user_ids[log.user],
        "item": log.item_ids[log.item],
        "timestamp": np.nan if log.time is None else log.time,
        "rating": np.nan if log.rating is None else log.rating,
    })  # fmt: skip


def _ranks(output: pd.Series, n_items: int) -> ExtensionArray:
    return output.where(output <= n_items).astype("Int64").array
