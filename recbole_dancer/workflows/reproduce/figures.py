"""The paper's five figures, as Plotly charts over the age bins."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from recbole_dancer.paper.curves import AgeProfile, Curve, Figures
from recbole_dancer.workflows.reports.plots import Plot, Trace, make_plot

_TRUTH_STYLE = {"color": "#1d2329", "width": 3}
_LOSS_COLOURS = {"naive": "#d55e00", "static": "#009e73", "dancer": "#0072b2"}
_METHODS_OF_FIGURE_5 = ("TMF", "TMF-DANCER")
_HEIGHT_WITH_LONG_LEGEND = 380  # pixels


class Panel(NamedTuple):
    caption: str
    plot: Plot


@dataclass(frozen=True)
class Figure:
    title: str
    panels: list[Panel]


def paper_figures(curves: Figures) -> dict[int, Figure]:
    """Return the figures of the experiments that were run, by their number in the paper."""
    figures = {}
    if "log" in curves:
        whole_log = {"Log": curves["log"]}
        time_split = {"Training": curves["early"], "Test": curves["late"]}
        figures[1] = Figure("Ratings by item age", _count_and_mean_panels(curves, whole_log))
        figures[2] = Figure("The time split", _count_and_mean_panels(curves, time_split))
    if "predicted" in curves:
        figures[4] = Figure("Mean predicted rating on the test set", _prediction_panels(curves))
    if "showcases" in curves:
        figures[3] = Figure("The log and its simulation", _simulation_panels(curves))
        figures[5] = Figure("Two items, averaged over users", _item_panels(curves))
    return figures


def _count_and_mean_panels(curves: Figures, profiles: dict[str, AgeProfile]) -> list[Panel]:
    """Return a panel of the number of ratings by age, and one of their mean."""
    counts = [_bars(name, profile["count"]) for name, profile in profiles.items()]
    means = [_line(name, profile["mean"]) for name, profile in profiles.items()]
    return [
        Panel("How many", _plot_by_age(curves, "Ratings", counts)),
        Panel("How high", _plot_by_age(curves, "Mean rating", means)),
    ]


def _simulation_panels(curves: Figures) -> list[Panel]:
    """Return panels that set the simulated log's ratings by age beside the real log's."""
    profiles = {"Real log": curves["log"], "Simulated log": curves["simulated_log"]}
    shares = []
    means = []
    for name, profile in profiles.items():
        n_ratings = sum(profile["count"])
        shares.append(_bars(name, [count / n_ratings for count in profile["count"]]))
        means.append(_line(name, profile["mean"]))
    means.append(_line("Simulated truth, all cells", curves["true_mean"], _TRUTH_STYLE))
    return [
        Panel("How many", _plot_by_age(curves, "Share of ratings", shares)),
        Panel("How high", _plot_by_age(curves, "Mean rating", means)),
    ]


def _prediction_panels(curves: Figures) -> list[Panel]:
    """Return a panel for MF and one for TMF, with each method's mean prediction by age."""
    panels = []
    for model in ("MF", "TMF"):
        lines = [
            _method_line(curves, method, means)
            for method, means in curves["predicted"].items()
            if curves["methods"][method]["model"] == model
        ]
        if lines:
            truth = _line("Truth", curves["simulated_test"]["mean"], _TRUTH_STYLE)
            plot = _plot_by_age(curves, "Mean rating", [truth, *lines])
            plot["layout"]["height"] = _HEIGHT_WITH_LONG_LEGEND
            panels.append(Panel(model, plot))
    return panels


def _item_panels(curves: Figures) -> list[Panel]:
    """Return two panels for each showcased item: its propensity, and its ratings, by age."""
    panels = []
    for item in curves["showcases"]:
        propensity = _plot_by_age(curves, "Propensity", [_bars("Propensity", item["propensity"])])
        panels.append(Panel(f"{item['title']}: true propensity", propensity))
        lines = [_line("Truth", item["truth"], _TRUTH_STYLE)]
        for method in _METHODS_OF_FIGURE_5:
            if method in item["predicted"]:
                lines.append(_method_line(curves, method, item["predicted"][method]))
        panels.append(Panel(f"{item['title']}: rating", _plot_by_age(curves, "Mean rating", lines)))
    return panels


def _method_line(curves: Figures, method_name: str, values: Curve) -> Trace:
    """Return a line in the colour of the method's loss, dotted if its weights were tuned."""
    method = curves["methods"][method_name]
    dash = "dot" if method["tunes_weights"] else "solid"
    return _line(method_name, values, {"color": _LOSS_COLOURS[method["debias"]], "dash": dash})


def _plot_by_age(curves: Figures, y_title: str, traces: list[Trace]) -> Plot:
    """Return a figure of traces that each have one value for each age bin."""
    traces = [{"x": curves["bins"], **trace} for trace in traces]
    return make_plot(traces, f"Item age in {curves['unit']}s", y_title, x_axis={"type": "category"})


def _bars(name: str, values: Curve) -> Trace:
    return {"type": "bar", "name": name, "y": values}


def _line(name: str, values: Curve, style: dict[str, Any] | None = None) -> Trace:
    return {"mode": "lines+markers", "name": name, "y": values, "line": style or {}}
