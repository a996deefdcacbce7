"""A model's events with those that were added since its fit."""

from collections.abc import Mapping

import numpy as np

from recbole_dancer.arrays import Array, Floats, pad_to_width
from recbole_dancer.data.event_store.counts import LiveCounts
from recbole_dancer.data.event_store.index import EventIndex
from recbole_dancer.data.event_store.pool import Pool
from recbole_dancer.data.event_store.state import (
    CountsAtFit,
    counts_in,
    events_in,
    popularity_in,
    user_counts_in,
)
from recbole_dancer.data.events import Events
from recbole_dancer.data.time_policy import PAUSE_RATIO


class LiveLog:
    """Users and items keep the model's positions, and new ones follow those."""

    def __init__(
        self,
        events: Events,
        start: CountsAtFit,
        popularity: CountsAtFit | None = None,
        user_counts: CountsAtFit | None = None,
    ) -> None:
        self.start, self.clock, self.n_items = start, events.clock, events.n_items
        self.index, self._counts = EventIndex(events), LiveCounts(self.start)
        self._popularity = None if popularity is None else LiveCounts(popularity)
        self._user_counts = None if user_counts is None else LiveCounts(user_counts)
        self._all_counts = [*filter(None, [self._counts, self._popularity, self._user_counts])]
        self._fitted_times = events.time
        self.first_seen = np.full(self.n_items, np.inf)
        self.first_seen[events.item[::-1]] = events.time[::-1]

    @classmethod
    def of(cls, state: Mapping[str, Array]) -> "LiveLog":
        return cls(events_in(state), counts_in(state), popularity_in(state), user_counts_in(state))

    @classmethod
    def empty(cls, n_items: int, end: float) -> "LiveLog":
        """Return one for a model that keeps no events. It holds added rows, and counts nothing."""
        nobody = np.zeros(0, np.int32)
        start = CountsAtFit(np.zeros((0, 0), np.float32), np.zeros(0), end, 0.0, moves=False)
        return cls(Events(nobody, nobody, np.zeros(0), 1, n_items), start)

    @property
    def added_times(self) -> Floats:
        return self._counts.times

    @property
    def added_rows(self) -> Array:
        return self.index.rows[self.index.first_added : self.index.size]

    def rows_before(self, time: float) -> int:
        """Return how many added rows are earlier than this time."""
        return self._counts.rows_before(time)

    def count_before(self, time: float) -> int:
        """Return how many rows, fitted or added, are earlier than this time."""
        return int(self._fitted_times.searchsorted(time)) + self.rows_before(time)

    def is_fed_at(self, time: float) -> bool:
        """Say whether rows were being added up to this time, with no pause before it."""
        size = self._counts.rows_before(time)
        return (
            bool(size) and time - self.added_times[size - 1] <= PAUSE_RATIO * self.start.usual_gap
        )

    def last_before(self, time: float) -> float:
        """Return the time of the latest event before this one."""
        size = self._counts.rows_before(time)
        return max(self.start.end, self.added_times[size - 1]) if size else self.start.end

    def widen(self, n_items: int) -> None:
        if n_items > self.n_items:
            self.first_seen = pad_to_width(self.first_seen, n_items, np.inf)
            self.n_items = n_items

    def add(self, rows: Array) -> Array:
        """Take in these rows, and return those that it did not hold already."""
        rows = rows[np.lexsort((rows["ticket"], rows["time"]))]
        self.widen(int(rows["item"].max(initial=0)) + 1)
        places = self.index.add(rows)
        for counts in self._all_counts:
            counts.add(self.index, places)
        np.minimum.at(self.first_seen, rows["item"], rows["time"])
        return self.index.rows[places]

    def settle(self, time: float) -> None:
        """Get ready for queries at about this time."""
        for counts in self._all_counts:
            counts.settle(time)

    @property
    def has_popularity(self) -> bool:
        return self._popularity is not None

    def popularity(self, time: float) -> Floats:
        """Return (2, items): each item's share of recent users, for a batch and for a request."""
        assert self._popularity is not None
        counts = np.empty((2, self.n_items), np.float32)
        self._popularity.at(time, Pool.whole(self.n_items), counts)
        return counts / counts.sum(1, float, keepdims=True).clip(np.finfo(float).tiny)

    def user_counts(self, time: float, pool: Pool) -> Floats | None:
        """Return `counts` without the events' weights, if the model keeps those apart."""
        if self._user_counts is None:
            return None
        counts = np.empty((len(self.start.half_lives), len(pool)), np.float32)
        self._user_counts.at(time, pool, counts)
        return counts

    def counts(self, time: float, pool: Pool | None = None, out: Floats | None = None) -> Floats:
        """Return (half-lives, items): each item's decayed count of users before this time.

        A `pool` must hold every item that has a row by then.
        """
        pool = pool or Pool.whole(self.n_items)
        if out is None:
            out = np.empty((len(self.start.half_lives), len(pool)), np.float32)
        self._counts.at(time, pool, out)
        return out
