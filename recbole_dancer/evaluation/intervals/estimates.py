"""A metric as a ratio of two sums over users, and its bootstrap confidence interval."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TypeAlias

import numpy as np
from typing_extensions import TypedDict

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.evaluation.intervals.demand_shifts import CachedFloats, DemandShifts
from recbole_dancer.evaluation.intervals.seeds import widen_for_seeds

MIN_EFFECTIVE_ROWS = 100  # Below this effective sample size, a weighted figure names no winner.
MIN_USERS = 20  # With fewer, a bootstrap over users gives too narrow an interval.

_N_RESAMPLES = 1000
_MAX_GROUPS = 2000  # More users than this are resampled in fixed groups, to the same effect.
_MIN_SHARE = 1e-3  # Chance can shrink a score to this share of itself, so that ratios stay finite.
_DERIVATIVE_STEP = 1e-8
_REMEMBERED_SCORES = 128

Interval: TypeAlias = tuple[float, float]


class Change(TypedDict):
    """A figure with its 95% interval, if it has one."""

    value: float
    interval: Interval | None


class Difference(TypedDict):
    """A paired difference between two scores, with its 95% interval."""

    difference: float
    interval: Interval | None


@dataclass(frozen=True)
class Estimate:
    """A metric's value, sum(numerator) / sum(denominator), with what its interval needs.

    The terms are kept for each group of users, so that two estimates on the same users can be
    compared by a paired bootstrap. Under a shared cutoff, an interval also covers what all users
    have in common: bursts of single items, and shifts in the demand for many. The interval of a
    mean over seeds covers those too.
    """

    numerator: CachedFloats  # per group of users
    denominator: CachedFloats
    root: bool = False  # whether the metric is the square root of the ratio, as RMSE is
    ceiling: float | None = None  # If there is one, the ratio is clipped to [0, ceiling].
    burst_shocks: CachedFloats | None = None  # as `Bursts.shocks` returns them
    demand_shifts: DemandShifts | None = None
    by_seed: CachedFloats | None = None  # the value under each seed, if it is a mean over several

    @classmethod
    def from_user_sums(
        cls,
        numerator: Floats,
        denominator: Floats,
        root: bool = False,
        ceiling: float | None = None,
    ) -> "Estimate":
        """Return the estimate with these terms, of which each user has one in either sum."""
        group = np.arange(len(numerator)) % _MAX_GROUPS
        return cls(np.bincount(group, numerator), np.bincount(group, denominator), root, ceiling)

    @classmethod
    def exact(cls, value: float) -> "Estimate":
        """Wrap a figure that is not a sum over users, and so has no interval."""
        return cls(np.array([value]), np.ones(1))

    @classmethod
    def mean_of(cls, runs: Sequence["Estimate"]) -> "Estimate":
        """Average the estimates of several runs on the same rows, one for each seed."""
        burst_shocks = [run.burst_shocks for run in runs if run.burst_shocks is not None]
        return replace(
            runs[0],
            numerator=np.mean([run.numerator for run in runs], axis=0),
            denominator=np.mean([run.denominator for run in runs], axis=0),
            burst_shocks=np.mean(burst_shocks, axis=0) if burst_shocks else None,
            demand_shifts=_combined_shifts(runs, np.full(len(runs), 1 / len(runs))),
            by_seed=np.array([run.value for run in runs]),
        )

    def preceded_by(self, earlier: "Estimate") -> "Estimate":
        """Add the same model's score in an earlier period, which shows how it follows demand."""
        if not (self.demand_shifts and earlier.demand_shifts):
            return self
        return replace(self, demand_shifts=self.demand_shifts.preceded_by(earlier.demand_shifts))

    def over_users_only(self) -> "Estimate":
        """Return the estimate with an interval from resampling users alone.

        That leaves out the seeds, bursts of single items, and shifts in demand.
        """
        return replace(self, burst_shocks=None, demand_shifts=None, by_seed=None)

    def without_seeds(self) -> "Estimate":
        """Return the estimate with an interval that takes the trained models as given."""
        return replace(self, by_seed=None)

    @property
    def value(self) -> float:
        return float(self._metric_from_sums(self.numerator.sum(), self.denominator.sum()))

    @property
    def n_users(self) -> int:
        """The number of users who have rows, up to the number of groups."""
        return int(np.count_nonzero(self.denominator))

    def interval(self) -> Interval | None:
        """Return the 95% interval, or None if a single user gave all the rows."""
        interval = bootstrap(lambda score: score, [self])
        is_widened = self.demand_shifts or self.by_seed is not None
        if interval is None or not is_widened:
            return interval
        # Widening may have taken the ends out of the metric's range.
        low, high = interval
        return max(low, 0.0), min(high, self.ceiling or np.inf)

    def minus(self, other: "Estimate") -> tuple[float, Interval | None]:
        """Return this score minus another on the same users, and the paired 95% interval."""
        return self.value - other.value, bootstrap(np.subtract, [self, other])

    def ratio_to(self, other: "Estimate") -> tuple[float, Interval | None]:
        """Return this score over a positive one on the same users, and the paired 95% interval."""
        return self.value / other.value, self.ratio_interval(other)

    def ratio_interval(self, other: "Estimate") -> Interval | None:
        """Return the paired 95% interval of this score divided by another.

        It is Fieller's where shifts in demand are known, and otherwise a percentile interval.
        """
        are_positive = self.value > 0 and other.value > 0
        if not (are_positive and self.demand_shifts and other.demand_shifts):
            without_shifts = [replace(score, demand_shifts=None) for score in (self, other)]
            interval = bootstrap(np.divide, without_shifts)
            if interval is None or not are_positive:
                return interval
            low, high = interval
            return max(low, 0.0), high  # Widening for few seeds may have taken it below 0.
        if _groups_with_rows([self, other]).sum() < 2:
            return None
        return _fieller_lower_bound(self, other), 1 / _fieller_lower_bound(other, self)

    def summarise(self) -> Change:
        """Return the value and its interval, for result.json."""
        return {"value": self.value, "interval": self.interval()}

    def summarise_difference(self, other: "Estimate") -> Difference:
        """Return this score minus another, with the paired interval, for result.json."""
        difference, interval = self.minus(other)
        return {"difference": difference, "interval": interval}

    def _metric_from_sums(self, numerator: Floats, denominator: Floats) -> Floats:
        """Divide the sums, clip the ratio to its range, and take its root if the metric does."""
        with np.errstate(divide="ignore", invalid="ignore"):
            ratio = numerator / denominator
        if self.ceiling is not None:
            ratio = np.clip(ratio, 0, self.ceiling)
        return np.sqrt(np.maximum(ratio, 0)) if self.root else ratio


def resample(estimates: Sequence[Estimate]) -> Floats | None:
    """Return (estimates, resamples) of paired bootstrap values, or None with under two users.

    All estimates see the same draws of users and of bursts. The draws are fixed, so an interval is
    the same on every call. Shifts in demand are left to `widening_factor`.
    """
    has_rows = _groups_with_rows(estimates)
    if has_rows.sum() < 2:
        return None
    values = []
    for estimate in estimates:
        terms = np.array([estimate.numerator, estimate.denominator], float)[:, has_rows]
        sums = _resampled_sums(terms.tobytes())
        if estimate.burst_shocks is not None:
            change = _drawn_shocks(estimate.burst_shocks.astype(float).tobytes())
            # A burst that is taken away cannot take more than there is.
            sums = np.maximum(sums + change, sums * _MIN_SHARE)
        values.append(estimate._metric_from_sums(*sums))
    return np.array(values)


def bootstrap(
    statistic: Callable[..., Floats], estimates: Sequence[Estimate], level: float = 0.95
) -> Interval | None:
    """Return the bootstrap interval of a function of several estimates, such as their ratio.

    `statistic` takes one array of resampled values per estimate. Resampling users misses changes
    over time in what they all want. So if every estimate has `demand_shifts`, which measure those,
    the interval is widened. It is also widened by the statistic's variation between seeds, if any
    estimate is a mean over several. Return None if there are too few users, or no finite value.
    """
    draws = resample(estimates)
    if draws is None:
        return None
    with np.errstate(divide="ignore", invalid="ignore"):
        values = statistic(*draws)
    values = values[np.isfinite(values)]
    if not len(values):
        return None
    ends = np.quantile(values, [(1 - level) / 2, (1 + level) / 2])
    if all(estimate.demand_shifts for estimate in estimates):
        ends = _widen_for_shifts(ends, statistic, estimates, level)
    low, high = ends
    with np.errstate(divide="ignore", invalid="ignore"):
        centre = statistic(*np.array([estimate.value for estimate in estimates]))
        by_seed = statistic(*values_by_seed(estimates))
    finite_by_seed = by_seed[np.isfinite(by_seed)]
    return widen_for_seeds(float(centre), (float(low), float(high)), finite_by_seed, level)


def values_by_seed(estimates: Sequence[Estimate]) -> Floats:
    """Return (estimates, seeds) values. An estimate of one run has that value under every seed."""
    values = [
        [estimate.value] if estimate.by_seed is None else estimate.by_seed for estimate in estimates
    ]
    return np.array(np.broadcast_arrays(*values))


def widening_factor(estimates: Sequence[Estimate], weights: Floats, level: float = 0.95) -> float:
    """Return by what factor shifts in demand widen the interval of a weighted sum of estimates."""
    if not np.isfinite(weights).all():  # as for the gradient of a ratio to a score of 0
        return 1.0
    if not all(estimate.demand_shifts for estimate in estimates):
        return 1.0
    user_and_burst_variance = _bootstrap_variance(estimates, weights)
    if not user_and_burst_variance > 0:
        return 1.0
    # A sum's true error is at most the sum of its terms' errors. Shifts are measured only roughly,
    # so the measured error is capped at that.
    errors_of_terms = [_standard_error([estimate], np.ones(1), level) for estimate in estimates]
    error = min(_standard_error(estimates, weights, level), np.abs(weights) @ errors_of_terms)
    return float(max(error / np.sqrt(user_and_burst_variance), 1.0))


def _standard_error(estimates: Sequence[Estimate], weights: Floats, level: float) -> float:
    """Return the standard error of a weighted sum of estimates that all have `demand_shifts`.

    Bursts and shifts overlap, as items that move together also move alone. The larger one counts.
    """
    shifts = _combined_shifts(estimates, weights)
    assert shifts is not None
    over_users = [estimate.over_users_only() for estimate in estimates]
    user_variance = _bootstrap_variance(over_users, weights)
    shift_variance = shifts.variance(level, user_variance)
    with_shifts = user_variance + shift_variance if shift_variance > 0 else 0.0
    return float(np.sqrt(max(with_shifts, _bootstrap_variance(estimates, weights))))


def sum_per_user(user: Ints, values: Floats | None, n_users: int) -> Floats:
    """Return each user's sum of `values`, or their number of rows if that is None."""
    return np.bincount(user, values, n_users).astype(np.float64)


def mean_of_user_ratios(numerator: Floats, denominator: Floats, root: bool = False) -> Estimate:
    """Return the mean over users of numerator / denominator, skipping a denominator of 0."""
    has_rows = denominator > 0
    ratio = np.divide(numerator, denominator, out=np.zeros(len(numerator)), where=has_rows)
    return Estimate.from_user_sums(ratio, has_rows.astype(float), root)


def effective_sample_size(weights: Floats) -> float:
    """Return (Σw)² / Σw², the number of unweighted rows that would be as precise (Kish 1965)."""
    squares = np.square(weights, dtype=np.float64).sum()
    return float(weights.sum(dtype=np.float64) ** 2 / squares) if squares else 0.0


def _groups_with_rows(estimates: Sequence[Estimate]) -> Mask:
    """Mark the groups of users that have rows in any of these estimates."""
    return np.any([estimate.denominator != 0 for estimate in estimates], axis=0)


def _fieller_lower_bound(top: Estimate, bottom: Estimate) -> float:
    """Return the lower end of the interval of `top / bottom`, by Fieller's method.

    That is the ratio r at which `top - r * bottom` stops being clearly positive. So a ratio is
    clearly above 1 just where the difference is clearly above 0.
    """
    from scipy.optimize import brentq  # It is slow to import, and few runs need it.

    def lower_bound_of_excess(ratio: float) -> float:
        interval = bootstrap(lambda first, second: first - ratio * second, [top, bottom])
        return 0.0 if interval is None else interval[0]

    observed = top.value / bottom.value
    smallest = observed * _MIN_SHARE
    if lower_bound_of_excess(smallest) <= 0:
        return smallest
    if lower_bound_of_excess(observed) >= 0:  # The two scores differ by that factor in every draw.
        return observed
    return float(brentq(lower_bound_of_excess, smallest, observed, rtol=1e-4))


def _widen_for_shifts(
    ends: Floats, statistic: Callable[..., Floats], estimates: Sequence[Estimate], level: float
) -> Floats:
    """Move an interval's ends away from the statistic's value, as far as shifts in demand require.

    By the delta method, the statistic counts as a sum of the estimates, weighted by its gradient.
    """
    values = np.array([estimate.value for estimate in estimates])
    stepped = values[:, None] + _DERIVATIVE_STEP * np.eye(len(values))
    with np.errstate(divide="ignore", invalid="ignore"):
        centre = statistic(*values)
        gradient = (statistic(*stepped) - centre) / _DERIVATIVE_STEP
    factor = widening_factor(estimates, gradient, level)
    return ends if factor == 1 else centre + factor * (ends - centre)


def _combined_shifts(estimates: Sequence[Estimate], weights: Floats) -> DemandShifts | None:
    """Return the demand shifts of a weighted sum of estimates, or None if any of them has none."""
    shifts = [estimate.demand_shifts for estimate in estimates if estimate.demand_shifts]
    return DemandShifts.combined(shifts, weights) if len(shifts) == len(estimates) else None


def _bootstrap_variance(estimates: Sequence[Estimate], weights: Floats) -> float:
    """Return the variance of a weighted sum of estimates over the bootstrap's resamples."""
    draws = resample(estimates)
    return 0.0 if draws is None else float(np.nanvar(weights @ draws))


# A score enters many intervals, and one interval resamples it several times. So the two costly
# products are remembered, by the bytes of the (2, n) array of numerators and denominators.


@lru_cache(maxsize=_REMEMBERED_SCORES)
def _resampled_sums(terms: bytes) -> Floats:
    """Return (2, resamples): the sums of the groups' terms in each resample."""
    by_group = np.frombuffer(terms).reshape(2, -1)
    return by_group @ _bootstrap_counts(by_group.shape[1]).T


@lru_cache(maxsize=_REMEMBERED_SCORES)
def _drawn_shocks(shocks: bytes) -> Floats:
    """Return (2, resamples): what the bursts add to the sums in each resample."""
    by_burst = np.frombuffer(shocks).reshape(2, -1)
    return by_burst @ _normal_draws(by_burst.shape[1])


@lru_cache(maxsize=2)
def _bootstrap_counts(n_groups: int) -> Floats:
    """Return (resamples, groups): how often each group of users is drawn, on a fixed seed."""
    rng = np.random.default_rng(n_groups)
    return rng.multinomial(n_groups, np.full(n_groups, 1 / n_groups), _N_RESAMPLES).astype(float)


@lru_cache(maxsize=1)
def _normal_draws(n_shocks: int) -> Floats:
    """Return (shocks, resamples) of standard normal draws, on a fixed seed."""
    return np.random.default_rng(0).standard_normal((n_shocks, _N_RESAMPLES))
