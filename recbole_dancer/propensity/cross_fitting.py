"""A propensity for each observed cell, from a model that never saw that cell."""

from dataclasses import dataclass

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.propensity import personal, popularity
from recbole_dancer.propensity.calibration import Scored, calibrate
from recbole_dancer.propensity.grid import uniform_hash
from recbole_dancer.propensity.observations import (
    FLOOR,
    Observations,
    Predictor,
    negative_log_likelihood,
    perplexity,
)

_MIN_ZEROS, _MAX_ZEROS, _ZEROS_PER_ONE = 200_000, 2_000_000, 10
_MIN_ONES_PER_FOLD = 10


@dataclass(frozen=True)
class Method:
    name: str
    folds: int  # 1 fits on every cell, as the paper does
    calibrated: bool
    reg: float

    def fit(self, observations: Observations) -> Predictor:
        if self.name in personal.MODELS:
            return personal.fit_personal(self.name, observations, self.reg)[0]
        return popularity.fit_popularity(self.name, observations)


def cross_fit(method: Method, observations: Observations) -> tuple[Floats, dict]:
    """Propensities in the order of `observations.number`, and how well they predict the grid."""
    rng = np.random.default_rng([observations.seed, 1])
    n_zeros = int(np.clip(_ZEROS_PER_ONE * len(observations.number), _MIN_ZEROS, _MAX_ZEROS))
    numbers, stands_for = observations.draw_unobserved(n_zeros, rng)
    unobserved = observations.grid.cells(numbers)
    n_folds = max(1, min(method.folds, len(observations.number) // _MIN_ONES_PER_FOLD))
    fold_of_one = (observations.hashes * n_folds).astype(np.int8)
    fold_of_zero = (uniform_hash(numbers, observations.seed) * n_folds).astype(np.int8)
    ones, zeros = np.empty(len(fold_of_one)), np.empty(len(fold_of_zero))
    for k in range(n_folds):
        seen = observations.hiding(k / n_folds, (k + 1) / n_folds) if n_folds > 1 else observations
        predict = method.fit(seen)
        ones[fold_of_one == k] = predict(observations.cells.take(fold_of_one == k))
        zeros[fold_of_zero == k] = predict(unobserved.take(fold_of_zero == k))
    scored = Scored(ones, zeros, stands_for)
    if method.calibrated:
        scored = _calibrated(scored, fold_of_one, fold_of_zero, n_folds)
    nll = negative_log_likelihood(scored.ones, scored.zeros, stands_for)
    fit = {"folds": n_folds, "nll": nll, "perplexity": perplexity(nll)}
    return np.maximum(scored.ones, FLOOR), {**fit, "calibration": scored.curve()}


def _calibrated(raw: Scored, fold_of_one: Ints, fold_of_zero: Ints, n_folds: int) -> Scored:
    """Each fold is calibrated on the others, so that the calibration curve remains a test."""
    ones, zeros = np.empty_like(raw.ones), np.empty_like(raw.zeros)
    for k in range(n_folds):
        own_ones, own_zeros = fold_of_one == k, fold_of_zero == k
        others = raw
        if n_folds > 1 and not own_ones.all():
            others = Scored(raw.ones[~own_ones], raw.zeros[~own_zeros], raw.stands_for)
        both = calibrate(others, np.concatenate([raw.ones[own_ones], raw.zeros[own_zeros]]))
        ones[own_ones], zeros[own_zeros] = np.split(both, [own_ones.sum()])
    return Scored(ones, zeros, raw.stands_for)
