"""Scores and item probabilities over time, as Plotly figures."""

from itertools import cycle
from typing import Any

from recbole_dancer.evaluation.metrics.names import display_name
from recbole_dancer.results import ItemCurves, ScoreSeries
from recbole_dancer.workflows.reports.page import Plot, chart_text

# The page's colours, named here because two lines share each one.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")


def drift_chart(series: ScoreSeries, named: bool = True) -> Plot:
    """One colour per recommender: its plain score solid, and its reweighted score dashed."""
    traces = []
    for line, colour in zip(series.get("recommenders", []), cycle(_COLOURS)):
        for kind, dash, values, intervals in (
            ("plain", "solid", line["plain"], line.get("plain_interval")),
            ("reweighted", "dash", line["reweighted"], line.get("reweighted_interval")),
        ):
            label = f"{line['name']}, {kind}" if named else kind
            traces.append(_line(series["dates"], values, label, colour, dash))
            if intervals:
                traces[-1]["error_y"] = _error_bars(values, intervals)
    return _over_time(traces, display_name(series.get("metric", "")))


def item_chart(items: ItemCurves, titles: dict[str, str]) -> Plot:
    """Draw each item's chance of being the isolated one."""
    traces = [
        _line(items["dates"], values, titles.get(item, item)[:40], colour, "solid")
        | {"mode": "lines"}
        for (item, values), colour in zip(items["probability"].items(), cycle(_COLOURS))
    ]
    return _over_time(traces, "Chance of being drawn")


def _line(dates: list[str], values: Any, name: str, colour: str, dash: str) -> Plot:
    return {
        "x": dates,
        "y": values,
        "name": chart_text(name),
        "mode": "lines+markers",
        "line": {"color": colour, "dash": dash},
        "marker": {"symbol": "circle" if dash == "solid" else "circle-open"},
    }


def _error_bars(values: list[float], intervals: list[Any]) -> Plot:
    ends = [
        (value, *(ends or (value, value))) for value, ends in zip(values, intervals, strict=True)
    ]
    return {
        "array": [high - value for value, _, high in ends],
        "arrayminus": [value - low for value, low, _ in ends],
        "thickness": 1,
    }


def _over_time(traces: list[Plot], title: str) -> Plot:
    values = {"title": {"text": title, "standoff": 12}, "rangemode": "tozero"}
    axes = {"xaxis": {"type": "date"}, "yaxis": values}
    return {"data": traces, "layout": {**axes, "showlegend": True, "height": 340}}
