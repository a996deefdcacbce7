"""A metric as a ratio of sums over users, and its interval."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TypeAlias

import numpy as np
from typing_extensions import TypedDict

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.evaluation.intervals.demand_shifts import CachedFloats, DemandShifts

MIN_EFFECTIVE_ROWS = 100  # below this, a weighted figure names no winner
MIN_USERS = 20  # with fewer, resampling them gives too narrow an interval
_RESAMPLES = 1000
_LEAST_SHARE = 1e-3  # of a score, to which chance can bring it, so that a ratio stays finite
_NUDGE = 1e-8  # of a score, for a statistic's numerical derivative
_MAX_GROUPS = 2000  # more users than this are resampled in fixed groups, to the same effect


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
    numerator: CachedFloats  # per group of users
    denominator: CachedFloats
    root: bool = False
    ceiling: float | None = None  # where a resample could leave the range from 0 to this
    shocks: CachedFloats | None = (
        None  # (2, bursts): how far each may move the two sums; see bursts.py
    )
    swings: DemandShifts | None = None  # of demand, which many items share

    @classmethod
    def from_user_sums(
        cls,
        numerator: Floats,
        denominator: Floats,
        root: bool = False,
        ceiling: float | None = None,
    ) -> "Estimate":
        """Make one from a numerator and a denominator for each user."""
        group = np.arange(len(numerator)) % _MAX_GROUPS
        return cls(np.bincount(group, numerator), np.bincount(group, denominator), root, ceiling)

    @classmethod
    def exact(cls, value: float) -> "Estimate":
        """Make one for a figure that is no sum over users, and so has no interval."""
        return cls(np.array([value]), np.ones(1))

    @classmethod
    def mean_of(cls, runs: Sequence["Estimate"]) -> "Estimate":
        """Average several runs on the same rows."""
        names = ["numerator", "denominator"] + ["shocks"] * (runs[0].shocks is not None)
        means = {name: np.mean([getattr(run, name) for run in runs], 0) for name in names}
        swings = _combined_swings(runs, np.full(len(runs), 1 / len(runs)))
        return replace(runs[0], **means, swings=swings)

    def preceded_by(self, earlier: "Estimate") -> "Estimate":
        """Add the same system's score in an earlier period, which shows how far it adapts."""
        if not (self.swings and earlier.swings):
            return self
        return replace(self, swings=self.swings.preceded_by(earlier.swings))

    def over_users_only(self) -> "Estimate":
        """Return it without the bursts and swings in demand that its users share."""
        return replace(self, shocks=None, swings=None)

    @property
    def value(self) -> float:
        return float(self._ratio(self.numerator.sum(), self.denominator.sum()))

    @property
    def n_users(self) -> int:
        """How many users have rows, up to the number of groups."""
        return int(np.count_nonzero(self.denominator))

    def interval(self) -> Interval | None:
        """Return the 95% interval, or None where a single user gave all the rows."""
        interval = bootstrap(lambda score: score, [self])
        if interval is None or not self.swings:
            return interval
        low, high = interval
        return max(low, 0.0), min(high, self.ceiling or np.inf)

    def minus(self, other: "Estimate") -> tuple[float, Interval | None]:
        """Return the paired difference and its interval."""
        return self.value - other.value, bootstrap(np.subtract, [self, other])

    def ratio_to(self, other: "Estimate") -> tuple[float, Interval | None]:
        """Return the ratio to a positive score, and its paired interval."""
        ratio = self.value / other.value
        interval = bootstrap(np.divide, [replace(each, swings=None) for each in (self, other)])
        if interval is None or not (ratio > 0 and self.swings and other.swings):
            return ratio, interval
        return ratio, (_least_ratio(self, other), 1 / _least_ratio(other, self))

    def summarise(self) -> Change:
        """Return the value and its interval, for result.json."""
        return {"value": self.value, "interval": self.interval()}

    def summarise_difference(self, other: "Estimate") -> Difference:
        """Return this score minus another, with the paired interval, for result.json."""
        difference, interval = self.minus(other)
        return {"difference": difference, "interval": interval}

    def _ratio(self, numerator: Floats, denominator: Floats) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            ratio = numerator / denominator
        if self.ceiling is not None:
            ratio = np.clip(ratio, 0, self.ceiling)
        return np.sqrt(np.maximum(ratio, 0)) if self.root else ratio


def resampled(estimates: Sequence[Estimate]) -> Floats | None:
    """Return (estimates, resamples): the values that each might have next time.

    All see the same draws of users and of `shocks`, and those never change, so that an interval
    does not wobble. It is None if fewer than two users have rows. Swings are left to `widening`.
    """
    present = np.any([each.denominator != 0 for each in estimates], axis=0)
    if present.sum() < 2:
        return None
    counts, values = _counts(int(present.sum())), []
    for each in estimates:
        sums = np.array([each.numerator, each.denominator])[:, present] @ counts.T
        if each.shocks is not None:
            moved = each.shocks @ _normal(each.shocks.shape[1])
            # A burst that is taken away cannot take more than there is.
            sums = np.maximum(sums + moved, sums * _LEAST_SHARE)
        values.append(each._ratio(*sums))
    return np.array(values)


def bootstrap(
    statistic: Callable[..., Floats], estimates: Sequence[Estimate], level: float = 0.95
) -> Interval | None:
    """Return the percentile interval of `statistic(*values)`, or None if there can be none."""
    draws = resampled(estimates)
    if draws is None:
        return None
    with np.errstate(divide="ignore", invalid="ignore"):
        values = statistic(*draws)
    values = values[np.isfinite(values)]
    if not len(values):
        return None
    ends = np.quantile(values, [(1 - level) / 2, (1 + level) / 2])
    if all(estimate.swings for estimate in estimates):
        ends = _widened(ends, statistic, estimates, level)
    low, high = ends
    return float(low), float(high)


def _least_ratio(top: Estimate, bottom: Estimate) -> float:
    """Return the lower end of the interval of `top / bottom`, by Fieller's method.

    That is the ratio r at which `top - r * bottom` stops being clearly positive. So a ratio is
    clearly above 1 just where the difference is clearly above 0.
    """

    def least_excess(ratio: float) -> float:
        interval = bootstrap(lambda first, second: first - ratio * second, [top, bottom])
        return 0.0 if interval is None else interval[0]

    from scipy.optimize import brentq  # It is slow to import, and few runs need it.

    observed = top.value / bottom.value
    smallest = observed * _LEAST_SHARE
    if least_excess(smallest) <= 0:
        return smallest
    if least_excess(observed) >= 0:  # The two scores never differ but by that factor.
        return observed
    return float(brentq(least_excess, smallest, observed, rtol=1e-4))


def widening(estimates: Sequence[Estimate], weights: Floats, level: float = 0.95) -> float:
    """Return by what factor swings in demand widen the interval of a weighted sum of estimates.

    Bursts and swings overlap, as items that swing together also swing alone. The larger counts.
    """
    if not np.isfinite(weights).all():  # as for a ratio to a score of 0
        return 1.0
    swings = _combined_swings(estimates, weights)
    if swings is None:
        return 1.0
    of_users = _variance([estimate.over_users_only() for estimate in estimates], weights)
    of_swings = swings.variance(level, of_users)
    if not of_swings > 0:
        return 1.0
    with_bursts = _variance(estimates, weights)
    if not with_bursts > 0:
        return 1.0
    return float(np.sqrt(max((of_users + of_swings) / with_bursts, 1.0)))


def _widened(
    ends: Floats, statistic: Callable[..., Floats], estimates: Sequence[Estimate], level: float
) -> Floats:
    """Move an interval's ends away from the statistic's value, as far as its swings require."""
    values = np.array([estimate.value for estimate in estimates])
    nudged = values[:, None] + _NUDGE * np.eye(len(values))
    with np.errstate(divide="ignore", invalid="ignore"):
        centre = statistic(*values)
        gradient = (statistic(*nudged) - centre) / _NUDGE
    factor = widening(estimates, gradient, level)
    return ends if factor == 1 else centre + factor * (ends - centre)


def _combined_swings(estimates: Sequence[Estimate], weights: Floats) -> DemandShifts | None:
    parts = [estimate.swings for estimate in estimates if estimate.swings]
    return DemandShifts.combined(parts, weights) if len(parts) == len(estimates) else None


def _variance(estimates: Sequence[Estimate], weights: Floats) -> float:
    draws = resampled(estimates)
    return 0.0 if draws is None else float(np.nanvar(weights @ draws))


def sum_per_user(user: Ints, values: Floats | None, n_users: int) -> Floats:
    """Return each user's sum of `values`, or their count of rows."""
    return np.bincount(user, values, n_users).astype(np.float64)


def mean_of_user_ratios(numerator: Floats, denominator: Floats, root: bool = False) -> Estimate:
    present = denominator > 0
    ratio = np.divide(numerator, denominator, out=np.zeros(len(numerator)), where=present)
    return Estimate.from_user_sums(ratio, present.astype(float), root)


def effective_sample_size(weights: Floats) -> float:
    """Return the number of equally weighted rows that would be as precise (Kish 1965)."""
    squares = np.square(weights, dtype=np.float64).sum()
    return float(weights.sum(dtype=np.float64) ** 2 / squares) if squares else 0.0


@lru_cache(maxsize=2)
def _counts(n: int) -> Floats:
    """Return (resamples, n): how often each group of users is drawn."""
    return np.random.default_rng(n).multinomial(n, np.full(n, 1 / n), _RESAMPLES).astype(float)


@lru_cache(maxsize=1)
def _normal(n: int) -> Floats:
    return np.random.default_rng(0).standard_normal((n, _RESAMPLES))
