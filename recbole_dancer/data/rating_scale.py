"""A scale of ratings, and codes that stand apart from it, such as -1 for "not rated"."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.data.log import is_binary
from recbole_dancer.errors import LogError

_MIN_ROWS = 20
_MAX_LEVELS = 101  # of a scale that people choose from
_MAX_CODES = 2  # at one end of the scale
_FAR_SCALE_LENGTHS = 5
_MAX_PLAUSIBLE_RATING = 100
_PEAK_RATIO = 3  # A peak has this many times the rows of the next level.


@dataclass(frozen=True)
class RatingScale:
    """The ratings that a user can give: from `low` to `high`, in even steps."""

    low: float
    high: float
    step: float

    @classmethod
    def from_ratings(cls, ratings: Floats, all_ratings: Floats | None = None) -> "RatingScale":
        """Return the scale that these ratings span.

        If they are part of a log, `all_ratings` decides whether it is a scale of 0/1 labels.
        """
        are_labels = is_binary(ratings if all_ratings is None else all_ratings)
        levels = np.array([0, 1]) if are_labels else np.unique(ratings)
        step = np.diff(levels).min() if len(levels) > 1 else 1.0
        return cls(float(levels[0]), float(levels[-1]), float(step))

    def clip(self, values: Floats) -> Floats:
        return np.clip(values, self.low, self.high)

    def nearest(self, values: Floats) -> Floats:
        """Round each value to the nearest rating that a user could give."""
        origin = self.low % self.step
        return self.clip(origin + np.round((values - origin) / self.step) * self.step)


def check_scale(rating: Floats, known_codes: Sequence[float] = ()) -> None:
    """Raise LogError if a rating stands so far apart from the rest that it may mean "no rating".

    `known_codes` are the codes that the user has already named, which the advice repeats.
    """
    if len(rating) < _MIN_ROWS:
        return
    levels, counts = np.unique(rating, return_counts=True)
    codes = _suspected_codes(levels, counts)
    if not codes:
        return
    is_code = np.isin(levels, codes)
    others = levels[~is_code]
    raise LogError(
        f"The rating {_comma_separated(codes)}, in {counts[is_code].sum():,} of {len(rating):,} "
        f"rows, stands apart from the others, which run from {others[0]:g} to {others[-1]:g}. If "
        "it means that there is no rating, pass "
        f"--missing-rating={_comma_separated([*known_codes, *codes])}. If it is a true rating, "
        "pass --missing-rating=none. If the column holds counts, name it with --quantity-column."
    )


def _comma_separated(values: Sequence[float]) -> str:
    return ",".join(f"{value:.12g}" for value in values)


def _suspected_codes(levels: Floats, counts: Ints) -> list[float]:
    """Return the highest or lowest of these sorted rating levels, if they are not on the scale."""
    for n_codes in range(1, min(_MAX_CODES + 1, len(levels))):
        top = levels[-n_codes:]
        below_top = levels[:-n_codes]
        if _is_far_from(top[0], below_top) or _is_past_the_top(top[0], below_top):
            return top.tolist()
        bottom = levels[:n_codes]
        above_bottom = levels[n_codes:]
        if _is_far_from(bottom[-1], above_bottom) or _is_negative_code(bottom[-1], above_bottom):
            return bottom.tolist()
    return [0.0] if _is_zero_a_code(levels, counts) else []


def _is_far_from(value: float, levels: Floats) -> bool:
    """Say whether a value lies several scale lengths away from these sorted levels, as 999 does."""
    if len(levels) == 1 and abs(value) <= _MAX_PLAUSIBLE_RATING:  # One level shows no scale.
        return False
    scale_length = max(np.ptp(levels), abs(levels[0]), abs(levels[-1]), 1)
    margin = _FAR_SCALE_LENGTHS * scale_length
    return not levels[0] - margin <= value <= levels[-1] + margin


def _is_past_the_top(value: float, levels: Floats) -> bool:
    """Say whether a value is a whole scale length above these sorted levels, as 9 above 1 to 5."""
    return len(levels) > 3 and value - levels[-1] >= np.ptp(levels)


def _is_negative_code(value: float, levels: Floats) -> bool:
    """Say whether a value is a negative whole number that does not belong below these levels.

    A true scale with negative ratings reaches about as far below 0 as above, and has no gap.
    """
    if value >= 0 or value % 1 != 0 or levels[0] < 0 or len(levels) < 2:
        return False
    is_lopsided = -value < levels[-1] / 2
    has_gap = levels[0] - value > 2 * np.median(np.diff(levels))
    return bool(is_lopsided or has_gap)


def _is_zero_a_code(levels: Floats, counts: Ints) -> bool:
    """Say whether 0 is cut off from the rating scale by a gap, or is a second peak at its foot."""
    if levels[0] != 0 or not 3 < len(levels) <= _MAX_LEVELS:
        return False
    step = np.median(np.diff(levels[1:]))
    is_cut_off = levels[1] > max(2 * step, 1) and counts[0] > counts[1]
    is_peak = counts[0] > max(_PEAK_RATIO * counts[1], _MIN_ROWS)
    falls_steadily = counts[1] >= 2 * counts[2:].max()  # Then 0 is just the commonest rating.
    return bool(is_cut_off or (is_peak and not falls_steadily))
