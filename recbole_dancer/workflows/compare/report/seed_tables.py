"""A comparison's test figures over its seeds, for table.csv and table.tex."""

import pandas as pd
from tabulate import tabulate

from recbole_dancer.evaluation.metrics.names import display_name, split_metric_name
from recbole_dancer.workflows.compare.seeds import OverSeeds
from recbole_dancer.workflows.compare.summary import (
    ComparisonSummary,
    TaskComparison,
    compared_tasks,
)

_SIGNIFICANCE_LEVEL = 0.05
# These two keep a table within the text width of LaTeX's `article` class.
_METRICS_PER_TABLE = 3
_MAX_NAME_LENGTH = 28
_KEPT_END_OF_NAME = 10  # characters, enough for " (dancer)"
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "^": r"\^{}", "~": r"\~{}", "<": "$<$", ">": "$>$"}
)


def as_frame(summary: ComparisonSummary) -> pd.DataFrame:
    """Return a row for each model and metric, with its mean and deviation over the seeds."""
    rows = [
        (model["name"], metric, over_seeds["mean"], over_seeds["std"], over_seeds["p_value"])
        for compared in compared_tasks(summary)
        for model in compared["models"]
        for metric, over_seeds in model["over_seeds"].items()
    ]
    return pd.DataFrame(rows, columns=["model", "metric", "mean", "std", "p_value"])


def as_latex(summary: ComparisonSummary) -> str:
    """Return LaTeX tables of a few metrics each, which need no package."""
    tables = []
    for compared in compared_tasks(summary):
        metrics = _ordered_metrics(compared)
        for start in range(0, len(metrics), _METRICS_PER_TABLE):
            tables.append(_latex_table(compared, metrics[start : start + _METRICS_PER_TABLE]))
    return "\n".join(tables)


def _ordered_metrics(compared: TaskComparison) -> list[str]:
    """Return the metric that chose the winner, then the unweighted ones, then the weighted."""

    def sort_key(metric: str) -> tuple[bool, bool]:
        weighting, _ = split_metric_name(metric)
        return metric != compared["metric"], bool(weighting)

    return sorted(compared["test"], key=sort_key)


def _latex_table(compared: TaskComparison, metrics: list[str]) -> str:
    """Return one `table` environment, with a row for each model and a column for each metric."""
    headers = ["Model", *(_latex_name(display_name(metric)) for metric in metrics)]
    rows = []
    for model in compared["models"]:
        cells = [_latex_cell(model["over_seeds"][metric]) for metric in metrics]
        rows.append([_latex_name(model["name"]), *cells])
    lines = [
        r"\begin{table}",
        r"\centering\footnotesize",
        rf"\caption{{{_latex_caption(compared)}}}",
        tabulate(rows, headers, "latex_raw", disable_numparse=True),
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _latex_caption(compared: TaskComparison) -> str:
    """Return a caption that explains the table's marks, and gives each model's note."""
    n_seeds = len(compared["models"][0]["over_seeds"][compared["metric"]]["values"])
    caption = "Test figures"
    if n_seeds > 1:
        caption += f": mean (standard deviation) of {n_seeds} seeds"
    caption += (
        ". $^*$: differs from the first row, which is best on validation, at "
        f"$p < {_SIGNIFICANCE_LEVEL}$ after Holm's correction."
    )
    for model in compared["models"]:
        if model["note"]:
            caption += f" {_latex_name(model['name'])}: {model['note'].translate(_LATEX_ESCAPES)}."
    return caption


def _latex_cell(over_seeds: OverSeeds) -> str:
    """Format a mean and its deviation, with a star if it differs from the winner's."""
    if over_seeds["mean"] is None:
        return ""
    cell = f"{over_seeds['mean']:.4f}"
    if over_seeds["std"] is not None:
        cell += f" ({over_seeds['std']:.4f})"
    if over_seeds["p_value"] is not None and over_seeds["p_value"] < _SIGNIFICANCE_LEVEL:
        cell += "$^*$"
    return cell


def _latex_name(name: str) -> str:
    """Escape a name for LaTeX, and cut the middle out of a long one."""
    if len(name) > _MAX_NAME_LENGTH:
        end = "..." + name[-_KEPT_END_OF_NAME:]
        name = name[: _MAX_NAME_LENGTH - len(end)] + end
    return name.translate(_LATEX_ESCAPES)
