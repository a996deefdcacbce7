"""Make estimated propensities mean what they say: of cells given p, a share p is observed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.optimize import isotonic_regression
from typing_extensions import TypedDict

from recbole_dancer.arrays import Floats

Calibrator: TypeAlias = Callable[[Floats], Floats]

_MIN_OBSERVED_PER_BIN = 40
_MAX_BINS = 200
_CURVE_POINTS = 10


class CalibrationPoint(TypedDict):
    """A group of cells: their mean propensity, and the share that was observed."""

    predicted: float
    observed: float


class _Histogram(NamedTuple):
    inner_edges: Floats
    n_observed: Floats
    n_cells: Floats  # observed or not


@dataclass(frozen=True)
class CellEstimates:
    """A model's propensities for the observed cells, and for a uniform sample of the others."""

    observed: Floats
    unobserved: Floats
    cells_per_sample: float  # how many unobserved cells each sampled one stands for


def fit_calibrator(estimates: CellEstimates) -> Calibrator:
    """Return a function from raw to calibrated propensities, by isotonic regression over bins.

    Each bin holds observed cells, so no calibrated propensity is 0 and no weight is unbounded.
    """
    edges, n_observed, n_cells = _histogram(estimates, _MAX_BINS)
    rates = isotonic_regression(n_observed / n_cells, weights=n_cells).x
    return lambda propensity: rates[edges.searchsorted(propensity, "right")]


def calibration_curve(estimates: CellEstimates) -> list[CalibrationPoint]:
    """Return the mean propensity and the share observed in bins of cells, from the rarest up."""
    edges, n_observed, n_cells = _histogram(estimates, _CURVE_POINTS)
    n_expected = _sum_by_bin(estimates.observed, edges)
    n_expected += estimates.cells_per_sample * _sum_by_bin(estimates.unobserved, edges)
    return [
        {"predicted": float(predicted), "observed": float(observed)}
        for predicted, observed in zip(n_expected / n_cells, n_observed / n_cells, strict=True)
    ]


def _histogram(estimates: CellEstimates, max_bins: int) -> _Histogram:
    """Bin the cells by propensity, with about equally many observed cells in each bin."""
    observed = np.sort(estimates.observed)
    n_bins = int(np.clip(len(observed) // _MIN_OBSERVED_PER_BIN, 1, max_bins))
    edges = np.unique(observed[len(observed) * np.arange(1, n_bins) // n_bins])
    edges = edges[edges > observed[0]]  # or the first bin would hold no observed cell
    n_observed = _count_by_bin(observed, edges)
    n_sampled = _count_by_bin(np.sort(estimates.unobserved), edges)
    return _Histogram(edges, n_observed, n_observed + estimates.cells_per_sample * n_sampled)


def _count_by_bin(sorted_values: Floats, inner_edges: Floats) -> Floats:
    n_below_edge = sorted_values.searchsorted(inner_edges)
    return np.diff(n_below_edge, prepend=0, append=len(sorted_values)).astype(float)


def _sum_by_bin(values: Floats, inner_edges: Floats) -> Floats:
    bin_of_value = inner_edges.searchsorted(values, "right")
    return np.bincount(bin_of_value, weights=values, minlength=len(inner_edges) + 1).astype(float)
