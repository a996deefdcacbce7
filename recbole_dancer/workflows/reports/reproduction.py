"""A reproduction's files: its tables as CSV, Markdown and LaTeX, and one page with the figures."""

from pathlib import Path

import pandas as pd

from recbole_dancer.io.output.folders import OutputFiles
from recbole_dancer.io.output.tables import write_csv
from recbole_dancer.results import ReproductionSummary
from recbole_dancer.workflows.reports.page import render_page
from recbole_dancer.workflows.reports.reproduction_figures import figures_of
from recbole_dancer.workflows.reports.reproduction_tables import (
    INTERVALS_CAPTION,
    INTERVALS_HEADER,
    TITLES,
    as_latex,
    as_markdown,
    ours,
    tables_of,
)

FILES = OutputFiles(
    "reproduce",
    ["report.html", "tables.md", "tables.tex"],
    {f"table{n}.csv": lambda result, n=n: n in result["tables"] for n in TITLES},
)

_CSV_COLUMNS = ["method", "split", "metric", "mean", "std", "paper"]


def markdown(result: ReproductionSummary) -> str:
    return "\n".join(map(as_markdown, tables_of(result))).rstrip()


def write_report(result: ReproductionSummary, folder: Path) -> None:
    for number, cells in result["tables"].items():
        write_csv(pd.DataFrame(cells)[_CSV_COLUMNS], folder / f"table{number}.csv")
    tables = tables_of(result)
    page = render_page(
        "reproduction.html",
        result=result,
        tables={table.number: table for table in tables},
        figures=figures_of(result["figures"]),
        ours=ours,
        intervals_caption=INTERVALS_CAPTION,
        intervals_header=INTERVALS_HEADER,
    )
    texts = {
        "tables.md": markdown(result) + "\n",
        "tables.tex": "\n".join(map(as_latex, tables)),
        "report.html": page,
    }
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8")
