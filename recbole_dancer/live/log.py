"""A model's events with those that were added since its fit."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from recbole_dancer.arrays import Array, Floats, Ints, Mask
from recbole_dancer.data.events import Events
from recbole_dancer.live.counts import LiveCounts
from recbole_dancer.live.index import ROW, EventIndex
from recbole_dancer.live.state import counts_in, events_in


@dataclass(frozen=True)
class Visits:
    """Users who ask for a list at one time, after the fit, with all that they did before it."""

    user: Ints  # positions in the live log; 0 for a visitor without an id
    time: float
    line: Ints  # for each of `rows`, its user's place in `user`; in order
    rows: Array  # each user's events, oldest first
    is_request: Mask  # whether the user is waiting for the list, or it is made ahead

    def take(self, lines: Mask) -> "Visits":
        own, place = lines[self.line], lines.cumsum() - 1
        line = place[self.line[own]]
        return Visits(self.user[lines], self.time, line, self.rows[own], self.is_request[lines])

    def events(self, n_items: int) -> Events:
        """Return the rows on the first `n_items` items, with each one's line as its user."""
        own = self.rows["item"] < n_items
        rows, shape = self.rows[own], (len(self.user), n_items)
        columns = rows["weight"], rows["quantity"]
        return Events(self.line[own], rows["item"], rows["time"], *shape, *columns)


class LiveLog:
    """Users and items keep the model's positions, and new ones follow those."""

    def __init__(self, state: Mapping[str, Array]) -> None:
        events, self.start = events_in(state), counts_in(state)
        self.clock, self.n_items = events.clock, max(events.n_items, self.start.counts.shape[1])
        self.index, self._counts = EventIndex(events), LiveCounts(self.start)
        self.first_seen = np.full(self.n_items, np.inf)
        self.first_seen[events.item[::-1]] = events.time[::-1]

    @property
    def added_times(self) -> Floats:
        return self._counts.times

    def last_before(self, time: float) -> float:
        """Return the time of the latest event before this one."""
        size = self._counts.rows_before(time)
        return max(self.start.end, self.added_times[size - 1]) if size else self.start.end

    def widen(self, n_items: int) -> None:
        if n_items > self.n_items:
            self.first_seen = np.r_[self.first_seen, np.full(n_items - self.n_items, np.inf)]
            self.n_items = n_items

    def add(self, rows: Array) -> Array:
        """Take in these rows, and return those that it did not hold already."""
        rows = rows[np.lexsort((rows["ticket"], rows["time"]))]
        self.widen(rows["item"].max(initial=0) + 1)
        places = self.index.add(rows)
        self._counts.add(self.index, places)
        np.minimum.at(self.first_seen, rows["item"], rows["time"])
        return self.index.rows[places]

    def settle(self, time: float) -> None:
        """Get ready for queries at about this time."""
        self._counts.settle(time)

    def counts(self, time: float, out: Floats | None = None) -> Floats:
        """Return (half-lives, items): each item's decayed count of users before this time."""
        if out is None:
            out = np.empty((len(self.start.half_lives), self.n_items), np.float32)
        self._counts.at(time, out)
        return out


def as_rows(events: Events, ticket: Ints) -> Array:
    rows = np.zeros(len(events), ROW)
    rows["time"], rows["user"], rows["item"] = events.time, events.user, events.item
    rows["weight"], rows["ticket"] = events.weights, ticket
    rows["quantity"] = 1 if events.quantity is None else events.quantity
    return rows
