"""Inverse propensity weights, used so that a few heavy rows cannot take over the fit.

The chain runs under tempered weights. Its age offsets are then corrected under the full ones.
"""

import numpy as np
from scipy.optimize import brentq

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.dancer.age_correction import age_shifts
from recbole_dancer.notices import logger

MIN_EFFECTIVE_SHARE = 0.9
_MAX_LEVERAGE = 0.9  # few draws give a noisy leverage, which must not come near 1


def temper(weight: Floats) -> Floats:
    """Return `weight ** power` with mean 1, at the highest power up to 1 that is safe.

    A power is safe if the effective sample size, as the share mean(w)^2 / mean(w^2) of the rows,
    is at least `MIN_EFFECTIVE_SHARE`.
    """

    def raised_to(power: float) -> Floats:
        raised = (weight / weight.max()) ** power
        return raised / raised.mean()

    def effective_share_to_spare(power: float) -> float:
        return 1 / np.square(raised_to(power)).mean() - MIN_EFFECTIVE_SHARE

    if effective_share_to_spare(1.0) >= 0:
        return raised_to(1.0)
    power = brentq(effective_share_to_spare, 0.0, 1.0, xtol=1e-4)
    logger.info(
        "BayesTMTF softens the propensity weights to the power %.2f for its embeddings, "
        "and uses the full weights for the periods' offsets.",
        power,
    )
    return raised_to(power)


class ChainAgeCorrection:
    """The age correction, from leave-one-out residuals that are gathered along the chain.

    Fitting a row shrinks its residual by 1 - leverage, and its leverage is its precision times
    the posterior variance of its fitted value. So the chain's residuals are enough, with no refit.
    """

    def __init__(self, age: Ints, n_ages: int, full_weight: Floats) -> None:
        self._age = age
        self._n_ages = n_ages
        self._full_weight = full_weight
        self._n_draws = 0
        self._precision_sum = np.zeros(len(age), np.float32)
        self._residual_sum = np.zeros(len(age), np.float32)
        self._square_sum = np.zeros(len(age), np.float32)

    def add_draw(self, row_precision: Floats, residual: Floats) -> None:
        """Add one draw's precisions and residuals to each row's running sums."""
        self._n_draws += 1
        self._precision_sum += row_precision
        self._residual_sum += residual
        self._square_sum += np.square(residual)

    def shifts(self) -> Floats:
        """Return what to add to each age bin's offset, which is 0 before the second draw."""
        if self._n_draws < 2:
            return np.zeros(self._n_ages)
        precision = self._precision_sum / self._n_draws
        mean_residual = self._residual_sum / self._n_draws
        mean_square = self._square_sum / self._n_draws
        leverage = np.clip(precision * (mean_square - mean_residual**2), 0, _MAX_LEVERAGE)
        return age_shifts(
            self._age,
            mean_residual,
            self._full_weight,
            self._n_ages,
            sensitivity=1 - leverage,
            noise_variance=float(mean_square.mean()),
        )
