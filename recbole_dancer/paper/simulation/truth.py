"""The laws of a synthetic world, as functions of any cell, so that no grid is ever stored.

A cell's period is the item's age in whole years.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import ndtri

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.dancer.propensity.grid import Cells
from recbole_dancer.paper.simulation.world_settings import WorldSettings

DAY = 86_400
YEAR = 365 * DAY
STARS = np.arange(1, 6)
HELD_OUT_SHARE = 0.1  # of the user-item pairs

_MEAN_RATING = 3.2
_NEUTRAL_RATING = 3  # positivity bias leaves its chance of being observed alone
_USER_OFFSET_STD = 0.35
_ITEM_OFFSET_STD = 0.4
_FACTOR_STD = 0.45
NOISE_STD = 0.6
_N_FACTORS = 5
_LOG_STAY_STD = 2.5  # stays range from minutes to years, as they do in MovieLens
_SHORTEST_STAY = 60  # seconds

# Independent streams of pseudo-random numbers for each cell.
_HELD_OUT_STREAM = 0
_TIME_STREAM = 1
_NOISE_STREAM = 2
_N_STREAMS = 3


def _interpolate(curve: Sequence[float] | Floats, position: Floats) -> Floats:
    """Read a curve at these positions. Its values are spread evenly over [0, 1], and joined up."""
    return np.interp(position, np.linspace(0, 1, len(curve)), curve)


def _interpolate_factors(curve: Sequence[float], position: Floats) -> Floats:
    """Read a curve of positive factors at these positions in [0, 1], on a logarithmic scale."""
    return np.exp(_interpolate(np.log(curve), position))


def draw_scores_of_pairs(n_users: int, n_items: int, rng: np.random.Generator) -> Floats:
    """Draw a whole (users, items) table of 3.2 + b_u + b_i + p_u . q_i, as `Truth` spreads them."""
    user_factors = rng.normal(0, _FACTOR_STD, (n_users, _N_FACTORS))
    item_factors = rng.normal(0, _FACTOR_STD, (n_items, _N_FACTORS))
    user_offsets = rng.normal(0, _USER_OFFSET_STD, (n_users, 1))
    item_offsets = rng.normal(0, _ITEM_OFFSET_STD, n_items)
    return _MEAN_RATING + user_offsets + item_offsets + user_factors @ item_factors.T


class Truth:
    """A world's users, items and calendar, drawn once. Times are whole seconds since it began."""

    def __init__(self, settings: WorldSettings, rng: np.random.Generator) -> None:
        self.settings = settings
        self._span = settings.ages * YEAR
        self._salts = rng.integers(2**63, size=_N_STREAMS)
        self._set_calendar()
        self._draw_users(rng)
        self._draw_items(rng)

        ages = np.linspace(0, 1, settings.ages)
        self._rating_by_age = _interpolate(settings.rating_by_age, ages)
        self.popularity_by_age = _interpolate_factors(settings.popularity_by_age, ages)
        # (ages, stars): the factor by which a rating changes its own chance of being observed.
        positivity_by_age = _interpolate(settings.taste_by_age, ages)
        self.positivity = np.exp(np.outer(positivity_by_age, STARS - _NEUTRAL_RATING))

    def _set_calendar(self) -> None:
        """Tabulate, month by month, how much of the world's activity has taken place."""
        n_months = 12 * self.settings.ages
        month_middles = (np.arange(n_months) + 0.5) / n_months
        activity = _interpolate_factors(self.settings.activity_by_date, month_middles)
        self._month_starts = np.linspace(0, self._span, n_months + 1)
        self._activity_so_far = np.append(0, activity.cumsum()) / activity.sum()

    def _draw_users(self, rng: np.random.Generator) -> None:
        """Draw each user's preferences, arrival, departure and level of activity."""
        settings = self.settings
        n_users = settings.users
        self._user_offsets = rng.normal(0, _USER_OFFSET_STD, n_users)
        self._user_factors = rng.normal(0, _FACTOR_STD, (n_users, _N_FACTORS))

        is_short_lived = rng.random(n_users) < settings.short_lived_users
        stay = settings.stay_days * DAY * rng.lognormal(0, _LOG_STAY_STD, n_users) + _SHORTEST_STAY
        arrival = self._time_at_activity(rng.random(n_users))
        arrival = np.minimum(arrival, self._span - _SHORTEST_STAY)
        departure = np.where(is_short_lived, np.ceil(arrival + stay), np.inf)
        self.arrival = np.where(is_short_lived, np.floor(arrival), 0)
        self.departure = departure.clip(max=self._span)

        # A brief visitor rates as much in all as a regular, only faster.
        total_activity = rng.lognormal(0, settings.activity_spread, n_users)
        stay_share = self._activity_before(self.departure) - self._activity_before(self.arrival)
        self._pace = total_activity / stay_share

    def _draw_items(self, rng: np.random.Generator) -> None:
        """Draw each item's birth, quality, factors and popularity."""
        settings = self.settings
        n_items = settings.items
        is_new = rng.random(n_items) < settings.new_items
        self.birth = np.where(is_new, rng.integers(self._span, size=n_items), 0)
        cohort = self.birth / self._span
        mean_offset = _interpolate(settings.rating_by_birth, cohort)
        self._item_offsets = rng.normal(mean_offset, _ITEM_OFFSET_STD)
        self._item_factors = rng.normal(0, _FACTOR_STD, (n_items, _N_FACTORS))
        mean_log_popularity = _interpolate(np.log(settings.popularity_by_birth), cohort)
        self.popularity = rng.lognormal(mean_log_popularity, settings.popularity_spread)

    def _activity_before(self, time: Floats) -> Floats:
        """Return the share of all calendar activity that precedes each time."""
        return np.interp(time, self._month_starts, self._activity_so_far)

    def _time_at_activity(self, share: Floats) -> Floats:
        """Return the time by which each share of all calendar activity has taken place."""
        return np.interp(share, self._activity_so_far, self._month_starts)

    def _fixed_uniform(self, stream: int, cells: Cells, *, per_age: bool) -> Floats:
        """Return a number in (0, 1) for each cell that looks random, and is the same in any call.

        Unless `per_age`, all cells of a user-item pair share one number.
        """
        key: Ints = cells.user.astype(np.int64) * self.settings.items + cells.item
        if per_age:
            key = np.add(key * self.settings.ages, cells.period)
        bits = pd.util.hash_array(key ^ self._salts[stream])
        return ((bits >> np.uint64(12)) + 0.5) / 2**52

    def window(self, cells: Cells) -> tuple[Floats, Floats]:
        """Return the [start, end) in which the user is present and the item has that age.

        It may be empty.
        """
        birthday = self.birth[cells.item] + cells.period * YEAR
        start = np.maximum(birthday, self.arrival[cells.user])
        end = np.minimum(birthday + YEAR, self.departure[cells.user])
        return start, end

    def exists(self, cells: Cells) -> Mask:
        """Say of each cell whether its user is ever present while its item has that age."""
        start, end = self.window(cells)
        return start < end

    def is_held_out(self, cells: Cells) -> Mask:
        """Say of each cell whether its pair is one of those kept out of the log for testing."""
        return self._fixed_uniform(_HELD_OUT_STREAM, cells, per_age=False) < HELD_OUT_SHARE

    def activity(self, user: Ints, start: Floats, end: Floats) -> Floats:
        """Return how much of each user's activity falls in [start, end), a part of their stay."""
        calendar_share = self._activity_before(end) - self._activity_before(start)
        return self._pace[user] * calendar_share.clip(min=0)

    def exposure(self, cells: Cells) -> Floats:
        """Return the user's activity in each cell, times the item's popularity at that age.

        That is the cell's propensity, but for an overall scale and the positivity bias.
        """
        activity = self.activity(cells.user, *self.window(cells))
        return activity * self.popularity[cells.item] * self.popularity_by_age[cells.period]

    def time(self, cells: Cells) -> Floats:
        """Return when each cell is rated, if it is: in its window, and likelier on busy dates."""
        start, end = self.window(cells)
        low = self._activity_before(start)
        high = self._activity_before(end)
        share = low + (high - low) * self._fixed_uniform(_TIME_STREAM, cells, per_age=True)
        return np.floor(self._time_at_activity(share)).clip(start, end - 1)

    def rating(self, cells: Cells) -> Ints:
        """Return 3.2 + b_u + b_i + p_u . q_i + b_t + calendar trend + noise, rounded to 1 to 5."""
        settings = self.settings
        score = _MEAN_RATING + self._user_offsets[cells.user] + self._item_offsets[cells.item]
        score += np.einsum(
            "nk,nk->n",
            self._user_factors.take(cells.user, axis=0),
            self._item_factors.take(cells.item, axis=0),
        )
        score += self._rating_by_age[cells.period]
        if any(settings.rating_by_date):
            score += _interpolate(settings.rating_by_date, self.time(cells) / self._span)
        # Relevance belongs to the pair, so in a world of clicks all its ages share their noise.
        noise_quantile = self._fixed_uniform(_NOISE_STREAM, cells, per_age=not settings.clicks)
        score += NOISE_STD * ndtri(noise_quantile)
        return np.rint(score).clip(STARS[0], STARS[-1]).astype(np.int8)

    def is_relevant(self, cells: Cells) -> Mask:
        """Mark the cells whose user would click the item if shown it, which is a rating of five."""
        return self.rating(cells) == STARS[-1]
