"""A comparison for the terminal, and as a page."""

import os
import re
import shlex
import subprocess
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tabulate import tabulate

from recbole_dancer.evaluation.metrics.names import display_name, unweighted_name
from recbole_dancer.io.output.serialization import as_yaml
from recbole_dancer.results import ComparisonSummary, Repeat, TaskComparison
from recbole_dancer.workflows.reports import comparison_charts
from recbole_dancer.workflows.reports.drift_charts import drift_chart
from recbole_dancer.workflows.reports.formats import (
    EARNS_MORE,
    figure,
    left_out_lines,
    legend_lines,
    span,
)
from recbole_dancer.workflows.reports.headline import beside_rival, headline, rival_name
from recbole_dancer.workflows.reports.page import render_page
from recbole_dancer.workflows.reports.replay import live_gain, replay_text, staleness
from recbole_dancer.workflows.reports.run_table import backtest_text

QUESTIONS = {
    "earns_more": EARNS_MORE,
    "promotions_matter": "Do bursts that look like promotions shape the lists?",
    "selection_depends_on_age": "Do choices differ with an item's age?",
    "ratings_depend_on_age": "Do ratings differ with an item's age?",
    "debiasing_helps": "Does debiasing help?",
    "order_depends_on_exposure": "Does exposure change the order of the models?",
    "scores_drift": "Do offline scores drift over time?",
}
_WIDTH = 100


def plain_metric(compared: TaskComparison) -> str | None:
    """The unweighted twin of the headline metric, where there is one to show."""
    twin = unweighted_name(compared["metric"])
    return twin if twin != compared["metric"] and twin in compared["test"] else None


def click_metrics(compared: TaskComparison) -> list[str]:
    """Return the figures that are shown beside the headline one, for models of impressions."""
    names = ("auc", "userauc", "logloss", "calibrationerror") * ("userauc" in compared["test"])
    return [name for name in names if name in compared["test"] and name != compared["metric"]]


def refit_text(compared: TaskComparison) -> str:
    """Say what the saved model has learnt from. Randomly shown test rows are kept from it."""
    if compared["weights"]["evaluation"]["model"] is None:  # which only such rows lack
        return "refitted on all but the test rows"
    return "refitted on the whole log"


def comparison_digest(result: ComparisonSummary) -> str:
    """Return one screen: each winner, and the gist of each finding."""
    lines = _digest_lines(result, "model/")
    if lists := result.get("ranker"):
        lines = [*_digest_lines(lists, "ranker/"), "", *lines]
    return "\n".join(lines)


def _digest_lines(compared: TaskComparison, folder: str) -> list[str]:
    winner, metric = compared["winner"], compared["metric"]
    task = "Lists" if compared["task"] == "ranking" else "Predictions"
    text = (
        f"{task}, {len(compared['models'])} models: {winner['summary']} It is saved in {folder}. "
        f"On the test rows it has {display_name(metric)} {figure(compared['test'][metric])}: "
        f"{headline(compared, winner['model'])}."
    )
    lines = [textwrap.fill(text, _WIDTH)]
    for name, finding in compared["findings"].items():
        if finding["applies"]:
            # A figure alone would mislead where the answer does not follow from it.
            is_qualified = name == "debiasing_helps" and finding["answer"] == "unclear"
            gist = re.split(r"(?<=\.) (?=[A-Z])", finding["summary"])[: 3 if is_qualified else 1]
            line = f"{QUESTIONS[name]}  {finding['answer'].upper()}. {' '.join(gist)}"
            lines.append(
                textwrap.fill(line, _WIDTH, initial_indent="  ", subsequent_indent="      ")
            )
    failures = (f"{failed['name']} failed: {failed['error']}" for failed in compared["failed"])
    return [*lines, *failures, *left_out_lines(compared["data"]["left_out"])]


def comparison_text(result: ComparisonSummary) -> str:
    lines = _task_lines(result, "model/")
    if lists := result.get("ranker"):
        lines += ["", "Lists", "=====", *_task_lines(lists, "ranker/")]
    return "\n".join(lines)


def _task_lines(compared: TaskComparison, folder: str) -> list[str]:
    lines, winner, replay = [], compared["winner"], compared.get("replay")
    for name, finding in compared["findings"].items():
        if finding["applies"]:
            lines.append(f"{QUESTIONS[name]}  {finding['answer'].upper()}")
            lines.append(textwrap.indent(textwrap.fill(finding["summary"], _WIDTH - 4), "    "))
    columns, left_out = _columns(compared), compared["data"]["left_out"]
    rows = [[cell(model) for cell in columns.values()] for model in compared["models"]]
    verdict = f"{winner['summary']} It is saved in {folder}, {refit_text(compared)}."
    verdict += f" {beside_rival(compared, winner['model'])}"
    return [
        *lines,
        *[""] * bool(lines),
        textwrap.fill(f"{display_name(compared['metric'])} {_tested_on(compared)}.", _WIDTH),
        tabulate(rows, list(columns), disable_numparse=True),
        *legend_lines([compared["metric"]]),
        *(f"{m['name']}: {m['note']}." for m in compared["models"] if m["note"]),
        *(f"{failed['name']} failed: {failed['error']}" for failed in compared["failed"]),
        *left_out_lines(left_out),
        "",
        textwrap.fill(verdict, _WIDTH),
        *(
            ["", textwrap.fill(f"{live_gain(replay)} {staleness(replay)}", _WIDTH)]
            if replay
            else []
        ),
    ]


def _tested_on(compared: TaskComparison) -> str:
    if backtest := compared.get("backtest"):
        return backtest_text(backtest)
    if replay := compared.get("replay"):
        return replay_text(replay)
    data = compared["data"]
    text = f"on a {data['split']} split: {data['test_rows']:,} test rows"
    if not plain_metric(compared):  # the metric has no weights
        return text
    return f"{text}, worth {compared['weights']['effective_sample_size']:,.0f} once weighted"


def _columns(compared: TaskComparison) -> dict[str, Callable[[Any], str]]:
    metric, first = compared["metric"], compared["models"][0]
    columns: dict[str, Callable[[Any], str]] = {
        "model": lambda m: m["name"],
        "valid": lambda m: figure(m["valid"][metric]),
        "test": lambda m: figure(m["test"][metric]),
        "95% interval": lambda m: span(m["intervals"]["test"].get(metric)),
    }
    if first["over_seeds"][metric]["std"] is not None:
        columns["seeds'\ndeviation"] = lambda m: figure(m["over_seeds"][metric]["std"])
        columns["p"] = lambda m: figure(m["over_seeds"][metric]["p_value"]).replace(
            "0.0000", "<0.0001"
        )
    if twin := plain_metric(compared):
        columns[f"plain {display_name(twin)}"] = lambda m: figure(m["test"][twin])
    for name in click_metrics(compared):
        columns[display_name(name)] = lambda m, name=name: figure(m["test"][name])  # type: ignore[misc]
    if "exposure" in first:
        columns["without\nexposure"] = lambda m: figure(m["exposure"]["corrected"]["value"])
    if "coverage" in first:
        columns["catalogue\ncovered"] = lambda m: f"{m['coverage']:.1%}"
    if all("variety" in model for model in compared["models"]):
        columns["variety"] = lambda m: f"{m['variety']:.2f}"
        columns["novelty"] = lambda m: f"{m['novelty']:.1f}"
    if first.get("new_users"):
        columns["new\nusers"] = lambda m: figure(m["new_users"][metric])
    if any(model["random_split"] for model in compared["models"]):
        columns["random split"] = lambda m: figure(m["random_split"].get(metric))
    return columns


def repeat_command(repeat: Repeat, folder: Path | None) -> str:
    """Return the command line, quoted for this system's shell. `folder` holds the result."""
    config_file = folder.absolute() / repeat["config_file"] if folder else repeat["config_file"]
    words = ["recbole-dancer", "compare", *repeat["arguments"], "--config_files", str(config_file)]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def comparison_page(result: ComparisonSummary, folder: Path | None = None) -> str:
    repeat = result["repeat"]
    return render_page(
        "comparison.html",
        result=result,
        questions=QUESTIONS,
        plain_metric=plain_metric,
        click_metrics=click_metrics,
        headline=headline,
        beside_rival=beside_rival,
        backtest_text=backtest_text,
        replay_text=replay_text,
        live_gain=live_gain,
        staleness=staleness,
        charts=comparison_charts,
        drift_chart=drift_chart,
        command=repeat_command(repeat, folder),
        rival_name=rival_name,
        refit_text=refit_text,
        config=as_yaml(repeat["config"]),
        winner_config=as_yaml(result["winner"]["settings"]),
    )
