"""From scores to lists: what may be offered, what is best, and what is drawn at random."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from recbole_dancer.arrays import Array, Floats, Ints, Mask
from recbole_dancer.data.event_store.visits import NO_ROWS
from recbole_dancer.errors import SettingsError
from recbole_dancer.models.quotas import Quota
from recbole_dancer.models.top import top_items

_LEADERS = 100  # whose spread of scores is the unit of a boost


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
    quota: Quota | None = None
    lean: Floats | None = None  # by item, in standard deviations of a list's leading scores
    explains: bool = False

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
    """Return the lists for (users, items) scores, with -inf for what may not be offered."""
    if request.lean is not None:
        scores = scores + _leading_spread(scores)[:, None] * request.lean
    select = _freely if request.quota is None else _within_quota
    line, item, drawn_line, drawn, chance = select(scores, request, tie_order)
    lines = np.sort(np.r_[line, drawn_line])
    starts = lines.searchsorted(lines)
    if request.rng is None:
        return Lists(line, np.arange(len(lines)) - starts, item, {})
    # The drawn items take random places, so that position favours neither kind.
    shuffled = np.lexsort((request.rng.random(len(lines)), lines))
    is_drawn = (shuffled - starts) < np.bincount(drawn_line, minlength=len(scores))[lines]
    items, propensity = np.empty(len(lines), int), np.ones(len(lines))
    items[~is_drawn], items[is_drawn], propensity[is_drawn] = item, drawn, chance
    more = {"random": is_drawn, "propensity": propensity}
    return Lists(lines, np.arange(len(lines)) - starts, items, more)


def _freely(scores: Floats, request: Request, tie_order: Ints | None) -> tuple[Array, ...]:
    """Return the lines and items of the best, those of the drawn, and the chances of the drawn."""
    n_best, nothing = request.k - request.explore, np.zeros((3, 0), int)
    line, _, item = top_items(scores, n_best, tie_order) if n_best else nothing
    if request.rng is None:
        return line, item, *nothing
    is_open = scores > -np.inf
    is_open[line, item] = False
    tickets = np.where(is_open, request.rng.random(scores.shape), -np.inf)
    drawn_line, _, drawn = top_items(tickets, request.explore, np.arange(scores.shape[1]))
    chance = np.minimum(1, request.explore / is_open.sum(1)[drawn_line])
    return line, item, drawn_line, drawn, chance


def _within_quota(scores: Floats, request: Request, tie_order: Ints | None) -> tuple[Array, ...]:
    assert request.quota is not None
    rng, lines = request.rng or np.random.default_rng(), np.arange(-1, len(scores))
    each = [
        request.quota.explored(own, request.k, request.explore, tie_order, rng) for own in scores
    ]
    best, drawn, chance = zip(np.zeros((3, 0), int), *each, strict=True)
    line, drawn_line = (lines.repeat([*map(len, own)]) for own in (best, drawn))
    return line, np.concatenate(best), drawn_line, np.concatenate(drawn), np.concatenate(chance)


def _leading_spread(scores: Floats) -> Floats:
    """Return the standard deviation of each row's best scores, or a trace if those are equal."""
    line, _, item = top_items(scores, _LEADERS, None)
    values, sizes = scores[line, item], np.bincount(line, minlength=len(scores)).clip(1)
    means = np.bincount(line, values, len(scores)) / sizes
    variances = np.bincount(line, (values - means[line]) ** 2, len(scores)) / sizes
    return np.maximum(np.sqrt(variances), 1e-9 * np.abs(means) + 1e-30)
