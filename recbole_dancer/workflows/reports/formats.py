"""Figures and notes as every table prints them."""

import textwrap
from collections.abc import Iterable, Mapping
from typing import Any

from recbole_dancer.evaluation.metrics.names import split_metric_name
from recbole_dancer.results import ListDetails

EARNS_MORE = "Would it earn more clicks than the system that made the log?"


def figure(value: float | None) -> str:
    return "" if value is None else f"{value:.4f}"


def span(interval: Any) -> str:
    return f"{figure(interval[0])} to {figure(interval[1])}" if interval else ""


def legend_lines(metrics: Iterable[str]) -> list[str]:
    is_weighted = any("IPS" in split_metric_name(metric)[0] for metric in metrics)
    return [
        "In a metric with IPS in its name, a row counts for more the less likely it was to be in "
        "the log."
    ] * is_weighted


def left_out_lines(left_out: Mapping[str, int]) -> list[str]:
    labels = {"repeated_in_period": "Merged with a later row of their pair"}
    return [
        f"{labels.get(why, 'Left out')} ({why}): {n:,} row{'s' * (n > 1)}."
        for why, n in left_out.items()
    ]


def earnings_lines(name: str, details: ListDetails) -> list[str]:
    if "click_rate" not in details:
        return []
    finding = details["click_rate"]["earns_more"]
    question = (
        f"Would {name} earn more than the system that made the log?  {finding['answer'].upper()}"
    )
    return [question, textwrap.indent(textwrap.fill(finding["summary"], 96), "    ")]
