"""The paper's five figures, as Plotly charts over the age bins."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

Plot = dict[str, Any]

_TRUTH = {"color": "#1d2329", "width": 3}
_WEIGHTING_COLOURS = {"": "#d55e00", "StaticIPS": "#009e73", "DANCER": "#0072b2"}
_SHOWCASED = ("TMF", "TMF-DANCER")


@dataclass(frozen=True)
class Figure:
    title: str
    panels: list[tuple[str, Plot]]  # each with its caption


def figures_of(curves: dict[str, Any]) -> dict[int, Figure]:
    """Figures 3 to 5 need the simulation, so they are there only if it ran."""
    draw = _Charts(curves)
    figures = {
        1: Figure("Ratings by item age", list(draw.counts_and_means({"Log": "log"}))),
        2: Figure(
            "The time split",
            list(draw.counts_and_means({"Training": "early", "Test": "late"})),
        ),
    }
    if "predicted" in curves:
        figures[3] = Figure("The log and its simulation", list(draw.simulation()))
        figures[4] = Figure("Mean predicted rating on the test set", list(draw.predictions()))
        figures[5] = Figure("Two items, averaged over users", list(draw.showcases()))
    return figures


class _Charts:
    def __init__(self, curves: dict[str, Any]) -> None:
        self._curves = curves

    def counts_and_means(self, logs: dict[str, str]) -> Iterator[tuple[str, Plot]]:
        own = {name: self._curves[key] for name, key in logs.items()}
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
                _method_line(name, means)
                for name, means in predicted.items()
                if name.partition("-")[0] == model
            ]
            if lines:
                truth = _line("Truth", self._curves["simulated_test"]["mean"], **_TRUTH)
                yield model, self._plot("Mean rating", [truth, *lines], height=380)

    def showcases(self) -> Iterator[tuple[str, Plot]]:
        for item in self._curves["showcases"]:
            bars = [_bars("Propensity", item["propensity"])]
            yield f"{item['title']}: true propensity", self._plot("Propensity", bars)
            lines = [
                _method_line(n, item["predicted"][n]) for n in _SHOWCASED if n in item["predicted"]
            ]
            truth = _line("Truth", item["truth"], **_TRUTH)
            yield f"{item['title']}: rating", self._plot("Mean rating", [truth, *lines])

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


def _bars(name: str, values: list[float]) -> Plot:
    return {"type": "bar", "name": name, "y": values}


def _line(name: str, values: list[float], **style: Any) -> Plot:
    return {"type": "scatter", "mode": "lines+markers", "name": name, "y": values, "line": style}


def _method_line(name: str, values: list[float]) -> Plot:
    """A colour for each kind of weight, dotted where the weights were tuned."""
    method, _, variant = name.partition(" ")
    colour = _WEIGHTING_COLOURS[method.partition("-")[2]]
    return _line(name, values, color=colour, dash="dot" if variant else "solid")
