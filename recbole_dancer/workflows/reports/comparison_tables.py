"""A comparison's test figures over its seeds, as table.csv and table.tex."""

import pandas as pd
from tabulate import tabulate

from recbole_dancer.evaluation.metrics.names import display_name, split_metric_name
from recbole_dancer.results import ComparisonSummary, OverSeeds, TaskComparison

_LEVEL = 0.05
_COLUMNS = 3  # beside the names, which is what fits the text of LaTeX's `article`
_LONGEST_NAME = 28
_ESCAPES = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "^": r"\^{}", "~": r"\~{}", "<": "$<$", ">": "$>$"}
)


def table_frame(result: ComparisonSummary) -> pd.DataFrame:
    rows = [
        (model["name"], metric, own["mean"], own["std"], own["p_value"])
        for compared in _tasks(result)
        for model in compared["models"]
        for metric, own in model["over_seeds"].items()
    ]
    return pd.DataFrame(rows, columns=["model", "metric", "mean", "std", "p_value"])


def table_latex(result: ComparisonSummary) -> str:
    """A table for every few metrics, the one that picked the winner first. It needs no package."""
    tables = []
    for compared in _tasks(result):
        first = compared["metric"]
        metrics = sorted(
            compared["test"], key=lambda name: (name != first, bool(split_metric_name(name)[0]))
        )
        tables += [
            _table(compared, metrics[n : n + _COLUMNS]) for n in range(0, len(metrics), _COLUMNS)
        ]
    return "\n".join(tables)


def _tasks(result: ComparisonSummary) -> list[TaskComparison]:
    return [result, *([result["ranker"]] if "ranker" in result else [])]


def _table(compared: TaskComparison, metrics: list[str]) -> str:
    rows = [
        [_text(model["name"]), *(_cell(model["over_seeds"][metric]) for metric in metrics)]
        for model in compared["models"]
    ]
    header = ["Model", *(_text(display_name(metric)) for metric in metrics)]
    body = tabulate(rows, header, "latex_raw", disable_numparse=True)
    n_seeds = len(compared["models"][0]["over_seeds"][metrics[0]]["values"])
    caption = "Test figures" + f": mean (standard deviation) of {n_seeds} seeds" * (n_seeds > 1)
    caption += (
        f". $^*$: differs from the first row, which is best on validation, at $p < {_LEVEL}$ "
        "after Holm's correction."
    )
    for model in compared["models"]:
        if model["note"]:
            caption += f" {_text(model['name'])}: {model['note'].translate(_ESCAPES)}."
    lines = r"\begin{table}", r"\centering\footnotesize", f"\\caption{{{caption}}}", body
    return "\n".join([*lines, r"\end{table}", ""])


def _cell(own: OverSeeds) -> str:
    if own["mean"] is None:
        return ""
    is_marked = own["p_value"] is not None and own["p_value"] < _LEVEL
    spread = "" if own["std"] is None else f" ({own['std']:.4f})"
    return f"{own['mean']:.4f}{spread}" + "$^*$" * is_marked


def _text(name: str) -> str:
    cut = name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 13]}...{name[-10:]}"
    return cut.translate(_ESCAPES)
