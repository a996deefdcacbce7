"""The Plotly figures of a comparison's page."""

from recbole_dancer.dancer.losses import Dancer
from recbole_dancer.durations import duration_in_words
from recbole_dancer.evaluation.backtest import BacktestSummary
from recbole_dancer.evaluation.metrics.names import display_name, smaller_is_better
from recbole_dancer.evaluation.replay import ReplaySummary
from recbole_dancer.experiments.weight_summary import WeightSummary
from recbole_dancer.workflows.compare.report.wording import predicts_clicks
from recbole_dancer.workflows.compare.summary import ComparisonSummary
from recbole_dancer.workflows.reports.plots import Plot, Trace, error_bars, escape_label, make_plot
from recbole_dancer.workflows.reports.text import format_minute
from recbole_dancer.workflows.reports.weights import POPULARITY_GROUPS

_CATEGORIES = {"type": "category"}
_PERCENTAGES = {"tickformat": ".0%"}
_WINDOW_STYLES = {"valid": ("validation", "#9cc7e0"), "test": ("test", "#0072b2")}
_FEED_NAMES = {
    "updates": "updated in real time",
    "history": "with the user's history",
    "nothing": "without updates",
}
# A logarithmic axis that spans more than this factor has ticks at powers of ten alone.
_WIDE_RANGE = 30


def rows_by_period(summary: ComparisonSummary) -> Plot:
    """Plot the number of rows in each bin, as observed and under the evaluation weights."""
    return _by_period(summary, "rows", "Rows", style={"type": "bar"})


def mean_by_period(summary: ComparisonSummary) -> Plot:
    """Plot the mean rating in each bin, as observed and under the evaluation weights."""
    y_title = "Click rate" if predicts_clicks(summary) else "Mean rating"
    return _by_period(summary, "mean", y_title, style={"mode": "lines+markers"})


def _by_period(summary: ComparisonSummary, key: str, y_title: str, style: Trace) -> Plot:
    """Plot one figure of `by_period`, such as "rows", beside its corrected form."""
    data = summary["data"]
    traces = [
        {
            "x": data["period_bins"],
            "y": [entry.get(series_key) for entry in summary["by_period"]],
            "name": name,
            **style,
        }
        for name, series_key in {"observed": key, "corrected": f"corrected_{key}"}.items()
    ]
    return make_plot(traces, data["period_title"], y_title, x_axis=_CATEGORIES)


def calibration(weights: WeightSummary) -> Plot:
    """Plot the share of cells that were observed against their predicted propensity."""
    predicted = [point["predicted"] for point in weights["calibration"]]
    observed = [point["observed"] for point in weights["calibration"]]
    diagonal = [min(observed), max(observed)]
    traces: list[Trace] = [
        {"x": predicted, "y": observed, "mode": "markers", "name": weights["model"]},
        {
            "x": diagonal,
            "y": diagonal,
            "mode": "lines",
            "name": "perfect",
            "line": {"color": "#999", "dash": "dot"},
        },
    ]
    is_wide = max(observed) > _WIDE_RANGE * min(observed)
    log_axis = {"type": "log", "tickformat": ".1~r", "dtick": 1 if is_wide else "D2"}
    return make_plot(
        traces, "Propensity", "Share of cells observed", x_axis=log_axis, y_axis=log_axis
    )


def popularity_balance(weights: WeightSummary) -> Plot:
    """Plot how the weights move rows between rare and common items."""
    return _balance(weights, "popularity", POPULARITY_GROUPS, "Fifth of items, by popularity")


def period_balance(summary: ComparisonSummary, weights: WeightSummary) -> Plot:
    """Plot how the weights move rows between the period's bins."""
    data = summary["data"]
    return _balance(weights, data["period"], data["period_bins"], data["period_title"])


def _balance(weights: WeightSummary, grouping: str, groups: list[str], x_title: str) -> Plot:
    """Plot each group's share of the observed rows, of the weighted rows and of all cells."""
    balance = weights["balance"][grouping]
    series = {
        "observed": balance["rows"],
        "weighted": balance["weighted"],
        "target": balance["cells"],
    }
    traces = [
        {"x": groups, "y": shares, "name": name, "type": "bar"} for name, shares in series.items()
    ]
    return make_plot(traces, x_title, "Share", x_axis=_CATEGORIES, y_axis=_PERCENTAGES)


def score_by_weight_power(summary: ComparisonSummary) -> Plot:
    """Plot the best tuning score at each `weight_power`, for each model trained with DANCER."""
    metric = summary["metric"]
    traces = []
    for model in summary["models"]:
        if model["debias"] != Dancer.name:
            continue
        scores_by_power: dict[float, list[float]] = {}
        for trial in model["tuning"]["trials"]:
            if "weight_power" in trial and trial["score"] is not None:
                scores_by_power.setdefault(trial["weight_power"], []).append(trial["score"])
        if not scores_by_power:
            continue
        metric = str(model["tuning"]["metric"])
        best_of = min if smaller_is_better(metric) else max
        powers = sorted(scores_by_power)
        scores = [best_of(scores_by_power[power]) for power in powers]
        name = escape_label(model["model"])
        traces.append({"x": powers, "y": scores, "name": name, "mode": "lines+markers"})
    plot = make_plot(traces, "weight_power", f"{display_name(metric)} in tuning")
    plot["layout"]["showlegend"] = True
    return plot


def lift_by_window(backtest: BacktestSummary) -> Plot:
    """Plot the winner's lift over the best simple baseline, in each window of a backtest."""
    traces = []
    lowest = 0.0
    highest = 0.5
    for part, (name, colour) in _WINDOW_STYLES.items():
        starts = []
        lifts = []
        intervals = []
        for window in backtest["windows"]:
            lift = window["lift_over_rival"]
            if window["part"] == part and lift is not None:
                starts.append(format_minute(window["start"]))
                lifts.append(lift["value"])
                intervals.append(lift["interval"])
                lowest = min(lowest, *(lift["interval"] or [lift["value"]]))
                highest = max(highest, lift["value"])
        traces.append(
            {
                "x": starts,
                "y": lifts,
                "name": name,
                "type": "bar",
                "marker": {"color": colour},
                "error_y": error_bars(lifts, intervals),
            }
        )
    # The upper end of an interval can dwarf the bars, so the bars alone set the top of the axis.
    y_axis = {"tickformat": "+.0%", "range": [lowest - 0.05, 2 * highest]}
    return make_plot(traces, "Start of the window", "Lift", x_axis={"type": "date"}, y_axis=y_axis)


def score_by_time_since_fit(replay: ReplaySummary) -> Plot:
    """Plot the winner's score in each quarter of a replay, with and without live updates."""
    stretches = replay["stretches"]
    traces = [
        {"y": [stretch.get(feed) for stretch in stretches], "name": name, "mode": "lines+markers"}
        for feed, name in _FEED_NAMES.items()
    ]
    x_axis = {
        "tickvals": list(range(len(stretches))),
        "ticktext": [
            f"to<br>{duration_in_words(stretch['seconds_after_fit'])}" for stretch in stretches
        ],
        "tickangle": 0,
        "range": [-0.5, len(stretches) - 0.5],
    }
    y_title = display_name(replay["metric"])
    return make_plot(
        traces, "Time since the fit", y_title, x_axis=x_axis, y_axis={"rangemode": "tozero"}
    )


def feature_group_shares(shares: dict[str, float]) -> Plot:
    """Plot how far each group of features moves the winner's scores, the largest at the top."""
    groups = sorted(shares, key=lambda group: shares[group])
    bars = {
        "y": groups,
        "x": [shares[group] for group in groups],
        "type": "bar",
        "orientation": "h",
    }
    return make_plot([bars], "Share", "", x_axis=_PERCENTAGES, y_axis={"ticksuffix": " "})
