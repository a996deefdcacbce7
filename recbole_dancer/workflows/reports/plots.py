"""Plotly figures for the HTML pages, as plain dicts. Their titles go in the page's text."""

import html
from collections.abc import Sequence
from itertools import cycle
from typing import Any, TypeAlias

from recbole_dancer.evaluation.findings.score_drift import ScoreSeries
from recbole_dancer.evaluation.intervals.estimates import Interval
from recbole_dancer.evaluation.metrics.names import display_name
from recbole_dancer.workflows.reports.svg_charts import COLOURS

Plot: TypeAlias = dict[str, Any]  # A whole figure, with `data` and `layout`.
Trace: TypeAlias = dict[str, Any]  # One line or set of bars in a figure's `data`.


def make_plot(
    traces: list[Trace],
    x_title: str,
    y_title: str,
    x_axis: dict[str, Any] | None = None,
    y_axis: dict[str, Any] | None = None,
) -> Plot:
    """Return a figure of these traces. `x_axis` and `y_axis` hold Plotly's options for them."""
    layout = {
        "xaxis": {"title": {"text": x_title}, **(x_axis or {})},
        "yaxis": {"title": {"text": y_title}, **(y_axis or {})},
    }
    return {"data": traces, "layout": layout}


def plot_over_time(traces: list[Trace], y_title: str) -> Plot:
    """Return a figure of these traces, with dates along it and a legend."""
    layout = {
        "xaxis": {"type": "date"},
        "yaxis": {"title": {"text": y_title, "standoff": 12}, "rangemode": "tozero"},
        "showlegend": True,
        "height": 340,
    }
    return {"data": traces, "layout": layout}


def error_bars(values: Sequence[float], intervals: Sequence[Interval | None]) -> dict[str, Any]:
    """Return a trace's `error_y`. A value without an interval gets a bar of no length."""
    above = []
    below = []
    for value, interval in zip(values, intervals, strict=True):
        low, high = interval or (value, value)
        above.append(high - value)
        below.append(value - low)
    return {"array": above, "arrayminus": below, "thickness": 1}


def escape_label(text: str) -> str:
    """Escape an id or a title, since Plotly draws a subset of HTML in its labels."""
    return html.escape(text, quote=False)


def plot_score_drift(series: ScoreSeries, show_names: bool = True) -> Plot:
    """Plot each recommender's plain score as a solid line, and its reweighted score dashed."""
    traces = []
    for scores, colour in zip(series.get("recommenders", []), cycle(COLOURS)):
        lines = [
            ("plain", "solid", scores["plain"], scores.get("plain_interval")),
            ("reweighted", "dash", scores["reweighted"], scores.get("reweighted_interval")),
        ]
        for weighting, dash, values, intervals in lines:
            trace: Trace = {
                "x": series["dates"],
                "y": values,
                "name": escape_label(f"{scores['name']}, {weighting}" if show_names else weighting),
                "mode": "lines+markers",
                "line": {"color": colour, "dash": dash},
                "marker": {"symbol": "circle" if dash == "solid" else "circle-open"},
            }
            if intervals:
                trace["error_y"] = error_bars(values, intervals)
            traces.append(trace)
    return plot_over_time(traces, display_name(series.get("metric", "")))
