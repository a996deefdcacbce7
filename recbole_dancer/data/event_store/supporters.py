"""When each item got its first few users, and its first few established ones.

`data/trust.py` says how many of those show that an item exists.
"""

import numpy as np

from recbole_dancer.arrays import Array, Floats, Ints, Mask, pad_to_width
from recbole_dancer.compiled import compiled
from recbole_dancer.data.ages import earliest_per_group
from recbole_dancer.data.event_store.index import EventIndex
from recbole_dancer.data.trust import ANY_USERS_NEEDED, ESTABLISHED_USERS_NEEDED, UsersNeeded


class Supporters:
    """The earliest users of each item, from all appended events and some of the training events.

    The order in which events are added does not matter.

    Args:
        index: The events.
        is_watched: The items whose training events count too.
        tenure: How many seconds after their first event a user is established.
    """

    def __init__(self, index: EventIndex, is_watched: Mask, tenure: float) -> None:
        self._index = index
        self._any_users = _EarliestUsers(ANY_USERS_NEEDED, min_tenure=0.0)
        self._established_users = _EarliestUsers(ESTABLISHED_USERS_NEEDED, tenure)
        training = index.training_events
        self._first_time_of_user = earliest_per_group(
            training["user"], training["time"], len(index.last_of_user)
        )
        self._note(training[is_watched[training["item"]]])

    def add(self, events: Array) -> None:
        """Note events that have just been added to the index."""
        n_users = len(self._index.last_of_user)
        self._first_time_of_user = pad_to_width(self._first_time_of_user, n_users, np.inf)
        backdated_users = _lower_first_times(self._first_time_of_user, events)
        self._note(events)

        # A late event can show that its user was already established at their other events.
        if len(backdated_users):
            _, histories = self._index.events_before(np.unique(backdated_users), np.inf)
            self._note(histories)

    def time_reached(self, needed: UsersNeeded, items: Ints) -> Floats:
        """Return when each item got the users that are needed, or infinity if it has not."""
        earliest = self._established_users if needed.must_be_established else self._any_users
        return earliest.time_of_user(needed.n_users, items)

    def _note(self, events: Array) -> None:
        n_items = len(self._index.last_of_item)
        self._any_users.note(events, self._first_time_of_user, n_items)
        self._established_users.note(events, self._first_time_of_user, n_items)


class _EarliestUsers:
    """Each item's first few distinct users who had been present for `min_tenure` seconds."""

    def __init__(self, n_kept: int, min_tenure: float) -> None:
        self._min_tenure = min_tenure
        # Both are (n_kept, items), and the times rise down each item's column.
        self._times = np.zeros((n_kept, 0))
        self._users = np.zeros((n_kept, 0), np.int32)

    def note(self, events: Array, first_time_of_user: Floats, n_items: int) -> None:
        self._times = pad_to_width(self._times, n_items, np.inf)
        self._users = pad_to_width(self._users, n_items)
        _keep_earliest(self._times, self._users, events, first_time_of_user, self._min_tenure)

    def time_of_user(self, nth: int, items: Ints) -> Floats:
        """Return when each item got its `nth` user, counted from 1, or infinity if it has not."""
        times = np.full(len(items), np.inf)
        is_noted = items < self._times.shape[1]
        times[is_noted] = self._times[nth - 1, items[is_noted]]
        return times


@compiled()
def _lower_first_times(first_time_of_user: Floats, events: Array) -> Ints:
    """Update each user's first time, and return the known users for whom it has moved back."""
    backdated_users = np.empty(len(events), np.int64)
    n_backdated = 0
    for event in events:
        user = event["user"]
        if event["time"] >= first_time_of_user[user]:
            continue
        if np.isfinite(first_time_of_user[user]):
            backdated_users[n_backdated] = user
            n_backdated += 1
        first_time_of_user[user] = event["time"]
    return backdated_users[:n_backdated]


@compiled()
def _keep_earliest(
    times: Floats, users: Ints, events: Array, first_time_of_user: Floats, min_tenure: float
) -> None:
    """Insert events into each item's sorted column of its earliest distinct users and their times.

    An event counts only if it is at least `min_tenure` seconds after its user's first.
    """
    for event in events:
        if event["time"] - first_time_of_user[event["user"]] < min_tenure:
            continue
        item = event["item"]
        # The event competes with its user's entry if there is one, and else with the last entry.
        entry = len(times) - 1
        for kept in range(len(times)):
            if users[kept, item] == event["user"]:
                entry = kept
        if event["time"] >= times[entry, item]:
            continue
        while entry and times[entry - 1, item] > event["time"]:
            times[entry, item] = times[entry - 1, item]
            users[entry, item] = users[entry - 1, item]
            entry -= 1
        times[entry, item] = event["time"]
        users[entry, item] = event["user"]
