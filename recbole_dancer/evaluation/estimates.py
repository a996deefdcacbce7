"""A metric as a ratio of sums over users, which is all that resampling users needs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated

import numpy as np
from pydantic import PlainValidator

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.results import Interval

MIN_EFFECTIVE_ROWS = 100  # below this, a weighted figure names no winner

_RESAMPLES = 1000
_MAX_GROUPS = 2000  # more users than this are resampled in fixed groups, to the same effect

_Sums = Annotated[Floats, PlainValidator(np.asarray)]  # so that a cache can read them back


@dataclass(frozen=True)
class Estimate:
    numerator: _Sums  # per group of users
    denominator: _Sums
    root: bool = False
    ceiling: float | None = None  # for an approximation, whose resamples could leave the range

    @classmethod
    def of(
        cls,
        numerator: Floats,
        denominator: Floats,
        root: bool = False,
        ceiling: float | None = None,
    ) -> "Estimate":
        """From a numerator and a denominator per user."""
        group = np.arange(len(numerator)) % _MAX_GROUPS
        return cls(np.bincount(group, numerator), np.bincount(group, denominator), root, ceiling)

    @classmethod
    def exact(cls, value: float) -> "Estimate":
        """A figure that is no sum over users, and so has no interval."""
        return cls(np.array([value]), np.ones(1))

    @classmethod
    def mean_of(cls, runs: Sequence["Estimate"]) -> "Estimate":
        """Of runs on the same rows."""
        numerator, denominator = np.mean(
            [(each.numerator, each.denominator) for each in runs], axis=0
        )
        return cls(numerator, denominator, runs[0].root, runs[0].ceiling)

    @property
    def value(self) -> float:
        return float(self._ratio(self.numerator.sum(), self.denominator.sum()))

    @property
    def n_users(self) -> int:
        """Up to the number of groups."""
        return int(np.count_nonzero(self.denominator))

    def interval(self) -> Interval | None:
        """95%, or None where a single user gave all the rows."""
        return bootstrap(lambda own: own, [self])

    def minus(self, other: "Estimate") -> tuple[float, Interval | None]:
        """The paired difference: both estimates see the same resamples of users."""
        return self.value - other.value, bootstrap(np.subtract, [self, other])

    def _ratio(self, numerator: Floats, denominator: Floats) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            ratio = numerator / denominator
        if self.ceiling is not None:
            ratio = np.clip(ratio, 0, self.ceiling)
        return np.sqrt(np.maximum(ratio, 0)) if self.root else ratio


def bootstrap(
    statistic: Callable[..., Floats],
    estimates: Sequence[Estimate],
    level: float = 0.95,
    counts: Floats | None = None,
) -> Interval | None:
    """The percentile interval of `statistic(*values)`, all estimates seeing the same resamples.

    Without `counts` from `resample_counts`, the users who have rows are resampled, always in the
    same way, so that an interval never wobbles. None if there are fewer than two.
    """
    groups: Mask | slice = slice(None)
    if counts is None:
        groups = present = np.any([each.denominator != 0 for each in estimates], axis=0)
        if present.sum() < 2:
            return None
        counts = _fixed_counts(int(present.sum()))
    with np.errstate(divide="ignore", invalid="ignore"):
        values = statistic(
            *(
                e._ratio(counts @ e.numerator[groups], counts @ e.denominator[groups])
                for e in estimates
            )
        )
    if not len(values := values[np.isfinite(values)]):
        return None
    low, high = np.quantile(values, [(1 - level) / 2, (1 + level) / 2])
    return float(low), float(high)


def resample_counts(n: int, resamples: int, rng: np.random.Generator) -> Floats:
    """(resamples, n): how often each group is drawn."""
    return rng.multinomial(n, np.full(n, 1 / n), size=resamples).astype(np.float64)


def per_user(user: Ints, values: Floats | None, n_users: int) -> Floats:
    """Each user's sum of `values`, or count of rows."""
    return np.bincount(user, values, n_users).astype(np.float64)


def mean_of_user_ratios(numerator: Floats, denominator: Floats, root: bool = False) -> Estimate:
    present = denominator > 0
    ratio = np.divide(numerator, denominator, out=np.zeros(len(numerator)), where=present)
    return Estimate.of(ratio, present.astype(float), root)


def effective_sample_size(weights: Floats) -> float:
    """Kish's: the number of equally weighted rows that would be as precise."""
    squares = np.square(weights, dtype=np.float64).sum()
    return float(weights.sum(dtype=np.float64) ** 2 / squares) if squares else 0.0


@lru_cache(maxsize=2)
def _fixed_counts(n: int) -> Floats:
    return resample_counts(n, _RESAMPLES, np.random.default_rng(n))
