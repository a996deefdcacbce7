"""From scores to lists: what may be offered, what is best, and what is drawn at random."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from recbole_dancer.arrays import Array, Floats, Ints, Mask
from recbole_dancer.errors import SettingsError
from recbole_dancer.live.visits import NO_ROWS
from recbole_dancer.serving.top import top_items


def check_count(name: str, value: object, least: int) -> None:
    if not isinstance(value, int | np.integer) or value < least:
        raise SettingsError(f"{name} is {value!r}; it must be a whole number, at least {least}.")


@dataclass(frozen=True)
class Request:
    """What holds for every user of one call."""

    k: int
    allowed: Mask | None = None  # by item
    repeats: bool = False
    existing_only: bool = True
    is_dated: bool = True  # whether the caller named the time
    on_request: bool | None = None  # whether the users are waiting; by default, their rows tell
    histories: Mapping[str, Array] = field(default_factory=dict)  # by user, as `ROW`s in order
    explore: int = 0
    rng: np.random.Generator | None = None
    # By user, where `among` and `exclude` name users too.
    among: Mapping[str, Ints] | None = None
    excluded: Mapping[str, Ints] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_count("k", self.k, 1)
        check_count("explore", self.explore, 0)
        if self.repeats not in (True, False):
            raise SettingsError(f"repeats is {self.repeats!r}; it must be True or False.")
        if self.on_request not in (True, False, None):
            raise SettingsError(f"on_request is {self.on_request!r}; it must be True or False.")
        if self.explore > self.k:
            raise SettingsError(
                f"explore is {self.explore}, and a list has only k={self.k} places."
            )

    def history_of(self, user: str, time: float) -> Array:
        """Return the user's rows before this time. Those without one have only just happened."""
        rows = self.histories.get(user, NO_ROWS).copy()
        rows["time"][np.isnan(rows["time"])] = np.nextafter(time, -np.inf)
        return rows[rows["time"] < time]


@dataclass(frozen=True)
class Lists:
    """One entry for each place that is filled, in order."""

    line: Ints
    place: Ints
    item: Ints
    more: dict[str, Array]  # further columns


def choose(scores: Floats, request: Request, tie_order: Ints | None) -> Lists:
    """An item that may not be offered has the score -inf."""
    n_best = request.k - request.explore
    line, place, item = top_items(scores, n_best, tie_order) if n_best else np.zeros((3, 0), int)
    if request.rng is None:
        return Lists(line, place, item, {})
    is_open = scores > -np.inf
    is_open[line, item] = False
    tickets = np.where(is_open, request.rng.random(scores.shape), -np.inf)
    drawn_line, _, drawn = top_items(tickets, request.explore, np.arange(scores.shape[1]))
    chance = np.minimum(1, request.explore / is_open.sum(1)[drawn_line])
    # The drawn items take random places, so that position favours neither kind.
    lines = np.sort(np.r_[line, drawn_line])
    starts = lines.searchsorted(lines)
    shuffled = np.lexsort((request.rng.random(len(lines)), lines))
    is_drawn = (shuffled - starts) < np.bincount(drawn_line, minlength=len(scores))[lines]
    items, propensity = np.empty(len(lines), int), np.ones(len(lines))
    items[~is_drawn], items[is_drawn], propensity[is_drawn] = item, drawn, chance
    more = {"random": is_drawn, "propensity": propensity}
    return Lists(lines, np.arange(len(lines)) - starts, items, more)
