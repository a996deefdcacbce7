"""Whether two models differ, allowing for the luck of the seeds and of the test users."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from recbole_dancer.arrays import Floats
from recbole_dancer.evaluation.intervals.estimates import Estimate, Interval, resampled, widening

_ERRORS_IN_AN_INTERVAL = 2 * 1.96


def paired_p_value(gaps: Floats, over_users: Interval | None) -> float | None:
    """Two-sided. `gaps` has a difference for each seed, and `over_users` is of their mean.

    Seeds alone would call any gap between two deterministic models certain. So the two variances
    add, with Satterthwaite's degrees of freedom.
    """
    of_seeds = gaps.var(ddof=1) / len(gaps) if len(gaps) > 1 else 0.0
    of_users = ((over_users[1] - over_users[0]) / _ERRORS_IN_AN_INTERVAL) ** 2 if over_users else 0
    if not (variance := of_seeds + of_users):
        return None if gaps.any() else 1.0
    freedom = (len(gaps) - 1) * (variance / of_seeds) ** 2 if of_seeds > 1e-9 * variance else np.inf
    return float(2 * stats.t.sf(abs(gaps.mean()) / np.sqrt(variance), freedom))


def widen_for_seeds(gap: float, over_users: Interval, gaps: Floats) -> Interval:
    """Widen the interval of a mean gap by the doubt that the seeds' own `gaps` leave."""
    if len(gaps) < 2:
        return over_users
    reach = stats.t.ppf(0.975, len(gaps) - 1) * gaps.std(ddof=1) / np.sqrt(len(gaps))
    below, above = np.hypot(np.subtract(over_users, gap), reach).tolist()
    return gap - below, gap + above


def holm_correction(p_values: Sequence[float | None]) -> list[float | None]:
    """Holm's correction for making all of these comparisons."""
    tested = sorted((p, place) for place, p in enumerate(p_values) if p is not None)
    corrected: list[float | None] = [None] * len(p_values)
    highest = 0.0
    for done, (p, place) in enumerate(tested):
        corrected[place] = highest = min(1.0, max(highest, (len(tested) - done) * p))
    return corrected


def is_tied_with_first(estimates: Sequence[Estimate]) -> list[bool]:
    """Say of each estimate whether chance could explain its gap to the first.

    The first may have been picked as the best, so a gap is held against the largest that chance
    makes among all pairs, in standard errors. That is Tukey's rule, by resampling.
    """
    if (draws := resampled(estimates)) is None:
        return [True] * len(estimates)
    draws = draws[:, np.isfinite(draws).all(0)]
    gaps = draws[:, None] - draws
    errors = gaps.std(2).clip(1e-12)
    largest = (np.abs(gaps - gaps.mean(2, keepdims=True)) / errors[..., None]).max((0, 1))
    values = np.array([estimate.value for estimate in estimates])
    difference = np.array([1.0, -1.0])
    factors = np.array([widening([estimate, estimates[0]], difference) for estimate in estimates])
    by_chance = np.quantile(largest, 0.95) * errors[0] * factors
    return (np.abs(values - values[0]) <= by_chance).tolist()
