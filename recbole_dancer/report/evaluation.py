"""Other systems' scores, for the terminal and as a page."""

import textwrap

from tabulate import tabulate

from recbole_dancer.evaluation.names import display_name
from recbole_dancer.report.formats import (
    EARNS_MORE,
    earnings_lines,
    figure,
    left_out_lines,
    legend_lines,
    span,
)
from recbole_dancer.report.page import render_page
from recbole_dancer.results import EvaluationSummary


def evaluation_text(result: EvaluationSummary) -> str:
    best, data = result["models"][0], result["data"]
    rows = []
    for metric in sorted(best["test"], key=lambda name: name != result["metric"]):
        for model in result["models"]:
            gap = None if model is best else model["test_minus_winner"].get(metric)
            rows.append([
                display_name(metric) * (model is best), model["name"],
                figure(model["test"][metric]), span(model["intervals"]["test"].get(metric)),
                f"{figure(gap['difference'])} ({span(gap['interval'])})" if gap else "",
            ])  # fmt: skip
    headers = ["metric", "system", "test", "95% interval", f"minus {best['name']}"]
    width = len(headers) - (len(result["models"]) == 1)
    return "\n".join([
        f"{data['test_rows']:,} test rows of a {data['split']} split, "
        f"{result['weights']['effective_sample_size']:,.0f} effective.",
        tabulate([row[:width] for row in rows], headers[:width], disable_numparse=True),
        *legend_lines(best["test"]),
        *(
            f"{model['name']} has no list for {model['missing_users']:,} users."
            for model in result["models"]
            if model["missing_users"]
        ),
        *(line for own in result["models"] for line in earnings_lines(own["name"], own)),
        *(
            textwrap.fill(f"{EARNS_MORE}  UNCLEAR. {own['summary']}", 100)
            for own in result["findings"].values()
            if "click_rate" not in best
        ),
        *left_out_lines(data["left_out"]),
    ])  # fmt: skip


def evaluation_page(result: EvaluationSummary) -> str:
    return render_page("evaluation.html", result=result)
