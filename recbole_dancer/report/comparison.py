"""A comparison for the terminal, and as a page."""

import shlex
import textwrap

from tabulate import tabulate

from recbole_dancer.files.output import as_yaml
from recbole_dancer.metrics.names import display_name, parts
from recbole_dancer.report import comparison_charts
from recbole_dancer.report.drift_charts import drift_chart
from recbole_dancer.report.page import render_page
from recbole_dancer.report.run_table import figure, span
from recbole_dancer.results import ComparisonSummary

QUESTIONS = {
    "selection_depends_on_age": "Does an item's age change how often it is chosen?",
    "ratings_depend_on_age": "Does an item's age change how it is rated?",
    "debiasing_helps": "Does debiasing help?",
    "scores_drift": "Do offline scores drift over time?",
}
_WIDTH = 100


def plain_metric(result: ComparisonSummary) -> str | None:
    """The unweighted twin of the headline metric, where there is one to show."""
    twin = result["metric"].removeprefix(parts(result["metric"])[0].lower())
    return twin if twin != result["metric"] and twin in result["test"] else None


def comparison_text(result: ComparisonSummary) -> str:
    metric, twin, lines = result["metric"], plain_metric(result), []
    for name, finding in result["findings"].items():
        lines.append(f"{QUESTIONS[name]}  {finding['answer'].upper()}")
        lines.append(textwrap.indent(textwrap.fill(finding["summary"], _WIDTH - 4), "    "))
    columns = {
        "model": lambda m: m["name"],
        "valid": lambda m: figure(m["valid"][metric]),
        "test": lambda m: figure(m["test"][metric]),
        "95% interval": lambda m: span(m["intervals"]["test"].get(metric)),
    }
    if twin:
        columns[f"plain {display_name(twin)}"] = lambda m: figure(m["test"][twin])
    if any(model["random_split"] for model in result["models"]):
        columns["random split"] = lambda m: figure(m["random_split"].get(metric))
    rows = [[cell(model) for cell in columns.values()] for model in result["models"]]
    data, winner = result["data"], result["winner"]
    lines += [
        "",
        f"{display_name(metric)} on a {data['split']} split: {data['test_rows']:,} test rows, "
        f"{result['weights']['effective_sample_size']:,.0f} effective.",
        tabulate(rows, list(columns), disable_numparse=True),
        *(f"{failed['name']} failed: {failed['error']}" for failed in result["failed"]),
        *(f"Left out ({reason}): {count:,} rows." for reason, count in data["left_out"].items()),
        "",
        textwrap.fill(
            f"{winner['summary']} It is saved, refitted on {winner['refit_rows']:,} rows.", _WIDTH
        ),
    ]
    return "\n".join(lines)


def comparison_page(result: ComparisonSummary) -> str:
    repeat = result["repeat"]
    command = ["recbole-dancer", "compare", *repeat["arguments"], "--config_files", "compare.yaml"]
    return render_page(
        "comparison.html",
        result=result,
        questions=QUESTIONS,
        twin=plain_metric(result),
        charts=comparison_charts,
        drift_chart=drift_chart,
        command=shlex.join(command),
        config=as_yaml(repeat["config"]),
        winner_config=as_yaml(result["winner"]["settings"]),
    )
