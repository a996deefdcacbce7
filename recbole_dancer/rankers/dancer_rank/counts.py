"""The decayed counts of users from which DancerRank measures popularity."""

import numpy as np

from recbole_dancer.arrays import Floats
from recbole_dancer.data.events import Events
from recbole_dancer.data.popularity import decay, decayed_sums
from recbole_dancer.rankers.base import PSEUDO_COUNT

# Each count's half-life, in horizons. The batch head has no use for the very short ones.
BATCH_HALF_LIVES = {"hot": 0.03, "warm": 0.15, "recent": 0.7, "steady": 3.0, "lasting": np.inf}
HALF_LIVES = {**BATCH_HALF_LIVES, "instant": 0.001, "flash": 0.006, "slow": 15.0}

_REMEMBERED_HALF_LIVES = 10  # An older event is taken to count for nothing.


def half_lives_in_seconds(horizon: float) -> list[float]:
    """Return the half-lives of `HALF_LIVES`, in order, for a horizon of this many seconds."""
    return [half_life * horizon for half_life in HALF_LIVES.values()]


def light_user_counts(events: Events, horizon: float, times: Floats) -> Floats:
    """Return (times, items) recent counts in which busy users count for less.

    Each event is divided by the root of 1 plus its user's recent number of events.
    """
    half_life = HALF_LIVES["recent"] * horizon
    activity = decayed_sums(events.user, events.n_users, events.time, None, half_life, times)

    counts = np.zeros((len(times), events.n_items))
    for n, time in enumerate(times):
        oldest = time - _REMEMBERED_HALF_LIVES * half_life
        start, end = events.time.searchsorted([oldest, time], "right")
        recent = events.take(slice(start, end))
        decayed_weights = recent.weights * decay(time - recent.time, half_life)
        weights = decayed_weights / np.sqrt(1 + activity[n, recent.user])
        counts[n] = np.bincount(recent.item, weights, events.n_items)
    return counts


def light_user_share(events: Events, horizon: float, recent_counts: Floats) -> Floats:
    """Return the share of each item's recent count that is left if busy users count for less.

    Counts after the fit are taken to keep that share. An item without a count gets the mean.
    """
    light_counts = light_user_counts(events.without_repeats(), horizon, np.array([events.end]))[0]
    smoothed = light_counts + PSEUDO_COUNT * light_counts.sum() / recent_counts.sum()
    return (smoothed / (recent_counts + PSEUDO_COUNT)).astype(np.float32)
