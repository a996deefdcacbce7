"""A scale of ratings, and values that stand apart from it, such as -1 for "not rated"."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.data.log import is_binary
from recbole_dancer.errors import LogError

_FEWEST_ROWS = 20
_MOST_STEPS = 101  # of a scale that people choose from
_MOST_CODES = 2  # at one end
_FAR = 5  # lengths of the scale
_PEAK = 3  # times as many rows as the next value has


@dataclass(frozen=True)
class RatingScale:
    low: float
    high: float
    step: float

    @classmethod
    def from_ratings(cls, ratings: Floats, log: Floats | None = None) -> "RatingScale":
        """Ratings that are all 1 are labels only if those of their whole `log` are."""
        are_labels = is_binary(ratings if log is None else log)
        levels = np.array([0, 1]) if are_labels else np.unique(ratings)
        step = np.diff(levels).min() if len(levels) > 1 else 1.0
        return cls(float(levels[0]), float(levels[-1]), float(step))

    def clip(self, values: Floats) -> Floats:
        return np.clip(values, self.low, self.high)

    def nearest(self, values: Floats) -> Floats:
        """The nearest rating that a user could give."""
        origin = self.low % self.step
        return self.clip(origin + np.round((values - origin) / self.step) * self.step)


def check_scale(rating: Floats, known_codes: Sequence[float] = ()) -> None:
    """Refuse a rating that stands apart from the rest."""
    values, counts = np.unique(rating, return_counts=True)
    if len(rating) < _FEWEST_ROWS or not (apart := _apart(values, counts)):
        return
    rest, is_apart = np.setdiff1d(values, apart), np.isin(values, apart)
    listed, codes = (
        ",".join(f"{value:.12g}" for value in own) for own in (apart, [*known_codes, *apart])
    )
    raise LogError(
        f"The rating {listed}, in {counts[is_apart].sum():,} of {len(rating):,} rows, stands apart "
        f"from the others, which run from {rest[0]:g} to {rest[-1]:g}. If it means that there is "
        f"no rating, pass --missing-rating={codes}. If it is a true rating, pass "
        "--missing-rating=none. If the column holds counts, name it with --quantity-column."
    )


def _apart(values: Floats, counts: Ints) -> list[float]:
    for n in range(1, min(_MOST_CODES + 1, len(values))):
        if _is_far(values[-n], values[:-n]) or _is_past_the_top(values[-n], values[:-n]):
            return values[-n:].tolist()
        if _is_far(values[n - 1], values[n:]) or _is_negative_code(values[n - 1], values[n:]):
            return values[:n].tolist()
    return [0.0] if _is_zero_apart(values, counts) else []


def _is_far(value: float, rest: Floats) -> bool:
    reach = _FAR * max(np.ptp(rest), *np.abs(rest[[0, -1]]), 1)
    return not rest[0] - reach <= value <= rest[-1] + reach and (len(rest) > 1 or abs(value) > 100)


def _is_past_the_top(value: float, rest: Floats) -> bool:
    return len(rest) > 3 and value - rest[-1] >= np.ptp(rest)


def _is_negative_code(value: float, rest: Floats) -> bool:
    """A true scale with negative ratings reaches about as far below 0 as above."""
    if value >= 0 or value % 1 or rest[0] < 0 or len(rest) < 2:
        return False
    return bool(-value < rest[-1] / 2 or rest[0] - value > 2 * np.median(np.diff(rest)))


def _is_zero_apart(values: Floats, counts: Ints) -> bool:
    """Whether 0 is cut off from the scale by a gap, or is a peak of its own at the scale's foot."""
    if values[0] != 0 or not 3 < len(values) <= _MOST_STEPS:
        return False
    step = np.median(np.diff(values[1:]))
    is_cut_off = values[1] > max(2 * step, 1) and counts[0] > counts[1]
    is_peak = counts[0] > max(_PEAK * counts[1], _FEWEST_ROWS) and counts[1] < 2 * counts[2:].max()
    return bool(is_cut_off or is_peak)
