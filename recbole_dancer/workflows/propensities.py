"""`propensities`: every row's part and weights, for use in another system."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from recbole_dancer.dancer.losses import inverse_weights, propensities_for_loss
from recbole_dancer.dancer.propensity.held_out import HeldOutWeights
from recbole_dancer.data.splits import LEFT_OUT, Part
from recbole_dancer.experiments import summary
from recbole_dancer.experiments.experiment import DEFAULT_MODEL, Experiment
from recbole_dancer.experiments.summary import SplitSummary, Weights
from recbole_dancer.io.data_source import DataSource
from recbole_dancer.io.output.folders import OutputFiles
from recbole_dancer.io.output.tables import write_csv
from recbole_dancer.io.user_classes import import_user_class
from recbole_dancer.provenance import Provenance, recording, step_seconds
from recbole_dancer.settings import UserSettings
from recbole_dancer.workflows.reports.svg_charts import Line, LineChart
from recbole_dancer.workflows.reports.text import left_out_lines
from recbole_dancer.workflows.reports.weights import POPULARITY_GROUPS, propensity_weight_lines
from recbole_dancer.workflows.result import Result

_PARTS: dict[int, str] = {LEFT_OUT: "merged", **{part: part.name.lower() for part in Part}}


class PropensitySummary(Provenance):
    """The result.json of `propensities`."""

    task: str
    debias: str
    data: SplitSummary
    weights: Weights
    seed: int


@dataclass(repr=False, eq=False)
class PropensitiesResult(Result[PropensitySummary]):
    """The result of `propensities`."""

    output_files = OutputFiles("propensities", ["rows.csv"])

    rows: pd.DataFrame
    """The log's rows, with `part`, `age_bin`, `propensity`, `train_weight` and `eval_weight`."""

    @property
    def table(self) -> pd.DataFrame:
        """The same as `rows`."""
        return self.rows

    def title(self) -> str:
        data = self.summary["data"]
        return (
            f"The {data['split']} split has {data['train_rows']:,} training, "
            f"{data['valid_rows']:,} validation and {data['test_rows']:,} test rows."
        )

    def text(self) -> str:
        lines = [
            self.title(),
            *propensity_weight_lines(self.summary["weights"]),
            *left_out_lines(self.summary["data"]["left_out"]),
        ]
        return "\n".join(lines)

    def chart(self) -> LineChart | None:
        """Return how far the evaluation weights move rows from common items to rare ones."""
        weights = self.summary["weights"]["evaluation"]
        if "balance" not in weights:  # Rows that were shown at random need no weights.
            return None
        balance = weights["balance"]["popularity"]
        lines = [
            Line("observed", balance["rows"], colour_index=0),
            Line("weighted", balance["weighted"], colour_index=1),
            Line("target", balance["cells"], colour_index=2, is_dashed=True),
        ]
        title = "Share of rows in each fifth of the items, by popularity"
        return LineChart(title, POPULARITY_GROUPS, lines)

    def _write_files(self, folder: Path) -> None:
        write_csv(self.rows, folder / "rows.csv")


def export_propensities(source: DataSource, user_settings: UserSettings) -> PropensitiesResult:
    """Return each row's part and weights, as `run` has them under the same settings."""
    with recording("propensities") as record:
        model = import_user_class(user_settings.get("model") or DEFAULT_MODEL)
        experiment = Experiment.open(source, model, user_settings)
        settings = experiment.settings(model).model_copy(update={"weighs_rows": True})
        data, weighted_log = experiment.data, experiment.weighted_log
        log, split = data.log, data.split
        propensity, train_weight, eval_weight = np.full((3, len(log)), np.nan)
        for rows in filter(len, map(split.rows, (Part.VALID, Part.TEST))):
            held_out = HeldOutWeights(weighted_log, settings, rows)
            propensity[rows] = held_out.weighted_log.evaluation_propensities(settings).values[rows]
            eval_weight[rows] = held_out.weight
        train_weight[data.is_training] = 1
        if fitted := propensities_for_loss(weighted_log, settings):
            propensity[data.is_training] = own = fitted.values[data.is_training]
            train_weight[data.is_training] = inverse_weights(
                own, settings.weight_power, settings.weight_clip
            )
        weights = summary.describe_weights(experiment, settings, split.rows(Part.TEST))
        weights["training"] = summary.training_weights(experiment, settings)
        about = summary.describe_data(experiment)
    seconds = record["seconds"]
    loading = experiment.load_seconds
    seconds |= step_seconds(load=loading, propensity=seconds["total"] - loading)
    described = PropensitySummary(
        **record,
        task=str(settings.task),
        debias=settings.debias,
        data=about,
        weights=weights,
        seed=settings.seed,
    )
    frame = log.frame().assign(
        part=pd.Series(split.part).map(_PARTS),
        age_bin=data.age_bin,
        propensity=propensity,
        train_weight=train_weight,
        eval_weight=eval_weight,
    )
    windows = experiment.splitter.test_window_numbers(log.time_or_zero)
    if windows is not None:
        number = pd.Series(windows, dtype="Int64")
        frame["window"] = number.mask(number == 0)
    return PropensitiesResult(described, rows=frame)
