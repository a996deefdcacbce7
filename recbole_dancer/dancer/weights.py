"""From propensities to the weights of the paper's losses (Equations 3, 4 and 8)."""

import numpy as np

from recbole_dancer.arrays import Floats, Ints


def inverse_weights(propensity: Floats, power: float = 1.0, clip: float = 0.0) -> Floats:
    """max(p, clip) ** -power, scaled to mean 1. Power 0 is the naive loss and 1 is full IPS."""
    weights = np.maximum(propensity, clip) ** -power
    return weights / weights.mean()


def any_period(propensity: Floats, period: Ints, age_curve: Floats) -> Floats:
    """Equation 4's static propensity: the chance of being observed in any period.

    A log gives a pair's propensity in one period only. The others are taken to follow
    `age_curve`, the overall rate per period, which is exact if age scales all pairs alike.
    """
    level = propensity / age_curve[period]
    never = np.ones(len(propensity))
    for rate in age_curve:
        never *= 1 - np.minimum(level * rate, 1)
    return 1 - never
