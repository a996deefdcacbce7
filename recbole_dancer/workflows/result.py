"""What the results of all verbs have in common: how they are displayed, written and pickled."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import pandas as pd

from recbole_dancer.io.output.folders import OutputFiles
from recbole_dancer.io.output.serialization import to_plain_data, write_result
from recbole_dancer.workflows.reports.questions import Question
from recbole_dancer.workflows.reports.svg_charts import Chart

REPORT_FILE = "report.html"

Summary = TypeVar("Summary", bound=Mapping[str, Any])


@dataclass(repr=False, eq=False)
class Result(ABC, Generic[Summary]):
    """The outcome of a verb. Each verb has a subclass, which adds its models and its tables."""

    output_files: ClassVar[OutputFiles]
    """What `write` puts in a folder, so that a clash can be reported before any work is done."""

    summary: Summary
    """The contents of `result.json`, as plain dicts and lists."""
    folder: Path | None = field(default=None, kw_only=True)
    """The folder that it was written to, or None without `out`."""

    def __post_init__(self) -> None:
        self.summary = to_plain_data(self.summary)

    @property
    @abstractmethod
    def table(self) -> pd.DataFrame:
        """The main table, as a DataFrame."""

    @abstractmethod
    def title(self) -> str:
        """Return the outcome in one sentence."""

    @abstractmethod
    def text(self) -> str:
        """Return what the command line prints."""

    def questions(self) -> list[Question]:
        """Return the findings to display, each with the question that it answers."""
        return []

    def chart(self) -> Chart | None:
        """Return the chart that a notebook shows, if the result has figures to draw."""
        return None

    def page(self) -> str | None:
        """Return the text of report.html, if the verb has a report."""
        return None

    def chosen_settings(self) -> dict[str, Any]:
        """Return the model's name and settings, for an experiment tracker."""
        return {}

    def write(self, folder: Path) -> None:
        """Write all of the result's files into an existing folder, and result.json last."""
        self._write_files(folder)
        page = self.page()
        if page is not None:
            (folder / REPORT_FILE).write_text(page, encoding="utf-8")
        write_result(folder, self.summary)

    def _write_files(self, folder: Path) -> None:
        """Write the files other than result.json and report.html. Some verbs have none."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.title()}>"

    def __str__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        """Return the HTML that a notebook displays."""
        from recbole_dancer.workflows.reports.notebook import render_for_notebook

        return render_for_notebook(
            title=self.title(),
            table=self.table,
            questions=self.questions(),
            chart=self.chart(),
            warnings=self.summary.get("warnings", []),
        )

    def __getstate__(self) -> bytes:
        # A model's class may come from a notebook's cell or from "file.py:Name", which another
        # process cannot import. Unlike pickle, cloudpickle stores such a class itself.
        import cloudpickle

        return cloudpickle.dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        import cloudpickle

        vars(self).update(cloudpickle.loads(state))
