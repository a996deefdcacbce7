"""When each item got its first few users, and its first few established ones."""

import numpy as np

from recbole_dancer.arrays import Array, Floats, Ints, Mask, pad_to_width
from recbole_dancer.compiled import compiled
from recbole_dancer.data.ages import earliest_per_group
from recbole_dancer.data.event_store.index import EventIndex
from recbole_dancer.data.trust import ANY_USERS_NEEDED, ESTABLISHED_USERS_NEEDED


class EarliestUsers:
    """Each item's first few distinct users. The order in which rows are noted does not matter."""

    def __init__(self, n_kept: int) -> None:
        self._times = np.zeros((n_kept, 0))  # rising down each item's column
        self._users = np.zeros((n_kept, 0), np.int32)

    def note(self, rows: Array) -> None:
        width = int(rows["item"].max(initial=0)) + 1
        if width > self._times.shape[1]:
            self._times = pad_to_width(self._times, 2 * width, np.inf)
            self._users = pad_to_width(self._users, 2 * width)
        _keep_earliest(self._times, self._users, rows)

    def time_of(self, nth: int, items: Ints) -> Floats:
        """Return when each item got its `nth` user, counted from 1, or infinity if it has not."""
        times = np.full(len(items), np.inf)
        is_noted = items < self._times.shape[1]
        times[is_noted] = self._times[nth - 1, items[is_noted]]
        return times


class Supporters:
    """It follows an index's added rows, and its rows of the fit on the items that are `watched`.

    A row is an established user's if it is at least `tenure` seconds after their first.
    """

    def __init__(self, index: EventIndex, watched: Mask, tenure: float) -> None:
        self.everyone = EarliestUsers(ANY_USERS_NEEDED)
        self.established = EarliestUsers(ESTABLISHED_USERS_NEEDED)
        self._index = index
        self._tenure = tenure
        fitted = index.rows[1 : index.first_added]
        self._user_since = earliest_per_group(
            fitted["user"], fitted["time"], len(index.last_of_user)
        )
        self._note(fitted[watched[fitted["item"]]])

    def add(self, rows: Array) -> None:
        """Note rows that have just been added to the index."""
        self._user_since = pad_to_width(self._user_since, len(self._index.last_of_user), np.inf)
        known_since = self._user_since[rows["user"]]
        np.minimum.at(self._user_since, rows["user"], rows["time"])
        self._note(rows)

        # A late row can show that its user was already established at their other rows.
        is_backdating = (rows["time"] < known_since) & np.isfinite(known_since)
        if is_backdating.any():
            _, histories = self._index.of_users(np.unique(rows["user"][is_backdating]), np.inf)
            self._note(histories)

    def _note(self, rows: Array) -> None:
        self.everyone.note(rows)
        self.established.note(rows[rows["time"] - self._user_since[rows["user"]] >= self._tenure])


@compiled()
def _keep_earliest(times: Floats, users: Ints, rows: Array) -> None:
    for row in rows:
        item = row["item"]
        # The row competes with its user's own entry if there is one, and else with the last.
        place = len(times) - 1
        for kept in range(len(times)):
            if users[kept, item] == row["user"]:
                place = kept
        if row["time"] >= times[place, item]:
            continue
        while place and times[place - 1, item] > row["time"]:
            times[place, item] = times[place - 1, item]
            users[place, item] = users[place - 1, item]
            place -= 1
        times[place, item] = row["time"]
        users[place, item] = row["user"]
