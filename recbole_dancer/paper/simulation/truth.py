"""The laws of a synthetic world, as functions of any cell, so that no grid is ever stored."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtri

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.paper.simulation.world_settings import WorldSettings

DAY = 86_400
YEAR = 365 * DAY
STARS = np.arange(1, 6)
HELD_OUT_SHARE = 0.1

_MEAN_RATING, _USER_SD, _ITEM_SD, _FACTOR_SD, _NOISE_SD = 3.2, 0.35, 0.4, 0.45, 0.6
_FACTORS = 5
_LOG_STAY_SD = 2.5  # stays range from minutes to years, as they do in MovieLens
_SHORTEST_STAY = 60


@dataclass(frozen=True)
class Cells:
    """Parallel arrays, one entry per (user, item, age)."""

    user: Ints
    item: Ints
    age: Ints

    def __len__(self) -> int:
        return len(self.user)

    def take(self, which: Ints | Mask | slice) -> "Cells":
        return Cells(self.user[which], self.item[which], self.age[which])

    @staticmethod
    def join(parts: list["Cells"]) -> "Cells":
        parts = [Cells(*np.empty((3, 0), np.int32)), *parts]
        return Cells(
            np.concatenate([part.user for part in parts]),
            np.concatenate([part.item for part in parts]),
            np.concatenate([part.age for part in parts]),
        )


def curve(values: tuple[float, ...] | Floats, position: Floats) -> Floats:
    """The values, spread evenly over [0, 1] and joined by lines, read at each position."""
    return np.interp(position, np.linspace(0, 1, len(values)), values)


class Truth:
    """Users, items and calendar, drawn once. Times are whole seconds since the log began."""

    def __init__(self, settings: WorldSettings, rng: np.random.Generator) -> None:
        self.settings = settings
        self.span = settings.ages * YEAR
        self._salts = rng.integers(2**63, size=3)
        self._set_calendar()
        self._draw_users(rng)
        self._draw_items(rng)
        ages = np.linspace(0, 1, settings.ages)
        self.drift = curve(settings.rating_by_age, ages)
        self.decay = np.exp(curve(np.log(settings.popularity_by_age), ages))
        self.taste = np.exp(np.outer(curve(settings.taste_by_age, ages), STARS - 3))

    def _set_calendar(self) -> None:
        months = 12 * self.settings.ages
        middles = (np.arange(months) + 0.5) / months
        activity = np.exp(curve(np.log(self.settings.activity_by_date), middles))
        self._month_starts = np.linspace(0, self.span, months + 1)
        self._activity_so_far = np.append(0, activity.cumsum()) / activity.sum()

    def _draw_users(self, rng: np.random.Generator) -> None:
        settings, n = self.settings, self.settings.users
        self._user_offset = rng.normal(0, _USER_SD, n)
        self._user_factors = rng.normal(0, _FACTOR_SD, (n, _FACTORS))
        short_lived = rng.random(n) < settings.short_lived_users
        stay = settings.stay_days * DAY * rng.lognormal(0, _LOG_STAY_SD, n) + _SHORTEST_STAY
        arrival = np.minimum(self._date(rng.random(n)), self.span - _SHORTEST_STAY)
        self.arrival = np.where(short_lived, np.floor(arrival), 0)
        self.departure = np.where(short_lived, np.ceil(arrival + stay), np.inf).clip(max=self.span)
        # A brief visitor rates as much in all as a regular, only faster.
        activity = rng.lognormal(0, settings.activity_spread, n)
        self._pace = activity / (self._clock(self.departure) - self._clock(self.arrival))

    def _draw_items(self, rng: np.random.Generator) -> None:
        settings, n = self.settings, self.settings.items
        self.birth = np.where(
            rng.random(n) < settings.new_items, rng.integers(self.span, size=n), 0
        )
        cohort = self.birth / self.span
        self._item_offset = rng.normal(curve(settings.rating_by_birth, cohort), _ITEM_SD)
        self._item_factors = rng.normal(0, _FACTOR_SD, (n, _FACTORS))
        self.popularity = rng.lognormal(
            curve(np.log(settings.popularity_by_birth), cohort), settings.popularity_spread
        )

    def _clock(self, time: Floats) -> Floats:
        """The share of all calendar activity that precedes each time."""
        return np.interp(time, self._month_starts, self._activity_so_far)

    def _date(self, clock: Floats) -> Floats:
        return np.interp(clock, self._activity_so_far, self._month_starts)

    def _uniform(self, stream: int, cells: Cells, per_age: bool) -> Floats:
        """A number in (0, 1) that looks random, and is the same whenever a cell is asked again."""
        key: Ints = cells.user.astype(np.int64) * self.settings.items + cells.item
        if per_age:
            key = np.add(key * self.settings.ages, cells.age)
        bits = pd.util.hash_array(key ^ self._salts[stream])
        return ((bits >> np.uint64(12)) + 0.5) / 2**52

    def window(self, cells: Cells) -> tuple[Floats, Floats]:
        """[start, end) while the user is present and the item has that age; it may be empty."""
        birthday = self.birth[cells.item] + cells.age * YEAR
        start = np.maximum(birthday, self.arrival[cells.user])
        return start, np.minimum(birthday + YEAR, self.departure[cells.user])

    def exists(self, cells: Cells) -> Mask:
        start, end = self.window(cells)
        return start < end

    def is_held_out(self, cells: Cells) -> Mask:
        """The user-item pairs, chosen at random, that are kept out of the log for testing."""
        return self._uniform(0, cells, per_age=False) < HELD_OUT_SHARE

    def activity(self, user: Ints, start: Floats, end: Floats) -> Floats:
        """How much of each user's activity falls in [start, end), a part of their stay."""
        return self._pace[user] * (self._clock(end) - self._clock(start)).clip(min=0)

    def exposure(self, cells: Cells) -> Floats:
        """User activity x item popularity x decay: a propensity, but for scale and taste."""
        activity = self.activity(cells.user, *self.window(cells))
        return activity * self.popularity[cells.item] * self.decay[cells.age]

    def time(self, cells: Cells) -> Floats:
        """When each cell is rated, if it is: within its window, more likely on busy dates."""
        start, end = self.window(cells)
        low, high = self._clock(start), self._clock(end)
        moment = self._date(low + (high - low) * self._uniform(1, cells, per_age=True))
        return np.floor(moment).clip(start, end - 1)

    def rating(self, cells: Cells) -> Ints:
        """3.2 + b_u + b_i + p_u . q_i + drift(age) + trend(date) + noise, rounded into 1 to 5."""
        score = _MEAN_RATING + self._user_offset[cells.user] + self._item_offset[cells.item]
        score += np.einsum(
            "nk,nk->n",
            self._user_factors.take(cells.user, axis=0),
            self._item_factors.take(cells.item, axis=0),
        )
        score += self.drift[cells.age]
        if any(self.settings.rating_by_date):
            score += curve(self.settings.rating_by_date, self.time(cells) / self.span)
        # Relevance belongs to the pair, so in a world of clicks all its ages share their noise.
        score += _NOISE_SD * ndtri(self._uniform(2, cells, per_age=not self.settings.clicks))
        return np.rint(score).clip(STARS[0], STARS[-1]).astype(np.int8)

    def is_relevant(self, cells: Cells) -> Mask:
        """A user clicks on an item that they are shown if they would give it five stars."""
        return self.rating(cells) == STARS[-1]
