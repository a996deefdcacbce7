"""Consecutive windows at the end of a log, and their length, which is called the horizon."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.data.ages import earliest_per_group
from recbole_dancer.data.events import Events
from recbole_dancer.durations import parse_duration

# The lengths are round, so that a few more rows seldom move the choice.
_HORIZONS = "1min 5min 15min 30min 1h 2h 3h 6h 12h 1d 2d 3d 5d 7d 14d 30d 60d 90d 180d 365d"
_USUAL_WINDOW_COUNT = 7  # of a backtest
_MAX_HELD_OUT_SHARE = 0.5  # of the rows, in all the windows together
_MIN_HELD_OUT_ROWS = 500
_MAX_NEW_ITEM_SHARE = 0.2
_NEW_ITEM_SHARE_MARGIN = 0.05  # above the lowest share, if no horizon keeps within the maximum


@dataclass(frozen=True)
class Window:
    """The rows with `start <= time < end`, which are predicted from the rows before them."""

    start: float
    end: float


class _Candidate(NamedTuple):
    """A possible horizon, and what its windows would hold."""

    horizon: float
    held_out_share: float  # of the log's rows
    new_item_share: float  # of the windows' rows, on items that were born within their window


def last_windows(end: float, horizon: float, count: int) -> list[Window]:
    """Return `count` consecutive windows of this length, of which the last just includes `end`."""
    edges = np.nextafter(end - horizon * np.arange(count, -1, -1), np.inf).tolist()
    return [Window(start, stop) for start, stop in pairwise(edges)]


def default_horizon(events: Events, count: int = _USUAL_WINDOW_COUNT) -> float:
    """Return the longest window length that keeps up with the turnover of the log's items.

    No list can hold an item that is born after its cutoff. So at most a fifth of the windows' rows
    may be on such items, which means hours for news and weeks for a shop. The `count` windows must
    also leave half of the rows to train on.
    """
    birth = earliest_per_group(events.item, events.time, events.n_items)
    horizons = [parse_duration(text) for text in _HORIZONS.split()]
    # Where possible, a window is no shorter than the steps of the log's clock or than its pauses.
    gapless = [horizon for horizon in horizons if _window_sizes(events, horizon, count).all()]
    candidates = _candidates(events, birth, gapless, count)
    if not candidates:
        candidates = _candidates(events, birth, horizons, count)
    if not candidates:
        return horizons[0]

    # Where most rows are an item's first, no horizon helps, and a tiny one would test nothing.
    min_share = min(_MIN_HELD_OUT_ROWS / len(events), candidates[-1].held_out_share)
    candidates = [candidate for candidate in candidates if candidate.held_out_share >= min_share]
    lowest = min(candidate.new_item_share for candidate in candidates)
    limit = max(_MAX_NEW_ITEM_SHARE, lowest + _NEW_ITEM_SHARE_MARGIN)
    return max(candidate.horizon for candidate in candidates if candidate.new_item_share <= limit)


def _window_sizes(events: Events, horizon: float, count: int) -> Ints:
    """Return the number of events in each of the last `count` windows of this length."""
    windows = last_windows(events.end, horizon, count)
    slices = [events.between(window.start, window.end) for window in windows]
    return np.array([rows.stop - rows.start for rows in slices])


def _candidates(
    events: Events, birth: Floats, horizons: list[float], count: int
) -> list[_Candidate]:
    """Describe each of these horizons whose `count` windows leave enough rows to train on."""
    candidates = []
    for horizon in horizons:
        held_out_share = _window_sizes(events, horizon, count).sum() / len(events)
        if held_out_share > _MAX_HELD_OUT_SHARE:
            continue
        # The later windows are for testing, so the items in them must not inform the choice.
        earlier_windows = last_windows(events.end, horizon, count)[: count // 2 + 1]
        is_new_item = np.concatenate(
            [
                birth[events.item[events.between(window.start, window.end)]] >= window.start
                for window in earlier_windows
            ]
        )
        new_item_share = is_new_item.sum() / max(len(is_new_item), 1)
        candidates.append(_Candidate(horizon, held_out_share, new_item_share))
    return candidates
