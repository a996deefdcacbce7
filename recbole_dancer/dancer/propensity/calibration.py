"""Make estimated propensities mean what they say: of cells given p, a share p is observed."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import isotonic_regression
from typing_extensions import TypedDict

from recbole_dancer.arrays import Floats

_MIN_ONES_PER_STEP = 40
_MAX_STEPS = 200


class CalibrationPoint(TypedDict):
    """A group of cells: their mean propensity, and the share that was observed."""

    predicted: float
    observed: float


@dataclass(frozen=True)
class Scored:
    """A model's propensities for observed cells, and for a uniform sample of unobserved ones."""

    ones: Floats
    zeros: Floats
    stands_for: float  # unobserved cells per sampled one

    def steps(self, most: int) -> tuple[Floats, Floats, Floats]:
        """Inner edges of groups that hold equally many ones; each group's ones; and its cells."""
        n_steps = int(np.clip(len(self.ones) // _MIN_ONES_PER_STEP, 1, most))
        ordered = np.sort(self.ones)
        edges = np.unique(ordered[len(ordered) * np.arange(1, n_steps) // n_steps])
        edges = edges[edges > ordered[0]]
        ones, zeros = (
            np.diff(values.searchsorted(edges), prepend=0, append=len(values)).astype(float)
            for values in (ordered, np.sort(self.zeros))
        )
        return edges, ones, ones + self.stands_for * zeros

    def curve(self, points: int = 10) -> list[CalibrationPoint]:
        """The mean propensity against the share observed, from the rarest cells up."""
        edges, ones, cells = self.steps(points)
        expected = _sums(edges, self.ones)
        expected += self.stands_for * _sums(edges, self.zeros)
        return [
            {"predicted": float(p), "observed": float(o)}
            for p, o in zip(expected / cells, ones / cells, strict=True)
        ]


def calibration(fitted_on: Scored) -> Callable[[Floats], Floats]:
    """Isotonic regression in steps. Each step holds observed cells, so no weight is unbounded."""
    edges, ones, cells = fitted_on.steps(_MAX_STEPS)
    rates = isotonic_regression(ones / cells, weights=cells).x
    return lambda propensity: rates[edges.searchsorted(propensity, "right")]


def _sums(edges: Floats, values: Floats) -> Floats:
    return np.bincount(edges.searchsorted(values, "right"), values, len(edges) + 1).astype(float)
