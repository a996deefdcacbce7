"""Every event, linked in order of time to its user's and its item's other events.

A row is added by relinking its neighbours, so that its cost does not grow with the log.
"""

import numpy as np

from recbole_dancer.arrays import Array, Floats, Ints
from recbole_dancer.compiled import compiled
from recbole_dancer.data.event_store.pairs import link_repeat, link_repeats_of_fit
from recbole_dancer.data.event_store.visits import ROW
from recbole_dancer.data.events import Events

_SPARE = 8  # an array that grows gets one part in so many to spare


def with_room(array: Array, size: int) -> Array:
    """Return the array, or if it has fewer than `size` entries, a longer copy padded with zeros."""
    if size <= len(array):
        return array
    longer = np.zeros(size + size // _SPARE, array.dtype)
    longer[: len(array)] = array
    return longer


class EventIndex:
    """Row 0 stands for none. The rows of the fit lie user by user, which makes reading fast."""

    def __init__(self, events: Events) -> None:
        self.size = len(events) + 1
        self.first_added = self.size  # the place of the first row that is not of the fit
        self.rows = with_room(np.zeros(0, ROW), self.size)
        self.last_of_user = with_room(np.zeros(0, np.uint32), events.n_users)
        self.last_of_item = with_room(np.zeros(0, np.uint32), events.n_items)
        sizes = np.bincount(events.user, minlength=events.n_users)
        weight, quantity = (
            np.zeros(0) if own is None else own.astype(float, copy=False)
            for own in (events.weight, events.quantity)
        )
        _link_sorted(
            self.rows, self.last_of_user, self.last_of_item, 1 + sizes.cumsum() - sizes,
            events.user.astype(np.int32, copy=False), events.item.astype(np.int32, copy=False),
            events.time, weight, quantity,
        )  # fmt: skip
        link_repeats_of_fit(self.rows, self.size, events.n_items)

    def add(self, new: Array) -> Ints:
        """Link these rows in, and return the places of those that it did not hold already."""
        self.rows = with_room(self.rows, self.size + len(new))
        self.last_of_user = with_room(self.last_of_user, new["user"].max(initial=0) + 1)
        self.last_of_item = with_room(self.last_of_item, new["item"].max(initial=0) + 1)
        start = self.size
        self.size = _link_in(self.rows, self.last_of_user, self.last_of_item, start, new)
        return np.arange(start, self.size)

    def of_users(self, users: Ints, time: float) -> tuple[Ints, Array]:
        """Return each user's rows before a time, oldest first, and whose each of them is."""
        line, places = _rows_before(self.rows, self.last_of_user, users.astype(int), float(time))
        return line, self.rows[places]


@compiled()
def _link_sorted(
    rows: Array, last_of_user: Ints, last_of_item: Ints, free: Ints, user: Ints, item: Ints,
    time: Floats, weight: Floats, quantity: Floats,
) -> None:  # fmt: skip
    """Fill an empty index from events in order of time. `free` is each user's first place."""
    for n in range(len(user)):
        place = free[user[n]]
        free[user[n]] += 1
        row = rows[place]
        row["time"], row["user"], row["item"] = time[n], user[n], item[n]
        row["weight"] = weight[n] if len(weight) else 1
        row["quantity"] = quantity[n] if len(quantity) else 1
        row["before"], row["earlier"] = last_of_user[user[n]], last_of_item[item[n]]
        rows[row["before"]]["after"] = place
        last_of_user[user[n]] = last_of_item[item[n]] = place


@compiled()
def _follows(row: Array, other: Array) -> bool:
    return (row["time"], row["ticket"]) > (other["time"], other["ticket"])


@compiled()
def _is_held(rows: Array, of_user: int, of_item: int, row: Array) -> bool:
    """Say whether the index has a copy of this row, at or before these places of its user and item.

    A copy is among the rows of both, so the search ends with the shorter of the two walks.
    """
    while of_user and of_item and min(rows[of_user]["time"], rows[of_item]["time"]) >= row["time"]:
        if _is_copy(rows[of_user], row) or _is_copy(rows[of_item], row):
            return True
        of_user = rows[of_user]["before"]
        of_item = rows[of_item]["earlier"]
    return False


@compiled()
def _is_copy(held: Array, row: Array) -> bool:
    return (
        held["time"] == row["time"]
        and held["user"] == row["user"]
        and held["item"] == row["item"]
        and held["weight"] == row["weight"]
        and held["quantity"] == row["quantity"]
    )


@compiled()
def _link_in(rows: Array, last_of_user: Ints, last_of_item: Ints, size: int, new: Array) -> int:
    for row in new:
        before, after = last_of_user[row["user"]], 0
        if _is_held(rows, before, last_of_item[row["item"]], row):
            continue
        while before and _follows(rows[before], row):
            before, after = rows[before]["before"], before
        earlier, later = last_of_item[row["item"]], 0
        while earlier and _follows(rows[earlier], row):
            earlier, later = rows[earlier]["earlier"], earlier

        rows[size] = row
        rows[size]["before"], rows[size]["after"], rows[size]["earlier"] = before, after, earlier
        rows[before]["after"] = rows[after]["before"] = rows[later]["earlier"] = size
        if not after:
            last_of_user[row["user"]] = size
        if not later:
            last_of_item[row["item"]] = size
        link_repeat(rows, size)
        size += 1
    return size


@compiled()
def _rows_before(rows: Array, last_of_user: Ints, users: Ints, time: float) -> tuple[Ints, Ints]:
    lines, places = [], []
    for line in range(len(users) - 1, -1, -1):
        place = last_of_user[users[line]] if users[line] < len(last_of_user) else 0
        while place:
            if rows[place]["time"] < time:
                lines.append(line)
                places.append(place)
            place = rows[place]["before"]
    return np.array(lines)[::-1], np.array(places)[::-1]
