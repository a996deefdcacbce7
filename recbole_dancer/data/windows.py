"""Consecutive periods at the end of a log, and how long they should be."""

from dataclasses import dataclass

import numpy as np

from recbole_dancer.arrays import Floats
from recbole_dancer.data.ages import earliest_per_group
from recbole_dancer.data.events import Events
from recbole_dancer.durations import parse_duration

# Round lengths, so that a few more rows seldom move the choice.
_HORIZONS = "1min 5min 15min 30min 1h 2h 3h 6h 12h 1d 2d 3d 5d 7d 14d 30d 60d 90d 180d 365d"
_ALL_WINDOWS = 7  # of a usual backtest
_MOST_ROWS = 0.5  # in all the windows together
_FEWEST_ROWS = 500
_MOST_UNBORN = 0.2


@dataclass(frozen=True)
class Window:
    """It holds the rows from `start` on and before `end`, and is predicted from those before."""

    start: float
    end: float


def last_windows(end: float, horizon: float, count: int) -> list[Window]:
    """In order of time. The last one holds the instant `end`, and none of them its own cut."""
    cuts = np.nextafter(end - horizon * np.arange(count, -1, -1), np.inf).tolist()
    return [Window(*cuts[n : n + 2]) for n in range(count)]


def default_horizon(events: Events, count: int = _ALL_WINDOWS) -> float:
    """The longest that leaves half of the rows to train on, and keeps up with the log's turnover.

    No list can hold an item that is born after its cut. So at most a fifth of the windows' rows
    may be on such items, which means hours for news and weeks for a shop.
    """
    birth = earliest_per_group(events.item, events.time, events.n_items)
    lengths = [parse_duration(text) for text in _HORIZONS.split()]
    trials = [(h, last_windows(events.end, h, count)) for h in lengths]
    # Not shorter than the steps of the log's clock, nor than its pauses, where that can be had.
    whole = [(h, own) for h, own in trials if all(_sizes(events, own))]
    possible = _within_limit(events, birth, whole) or _within_limit(events, birth, trials)
    if not possible:
        return lengths[0]
    # Where most rows are an item's first, no horizon helps, and a tiny one would test nothing.
    enough = [
        each for each in possible if each[1] >= min(_FEWEST_ROWS / len(events), possible[-1][1])
    ]
    least = min(unborn for _, _, unborn in enough)
    return max(h for h, _, unborn in enough if unborn <= max(_MOST_UNBORN, least + 0.05))


def _sizes(events: Events, windows: list[Window]) -> list[int]:
    return [len(events.item[events.between(window.start, window.end)]) for window in windows]


def _within_limit(
    events: Events, birth: Floats, trials: list[tuple[float, list[Window]]]
) -> list[tuple[float, float, float]]:
    """Each length, its windows' share of the rows, and the earlier windows' share on unborn items.

    The later ones are for testing, so what they hold has no say.
    """
    found = []
    for length, windows in trials:
        if (share := sum(_sizes(events, windows)) / len(events)) <= _MOST_ROWS:
            unborn = np.concatenate([
                birth[events.item[events.between(window.start, window.end)]] >= window.start
                for window in windows[: len(windows) // 2 + 1]
            ])  # fmt: skip
            found.append((length, share, unborn.sum() / max(len(unborn), 1)))
    return found
