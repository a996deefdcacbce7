"""What every verb returns, and how it is written to a folder."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import pandas as pd

from recbole_dancer.io.output.serialization import as_yaml, to_plain_data, write_result
from recbole_dancer.io.output.tables import write_csv
from recbole_dancer.results import ConfigValues, FindingSummary, Metrics

if TYPE_CHECKING:
    from recbole_dancer.serving.recommender import Recommender

Summary = TypeVar("Summary", bound=Mapping[str, Any])


@dataclass(frozen=True, repr=False)
class Result(Generic[Summary]):
    """The outcome of a verb. An attribute that the verb does not make is None."""

    summary: Summary  # the contents of result.json
    model: "Recommender" = None  # type: ignore[assignment]
    ranker: "Recommender | None" = None  # compare's best model for lists; on clicks it is `model`
    config: ConfigValues | None = None  # settings that repeat a run
    predictions: pd.DataFrame | None = None  # of `run`: one row for each test row
    rows: pd.DataFrame | None = None  # of `propensities`: every row, in the log's order
    weights: pd.DataFrame | None = None  # of `reweight`: one row for each item
    folder: Path | None = None  # where it was written
    # For each other file, the function that renders the summary as its text or its table.
    views: Mapping[str, Callable[[Summary], str | pd.DataFrame]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        vars(self)["summary"] = to_plain_data(self.summary)

    def __repr__(self) -> str:
        about = self.summary.get("winner", {}).get("summary") or self.summary.get("test")
        about = about or f"{self.summary['data']['rows']:,} rows"
        return f"<Result of {self.summary['command']}: {about}>"

    @property
    def valid(self) -> Metrics:
        return self.summary["valid"]

    @property
    def test(self) -> Metrics:
        return self.summary["test"]

    @property
    def findings(self) -> dict[str, FindingSummary]:
        return self.summary["findings"]

    def write(self, folder: Path) -> None:
        if self.model:
            self.model.save(folder / "model")
        if self.ranker not in (None, self.model):
            self.ranker.save(folder / "ranker")
        files = {f"{name}.csv": getattr(self, name) for name in ("predictions", "rows", "weights")}
        files["config.yaml"] = self.config and as_yaml(self.config)
        files |= {name: render(self.summary) for name, render in self.views.items()}
        for name, content in files.items():
            if isinstance(content, str):
                (folder / name).write_text(content, encoding="utf-8")
            elif content is not None:
                write_csv(content, folder / name)
        write_result(folder, self.summary)
