"""Recent popularity: each item's users, counted for less the longer ago they came."""

from typing import Any

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.data.events import Events
from recbole_dancer.data.windows import default_horizon, last_windows

_HALF_LIVES = (np.inf, 16, 8, 4, 2, 1, 1 / 2, 1 / 4, 1 / 8, 1 / 16, 1 / 32)  # in horizons
_TRIAL_WINDOWS, _TRIAL_LIST = 3, 30
_LIVE_HALF_LIVES = (np.inf, 16, 4, 1, 1 / 4, 1 / 16, 1 / 64, 1 / 256)
_LIVE_TRIALS, _NEXT_ROWS, _LIVE_ITEMS = 200, 5, 1000
_FEWEST_NEWCOMERS = 30
_MOMENTS = 32


def decay(age: Floats, half_life: float) -> Floats:
    return np.exp2(-age / half_life)


def decayed_counts(events: Events, half_life: float, moments: Floats) -> Floats:
    """(moments, items): the sum of weight * 2 ** -(age / half_life), up to each moment."""
    counts, done = np.zeros((len(moments), events.n_items)), 0
    for n, (moment, end) in enumerate(
        zip(moments, events.time.searchsorted(moments, "right"), strict=True)
    ):
        own = decay(moment - events.time[done:end], half_life)
        own *= 1 if events.weight is None else events.weight[done:end]
        counts[n] = np.bincount(events.item[done:end], own, events.n_items)
        if n:
            counts[n] += counts[n - 1] * decay(moment - moments[n - 1], half_life)
        done = end
    return counts


def snapshot_times(events: Events) -> Floats:
    """Times at even shares of the events, up to the last, as of which a model can answer."""
    return np.unique(events.time[(np.arange(1, _MOMENTS + 1) * len(events) - 1) // _MOMENTS])


def latest_snapshot(moments: Floats, time: Any) -> Any:
    """Return the index of the latest moment at or before each time, or 0 if there is none."""
    return (moments.searchsorted(time, "right") - 1).clip(0)


def best_half_life(events: Events, horizon: float) -> float:
    """The one whose lists had most hits in the last windows. A tie goes to the longer."""
    windows = last_windows(events.end, horizon, _TRIAL_WINDOWS)
    cuts = np.nextafter([window.start for window in windows], -np.inf)
    later = (events.take(events.between(window.start, window.end)) for window in windows)
    picks = np.array([np.bincount(own.item, own.weight, events.n_items) for own in later])

    def gain(half_life: float) -> float:
        counts = decayed_counts(events, half_life, cuts).astype(np.float32)
        return round(sum(map(_gain_of_list, counts, picks)), 9)

    return max((horizon * factor for factor in _HALF_LIVES), key=gain)


def _gain_of_list(counts: Floats, picks: Floats) -> float:
    """Items with equal counts share their picks, as they would in a random order."""
    top = np.sort(counts)[::-1][:_TRIAL_LIST]
    listed = (counts >= top[-1]) & (counts > 0)
    levels, level = np.unique(counts[listed], return_inverse=True)
    mean_picks = np.bincount(level, picks[listed]) / np.bincount(level)
    hits = mean_picks[levels.searchsorted(top[top > 0])]
    return float((hits / np.log2(np.arange(len(hits)) + 2)).sum())


def recent_popularity(
    events: Events, horizon: float, half_life: float | None, moments: Floats
) -> Floats:
    """(moments, items). A user counts once for an item, and the log may choose the half-life."""
    once = events.one_per_pair(events.is_last)
    return decayed_counts(once, half_life or best_half_life(once, horizon), moments)


def shares_over_time(
    events: Events, horizon: float | None, half_life: float | None
) -> tuple[Floats, Floats]:
    """Return some dates, and as of each the items' shares of recent popularity."""
    if (key := f"shares {horizon} {half_life}") not in events.fit_cache:
        moments = snapshot_times(events)
        counts = recent_popularity(events, horizon or default_horizon(events), half_life, moments)
        totals = counts.sum(1, keepdims=True).clip(np.finfo(float).tiny)
        events.fit_cache[key] = events.clock.to_calendar_time(moments), counts / totals
    return events.fit_cache[key]


def best_real_time_half_life(events: Events, horizon: float) -> float:
    """Return the half-life whose counts best foretold the next few events, late in the log."""
    last = np.linspace(0.8 * len(events), len(events) - 1, _LIVE_TRIALS).astype(int)
    cuts = np.unique(events.time[last])
    targets = (events.time.searchsorted(cuts)[:, None] + np.arange(_NEXT_ROWS)).clip(max=last[-1])
    return _best_for_targets(events, horizon, cuts, targets)


def best_cold_start_half_life(events: Events, horizon: float) -> float:
    """Return the half-life whose counts best foretold new users' first events, late in the log.

    Newcomers may start with the classics while regulars follow the news. If there are too few
    newcomers to tell, everyone's events decide.
    """
    first_events = np.sort(np.unique(events.user, return_index=True)[1])
    first_events = first_events[first_events >= 0.8 * len(events)]
    if len(first_events) < _FEWEST_NEWCOMERS:
        return best_real_time_half_life(events, horizon)
    n_trials = min(_LIVE_TRIALS, len(first_events))
    n_targets = min(_NEXT_ROWS, len(first_events) // n_trials)
    starts = np.linspace(0, len(first_events) - n_targets, n_trials).astype(int)
    targets = first_events[starts[:, None] + np.arange(n_targets)]
    return _best_for_targets(events, horizon, events.time[targets[:, 0]], targets)


def _best_for_targets(events: Events, horizon: float, cuts: Floats, targets: Ints) -> float:
    """Return the half-life that best ranks each cut's target events by the counts before it."""
    # Only the items that are picked most in that time can stand high in a list.
    lately = np.bincount(events.item[targets.min() :], minlength=events.n_items)
    rivals = np.argsort(-lately, kind="stable")[:_LIVE_ITEMS]

    def gain(half_life: float) -> float:
        recent = events.take(slice(events.time.searchsorted(cuts[0] - 20 * half_life), None))
        counts = decayed_counts(recent, half_life, np.nextafter(cuts, -np.inf))
        own = np.take_along_axis(counts, events.item[targets], 1)
        ranks = (counts[:, None, rivals] >= own[:, :, None]).sum(2).clip(1)
        return round(float(((ranks <= _TRIAL_LIST) / np.log2(ranks + 1)).sum()), 9)

    return max((horizon * factor for factor in _LIVE_HALF_LIVES), key=gain)
