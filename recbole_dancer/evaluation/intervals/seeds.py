"""What the luck of the seeds adds to an interval, for a figure that is a mean over several."""

import numpy as np
from scipy.special import stdtrit  # Student's t, without the slow import of scipy.stats

from recbole_dancer.arrays import Floats


def seed_margin(by_seed: Floats, level: float = 0.95) -> float:
    """Return half the width of Student's interval for the mean of these values, or 0 for one."""
    n_seeds = len(by_seed)
    if n_seeds < 2:
        return 0.0
    standard_error = by_seed.std(ddof=1) / np.sqrt(n_seeds)
    return float(-stdtrit(n_seeds - 1, (1 - level) / 2) * standard_error)


def widen_for_seeds(
    value: float, over_users: tuple[float, float], by_seed: Floats, level: float = 0.95
) -> tuple[float, float]:
    """Widen the interval of a figure by its variation between seeds.

    The two margins are added in squares, each at its own degrees of freedom (Banerjee 1961).
    Unlike Welch's interval, that keeps its level with as few as two seeds.
    """
    margin = seed_margin(by_seed, level)
    if not margin:
        return over_users
    below, above = np.hypot(np.subtract(over_users, value), margin).tolist()
    return value - below, value + above
