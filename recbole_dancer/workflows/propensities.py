"""`propensities`: every row's part and weights, for use in another system."""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from recbole_dancer.config.settings import Settings
from recbole_dancer.data.splits import LEFT_OUT, Part
from recbole_dancer.debiasing.losses import training_propensities
from recbole_dancer.debiasing.weights import inverse_weights
from recbole_dancer.io.csv_output import write_csv
from recbole_dancer.io.data_source import DataSource
from recbole_dancer.io.output import plain, write_result
from recbole_dancer.io.ownership import Outputs
from recbole_dancer.notices import recorded_warnings
from recbole_dancer.propensity.held_out import HeldOut
from recbole_dancer.results import ConfigValues, PropensitySummary
from recbole_dancer.tuning.experiment import DEFAULT_MODEL, Experiment
from recbole_dancer.user_classes import imported
from recbole_dancer.versions import versions
from recbole_dancer.workflows import summary
from recbole_dancer.workflows.backtest.benchmark import Backtest
from recbole_dancer.workflows.backtest.plan import is_asked_for

FILES = Outputs("propensities", ["rows.csv"])

_PARTS: dict[int, str] = {LEFT_OUT: "merged", **{part: part.name.lower() for part in Part}}


@dataclass(frozen=True, repr=False)
class PropensityResult:
    summary: PropensitySummary  # the contents of result.json
    rows: pd.DataFrame  # in the log's order

    def __repr__(self) -> str:
        return f"<PropensityResult: {len(self.rows):,} rows>"

    def write(self, folder: Path) -> None:
        write_csv(self.rows, folder / "rows.csv")
        write_result(folder, self.summary)


def export_propensities(source: DataSource, given: ConfigValues) -> PropensityResult:
    """As `run` has them under the same settings."""
    started = time.perf_counter()
    with recorded_warnings() as warnings:
        model = imported(given.get("model", DEFAULT_MODEL))
        experiment = Experiment.open(source, model, given)
        backtest = Backtest.of(experiment, model) if is_asked_for(experiment) else None
        experiment = backtest.main if backtest else experiment
        settings = Settings.among(experiment.config(model).final_config_dict)
        data, selection = experiment.data, experiment.selection
        log, split = data.log, data.split
        propensity, train_weight, eval_weight = np.full((3, len(log)), np.nan)
        for rows in filter(len, map(split.rows, (Part.VALID, Part.TEST))):
            held_out = HeldOut(selection, settings, rows)
            propensity[rows] = held_out.selection.evaluation(settings).values[rows]
            eval_weight[rows] = held_out.weight
        train_weight[data.training] = 1
        if fitted := training_propensities(selection, settings):
            propensity[data.training] = own = fitted.values[data.training]
            train_weight[data.training] = inverse_weights(
                own, settings.weight_power, settings.weight_clip
            )
        evaluation = summary.evaluation_weights(experiment, settings, split.rows(Part.TEST))
        described: PropensitySummary = {
            "command": "propensities",
            "task": str(settings.task),
            "debias": settings.debias,
            "data": summary.describe_data(experiment),
            "weights": {
                "training": summary.training_weights(experiment, settings),
                "evaluation": evaluation,
                "effective_sample_size": evaluation["effective_sample_size"],
            },
            "warnings": warnings,
            "seconds": {"total": time.perf_counter() - started},
            "seed": settings.seed,
            "versions": versions(),
        }
    frame = pd.DataFrame({
        "user": log.user_ids[log.user],
        "item": log.item_ids[log.item],
        "timestamp": np.nan if log.time is None else log.time,
        "part": pd.Series(split.part).map(_PARTS),
        "age_bin": data.age_bin,
        "propensity": propensity,
        "train_weight": train_weight,
        "eval_weight": eval_weight,
    })  # fmt: skip
    if backtest:
        starts = [window.start for window in backtest.plan.windows[backtest.plan.n_tests :]]
        number = pd.Series(np.searchsorted(starts, frame.timestamp, "right"), dtype="Int64")
        frame["window"] = number.mask(number == 0)
    return PropensityResult(plain(described), frame)
