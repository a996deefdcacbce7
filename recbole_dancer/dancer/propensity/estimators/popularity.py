"""Propensities from counts alone. None of them depends on the user."""

from typing import ClassVar

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import gammaln

from recbole_dancer.arrays import Floats
from recbole_dancer.dancer.propensity.estimator import ESTIMATORS, PropensityEstimator
from recbole_dancer.dancer.propensity.grid import Cells
from recbole_dancer.dancer.propensity.observations import Observations


class _Counts(PropensityEstimator):
    pooled: ClassVar[tuple[int, ...]]  # axes of the (items, periods) table

    def fit(self, observations: Observations) -> None:
        seen, cells = observations.observed, observations.cell_counts
        flat = seen.item.astype(np.int64) * cells.shape[1] + seen.period
        ones = np.bincount(flat, minlength=cells.size).reshape(cells.shape)
        self._table = np.broadcast_to(np.minimum(self.rates(ones, cells), 1), cells.shape)

    def predict(self, cells: Cells) -> Floats:
        return self._table[cells.item, cells.period]

    def rates(self, ones: Floats, cells: Floats) -> Floats:
        """Observed cells over all, per group: the likelihood's maximum (Sections 7.1, 9.1)."""
        return _ratio(ones.sum(self.pooled, keepdims=True), cells.sum(self.pooled, keepdims=True))


@ESTIMATORS.add
class Constant(_Counts):
    pooled, is_static = (0, 1), True


@ESTIMATORS.add
class Pop(_Counts):
    pooled, is_static = (1,), True


@ESTIMATORS.add
class TPop(_Counts):
    name, pooled = "T-Pop", ()


@ESTIMATORS.add
class TGPop(_Counts):
    name, pooled = "TG-Pop", (0,)


@ESTIMATORS.add
class SmoothPop(_Counts):
    """T-Pop shrunk toward (item's level) x (age's level), and an item's level toward all items'."""

    def rates(self, ones: Floats, cells: Floats) -> Floats:
        overall = ones.sum() / cells.sum()
        item = np.ones((len(ones), 1))
        for _ in range(3):
            age = _ratio(ones.sum(0) + 0.5, (cells * item).sum(0) + 0.5 / max(overall, 1e-12))
            item = _shrunk_ratio(ones.sum(1), cells @ age)[:, None]
        return item * age * _shrunk_ratio(ones, cells * item * age)


def _shrunk_ratio(count: Floats, expected: Floats) -> Floats:
    """The posterior mean of count / expected, under a Gamma prior fitted by marginal likelihood."""
    possible = np.flatnonzero(expected)
    if step := len(possible) // 50_000:  # plenty for one parameter
        order = np.lexsort([own.ravel()[possible].astype(np.float32) for own in (expected, count)])
        possible = possible[order[step // 2 :: step + 1]]
    n, mean = count.ravel()[possible], expected.ravel()[possible]

    def cost(log_shape: float) -> float:
        k = np.exp(log_shape)
        return -np.sum(gammaln(n + k) - gammaln(k) + k * log_shape - (n + k) * np.log(mean + k))

    shape = np.exp(minimize_scalar(cost, bounds=(-2, 7), options={"xatol": 0.05}).x)
    return (count + shape) / (expected + shape)


def _ratio(top: Floats, bottom: Floats) -> Floats:
    return np.divide(top, bottom, out=np.zeros(np.shape(bottom)), where=bottom > 0)
