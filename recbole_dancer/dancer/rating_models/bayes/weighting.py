"""Inverse propensity weights, used so that a few heavy rows cannot take over the fit."""

import numpy as np
from scipy.optimize import brentq

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.dancer.age_correction import age_shifts
from recbole_dancer.notices import logger

MIN_EFFECTIVE_SHARE = 0.9


def temper(weight: Floats) -> Floats:
    """`weight ** power` with mean 1, at the highest power up to 1 that keeps enough effective rows.

    The effective share of the rows is mean(w)^2 / mean(w^2).
    """

    def tempered(power: float) -> Floats:
        raised = (weight / weight.max()) ** power
        return raised / raised.mean()

    def surplus(power: float) -> float:
        return 1 / np.square(tempered(power)).mean() - MIN_EFFECTIVE_SHARE

    if surplus(1.0) >= 0:
        return tempered(1.0)
    power = brentq(surplus, 0.0, 1.0, xtol=1e-4)
    logger.info(
        "BayesTMTF fits its factors under the weights to the power %.2f, "
        "and corrects its age offsets under the full weights.",
        power,
    )
    return tempered(power)


class ChainResiduals:
    """Leave-one-out residuals for the age correction, gathered along the chain.

    Fitting a row shrinks its residual by 1 - leverage, and its leverage is its precision times
    the posterior variance of its fitted value. So the chain's own residuals are enough.
    """

    def __init__(self, age: Ints, n_ages: int, weight: Floats) -> None:
        self._age, self._n_ages, self._weight = age, n_ages, weight
        self._draws = 0
        self._sums = np.zeros((3, len(age)), np.float32)

    def add(self, row_precision: Floats, residual: Floats) -> None:
        """Count one draw."""
        self._draws += 1
        self._sums[0] += row_precision
        self._sums[1] += residual
        self._sums[2] += np.square(residual)

    def offsets(self) -> Floats:
        """What to add to each age's offset; nothing before the second draw."""
        if self._draws < 2:
            return np.zeros(self._n_ages)
        precision, mean, mean_square = self._sums / self._draws
        # Few draws give a noisy leverage, which must not come near 1.
        retained = 1 - np.clip(precision * (mean_square - mean**2), 0, 0.9)
        return age_shifts(
            self._age, mean, self._weight, self._n_ages,
            retained=retained, noise=float(mean_square.mean()),
        )  # fmt: skip
