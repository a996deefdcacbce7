"""`run`: one model, tuned if asked, with everything that its result reports."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from recbole_dancer.data.splits import Part
from recbole_dancer.files.data_source import DataSource
from recbole_dancer.files.output import RESULT_FILE, as_yaml, plain, write_csv, write_result
from recbole_dancer.metrics.ratings import ScoredRatings
from recbole_dancer.models.search_space import POWERS
from recbole_dancer.notices import recorded_warnings
from recbole_dancer.plugin.checks import warn_of_idle_settings
from recbole_dancer.plugin.fitting import Evaluation, Fit
from recbole_dancer.plugin.specs import ModelRef, spec_of
from recbole_dancer.results import ConfigValues, MetricByPower, RunSummary, Weights
from recbole_dancer.serving.recommender import Recommender
from recbole_dancer.studies import summary
from recbole_dancer.training.experiment import Experiment
from recbole_dancer.training.journal import Journal
from recbole_dancer.training.search import Tuning
from recbole_dancer.training.trials import can_use_folds
from recbole_dancer.training.tuning import tune
from recbole_dancer.training.versions import versions
from recbole_dancer.training.workers import Workers

FILES = (RESULT_FILE, "config.yaml", "predictions.csv", "model")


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
    """With `workers`, the model is tuned on them first, with a journal in `out`."""
    with recorded_warnings() as warnings:
        experiment, tuning = Experiment.open(source, model, given), None
        warn_of_idle_settings(experiment.config(model), experiment.dataset.given_part is not None)
        if workers is not None:
            study = [spec_of(model).reference, experiment.identity([model])]
            experiment, tuning = _tuned(experiment, model, Journal(workers, out, study))
        fit = experiment.fit(model, tuning.best if tuning else None)
        evaluations = {"valid": fit.evaluate(Part.VALID), "test": fit.evaluate(Part.TEST)}
        described = _describe(experiment, fit, evaluations, tuning, warnings)
        recommender = fit.recommender()
    config = fit.repeatable_settings()
    if "dataset" in experiment.source:
        config["dataset"] = experiment.source["dataset"]
    return RunResult(
        summary=plain(described),
        config=config,
        predictions=_predictions(experiment, fit, evaluations["test"]),
        model=recommender,
    )


def _tuned(experiment: Experiment, model: ModelRef, journal: Journal) -> tuple[Experiment, Tuning]:
    """Validation rows borrowed from the training file go back to it for the final fit."""
    split = experiment.data.split
    if not split.valid_is_borrowed:
        return experiment, tune(experiment, model, journal=journal)
    whole = experiment.resplit(split.training_on(Part.VALID))
    whole = replace(whole, given={**whole.given, "train_on_valid": True})
    if can_use_folds(whole, whole.search_space(model)):
        return whole, tune(whole, model, journal=journal)  # folds need no validation rows
    tuning = tune(experiment, model, journal=journal)
    if not tuning.trials:
        return whole, tuning
    epochs = experiment.fit(model, tuning.best).best_epoch
    return whole, replace(tuning, best={**tuning.best, "epochs": epochs})


def _describe(
    experiment: Experiment,
    fit: Fit,
    evaluations: dict[str, Evaluation | None],
    tuning: Tuning | None,
    warnings: list[str],
) -> RunSummary:
    settings, data = fit.settings, summary.describe_data(experiment)
    present = {part: evaluation for part, evaluation in evaluations.items() if evaluation}
    weights: Weights = {"training": summary.training_weights(experiment, settings)}
    if last := present.get("test", present.get("valid")):
        weights["evaluation"] = summary.evaluation_weights(experiment, settings, last.rows)
        weights["effective_sample_size"] = weights["evaluation"]["effective_sample_size"]
        weights["metric_by_power"] = _metric_by_power(last, fit)
        if reweighting := fit.reweighting_summary():
            weights["reweighting"] = reweighting
    if "test" in present and (unranked := data["test_rows"] - len(present["test"].rows)):
        data["test_rows_without_history"] = unranked
    return {
        "command": "run",
        "model": fit.spec.name,
        "task": str(settings.task),
        "debias": settings.debias,
        "data": data,
        "valid": present["valid"].metrics if "valid" in present else {},
        "test": present["test"].metrics if "test" in present else {},
        "intervals": {
            part: {name: estimate.interval() for name, estimate in evaluation.estimates.items()}
            for part, evaluation in present.items()
        },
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
    log = experiment.data.log.take(rows)
    output = pd.Series(test.output if test else [], test.rows if test else [], float).reindex(rows)
    frame = pd.DataFrame({
        "user": log.user_ids[log.user],
        "item": log.item_ids[log.item],
        "timestamp": np.nan if log.time is None else log.time,
        "rating": np.nan if log.rating is None else log.rating,
    })  # fmt: skip
    if fit.settings.task == "rating":
        return frame.assign(prediction=output.to_numpy())
    return frame.assign(rank=output.where(output <= log.n_items).astype("Int64").array)
