"""What a model keeps of its events, as plain arrays, so that they can be continued after a load."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from recbole_dancer.arrays import Array, Floats
from recbole_dancer.data.events import Events
from recbole_dancer.data.popularity import best_cold_start_half_life, best_half_life, decayed_counts
from recbole_dancer.data.time_policy import Clock, Pace
from recbole_dancer.data.windows import default_horizon

_COLUMNS = ("user", "item", "time", "weight", "quantity")


@dataclass(frozen=True)
class CountsAtFit:
    counts: Floats  # (half-lives, items)
    half_lives: Floats
    end: float  # the time of the last event
    usual_gap: float  # the longest between two events that is no pause
    moves: bool  # whether a pair counts as of its latest event, or else as of its first
    are_sums: bool = False  # if so, each half-life has three rows: weights, quantities, events
    # Sums leave out a pair's rows once it has had this many, or this much weight.
    max_pair_rows: float = np.inf
    max_pair_weight: float = np.inf
    is_weighted: bool = True  # If not, a user counts as 1 whatever the kinds of their events.


def live_state(events: Events, half_lives: Sequence[float], moves: bool) -> dict[str, Array]:
    """Return the events, with each item's count of users at their end for each half-life."""
    counted = events.one_per_pair(events.is_last) if moves else events.without_repeats()
    return _state(events, [(counted, own) for own in half_lives], moves)


def live_sums(
    events: Events, half_lives: Sequence[float], pair_limits: tuple[float, float]
) -> dict[str, Array]:
    """Return the events, with each item's weights, quantities and events for each half-life.

    `pair_limits` are the most rows and the most weight that later sums take from one pair.
    """
    summed = [replace(events, weight=own) for own in (events.weight, events.quantity, None)]
    rows = [(own, half_life) for half_life in half_lives for own in summed]
    return {
        **_state(events, rows, moves=False),
        "live.are_sums": np.array([True]),
        "live.pair_limits": np.array(pair_limits, float),
    }


def popularity_state(
    events: Events, horizon: float, half_life: float | None = None
) -> dict[str, Array]:
    """Return the counts from which a user without any event gets a batch or a real-time list.

    Unless `half_life` is given, the log chooses one for each of the two.

    A pair counts as of its latest event. Its first would not do: once the regulars have all had
    the best sellers, recent first events are mostly on the items that are left.
    """
    latest = events.one_per_pair(events.is_last)
    half_lives = [
        half_life or best_half_life(latest, horizon),
        half_life or best_cold_start_half_life(events.without_repeats(), horizon),
    ]
    counts = [decayed_counts(latest, each, events.time[-1:]) for each in half_lives]
    return {
        "popularity.counts": np.vstack(counts, dtype="f4"),
        "popularity.half_lives": np.array(half_lives, float),
    }


def user_count_state(events: Events, half_lives: Sequence[float]) -> dict[str, Array]:
    """Return the counts of `live_state` without the events' weights, if they have any."""
    if events.weight is None:
        return {}
    first_events = replace(events.take(events.is_first), weight=None)
    counts = [decayed_counts(first_events, each, events.time[-1:]) for each in half_lives]
    return {"live.user_counts": np.vstack(counts, dtype="f4")}


def with_popularity(state: Mapping[str, Array]) -> Mapping[str, Array]:
    """Add `popularity_state` to a model that counts first events and was saved without it.

    Releases before 0.4 saved such models. It serves their new visitors' real-time lists alone.
    """
    start = counts_in(state)
    if has_popularity_state(state) or start.moves or start.are_sums:
        return state
    events = events_in(state)
    return {**state, **popularity_state(events, default_horizon(events))}


def _state(events: Events, rows: Sequence[tuple[Events, float]], moves: bool) -> dict[str, Array]:
    columns, end = {f"events.{name}": getattr(events, name) for name in _COLUMNS}, events.time[-1:]
    return {
        **{name: values for name, values in columns.items() if values is not None},
        "events.shape": np.array([events.n_users, events.n_items]),
        "events.clock": np.array([events.clock.dates, events.clock.leads]),
        "live.counts": np.vstack([decayed_counts(own, h, end) for own, h in rows], dtype="f4"),
        "live.half_lives": np.array([half_life for _, half_life in rows], float),
        "live.usual_gap": np.array([Pace.from_times(events.time).usual_gap]),
        "live.moves": np.array([moves]),
    }


def has_live_state(state: Mapping[str, Array]) -> bool:
    return "live.counts" in state


def has_popularity_state(state: Mapping[str, Array]) -> bool:
    return "popularity.counts" in state


def events_in(state: Mapping[str, Array]) -> Events:
    user, item, time, weight, quantity = (state.get(f"events.{name}") for name in _COLUMNS)
    assert user is not None and item is not None and time is not None
    n_users, n_items = state["events.shape"].tolist()
    clock = Clock(*state["events.clock"])
    return Events(user, item, time, n_users, n_items, weight, quantity, clock)


def counts_in(state: Mapping[str, Array]) -> CountsAtFit:
    max_pair_rows, max_pair_weight = state.get("live.pair_limits", (np.inf, np.inf))
    return CountsAtFit(
        state["live.counts"],
        state["live.half_lives"],
        float(state["events.time"][-1]),
        float(state["live.usual_gap"][0]),
        bool(state["live.moves"][0]),
        "live.are_sums" in state,
        float(max_pair_rows),
        float(max_pair_weight),
    )


def user_counts_in(state: Mapping[str, Array]) -> CountsAtFit | None:
    """Return the counts of `user_count_state`, if the model keeps them."""
    if "live.user_counts" not in state:
        return None
    return replace(counts_in(state), counts=state["live.user_counts"], is_weighted=False)


def popularity_in(state: Mapping[str, Array]) -> CountsAtFit | None:
    """Return the counts of `popularity_state`, if the model keeps them."""
    if not has_popularity_state(state):
        return None
    counts = state["popularity.counts"]
    half_lives = state["popularity.half_lives"]
    return replace(counts_in(state), counts=counts, half_lives=half_lives, moves=True)
