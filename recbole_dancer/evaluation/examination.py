"""How much less each place of a list is examined than the first, where exploration shows it."""

from collections.abc import Iterator

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.data.log import Log

_FEWEST_CLICKS, _NEWTON_STEPS = 30, 30
_OWN_PLACES = 10  # so many may stray from the smooth curve
_PRECISIONS = (1.0, 10.0, 50.0)  # of the weights on log(place), on its square, and on one place
_FAR = 0.3  # in log(place)


class Examination:
    """A Poisson regression of clicks on places, among the rows that were drawn at random."""

    def __init__(self, shown: Log) -> None:
        click, propensity, position = shown.rating, shown.propensity, shown.position
        assert click is not None and propensity is not None
        self.has_places = position is not None and not np.isnan(position).any()
        self.place = np.zeros(len(shown), int)  # from 0
        if position is not None and self.has_places:
            self.place = np.unique(position, return_inverse=True)[1]
        # Without that column, rows were drawn if the others were sure, or if all had one chance.
        is_drawn = (propensity < 1) & (propensity.max() == 1 or np.ptp(propensity) == 0)
        is_random = is_drawn if shown.is_random is None else shown.is_random == 1
        clicks, rows = (np.bincount(self.place, own * is_random) for own in (click, 1))
        self.is_known = bool(len(rows) > 1 and rows.all() and clicks.sum() >= _FEWEST_CLICKS)
        design = np.c_[np.ones(len(rows)), self._terms(len(rows))]
        self.weights = np.zeros(design.shape[1] - 1)
        if not self.is_known:
            return
        penalty = np.diag([0, *_PRECISIONS[:2], *[_PRECISIONS[2]] * (len(self.weights) - 2)])
        weights = np.r_[np.log(clicks.sum() / rows.sum()), self.weights]
        for _ in range(_NEWTON_STEPS):
            mean = np.exp(design @ weights)
            inverse = np.linalg.inv((design.T * rows * mean) @ design + penalty)
            weights += (inverse @ (design.T @ (clicks - rows * mean) - penalty @ weights)).clip(
                -1, 1
            )
        self.weights, self._leverage = weights[1:], (design @ inverse)[:, 1:]
        self._residual = (click - mean[self.place]) * is_random

    def chances(self, weights: Floats, k: int) -> Floats:
        """Return the chance for each of the log's places and of `k`, over that for the first."""
        logarithms = self._terms(max(k, self.place.max() + 1)) @ weights
        return np.exp(logarithms - logarithms[0])

    def influences(self, step: float) -> Iterator[tuple[Floats, Floats]]:
        """Yield a step in each weight, and how far each row moved that weight's estimate."""
        for n, own in enumerate(step * np.eye(len(self.weights)) if self.is_known else ()):
            influence = self._leverage[self.place, n] * self._residual
            yield own, influence - influence.mean()

    def cannot_move(self, rank: Ints, weight: Floats) -> bool:
        """Say whether these rows stood far from their ranks, with no estimate to allow for it."""
        if self.is_known or not self.place.any() or not weight.any():
            return False
        shifts = np.log1p(self.place) - np.log1p(rank.clip(max=self.place.max()))
        return bool(abs(np.average(shifts, weights=weight)) > _FAR)

    def _terms(self, n_places: int) -> Floats:
        """A place past the log's last is taken to be examined as often as that one."""
        last = self.place.max()
        place = np.arange(n_places).clip(max=last)[:, None]
        return np.hstack(
            [np.log1p(place) ** [1, 2], place == np.arange(min(last + 1, _OWN_PLACES))]
        )
