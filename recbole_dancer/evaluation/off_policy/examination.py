"""How much less each place of a list is examined than the first, where exploration shows it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from recbole_dancer.arrays import Floats, Ints, Mask

FEWEST_CLICKS = 30  # on random rows
_NEWTON_STEPS = 30
_FREE_PLACES = 10  # so many may stray from the smooth curve
# The precisions of the priors on the coefficients.
_CURVE_PRECISIONS = (1.0, 10.0)  # of log(place), and of its square
_PLACE_PRECISION = 50.0
_LATER_PRECISION = 1.0


class Attention(NamedTuple):
    """Factors on the chance of a click, which are 1 for the first place of a first list."""

    of_rank: Floats  # for each place from 0
    of_row: Floats


class Examination:
    """A Poisson regression of clicks on places, among the rows that were drawn at random.

    Those have the given `weight`, and the others 0. If some are marked `is_later`, it also finds
    how much more or less users click on their later visits.
    """

    def __init__(self, click: Floats, place: Ints, weight: Floats, is_later: Mask) -> None:
        self._place = place
        self._is_later = is_later
        self._n_places = int(place.max()) + 1
        self._random_places = np.unique(place[weight > 0])
        has_clicks = click[weight > 0].sum() >= FEWEST_CLICKS
        self.is_known = bool(has_clicks and len(self._random_places) > 1)

        self._place_terms, precisions = self._terms_of_places()
        self.coefficients = np.zeros(len(precisions) + 1)  # the last is that of later visits
        self._is_fitted = self.is_known or bool(has_clicks and is_later.any())
        if self._is_fitted:
            self._fit(click, weight, np.diag([0, *precisions, _LATER_PRECISION]))

    def attention(self, coefficients: Floats, k: int) -> Attention:
        """A rank past the log's last place is taken to be examined as often as that one."""
        logarithms = self._place_terms @ coefficients[:-1]
        of_place = np.exp(logarithms - logarithms[0])
        ranks = np.arange(max(k, self._n_places)).clip(max=self._n_places - 1)
        of_row = of_place[self._place] * np.where(self._is_later, np.exp(coefficients[-1]), 1)
        return Attention(of_place[ranks], of_row)

    def influences(self) -> Iterator[tuple[int, Floats]]:
        """Yield each coefficient's index, and how far each row moved its estimate."""
        if not self._is_fitted:
            return
        for index, leverage in enumerate(self._leverage.T):
            yield index, leverage[self._cell] * self._residual

    def is_measured(self, place: Ints) -> Mask:
        """Mark the places that lie within the range of the random rows."""
        if not self.is_known:
            return np.zeros(len(place), bool)
        return (self._random_places[0] <= place) & (place <= self._random_places[-1])

    def _terms_of_places(self) -> tuple[Floats, list[float]]:
        """Return (places, terms), and the precision of each term's coefficient."""
        if not self.is_known:
            return np.zeros((self._n_places, 0)), []
        place = np.arange(self._n_places)[:, None]
        n_free = min(self._n_places, _FREE_PLACES)
        terms = np.hstack([np.log1p(place) ** [1, 2], place == np.arange(n_free)])
        return terms, [*_CURVE_PRECISIONS, *[_PLACE_PRECISION] * n_free]

    def _fit(self, click: Floats, weight: Floats, penalty: Floats) -> None:
        """Run Newton's method on the cells, which are the places of first and of later visits."""
        n_cells = 2 * self._n_places
        self._cell = self._place + self._n_places * self._is_later
        is_later_cell = np.arange(n_cells) >= self._n_places
        design = np.c_[np.ones(n_cells), np.tile(self._place_terms, (2, 1)), is_later_cell]
        clicks = np.bincount(self._cell, weight * click, n_cells)
        rows = np.bincount(self._cell, weight, n_cells)

        fitted = np.r_[np.log(clicks.sum() / rows.sum()), self.coefficients]
        for _ in range(_NEWTON_STEPS):
            rate = np.exp(design @ fitted)
            inverse = np.linalg.inv((design.T * rows * rate) @ design + penalty)
            gradient = design.T @ (clicks - rows * rate) - penalty @ fitted
            fitted += (inverse @ gradient).clip(-1, 1)
        self.coefficients = fitted[1:]
        self._leverage = (design @ inverse)[:, 1:]
        self._residual = weight * (click - rate[self._cell])
