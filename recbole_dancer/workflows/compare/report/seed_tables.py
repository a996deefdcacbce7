"""A comparison's test figures over its seeds, for table.csv and table.tex."""

import math
from pathlib import PurePath

import pandas as pd
from tabulate import tabulate

from recbole_dancer.evaluation.metrics.names import (
    display_name,
    smaller_is_better,
    split_metric_name,
)
from recbole_dancer.workflows.compare.report.wording import (
    cold_start_sentence,
    has_tests_against_naive,
    protocol_phrase,
)
from recbole_dancer.workflows.compare.seeds import OverSeeds
from recbole_dancer.workflows.compare.summary import (
    ComparisonSummary,
    ModelSummary,
    TaskComparison,
    compared_tasks,
)

_SIGNIFICANCE_LEVEL = 0.05
_DECIMALS = 4
# These two keep a table within the text width of LaTeX's `article` class.
_METRICS_PER_TABLE = 3
_MAX_NAME_LENGTH = 28
_KEPT_END_OF_NAME = 10  # characters, enough for " (dancer)"
# Without this, a reader would take `dancer` for the paper's propensity weights.
_FORECAST_SENTENCE = (
    "Under dancer, a tuned multiple of the log of each item's recent popularity is added to its "
    "score, and any negative samples are items that other users chose at about the same time."
)
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "^": r"\^{}", "~": r"\~{}", "<": "$<$", ">": "$>$"}
)


def as_frame(summary: ComparisonSummary) -> pd.DataFrame:
    """Return a row for each model and metric, with its mean and deviation over the seeds."""
    rows = [
        {"model": model["name"], "metric": metric, **over_seeds}
        for compared in compared_tasks(summary)
        for model in compared["models"]
        for metric, over_seeds in model["over_seeds"].items()
    ]
    return pd.DataFrame(
        rows, columns=["model", "metric", "mean", "std", "p_value", "p_value_against_naive"]
    )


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
    best = {metric: _best_mean(compared, metric) for metric in metrics}
    rows = []
    for model in _grouped_by_model(compared["models"]):
        cells = [_latex_cell(model["over_seeds"][metric], best[metric]) for metric in metrics]
        rows.append([_latex_name(model["name"]), *cells])
    lines = [
        r"\begin{table}",
        r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
        rf"\caption{{{_latex_caption(compared, metrics)}}}",
        tabulate(rows, headers, "latex_raw", disable_numparse=True),
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _grouped_by_model(entries: list[ModelSummary]) -> list[ModelSummary]:
    """Put each model's entries together, the naive one first.

    The models keep the order of their best entries.
    """
    names = [entry["model"] for entry in entries]
    return sorted(
        entries, key=lambda entry: (names.index(entry["model"]), entry["debias"] != "naive")
    )


def _best_mean(compared: TaskComparison, metric: str) -> float | None:
    """Return the best of the models' means of a test metric, or None if no model has one."""
    means = [model["over_seeds"][metric]["mean"] for model in compared["models"]]
    known_means = [mean for mean in means if mean is not None and not math.isnan(mean)]
    choose = min if smaller_is_better(metric) else max
    return choose(known_means, default=None)


def _latex_caption(compared: TaskComparison, metrics: list[str]) -> str:
    """Return a caption with the data, the split, the marks, any notes and the simple baseline."""
    n_seeds = len(compared["models"][0]["over_seeds"][compared["metric"]]["values"])
    sources = ", ".join(compared["data"]["source"].values())  # Each may list several files.
    data_names = ", ".join(dict.fromkeys(PurePath(path).name for path in sources.split(", ")))
    caption = f"Results for {data_names} {protocol_phrase(compared)}.".translate(_LATEX_ESCAPES)
    if cold_start := cold_start_sentence(compared):
        caption += f" {cold_start}"
    if n_seeds > 1:
        caption += f" Mean (standard deviation) of {n_seeds} seeds."
    else:
        caption += " One seed."
    if _has_added_forecast(compared):
        caption += f" {_FORECAST_SENTENCE}"
    winner = f"{compared['winner']['name']}, which is best on validation,"
    reference = compared.get("p_values_against") or winner
    caption += (
        " Bold: best in its column."
        f" $^*$: differs from {reference.translate(_LATEX_ESCAPES)} at "
        f"$p < {_SIGNIFICANCE_LEVEL}$ in a paired bootstrap test, after Holm's correction."
    )
    if has_tests_against_naive(compared):
        caption += r" $^\dagger$: differs likewise from the same model without debiasing."
    for model in compared["models"]:
        if model["note"]:
            caption += f" {_latex_name(model['name'])}: {model['note'].translate(_LATEX_ESCAPES)}."
    if baseline := _baseline_sentence(compared, metrics):
        caption += f" {baseline.translate(_LATEX_ESCAPES)}"
    return caption


def _has_added_forecast(compared: TaskComparison) -> bool:
    """Say whether any row marked `dancer` is a ranker with a forecast of later dates."""
    if compared["data"].get("cutoff") is None:
        return False
    return any(
        model["debias"] == "dancer" and model["forecast_power"] is not None
        for model in compared["models"]
    )


def _baseline_sentence(compared: TaskComparison, metrics: list[str]) -> str:
    """Return the best simple baseline's figures, unless it has a row of its own."""
    baseline = compared["simple_rival"]
    if any(model["model"] == baseline["model"] for model in compared["models"]):
        return ""
    figures = [
        f"{display_name(metric)} {baseline['test'][metric]:.{_DECIMALS}f}"
        for metric in metrics
        if baseline["test"].get(metric) is not None
    ]
    if not figures:
        return ""
    return f"The simple baseline {baseline['model']} has {', '.join(figures)}."


def _latex_cell(over_seeds: OverSeeds, best_mean: float | None) -> str:
    """Format a mean and its deviation: bold if best, and marked for each low p-value."""
    if over_seeds["mean"] is None:
        return ""
    cell = f"{over_seeds['mean']:.{_DECIMALS}f}"
    # Means that tie as printed are all bold.
    if best_mean is not None and cell == f"{best_mean:.{_DECIMALS}f}":
        cell = rf"\textbf{{{cell}}}"
    if over_seeds["std"] is not None:
        cell += f" ({over_seeds['std']:.{_DECIMALS}f})"
    marks = ""
    if _is_significant(over_seeds["p_value"]):
        marks += "*"
    if _is_significant(over_seeds.get("p_value_against_naive")):
        marks += r"\dagger"
    return f"{cell}$^{{{marks}}}$" if marks else cell


def _is_significant(p_value: float | None) -> bool:
    return p_value is not None and p_value < _SIGNIFICANCE_LEVEL


def _latex_name(name: str) -> str:
    """Escape a name for LaTeX, and cut the middle out of a long one."""
    if len(name) > _MAX_NAME_LENGTH:
        end = "..." + name[-_KEPT_END_OF_NAME:]
        name = name[: _MAX_NAME_LENGTH - len(end)] + end
    return name.translate(_LATEX_ESCAPES)
