"""A comparison for the terminal, and as a page."""

import shlex
import textwrap
from collections.abc import Callable
from typing import Any

from tabulate import tabulate

from recbole_dancer.evaluation.estimates import MIN_EFFECTIVE_ROWS
from recbole_dancer.evaluation.names import display_name, parts, smaller_is_better, unweighted_name
from recbole_dancer.io.output import as_yaml
from recbole_dancer.models.averages import Avg
from recbole_dancer.report import comparison_charts
from recbole_dancer.report.drift_charts import drift_chart
from recbole_dancer.report.page import render_page
from recbole_dancer.report.run_table import (
    backtest_text,
    figure,
    left_out_lines,
    legend_lines,
    lift_text,
    span,
)
from recbole_dancer.results import ComparisonSummary, TaskComparison

QUESTIONS = {
    "selection_depends_on_age": "Do choices differ with an item's age?",
    "ratings_depend_on_age": "Do ratings differ with an item's age?",
    "debiasing_helps": "Does debiasing help?",
    "order_depends_on_exposure": "Does exposure decide which model looks best?",
    "scores_drift": "Do offline scores drift over time?",
}
_WIDTH = 100


def plain_metric(contest: TaskComparison) -> str | None:
    """The unweighted twin of the headline metric, where there is one to show."""
    twin = unweighted_name(contest["metric"])
    return twin if twin != contest["metric"] and twin in contest["test"] else None


def over_the_average(contest: TaskComparison) -> tuple[str, str] | None:
    """The winner beside each item's average rating, as a headline and in full. For errors only."""
    metric, name = contest["metric"], Avg.__name__
    average = next((m for m in contest["models"] if m["model"] == name), None)
    gap = average and average["test_minus_winner"].get(metric)
    if not (average and gap and smaller_is_better(metric)) or contest["winner"]["model"] == name:
        return None
    own, theirs, ends = contest["test"][metric], average["test"][metric], gap["interval"]
    is_weighted, effective = bool(parts(metric)[0]), contest["weights"]["effective_sample_size"]
    is_precise = not is_weighted or effective >= MIN_EFFECTIVE_ROWS
    headline = "no clear gain over the item's average"
    if is_precise and theirs > 0 and ends and ends[0] * ends[1] > 0:
        direction = "less" if own < theirs else "more"
        error = "squared error" if parts(metric)[1] == "MSE" else "error"
        error = f"weighted {error}" if is_weighted else error
        headline = f"{abs(own / theirs - 1):.0%} {direction} {error} than the item's average"
    counting = (
        ", in which a rating counts for more the less likely it was to be given" * is_weighted
    )
    interval = f" (95% interval of the gap {span(ends)})" if ends else ""
    text = (
        f"On the test rows its error is {figure(own)}, against {figure(theirs)} for each item's "
        f"average rating{interval}. That is {display_name(metric)}{counting}."
    )
    if twin := plain_metric(contest):
        own, theirs = contest["test"][twin], average["test"][twin]
        text += f" Counting all alike, it is {figure(own)} against {figure(theirs)}."
    return headline, text


def comparison_text(result: ComparisonSummary) -> str:
    lines = _contest_lines(result, "model/")
    if lists := result.get("ranker"):
        lines += ["", "Lists", "=====", *_contest_lines(lists, "ranker/")]
    return "\n".join(lines)


def _contest_lines(contest: TaskComparison, folder: str) -> list[str]:
    lines, winner = [], contest["winner"]
    for name, finding in contest["findings"].items():
        if finding["applies"]:
            lines.append(f"{QUESTIONS[name]}  {finding['answer'].upper()}")
            lines.append(textwrap.indent(textwrap.fill(finding["summary"], _WIDTH - 4), "    "))
    columns, left_out = _columns(contest), contest["data"]["left_out"]
    rows = [[cell(model) for cell in columns.values()] for model in contest["models"]]
    verdict = (
        f"{winner['summary']} It is saved in {folder}, refitted on {winner['refit_rows']:,} rows."
    )
    if backtest := contest.get("backtest"):
        verdict += f" {lift_text(backtest, winner['model'])}"
    elif gain := over_the_average(contest):
        verdict += f" {gain[1]}"
    return [
        *lines,
        *[""] * bool(lines),
        textwrap.fill(f"{display_name(contest['metric'])} {_tested_on(contest)}.", _WIDTH),
        tabulate(rows, list(columns), disable_numparse=True),
        *legend_lines([contest["metric"]]),
        *(f"{m['name']}: {m['note']}." for m in contest["models"] if m["note"]),
        *(f"{failed['name']} failed: {failed['error']}" for failed in contest["failed"]),
        *left_out_lines(left_out),
        "",
        textwrap.fill(verdict, _WIDTH),
    ]


def _tested_on(contest: TaskComparison) -> str:
    if backtest := contest.get("backtest"):
        return backtest_text(backtest)
    data, effective = contest["data"], contest["weights"]["effective_sample_size"]
    return (
        f"on a {data['split']} split: {data['test_rows']:,} test rows, {effective:,.0f} effective"
    )


def _columns(contest: TaskComparison) -> dict[str, Callable[[Any], str]]:
    metric, first = contest["metric"], contest["models"][0]
    columns: dict[str, Callable[[Any], str]] = {
        "model": lambda m: m["name"],
        "valid": lambda m: figure(m["valid"][metric]),
        "test": lambda m: figure(m["test"][metric]),
        "95% interval": lambda m: span(m["intervals"]["test"].get(metric)),
    }
    if first["over_seeds"][metric]["std"] is not None:
        columns["seeds'\ndeviation"] = lambda m: figure(m["over_seeds"][metric]["std"])
        columns["p"] = lambda m: figure(m["over_seeds"][metric]["p_value"])
    if twin := plain_metric(contest):
        columns[f"plain {display_name(twin)}"] = lambda m: figure(m["test"][twin])
    if "exposure" in first:
        columns["without\nexposure"] = lambda m: figure(m["exposure"]["corrected"]["value"])
    if "coverage" in first:
        columns["catalogue\ncovered"] = lambda m: f"{m['coverage']:.1%}"
    if first.get("new_users"):
        columns["new\nusers"] = lambda m: figure(m["new_users"][metric])
    if any(model["random_split"] for model in contest["models"]):
        columns["random split"] = lambda m: figure(m["random_split"].get(metric))
    return columns


def comparison_page(result: ComparisonSummary) -> str:
    repeat = result["repeat"]
    command = ["recbole-dancer", "compare", *repeat["arguments"], "--config_files", "compare.yaml"]
    return render_page(
        "comparison.html",
        result=result,
        questions=QUESTIONS,
        plain_metric=plain_metric,
        lift_text=lift_text,
        over_the_average=over_the_average,
        backtest_text=backtest_text,
        charts=comparison_charts,
        drift_chart=drift_chart,
        command=shlex.join(command),
        config=as_yaml(repeat["config"]),
        winner_config=as_yaml(result["winner"]["settings"]),
    )
