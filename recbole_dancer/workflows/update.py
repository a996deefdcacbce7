"""`update`: add later rows to a saved model, with no refit."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from recbole_dancer.errors import SettingsError
from recbole_dancer.io.output.folders import OutputFiles
from recbole_dancer.models.updates import UpdateCounts
from recbole_dancer.provenance import Provenance, recording, step_seconds
from recbole_dancer.serving.batches import Rows
from recbole_dancer.serving.recommender import Recommender
from recbole_dancer.workflows.reports.text import left_out_lines
from recbole_dancer.workflows.result import Result


class UpdateSummary(Provenance):
    """The result.json of `update`."""

    model: str
    data: UpdateCounts


@dataclass(repr=False, eq=False)
class UpdateResult(Result[UpdateSummary]):
    """The result of `update`."""

    output_files = OutputFiles("update", ["model"])

    model: Recommender
    """The model, with the later rows."""

    @property
    def table(self) -> pd.DataFrame:
        """One row: the `model`, and how many `rows`, `users` and `items` were new to it."""
        added = self.summary["data"]
        row = {
            "model": self.summary["model"],
            "rows": added["rows"],
            "users": added["users"],
            "items": added["items"],
        }
        return pd.DataFrame([row])

    def title(self) -> str:
        added = self.summary["data"]
        return (
            f"{self.summary['model']} is updated. New rows: {added['rows']:,}; new users: "
            f"{added['users']:,}; new items: {added['items']:,}."
        )

    def text(self) -> str:
        return "\n".join([self.title(), *left_out_lines(self.summary["data"]["left_out"])])

    def _write_files(self, folder: Path) -> None:
        self.model.save(folder / "model")


def update_model(
    model: Recommender, log: Rows | None, catalogue: Rows | None, read_options: Mapping[str, Any]
) -> UpdateResult:
    """Add later events and new or changed items to a model, in place."""
    if log is None and catalogue is None:
        raise SettingsError("Give the later rows with --log, or new items with --catalogue.")
    with recording("update") as provenance:
        added = model.update(log, catalogue, **read_options)
    provenance["seconds"] |= step_seconds(load=provenance["seconds"]["total"])
    return UpdateResult({**provenance, "model": model.name, "data": added}, model)
