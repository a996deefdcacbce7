"""A propensity for any cell, from a model that never saw that cell."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from typing_extensions import TypedDict

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.dancer.propensity.calibration import CalibrationPoint, Scored, calibration
from recbole_dancer.dancer.propensity.grid import Cells, uniform_hash
from recbole_dancer.dancer.propensity.observations import (
    FLOOR,
    Observations,
    negative_log_likelihood,
    perplexity,
)

Predictor: TypeAlias = Callable[[Cells], Floats]

_MIN_ZEROS, _MAX_ZEROS, _ZEROS_PER_ONE = 200_000, 2_000_000, 10
_MIN_ONES_PER_FOLD = 10


class PropensityFit(TypedDict, total=False):
    """How well a propensity model predicts the cells that it was not fitted on."""

    folds: int
    nll: float
    perplexity: float
    calibration: list[CalibrationPoint]


class CrossFit:
    """One model per fold of the cells. With one fold it sees every cell, as in the paper."""

    observed: Floats  # the propensities of `observations.cells`
    quality: PropensityFit

    def __init__(
        self,
        fit: Callable[[Observations], Predictor],
        observations: Observations,
        folds: int,
        calibrated: bool,
    ) -> None:
        self._grid, self._seed = observations.grid, observations.seed
        n_ones = len(observations.number)
        n = max(1, min(folds, n_ones // _MIN_ONES_PER_FOLD))
        self._models = [
            fit(observations.hiding(k / n, (k + 1) / n) if n > 1 else observations)
            for k in range(n)
        ]
        self._calibrations: list[Callable[[Floats], Floats]] = []

        n_zeros = int(np.clip(_ZEROS_PER_ONE * n_ones, _MIN_ZEROS, _MAX_ZEROS))
        rng = np.random.default_rng([self._seed, 1])
        numbers, stands_for = observations.draw_unobserved(n_zeros, rng)
        of_one, of_zero = self._fold(observations.number), self._fold(numbers)
        ones = self._raw(observations.cells, of_one)
        zeros = self._raw(self._grid.cells(numbers), of_zero)
        # Each fold is calibrated on the others, so that the calibration curve remains a test.
        for k in range(n if calibrated else 0):
            alone = (of_one == k).all()
            others = ones[(of_one != k) | alone], zeros[(of_zero != k) | alone]
            self._calibrations.append(calibration(Scored(*others, stands_for)))
        scored = Scored(self._calibrate(ones, of_one), self._calibrate(zeros, of_zero), stands_for)

        nll = negative_log_likelihood(scored.ones, scored.zeros, stands_for)
        self.observed = np.maximum(scored.ones, FLOOR)
        self.quality = PropensityFit(
            folds=n, nll=nll, perplexity=perplexity(nll), calibration=scored.curve()
        )

    def predict(self, cells: Cells) -> Floats:
        """Any cells of the log's users and items: observed or not, in the grid or beyond it."""
        fold = self._fold(self._grid.number(cells))
        return np.maximum(self._calibrate(self._raw(cells, fold), fold), FLOOR)

    def _fold(self, numbers: Ints) -> Ints:
        return (uniform_hash(numbers, self._seed) * len(self._models)).astype(np.int8)

    def _raw(self, cells: Cells, fold: Ints) -> Floats:
        values = np.empty(len(cells))
        for k in np.unique(fold):
            values[fold == k] = self._models[k](cells.take(fold == k))
        return values

    def _calibrate(self, values: Floats, fold: Ints) -> Floats:
        """In place."""
        for k, calibrate in enumerate(self._calibrations):
            values[fold == k] = calibrate(values[fold == k])
        return values
