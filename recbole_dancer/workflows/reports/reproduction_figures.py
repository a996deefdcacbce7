"""The paper's five figures, as Plotly charts over the age bins."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from recbole_dancer.results import AgeProfile, Curve, Figures
from recbole_dancer.workflows.reports.page import Plot

_TRUTH = {"color": "#1d2329", "width": 3}
_WEIGHTING_COLOURS = {"naive": "#d55e00", "static": "#009e73", "dancer": "#0072b2"}
_SHOWCASED = ("TMF", "TMF-DANCER")


@dataclass(frozen=True)
class Figure:
    title: str
    panels: list[tuple[str, Plot]]  # each with its caption


def figures_of(curves: Figures) -> dict[int, Figure]:
    """Those of the experiments that ran."""
    draw, figures = _Charts(curves), {}
    if "log" in curves:
        whole, parts = {"Log": curves["log"]}, {"Training": curves["early"], "Test": curves["late"]}
        figures[1] = Figure("Ratings by item age", list(draw.counts_and_means(whole)))
        figures[2] = Figure("The time split", list(draw.counts_and_means(parts)))
    if "predicted" in curves:
        figures[4] = Figure("Mean predicted rating on the test set", list(draw.predictions()))
    if "showcases" in curves:
        figures[3] = Figure("The log and its simulation", list(draw.simulation()))
        figures[5] = Figure("Two items, averaged over users", list(draw.showcases()))
    return figures


class _Charts:
    def __init__(self, curves: Figures) -> None:
        self._curves = curves

    def counts_and_means(self, own: dict[str, AgeProfile]) -> Iterator[tuple[str, Plot]]:
        yield "How many", self._plot("Ratings", [_bars(n, p["count"]) for n, p in own.items()])
        yield "How high", self._plot("Mean rating", [_line(n, p["mean"]) for n, p in own.items()])

    def simulation(self) -> Iterator[tuple[str, Plot]]:
        logs = {"Real log": self._curves["log"], "Simulated log": self._curves["simulated_log"]}
        shares = [
            _bars(name, [count / sum(own["count"]) for count in own["count"]])
            for name, own in logs.items()
        ]
        yield "How many", self._plot("Share of ratings", shares)
        means = [_line(name, own["mean"]) for name, own in logs.items()]
        truth = _line("Simulated truth, all cells", self._curves["true_mean"], **_TRUTH)
        yield "How high", self._plot("Mean rating", [*means, truth])

    def predictions(self) -> Iterator[tuple[str, Plot]]:
        predicted = self._curves["predicted"]
        for model in ("MF", "TMF"):
            lines = [
                self._method_line(name, means)
                for name, means in predicted.items()
                if self._curves["methods"][name]["model"] == model
            ]
            if lines:
                truth = _line("Truth", self._curves["simulated_test"]["mean"], **_TRUTH)
                yield model, self._plot("Mean rating", [truth, *lines], height=380)

    def showcases(self) -> Iterator[tuple[str, Plot]]:
        for item in self._curves["showcases"]:
            bars = [_bars("Propensity", item["propensity"])]
            yield f"{item['title']}: true propensity", self._plot("Propensity", bars)
            lines = [
                self._method_line(n, item["predicted"][n])
                for n in _SHOWCASED
                if n in item["predicted"]
            ]
            truth = _line("Truth", item["truth"], **_TRUTH)
            yield f"{item['title']}: rating", self._plot("Mean rating", [truth, *lines])

    def _method_line(self, name: str, values: Curve) -> Plot:
        """A colour for each loss, dotted where the weights were tuned."""
        method = self._curves["methods"][name]
        dash = "dot" if method["tunes_weights"] else "solid"
        return _line(name, values, color=_WEIGHTING_COLOURS[method["debias"]], dash=dash)

    def _plot(self, y_title: str, traces: list[Plot], **layout: Any) -> Plot:
        x_title = f"Item age in {self._curves['unit']}s"
        return {
            "data": [{"x": self._curves["bins"], **trace} for trace in traces],
            "layout": {
                "xaxis": {"type": "category", "title": {"text": x_title}},
                "yaxis": {"title": {"text": y_title}},
                **layout,
            },
        }


def _bars(name: str, values: Curve) -> Plot:
    return {"type": "bar", "name": name, "y": values}


def _line(name: str, values: Curve, **style: Any) -> Plot:
    return {"type": "scatter", "mode": "lines+markers", "name": name, "y": values, "line": style}
