"""Position bias: how much less each position of a list is examined than the first."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from recbole_dancer.arrays import Floats, Ints, Mask

MIN_RANDOM_CLICKS = 30  # Nothing is estimated from fewer clicks on random rows.

_NEWTON_STEPS = 30
_FREE_POSITIONS = 10  # So many of the top positions may depart from the smooth curve.
# These are the precisions of the normal priors on the coefficients.
_CURVE_PRECISIONS = (1.0, 10.0)  # of log(position), and of its square
_POSITION_PRECISION = 50.0
_LATER_VISIT_PRECISION = 1.0


class Examination(NamedTuple):
    """Factors on the chance of a click, which are 1 at the top of a user's first list."""

    by_rank: Floats  # from 0
    by_row: Floats


class PositionBias:
    """The position-based click model, fitted by Poisson regression on the random rows.

        log E[click] = intercept + curve(log(1 + position)) + offset[position] + later visit

    The random rows have the given `weight`, and the others 0. If some rows are marked `is_later`,
    the model also finds how much more or less users click after their first visit.
    """

    def __init__(self, click: Floats, position: Ints, weight: Floats, is_later: Mask) -> None:
        self._position = position
        self._is_later = is_later
        self._n_positions = int(position.max()) + 1
        self._random_positions = np.unique(position[weight > 0])
        has_clicks = click[weight > 0].sum() >= MIN_RANDOM_CLICKS
        self.is_known = bool(has_clicks and len(self._random_positions) > 1)

        self._position_terms, precisions = self._design_of_positions()
        self.coefficients = np.zeros(len(precisions) + 1)  # The last is that of later visits.
        self._is_fitted = self.is_known or bool(has_clicks and is_later.any())
        if self._is_fitted:
            self._fit(click, weight, penalty=np.diag([0, *precisions, _LATER_VISIT_PRECISION]))

    def examination(self, coefficients: Floats, k: int) -> Examination:
        """Return the examination of each row and of at least k ranks, under these coefficients.

        A rank past the log's last position is taken to be examined as often as that one.
        """
        logarithms = self._position_terms @ coefficients[:-1]
        by_position = np.exp(logarithms - logarithms[0])
        ranks = np.arange(max(k, self._n_positions)).clip(max=self._n_positions - 1)
        visit_factor = np.where(self._is_later, np.exp(coefficients[-1]), 1)
        return Examination(by_position[ranks], by_position[self._position] * visit_factor)

    def influences(self) -> Iterator[tuple[int, Floats]]:
        """Yield each coefficient's index, and how far each row moved its estimate."""
        if not self._is_fitted:
            return
        for index, leverage in enumerate(self._leverage.T):
            yield index, leverage[self._cell] * self._residual

    def is_measured(self, position: Ints) -> Mask:
        """Mark the positions whose bias is known, as they lie within those of the random rows."""
        if not self.is_known:
            return np.zeros(len(position), bool)
        return (self._random_positions[0] <= position) & (position <= self._random_positions[-1])

    def _design_of_positions(self) -> tuple[Floats, list[float]]:
        """Return the (positions, terms) of the regression, and each term's prior precision."""
        if not self.is_known:
            return np.zeros((self._n_positions, 0)), []
        position = np.arange(self._n_positions)[:, None]
        n_free = min(self._n_positions, _FREE_POSITIONS)
        curve = np.log1p(position) ** [1, 2]
        indicators = position == np.arange(n_free)
        return np.hstack([curve, indicators]), [*_CURVE_PRECISIONS, *[_POSITION_PRECISION] * n_free]

    def _fit(self, click: Floats, weight: Floats, penalty: Floats) -> None:
        """Fit the coefficients by Newton's method, on totals by position and type of visit."""
        n_cells = 2 * self._n_positions
        self._cell = np.where(self._is_later, self._position + self._n_positions, self._position)
        is_later_cell = np.arange(n_cells) >= self._n_positions
        design = np.c_[np.ones(n_cells), np.tile(self._position_terms, (2, 1)), is_later_cell]
        clicks = np.bincount(self._cell, weight * click, n_cells)
        impressions = np.bincount(self._cell, weight, n_cells)

        intercept = np.log(clicks.sum() / impressions.sum())
        parameters = np.r_[intercept, self.coefficients]
        for _ in range(_NEWTON_STEPS):
            rate = np.exp(design @ parameters)
            inverse_hessian = np.linalg.inv((design.T * impressions * rate) @ design + penalty)
            gradient = design.T @ (clicks - impressions * rate) - penalty @ parameters
            parameters += (inverse_hessian @ gradient).clip(-1, 1)
        self.coefficients = parameters[1:]
        self._leverage = (design @ inverse_hessian)[:, 1:]
        self._residual = weight * (click - rate[self._cell])
