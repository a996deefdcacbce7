"""The result of `fit`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from recbole_dancer.experiments.data_summary import LogSummary
from recbole_dancer.models.model_folder import MODEL, PREVIOUS
from recbole_dancer.serving.recommender import Recommender, removals_of
from recbole_dancer.wording import format_count
from recbole_dancer.workflows.reports.text import left_out_lines
from recbole_dancer.workflows.result import Result
from recbole_dancer.workflows.rollback import ServedSummary, keep_previous_model, served_files


class FittedLogSummary(LogSummary):
    """The size of a log, and how many of its rows the model was trained on."""

    train_rows: int


class FitSummary(ServedSummary):
    """The result.json of `fit`."""

    task: str
    debias: str
    data: FittedLogSummary
    settings: dict[str, Any]
    seed: int


@dataclass(repr=False, eq=False)
class FitResult(Result[FitSummary]):
    """The result of `fit`: a model that is ready to serve.

    Example:
        >>> result.table
                model     task  debias  rows  users  items
        0  DancerRank  ranking  dancer  5257    545    142
    """

    output_files = served_files("fit")

    model: Recommender
    """The model, trained on the whole log."""
    _forecast_lines: Sequence[str] = ()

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
            f"{format_count(data['users'], 'user')} and {format_count(data['items'], 'item')}."
        )

    def text(self) -> str:
        rows_by_reason = dict(self.summary["data"]["left_out"])
        if self.summary["task"] == "ranking":  # A ranker learns from every repeat.
            rows_by_reason.pop("repeated_in_period", None)
        left_out = left_out_lines(rows_by_reason)
        return "\n".join([self.title(), *self._forecast_lines, *left_out])

    def chosen_settings(self) -> dict[str, Any]:
        return {**self.summary["settings"], "model": self.summary["model"]}

    def _write_files(self, folder: Path) -> None:
        self.model.save(folder / MODEL)
        if self.folder is not None:
            earlier_models = [self.folder / MODEL, self.folder / PREVIOUS]
            keep_previous_model(self.summary, earlier_models, folder, removals_of(self.model))
