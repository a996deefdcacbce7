"""Every event, linked in order of time to its user's and its item's other events.

An event is added by relinking its neighbours, so the cost does not grow with the log.
"""

import numpy as np

from recbole_dancer.arrays import Array, Floats, Ints
from recbole_dancer.compiled import compiled
from recbole_dancer.data.event_store.pairs import link_into_pair, link_training_pairs
from recbole_dancer.data.event_store.records import EVENT_RECORD
from recbole_dancer.data.events import Events

_SPARE_SHARE = 1 / 8  # An array that grows gets this much extra room, so that it seldom grows.


def with_capacity(array: Array, size: int) -> Array:
    """Return the array, or if it has fewer than `size` entries, a longer copy padded with zeros."""
    if size <= len(array):
        return array
    longer = np.zeros(size + int(size * _SPARE_SHARE), array.dtype)
    longer[: len(array)] = array
    return longer


class EventIndex:
    """The training events and the appended ones, as doubly linked lists in one array.

    A *row* is an index into `events`, and row 0 stands for none. The training events come first,
    user by user, which makes a user's history quick to read. The arrays have spare room at the end.
    """

    def __init__(self, training: Events) -> None:
        self.size = len(training) + 1
        self.first_appended_row = self.size
        self.events = with_capacity(np.zeros(0, EVENT_RECORD), self.size)
        self.last_of_user = with_capacity(np.zeros(0, np.uint32), training.n_users)
        self.last_of_item = with_capacity(np.zeros(0, np.uint32), training.n_items)

        events_per_user = np.bincount(training.user, minlength=training.n_users)
        first_row_of_user = 1 + events_per_user.cumsum() - events_per_user
        _link_training_events(
            self.events,
            self.last_of_user,
            self.last_of_item,
            first_row_of_user,
            training.user.astype(np.int32, copy=False),
            training.item.astype(np.int32, copy=False),
            training.time,
            _floats_or_empty(training.weight),
            _floats_or_empty(training.quantity),
        )
        link_training_pairs(self.events, self.size, training.n_items)

    @property
    def training_events(self) -> Array:
        return self.events[1 : self.first_appended_row]

    @property
    def appended_events(self) -> Array:
        return self.events[self.first_appended_row : self.size]

    def add(self, new_events: Array) -> None:
        """Link event records in, and skip exact copies. The new rows follow the existing ones."""
        max_user, max_item = _highest_indices(new_events)
        self.events = with_capacity(self.events, self.size + len(new_events))
        self.last_of_user = with_capacity(self.last_of_user, max_user + 1)
        self.last_of_item = with_capacity(self.last_of_item, max_item + 1)
        self.size = _link_new_events(
            self.events, self.last_of_user, self.last_of_item, self.size, new_events
        )

    def events_before(self, users: Ints, times: Floats | float) -> tuple[Ints, Array]:
        """Return each user's events before their time, oldest first.

        The first result gives, for each of those events, the index of its user in `users`.
        """
        user_times = np.empty(len(users))
        user_times[:] = times
        owners, rows = _rows_before(self.events, self.last_of_user, users.astype(int), user_times)
        return owners, self.events.take(rows)


def _floats_or_empty(values: Floats | None) -> Floats:
    """Return an optional column in one type, so that a kernel is compiled only once."""
    return np.zeros(0) if values is None else values.astype(float, copy=False)


@compiled()
def _link_training_events(
    events: Array,
    last_of_user: Ints,
    last_of_item: Ints,
    next_free_row: Ints,
    users: Ints,
    items: Ints,
    times: Floats,
    weights: Floats,
    quantities: Floats,
) -> None:
    """Fill an empty index from columns that are in order of time.

    `next_free_row` starts as each user's first row, and is used up. Empty `weights` or
    `quantities` stand for ones.
    """
    for n, user in enumerate(users):
        item = items[n]
        row = next_free_row[user]
        next_free_row[user] += 1

        event = events[row]
        event["time"] = times[n]
        event["user"] = user
        event["item"] = item
        event["weight"] = weights[n] if len(weights) else 1
        event["quantity"] = quantities[n] if len(quantities) else 1

        event["previous_of_user"] = last_of_user[user]
        event["previous_of_item"] = last_of_item[item]
        events[last_of_user[user]]["next_of_user"] = row
        last_of_user[user] = row
        last_of_item[item] = row


@compiled()
def _highest_indices(events: Array) -> tuple[int, int]:
    """Return the highest user index and the highest item index among these events, or zeros."""
    max_user = 0
    max_item = 0
    for event in events:
        max_user = max(max_user, event["user"])
        max_item = max(max_item, event["item"])
    return max_user, max_item


@compiled()
def _link_new_events(
    events: Array, last_of_user: Ints, last_of_item: Ints, size: int, new_events: Array
) -> int:
    """Store and link each new event that the index does not hold yet, and return the new size."""
    for event in new_events:
        if _holds_copy(events, last_of_user[event["user"]], last_of_item[event["item"]], event):
            continue
        events[size] = event
        _link_into_user(events, last_of_user, size)
        _link_into_item(events, last_of_item, size)
        link_into_pair(events, size)
        size += 1
    return size


@compiled()
def _link_into_user(events: Array, last_of_user: Ints, row: int) -> None:
    """Insert the event at `row` into its user's list, searching from the latest event back."""
    event = events[row]
    previous = last_of_user[event["user"]]
    following = 0
    while previous and comes_after(events[previous], event):
        following = previous
        previous = events[previous]["previous_of_user"]

    event["previous_of_user"] = previous
    event["next_of_user"] = following
    events[previous]["next_of_user"] = row
    if following:
        events[following]["previous_of_user"] = row
    else:
        last_of_user[event["user"]] = row


@compiled()
def _link_into_item(events: Array, last_of_item: Ints, row: int) -> None:
    """Insert the event at `row` into its item's list, searching from the latest event back."""
    event = events[row]
    previous = last_of_item[event["item"]]
    following = 0
    while previous and comes_after(events[previous], event):
        following = previous
        previous = events[previous]["previous_of_item"]

    event["previous_of_item"] = previous
    if following:
        events[following]["previous_of_item"] = row
    else:
        last_of_item[event["item"]] = row


@compiled()
def comes_after(event: Array, other: Array) -> bool:
    """Say whether `event` follows `other`, by time and then by tie-break key."""
    return (event["time"], event["tie_key"]) > (other["time"], other["tie_key"])


@compiled()
def _holds_copy(events: Array, user_row: int, item_row: int, event: Array) -> bool:
    """Say whether the index has a copy of `event`, given the last rows of its user and its item.

    A copy is in both lists, so the search can end as soon as either has passed the event's time.
    """
    while user_row and item_row:
        if min(events[user_row]["time"], events[item_row]["time"]) < event["time"]:
            break
        if _is_copy(events[user_row], event) or _is_copy(events[item_row], event):
            return True
        user_row = events[user_row]["previous_of_user"]
        item_row = events[item_row]["previous_of_item"]
    return False


@compiled()
def _is_copy(event: Array, other: Array) -> bool:
    return (
        event["time"] == other["time"]
        and event["user"] == other["user"]
        and event["item"] == other["item"]
        and event["weight"] == other["weight"]
        and event["quantity"] == other["quantity"]
    )


@compiled()
def _rows_before(
    events: Array, last_of_user: Ints, users: Ints, times: Floats
) -> tuple[Ints, Ints]:
    """Return the rows of each user's events before their time, after each row's index in `users`.

    The lists can only be walked backwards, so both results are built in reverse.
    """
    owners = []
    rows = []
    for owner in range(len(users) - 1, -1, -1):
        user = users[owner]
        row = last_of_user[user] if user < len(last_of_user) else 0
        while row:
            if events[row]["time"] < times[owner]:
                owners.append(owner)
                rows.append(row)
            row = events[row]["previous_of_user"]
    return np.array(owners)[::-1], np.array(rows)[::-1]
