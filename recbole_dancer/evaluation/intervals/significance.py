"""Tests of whether models differ, allowing for the luck of the seeds and of the test users."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri  # the normal quantile, without the slow import of scipy.stats

from recbole_dancer.arrays import Floats
from recbole_dancer.evaluation.intervals.estimates import (
    Estimate,
    Interval,
    resample,
    values_by_seed,
    widening_factor,
)
from recbole_dancer.evaluation.intervals.seeds import seed_margin

_SMALLEST_P_VALUE = 1e-15


def paired_p_value(seed_gaps: Floats, over_users: Interval | None) -> float | None:
    """Return the two-sided p-value of the mean gap between two models, or None if it has none.

    `seed_gaps` has one difference per seed, and `over_users` is the 95% interval of their mean.
    Seeds alone would call any gap between two deterministic models certain. So the p-value is that
    at which the interval of `widen_for_seeds`, which covers both, just reaches 0.
    """
    from scipy.optimize import brentq  # It is slow to import, and only `compare` needs it here.

    gap = abs(seed_gaps.mean())
    low, high = over_users or (0.0, 0.0)
    user_error = (high - low) / (2 * ndtri(0.975))
    if not (user_error or np.ptp(seed_gaps)):
        return None if gap else 1.0

    def margin_beyond_gap(p_value: float) -> float:
        user_margin = -ndtri(p_value / 2) * user_error
        return float(np.hypot(user_margin, seed_margin(seed_gaps, 1 - p_value)) - gap)

    if margin_beyond_gap(1.0) >= 0:
        return 1.0
    if margin_beyond_gap(_SMALLEST_P_VALUE) <= 0:
        return 0.0
    return float(brentq(margin_beyond_gap, _SMALLEST_P_VALUE, 1.0, xtol=_SMALLEST_P_VALUE))


def holm_correction(p_values: Sequence[float | None]) -> list[float | None]:
    """Adjust p-values for multiple comparisons by Holm's method. A None is no comparison."""
    ascending = sorted((p, index) for index, p in enumerate(p_values) if p is not None)
    adjusted: list[float | None] = [None] * len(p_values)
    highest = 0.0
    for n_smaller, (p, index) in enumerate(ascending):
        highest = min(1.0, max(highest, (len(ascending) - n_smaller) * p))
        adjusted[index] = highest
    return adjusted


def is_tied_with_first(estimates: Sequence[Estimate]) -> list[bool]:
    """Say of each estimate whether chance could explain its gap to the first.

    The first may have been chosen for being the best. So a gap, in standard errors, is held against
    the largest that chance makes among all pairs. That is Tukey's test, by the bootstrap.
    """
    draws = resample(estimates)
    if draws is None:
        return [True] * len(estimates)
    draws = draws[:, np.isfinite(draws).all(axis=0)]
    gaps = draws[:, None] - draws  # (estimates, estimates, resamples)
    standard_errors = gaps.std(axis=2).clip(min=1e-12)
    z_scores = np.abs(gaps - gaps.mean(axis=2, keepdims=True)) / standard_errors[..., None]
    critical_z = np.quantile(z_scores.max(axis=(0, 1)), 0.95)

    difference = np.array([1.0, -1.0])
    widening = [widening_factor([estimate, estimates[0]], difference) for estimate in estimates]
    largest_chance_gap = critical_z * standard_errors[0] * np.array(widening)
    by_seed = values_by_seed(estimates)
    seed_margins = [seed_margin(gaps_by_seed) for gaps_by_seed in by_seed - by_seed[0]]
    largest_chance_gap = np.hypot(largest_chance_gap, seed_margins)
    values = np.array([estimate.value for estimate in estimates])
    return (np.abs(values - values[0]) <= largest_chance_gap).tolist()
