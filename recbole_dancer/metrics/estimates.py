"""A metric as a ratio of sums over users, which is all that resampling users needs."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from recbole_dancer.arrays import Floats, Ints

MIN_EFFECTIVE_ROWS = 100  # below this, a weighted figure names no winner

_RESAMPLES = 1000
_MAX_GROUPS = 2000  # more users than this are resampled in fixed groups, to the same effect

Interval = tuple[float, float]


@dataclass(frozen=True)
class Estimate:
    top: Floats  # per group of users
    bottom: Floats
    root: bool = False

    @classmethod
    def of(cls, top: Floats, bottom: Floats, root: bool = False) -> "Estimate":
        """From a numerator and a denominator per user."""
        group = np.arange(len(top)) % _MAX_GROUPS
        return cls(np.bincount(group, top), np.bincount(group, bottom), root)

    @property
    def value(self) -> float:
        return float(self._ratio(self.top.sum(), self.bottom.sum()))

    def interval(self) -> Interval | None:
        """95%, or None where a single user gave all the rows."""
        return _percentiles(self._resampled(self.bottom != 0))

    def minus(self, other: "Estimate") -> tuple[float, Interval | None]:
        """The paired difference: both estimates see the same resamples of users."""
        present = (self.bottom != 0) | (other.bottom != 0)
        differences = self._resampled(present) - other._resampled(present)
        return self.value - other.value, _percentiles(differences)

    def _resampled(self, present: np.ndarray) -> Floats:
        if present.sum() < 2:
            return np.empty(0)
        counts = _resample_counts(int(present.sum()))
        return self._ratio(counts @ self.top[present], counts @ self.bottom[present])

    def _ratio(self, top: Floats, bottom: Floats) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            ratio = top / bottom
        return np.sqrt(np.maximum(ratio, 0)) if self.root else ratio


def per_user(user: Ints, values: Floats | None, n_users: int) -> Floats:
    """Each user's sum of `values`, or count of rows."""
    return np.bincount(user, values, n_users).astype(np.float64)


def mean_of_user_ratios(top: Floats, bottom: Floats, root: bool = False) -> Estimate:
    present = bottom > 0
    ratio = np.divide(top, bottom, out=np.zeros(len(top)), where=present)
    return Estimate.of(ratio, present.astype(float), root)


def effective_sample_size(weights: Floats) -> float:
    """Kish's: the number of equally weighted rows that would be as precise."""
    squares = np.square(weights, dtype=np.float64).sum()
    return float(weights.sum(dtype=np.float64) ** 2 / squares) if squares else 0.0


@lru_cache(maxsize=2)
def _resample_counts(n: int) -> Floats:
    """(resamples, n): how often each group is drawn. Fixed, so an interval never wobbles."""
    rng = np.random.default_rng(n)
    return rng.multinomial(n, np.full(n, 1 / n), size=_RESAMPLES).astype(np.float64)


def _percentiles(values: Floats) -> Interval | None:
    values = values[np.isfinite(values)]
    if not len(values):
        return None
    low, high = np.percentile(values, [2.5, 97.5])
    return float(low), float(high)
