"""Propensities from counts alone. None of them depends on the user."""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import gammaln

from recbole_dancer.arrays import Floats
from recbole_dancer.propensity.observations import Observations, Predictor

# The axes of the (items, periods) table that each of the paper's models pools over.
_POOLED = {"Constant": (0, 1), "Pop": (1,), "TG-Pop": (0,), "T-Pop": ()}
MODELS = (*_POOLED, "SmoothPop")


def fit_popularity(name: str, observations: Observations) -> Predictor:
    """Observed cells over all cells, per group: the likelihood's maximum (Sections 7.1, 9.1)."""
    _, n_items, n_periods = observations.grid.shape
    seen = observations.cells.take(observations.is_visible(observations.hashes))
    flat = seen.item.astype(np.int64) * n_periods + seen.period
    ones = np.bincount(flat, minlength=n_items * n_periods).reshape(n_items, n_periods)
    cells = observations.grid.cells_per_item_period * observations.visible_share
    if name == "SmoothPop":
        rates = _smoothed(ones.astype(np.float64), cells)
    else:
        axes = _POOLED[name]
        rates = _ratio(ones.sum(axes, keepdims=True), cells.sum(axes, keepdims=True))
    table = np.broadcast_to(np.minimum(rates, 1), cells.shape)
    return lambda cells: table[cells.item, cells.period]


def _smoothed(ones: Floats, cells: Floats) -> Floats:
    """T-Pop shrunk toward (item's level) x (age's level), and an item's level toward all items'."""
    overall = ones.sum() / cells.sum()
    item = np.ones((len(ones), 1))
    for _ in range(3):
        age = _ratio(ones.sum(0) + 0.5, (cells * item).sum(0) + 0.5 / max(overall, 1e-12))
        item = _shrunk_ratio(ones.sum(1), cells @ age)[:, None]
    return item * age * _shrunk_ratio(ones, cells * item * age)


def _shrunk_ratio(count: Floats, expected: Floats) -> Floats:
    """The posterior mean of count / expected, under a Gamma prior fitted by marginal likelihood."""
    possible = np.flatnonzero(expected)
    possible = possible[:: len(possible) // 50_000 + 1]  # plenty for one parameter
    n, mean = count.ravel()[possible], expected.ravel()[possible]

    def cost(log_shape: float) -> float:
        k = np.exp(log_shape)
        return -np.sum(gammaln(n + k) - gammaln(k) + k * log_shape - (n + k) * np.log(mean + k))

    shape = np.exp(minimize_scalar(cost, bounds=(-2, 7), options={"xatol": 0.05}).x)
    return (count + shape) / (expected + shape)


def _ratio(top: Floats, bottom: Floats) -> Floats:
    return np.divide(top, bottom, out=np.zeros(np.shape(bottom)), where=bottom > 0)
