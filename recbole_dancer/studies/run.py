"""`run`: one model, tuned if asked, with everything that its result reports."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recbole_dancer.data.splits import Part
from recbole_dancer.files.data_source import DataSource
from recbole_dancer.files.output import RESULT_FILE, as_yaml, plain, write_csv, write_result
from recbole_dancer.metrics.ratings import ScoredRatings
from recbole_dancer.notices import recorded_warnings
from recbole_dancer.plugin.checks import warn_of_idle_settings
from recbole_dancer.plugin.fitting import Evaluation, Fit
from recbole_dancer.serving.recommender import Recommender
from recbole_dancer.studies import summary
from recbole_dancer.training.experiment import Experiment
from recbole_dancer.training.trials import MAX_FOLD_ROWS
from recbole_dancer.training.tuning import Tuning, tune
from recbole_dancer.training.workers import Workers

FILES = (RESULT_FILE, "config.yaml", "predictions.csv", "model")


@dataclass(frozen=True, repr=False)
class RunResult:
    summary: dict[str, Any]  # the contents of result.json
    config: dict[str, Any]  # settings that repeat the run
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
    source: DataSource, model: str, given: dict[str, Any], workers: Workers | None
) -> RunResult:
    """With `workers`, the model is tuned on them first."""
    with recorded_warnings() as warnings:
        experiment, tuning = Experiment.open(source, model, given), None
        warn_of_idle_settings(experiment.config(model), experiment.dataset.given_part is not None)
        if workers is not None:
            experiment, tuning = _tuned(experiment, model, workers)
        fit = experiment.fit(model, tuning.best if tuning else None)
        evaluations = {"valid": fit.evaluate(Part.VALID), "test": fit.evaluate(Part.TEST)}
        described = _describe(experiment, fit, evaluations, tuning)
    config = fit.repeatable_settings()
    if "dataset" in experiment.source:
        config["dataset"] = experiment.source["dataset"]
    return RunResult(
        summary=plain({**described, "warnings": warnings}),
        config=config,
        predictions=_predictions(experiment, fit, evaluations["test"]),
        model=fit.recommender(),
    )


def _tuned(experiment: Experiment, model: str, workers: Workers) -> tuple[Experiment, Tuning]:
    """Validation rows borrowed from the training file go back to it for the final fit."""
    split = experiment.data.split
    if not split.valid_is_borrowed:
        return experiment, tune(experiment, model, workers=workers)
    whole = experiment.resplit(split.training_on(Part.VALID))
    whole = replace(whole, given={**whole.given, "train_on_valid": True})
    if whole.config(model)["solver"] == "als" and len(split.part) <= MAX_FOLD_ROWS:
        return whole, tune(whole, model, workers=workers)  # folds need no validation rows
    tuning = tune(experiment, model, workers=workers)
    if not tuning.trials:
        return whole, tuning
    epochs = experiment.fit(model, tuning.best).best_epoch
    return whole, replace(tuning, best={**tuning.best, "epochs": epochs})


def _describe(
    experiment: Experiment,
    fit: Fit,
    evaluations: dict[str, Evaluation | None],
    tuning: Tuning | None,
) -> dict[str, Any]:
    settings, data = fit.settings, summary.describe_data(experiment)
    present = {part: evaluation for part, evaluation in evaluations.items() if evaluation}
    weights: dict[str, Any] = {"training": summary.training_weights(experiment, settings)}
    if last := present.get("test", present.get("valid")):
        weights["evaluation"] = summary.evaluation_weights(experiment, settings, last.rows)
        weights["effective_sample_size"] = weights["evaluation"]["effective_sample_size"]
        weights["metric_by_power"] = _metric_by_power(last, fit)
        if reweighting := fit.reweighting_summary():
            by_time = experiment.data.split.by_time
            target = "the test period's item distribution" if by_time else "a user's random item"
            weights["reweighting"] = {**reweighting, "target": target}
    if "test" in present and (unranked := data["test_rows"] - len(present["test"].rows)):
        data["test_rows_without_history"] = unranked
    return {
        "command": "run",
        "model": fit.config["model"],
        "task": settings.task,
        "debias": settings.debias,
        "data": data,
        **{part: present[part].metrics if part in present else {} for part in evaluations},
        "intervals": {
            part: {name: estimate.interval() for name, estimate in evaluation.estimates.items()}
            for part, evaluation in present.items()
        },
        "weights": weights,
        "tuning": tuning and asdict(tuning),
        "best_epoch": fit.best_epoch,
        "seconds": {"load": experiment.load_seconds, **fit.seconds},
        "seed": settings.seed,
        "versions": summary.versions(),
    }


def _metric_by_power(evaluation: Evaluation, fit: Fit) -> dict[str, Any]:
    """The headline metric from no evaluation weights to full ones: how much it owes to them."""
    scored = evaluation.scored
    name = "snipsmse" if isinstance(scored, ScoredRatings) else f"snipsndcg@{fit.config['topk'][0]}"
    values = [replace(scored, weight=scored.weight**p).estimate(name).value for p in summary.POWERS]
    return {"metric": name, "powers": summary.POWERS, "values": values}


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
