"""Other systems' scores, for the terminal and as a page."""

import textwrap
from typing import cast

from tabulate import tabulate

from recbole_dancer.evaluation.metrics.names import display_name, is_click_rate
from recbole_dancer.results import EvaluationSummary, SplitSummary
from recbole_dancer.workflows.reports.formats import (
    EARNS_MORE,
    earnings_lines,
    figure,
    left_out_lines,
    legend_lines,
    span,
)
from recbole_dancer.workflows.reports.page import render_page


def evaluation_text(result: EvaluationSummary) -> str:
    best, models, rows = result["models"][0], result["models"], []
    for metric in shown_metrics(result):
        for model in models:
            gap = None if model is best else model["test_minus_winner"].get(metric)
            rows.append([
                display_name(metric) * (model is best), model["name"],
                figure(model["test"][metric]), span(model["intervals"]["test"].get(metric)),
                f"{figure(gap['difference'])} ({span(gap['interval'])})" if gap else "",
            ])  # fmt: skip
    headers = ["metric", "system", "test", "95% interval", f"minus {best['name']}"]
    width = len(headers) - (len(models) == 1)
    lines = [
        textwrap.fill(tested_on(result), 100),
        tabulate([row[:width] for row in rows], headers[:width], disable_numparse=True),
        *legend_lines(shown_metrics(result)),
    ]
    if is_click_rate(result["metric"]):
        return "\n".join(lines + [line for m in models for line in earnings_lines(m["name"], m)])
    return "\n".join([
        *lines,
        *(
            f"{own['name']} has no list for {own['missing_users']:,} users."
            for own in models
            if own["missing_users"]
        ),
        *(
            textwrap.fill(f"{EARNS_MORE}  {own['answer'].upper()}. {own['summary']}", 100)
            for own in result["findings"].values()
        ),
        *left_out_lines(result["data"]["left_out"]),
    ])  # fmt: skip


def shown_metrics(result: EvaluationSummary) -> list[str]:
    """Beside a click rate, the others would mislead: they reward what the log showed most."""
    first, metrics = result["metric"], result["models"][0]["test"]
    names = [name for name in metrics if is_click_rate(name) or not is_click_rate(first)]
    return sorted(names, key=lambda name: name != first)


def tested_on(result: EvaluationSummary) -> str:
    if is_click_rate(result["metric"]):
        click_rate = result["models"][0]["click_rate"]
        judged = f"{click_rate['rows']:,} impressions"
        if click_rate["exposure"] == "first":
            judged = f"each user's first list among {judged}"
        return f"Judged on {judged}. That is fair only if no list was made from them."
    data = cast(SplitSummary, result["data"])  # only click rates do without a split
    effective = result["weights"].get("effective_sample_size", 0)
    return (
        f"{data['test_rows']:,} test rows of a {data['split']} split, {effective:,.0f} effective."
    )


def evaluation_page(result: EvaluationSummary) -> str:
    return render_page(
        "evaluation.html", result=result, metrics=shown_metrics(result), tested_on=tested_on(result)
    )
