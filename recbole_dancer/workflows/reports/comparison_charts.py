"""The figures of a comparison's page, as Plotly dicts."""

from typing import Any

import numpy as np

from recbole_dancer.dancer.losses import Dancer, loss_named
from recbole_dancer.durations import duration_in_words
from recbole_dancer.evaluation.metrics.names import display_name, smaller_is_better
from recbole_dancer.results import BacktestSummary, ComparisonSummary, ReplaySummary, WeightSummary
from recbole_dancer.workflows.reports.page import Plot


def _plot(
    traces: list[Plot], x: str, y: str, x_axis: Plot | None = None, y_axis: Plot | None = None
) -> Plot:
    axes = {
        "xaxis": {"title": {"text": x}, **(x_axis or {})},
        "yaxis": {"title": {"text": y}, **(y_axis or {})},
    }
    return {"data": traces, "layout": axes}


def by_age(result: ComparisonSummary, kind: str) -> Plot:
    """`kind` is "rows" or "mean"."""
    table = result["by_age"]
    style = {"type": "bar"} if kind == "rows" else {"mode": "lines+markers"}
    traces = [
        {
            "x": [line["age"] for line in table],
            "y": [line.get(key) for line in table],
            "name": name,
            **style,
        }
        for name, key in (("observed", kind), ("corrected", f"corrected_{kind}"))
    ]
    mean = "Click rate" if "userauc" in result["test"] else "Mean rating"
    label = "Rows" if kind == "rows" else mean
    return _plot(traces, f"Item age ({result['data']['age_unit']}s)", label, {"type": "category"})


def calibration(weights: WeightSummary) -> Plot:
    predicted, observed = (
        [point[key] for point in weights["calibration"]] for key in ("predicted", "observed")
    )
    ends = [min(observed), max(observed)]
    traces: list[Plot] = [
        {"x": predicted, "y": observed, "mode": "markers", "name": weights["model"]},
        {
            "x": ends,
            "y": ends,
            "mode": "lines",
            "name": "perfect",
            "line": {"color": "#999", "dash": "dot"},
        },
    ]
    logarithmic = {
        "type": "log",
        "tickformat": ".1~r",
        "dtick": 1 if ends[1] > 30 * ends[0] else "D2",
    }
    return _plot(traces, "Propensity", "Share of cells observed", logarithmic, logarithmic)


def balance(result: ComparisonSummary, weights: WeightSummary, of: str) -> Plot:
    shares = weights["balance"][of]
    groups, label = ["rarest", "2", "3", "4", "commonest"], "Fifth of items, by popularity"
    if of == "age":
        groups = [line["age"] for line in result["by_age"]]
        label = f"Item age ({result['data']['age_unit']}s)"
    series = {"rows": "observed", "weighted": "weighted", "cells": "target"}
    traces = [
        {"x": groups, "y": shares.get(key), "name": name, "type": "bar"}
        for key, name in series.items()
    ]
    return _plot(traces, label, "Share", {"type": "category"}, {"tickformat": ".0%"})


def by_power(result: ComparisonSummary) -> Plot:
    """The best tuning score at each power, for each model trained with DANCER."""
    traces, metric = [], result["metric"]
    for model in result["models"]:
        tuning = model["tuning"]
        tried = [t for t in tuning["trials"] if "weight_power" in t and t["score"] is not None]
        if loss_named(model["debias"]) is Dancer and tried:
            metric = str(tuning["metric"])
            powers = sorted({trial["weight_power"] for trial in tried})
            best = min if smaller_is_better(metric) else max
            scores = [best(t["score"] for t in tried if t["weight_power"] == p) for p in powers]
            traces.append(
                {"x": powers, "y": scores, "name": model["model"], "mode": "lines+markers"}
            )
    plot = _plot(traces, "weight_power", f"{display_name(metric)} in tuning")
    plot["layout"]["showlegend"] = True
    return plot


def lift_by_window(backtest: BacktestSummary) -> Plot:
    traces: list[Plot] = []
    lowest = 0.0
    for part, name in (("valid", "validation"), ("test", "test")):
        own = [(w["start"], w["lift_over_rival"]) for w in backtest["windows"] if w["part"] == part]
        lifts = {start[:16].replace("T", " "): lift for start, lift in own if lift}
        values = np.array([lift["value"] for lift in lifts.values()])
        ends = np.reshape(
            [each["interval"] or [each["value"]] * 2 for each in lifts.values()], (-1, 2)
        )
        lowest = ends.min(initial=lowest)
        error = {"array": ends[:, 1] - values, "arrayminus": values - ends[:, 0], "thickness": 1}
        traces.append({"x": [*lifts], "y": values, "name": name, "type": "bar", "error_y": error})
    traces[0]["marker"], traces[1]["marker"] = {"color": "#9cc7e0"}, {"color": "#0072b2"}
    highest = max((value for trace in traces for value in trace["y"]), default=0)
    # The upper end of an interval can dwarf the bars.
    axis = {"tickformat": "+.0%", "range": [lowest - 0.05, 2 * max(highest, 0.5)]}
    return _plot(traces, "Start of the window", "Lift", {"type": "date"}, axis)


def by_feed(replay: ReplaySummary) -> Plot:
    names = {
        "updates": "updated live",
        "history": "with the user's history",
        "nothing": "as fitted",
    }
    stretches: list[Any] = replay["stretches"]
    ends = [f"to<br>{duration_in_words(own['seconds_after_fit'])}" for own in stretches]
    traces: list[Plot] = [
        {"y": [own[feed] for own in stretches], "name": name, "mode": "lines+markers"}
        for feed, name in names.items()
    ]
    ticks = {
        "tickvals": [*range(len(ends))],
        "ticktext": ends,
        "tickangle": 0,
        "range": [-0.5, len(ends) - 0.5],
    }
    metric = display_name(replay["metric"])
    return _plot(traces, "Time since the fit", metric, ticks, {"rangemode": "tozero"})


def drivers(shares: dict[str, float]) -> Plot:
    names = sorted(shares, key=shares.__getitem__)
    bars = {"y": names, "x": [shares[name] for name in names], "type": "bar", "orientation": "h"}
    return _plot([bars], "Share", "", {"tickformat": ".0%"}, {"ticksuffix": " "})
