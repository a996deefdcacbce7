"""The result of `fit`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from recbole_dancer.experiments.data_summary import LogSummary
from recbole_dancer.io.output.folders import OutputFiles
from recbole_dancer.provenance import Provenance
from recbole_dancer.serving.recommender import Recommender
from recbole_dancer.workflows.reports.text import left_out_lines
from recbole_dancer.workflows.result import Result


class FittedLogSummary(LogSummary):
    """The size of a log, and how many of its rows the model was trained on."""

    train_rows: int


class FitSummary(Provenance):
    """The result.json of `fit`."""

    model: str
    task: str
    debias: str
    data: FittedLogSummary
    settings: dict[str, Any]
    seed: int


@dataclass(repr=False, eq=False)
class FitResult(Result[FitSummary]):
    """The result of `fit`."""

    output_files = OutputFiles("fit", ["model"])

    model: Recommender
    """The model, trained on the whole log."""

    @property
    def table(self) -> pd.DataFrame:
        """One row: the `model`, `task` and `debias`, and the log's `rows`, `users` and `items`."""
        summary = self.summary
        row = {
            "model": summary["model"],
            "task": summary["task"],
            "debias": summary["debias"],
            "rows": summary["data"]["rows"],
            "users": summary["data"]["users"],
            "items": summary["data"]["items"],
        }
        return pd.DataFrame([row])

    def title(self) -> str:
        data = self.summary["data"]
        return (
            f"{self.summary['model']} ({self.summary['debias']}) is fitted on the whole log, of "
            f"{data['users']:,} users and {data['items']:,} items."
        )

    def text(self) -> str:
        return "\n".join([self.title(), *left_out_lines(self.summary["data"]["left_out"])])

    def chosen_settings(self) -> dict[str, Any]:
        return {**self.summary["settings"], "model": self.summary["model"]}

    def _write_files(self, folder: Path) -> None:
        self.model.save(folder / "model")
