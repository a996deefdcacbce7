"""Users who ask for a list after the fit, with all that they did before."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from recbole_dancer.arrays import Array, Floats, Ints, Mask
from recbole_dancer.data.events import Events

VISIT = 1800.0  # seconds without an event, after which a visit is over
# How much is read for one visit: its items, the rows on each, steps from those, a neighbour's items
LATEST_ITEMS, ROWS_PER_ITEM, REACH, VOTES = 20, 300, 10, 100
# A key of a model's state. If it is there, each user's say in rules and votes is bounded.
IS_BOUNDED = "live.is_bounded"
EVENT = np.dtype([
    ("time", "f8"), ("user", "i4"), ("item", "u4"), ("weight", "f4"), ("quantity", "f4"),
    ("ticket", "u4"),  # it orders the rows of one instant; 0 for a row of the fit
])  # fmt: skip
_LINKS = [
    ("before", "u4"),  # in an index, the place of the user's previous row
    ("after", "u4"),  # of the user's next row
    ("earlier", "u4"),  # of the item's previous row
    ("repeat", "u4"),  # of the next row with the same user and item
]
ROW = np.dtype([*EVENT.descr, *_LINKS])
NO_ROWS = np.zeros(0, ROW)


def as_rows(events: Events, ticket: Ints | int) -> Array:
    rows = np.zeros(len(events), ROW)
    rows["time"], rows["user"], rows["item"] = events.time, events.user, events.item
    rows["weight"], rows["ticket"] = events.weights, ticket
    rows["quantity"] = 1 if events.quantity is None else events.quantity
    return rows


@dataclass(frozen=True)
class Visit:
    user: int  # a position in the live log; 0 for a visitor without an id
    time: float
    rows: Array  # oldest first

    def latest_items(self) -> tuple[Ints, Floats]:
        """Return the distinct items, latest first, and the summed weight of each one's events."""
        items, first, own = np.unique(self.rows["item"][::-1], True, True)
        order = first.argsort()
        return items[order], np.bincount(own, self.rows["weight"][::-1])[order]


@dataclass(frozen=True)
class Visits:
    """Several users, at one time."""

    user: Ints
    time: float
    line: Ints  # for each of `rows`, its user's place in `user`; in order
    rows: Array
    is_request: Mask  # whether the user is waiting for the list, or it is made ahead

    def __len__(self) -> int:
        return len(self.user)

    def __iter__(self) -> Iterator[Visit]:
        ends = self.line.searchsorted(np.arange(len(self) + 1))
        for line, user in enumerate(self.user.tolist()):
            yield Visit(user, self.time, self.rows[ends[line] : ends[line + 1]])

    def take(self, lines: Mask) -> "Visits":
        own, place = lines[self.line], lines.cumsum() - 1
        line = place[self.line[own]]
        return Visits(self.user[lines], self.time, line, self.rows[own], self.is_request[lines])

    def events(self, n_items: int) -> Events:
        """Return the rows on the first `n_items` items, with each one's line as its user."""
        own = self.rows["item"] < n_items
        rows, shape = self.rows[own], (len(self), n_items)
        columns = rows["weight"], rows["quantity"]
        return Events(self.line[own], rows["item"], rows["time"], *shape, *columns)
