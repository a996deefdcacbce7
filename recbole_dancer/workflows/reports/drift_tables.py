"""The results of `reweight` and `drift`, for the terminal."""

import textwrap
from typing import Final

from tabulate import tabulate

from recbole_dancer.evaluation.metrics.names import display_name
from recbole_dancer.results import (
    CampaignSummary,
    DriftSummary,
    ItemWeights,
    LogSummary,
    ReweightSummary,
)
from recbole_dancer.workflows.reports.formats import figure, left_out_lines, span

QUESTIONS = {
    "drift": "Do plain scores drift away from reweighted ones?",
    "order": "Does the order of the models change?",
}
_LISTED_CAMPAIGNS = 10


def short_date(date: str) -> str:
    """To the minute, from ISO 8601."""
    return date[:16].replace("T", " ")


def reweight_table(result: ReweightSummary) -> str:
    data = result["data"]
    columns: Final = ("reference", "now", "reweighted", "weight")
    rows = [
        [item["item"], *(f"{item[column]:.4g}" for column in columns)]
        for item in result["most_changed"]
    ]
    return "\n".join([
        f"{data['rows']:,} rows, {data['rows_by_reference']:,} of them by {result['reference']}.",
        *_weight_lines(result["weights"]),
        "",
        "The items whose chance of being drawn changed most:",
        tabulate(rows, ["item", *columns], disable_numparse=True),
        *_left_out(data),
    ])  # fmt: skip


def drift_table(result: DriftSummary) -> str:
    rows = [
        [line["name"], kind, *map(figure, values), span(change["interval"])]
        for line in result["recommenders"]
        for kind, values, change in (
            ("plain", line["plain"], line["plain_change"]),
            ("reweighted", line["reweighted"], line["reweighted_change"]),
        )
    ]
    headers = [display_name(result["metric"]), "", *map(short_date, result["dates"])]
    headers = [header.replace(" ", "\n") for header in headers] + ["change,\n95% interval"]
    lines = [tabulate(rows, headers, disable_numparse=True), ""] if rows else []
    if later := result.get("later_dates"):
        lines = [textwrap.fill(later["summary"], 100), "", *lines]
    lines += _weight_lines(result["weights"][-1])
    for key, question in QUESTIONS.items():
        if (finding := result["findings"][key])["applies"]:
            lines += ["", f"{question} {finding['answer'].capitalize()}.", finding["summary"]]
    return "\n".join([*lines, "", _campaign_table(result["campaigns"]), *_left_out(result["data"])])


def _campaign_table(campaigns: list[CampaignSummary]) -> str:
    if not campaigns:
        return "No item shows the burst of a campaign."
    rows = [
        [
            c.get("title", c["item"]),
            short_date(c["start"]),
            short_date(c["end"]),
            c["rows"],
            f"{c['expected']:.1f}",
        ]
        for c in campaigns[:_LISTED_CAMPAIGNS]
    ]
    table = tabulate(rows, ["item", "from", "to", "rows", "expected"], disable_numparse=True)
    return f"Bursts that look like a campaign ({len(rows)} of {len(campaigns):,}):\n{table}"


def _weight_lines(weights: ItemWeights) -> list[str]:
    return [
        f"Item weights take the divergence from {weights['divergence_before']:.3g} to "
        f"{weights['divergence_after']:.3g}; effective sample "
        f"{weights['effective_sample_size']:,.0f} of {weights['pairs']:,} user-item pairs.",
        f"{weights['new_item_share']:.1%} of the pairs are on items newer than the reference. "
        f"Users set aside, who have only those or promoted items: {weights['users_dropped']:,}.",
    ]


def _left_out(data: LogSummary) -> list[str]:
    return left_out_lines(data["left_out"])
