"""Small static charts, as SVG, for notebooks.

The HTML pages draw with Plotly, but its script would add 4 MB to every output of a notebook, and
JupyterLab runs no script in a notebook that it does not trust yet.
"""

import html
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

# Okabe and Ito's colours, which readers with colour blindness can tell apart. See also charts.js.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
_INK = "#1d2329"
_GRID_COLOUR = "#e8ebee"
_PALE_BLUE = "#9cc7e0"

# All lengths are in pixels.
_WIDTH = 680
_ROW_HEIGHT = 22  # of a bar, a line of the legend, or the labels of an axis
_PLOT_TOP = 32  # below the title
_LABEL_WIDTH = 230  # for the bars' names, or for the legend
_MARGIN = 60  # for the figures along an axis
_LINE_PLOT_HEIGHT = 220
_BASELINE_SHIFT = 4  # which centres a line of text on a height

_MAX_LABEL_LENGTH = 32
_MAX_BARS = 30
_MAX_LINES = 2 * len(COLOURS)
_MAX_X_LABELS = 5
_MAX_TICK_STEPS = 5


class Chart(Protocol):
    """A chart that a notebook can show as an image."""

    @property
    def title(self) -> str: ...

    def to_svg(self) -> str: ...


class Bar(NamedTuple):
    label: str
    value: float | None
    interval: Sequence[float] | None = None
    is_highlighted: bool = False


class Line(NamedTuple):
    label: str
    values: Sequence[float | None]
    colour_index: int
    is_dashed: bool = False


@dataclass(frozen=True)
class BarChart:
    """Horizontal bars from zero, with a whisker for each interval. Only the first 30 are drawn."""

    title: str
    bars: Sequence[Bar]

    def to_svg(self) -> str:
        """Draw the chart as an SVG document."""
        bars = self.bars[:_MAX_BARS]
        figures = [figure for bar in bars for figure in (bar.value, *(bar.interval or ()))]
        axis = _Axis.covering(figures, start=_LABEL_WIDTH, end=_WIDTH - _MARGIN / 2)
        bottom = _PLOT_TOP + _ROW_HEIGHT * len(bars)

        elements = []
        for tick in axis.ticks:
            x = axis.position(tick)
            elements.append(_segment(x, _PLOT_TOP, x, bottom, _GRID_COLOUR))
            elements.append(_text(x, bottom + _ROW_HEIGHT / 2, f"{tick:g}", anchor="middle"))
        for row, bar in enumerate(bars):
            y = _PLOT_TOP + _ROW_HEIGHT * (row + 0.5)
            elements.append(_text(_LABEL_WIDTH - 8, y, _shortened(bar.label), anchor="end"))
            if bar.value is not None:
                colour = COLOURS[0] if bar.is_highlighted else _PALE_BLUE
                tip = axis.position(bar.value)
                elements.append(_segment(axis.position(0), y, tip, y, colour, width=14))
            if bar.interval and None not in bar.interval:
                low, high = map(axis.position, bar.interval)
                elements.append(_segment(low, y, high, y, _INK, width=1.5))
        return _document(self.title, elements, height=bottom + _ROW_HEIGHT)


@dataclass(frozen=True)
class LineChart:
    """Lines over labelled points. Only the first 14 are drawn."""

    title: str
    x_labels: Sequence[str]
    lines: Sequence[Line]
    x_values: Sequence[float] | None = None  # By default, the points are evenly spaced.

    def to_svg(self) -> str:
        """Draw the chart as an SVG document."""
        lines = self.lines[:_MAX_LINES]
        right = _WIDTH - _LABEL_WIDTH
        bottom = _PLOT_TOP + max(_LINE_PLOT_HEIGHT, _ROW_HEIGHT * len(lines))
        figures = [value for line in lines for value in line.values]
        axis = _Axis.covering(figures, start=bottom, end=_PLOT_TOP)
        x_positions = self._x_positions(_MARGIN, right)

        elements = []
        for tick in axis.ticks:
            y = axis.position(tick)
            elements.append(_segment(_MARGIN, y, right, y, _GRID_COLOUR))
            elements.append(_text(_MARGIN - 8, y, f"{tick:g}", anchor="end"))

        label_spacing = (right - _MARGIN) / _MAX_X_LABELS
        last_labelled = -math.inf
        for x, label in zip(x_positions, self.x_labels, strict=True):
            if x - last_labelled >= label_spacing:
                elements.append(_text(x, bottom + _ROW_HEIGHT * 0.7, label, anchor="middle"))
                last_labelled = x

        for row, line in enumerate(lines):
            points = [
                (x, axis.position(value))
                for x, value in zip(x_positions, line.values, strict=True)
                if value is not None
            ]
            legend_y = _PLOT_TOP + _ROW_HEIGHT * (row + 0.5)
            elements.append(_polyline(points, line))
            elements.append(_polyline([(right + 12, legend_y), (right + 34, legend_y)], line))
            elements.append(_text(right + 40, legend_y, _shortened(line.label)))
        return _document(self.title, elements, height=bottom + _ROW_HEIGHT * 1.5)

    def _x_positions(self, left: float, right: float) -> list[float]:
        """Return where each point lies between the plot's left and right edges."""
        values = self.x_values or range(len(self.x_labels))
        extent = max(values) - min(values) or 1
        return [left + (right - left) * (value - min(values)) / extent for value in values]


@dataclass(frozen=True)
class _Axis:
    """A linear scale, which puts its first tick at the pixel `start` and its last at `end`."""

    ticks: list[float]
    start: float
    end: float

    @classmethod
    def covering(cls, figures: Sequence[float | None], start: float, end: float) -> "_Axis":
        """Return an axis with ticks at round numbers, which covers zero and all the figures."""
        known = [0, *(figure for figure in figures if figure is not None)]
        low = min(known)
        high = max(known) if any(known) else 1
        least_step = (high - low) / _MAX_TICK_STEPS
        magnitude = 10 ** math.floor(math.log10(least_step))
        step = next(m * magnitude for m in (1, 2, 5, 10) if m * magnitude >= least_step)
        multiples = range(math.floor(low / step), math.ceil(high / step) + 1)
        return cls([multiple * step for multiple in multiples], start, end)

    def position(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return self.start + share * (self.end - self.start)


def _document(title: str, elements: list[str], height: float) -> str:
    """Wrap elements in an SVG document. Its white background keeps it legible in a dark theme."""
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height:.0f}" '
        f'viewBox="0 0 {_WIDTH} {height:.0f}" font-family="system-ui, sans-serif" font-size="12" '
        f'fill="{_INK}"><rect width="100%" height="100%" fill="white"/>'
        f'<g font-weight="bold">{_text(8, _PLOT_TOP / 2, title)}</g>{"".join(elements)}</svg>'
    )


def _segment(x1: float, y1: float, x2: float, y2: float, colour: str, width: float = 1) -> str:
    return (
        f'<line x1="{x1:.1f}" y1="{y1:.1f}" x2="{x2:.1f}" y2="{y2:.1f}" stroke="{colour}" '
        f'stroke-width="{width}"/>'
    )


def _polyline(points: list[tuple[float, float]], style: Line) -> str:
    coordinates = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    colour = COLOURS[style.colour_index % len(COLOURS)]
    dashes = "5 4" if style.is_dashed else "none"
    return (
        f'<polyline points="{coordinates}" fill="none" stroke="{colour}" stroke-width="2" '
        f'stroke-dasharray="{dashes}"/>'
    )


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    """Return a line of text that is centred on the height `y`."""
    # XML has no way to write a control character, and one would spoil the whole image.
    printable = "".join(character if character.isprintable() else " " for character in text)
    return (
        f'<text x="{x:.1f}" y="{y + _BASELINE_SHIFT:.1f}" text-anchor="{anchor}">'
        f"{html.escape(printable)}</text>"
    )


def _shortened(label: str) -> str:
    if len(label) <= _MAX_LABEL_LENGTH:
        return label
    return label[: _MAX_LABEL_LENGTH - 1] + "\N{HORIZONTAL ELLIPSIS}"
