"""Each user's distinct items, in the order in which they last chose them."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING

import numpy as np

from recbole_dancer.arrays import Array, Floats, Ints, stable_argsort
from recbole_dancer.data.events import Events
from recbole_dancer.data.popularity import decay

if TYPE_CHECKING:
    from scipy import sparse

_PREFIX = "history."


@dataclass(frozen=True)
class Histories:
    """User u has the entries from `starts[u]` up to `starts[u + 1]`."""

    starts: Ints
    item: Ints
    count: Floats  # of the user's events on the item, each by the weight of its kind
    lately: Floats  # the same, decayed to the end of the events
    units: Floats  # `count`, each event times its quantity

    @classmethod
    def from_events(
        cls, events: Events, half_life: float = np.inf, now: float | None = None
    ) -> "Histories":
        """`lately` is decayed to `now`, which by default is the end of the events."""
        last = cls.rows_of(events)
        pair = events.pair[last]

        def summed(factor: Floats | float) -> Floats:
            return np.bincount(events.pair, events.weights * factor)[pair].astype(np.float32)

        lately = units = count = summed(1)
        if half_life < np.inf:
            lately = summed(decay((events.end if now is None else now) - events.time, half_life))
        if events.quantity is not None:
            units = summed(events.quantity)
        sizes = np.bincount(events.user[last], minlength=events.n_users)
        return cls(np.r_[0, sizes.cumsum()], events.item[last], count, lately, units)

    @staticmethod
    def rows_of(events: Events) -> Ints:
        """Each entry's latest event."""
        last = np.flatnonzero(events.is_last)
        return last[stable_argsort(events.user[last])]

    @classmethod
    def of_one(cls, items: Ints) -> "Histories":
        """Oldest first, and all taken to be recent."""
        nothing = np.zeros(len(items), np.int32)
        return cls.from_events(
            Events(nothing, items, nothing.astype(float), 1, int(items.max(initial=0)) + 1)
        )

    @classmethod
    def restored(cls, state: Mapping[str, Array]) -> "Histories":
        return cls(*(state[_PREFIX + field.name] for field in fields(cls)))

    @property
    def state(self) -> dict[str, Array]:
        return {_PREFIX + field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def sizes(self) -> Ints:
        return np.diff(self.starts)

    @property
    def line(self) -> Ints:
        """Each entry's user."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @property
    def steps_back(self) -> Ints:
        """0 for a user's latest item."""
        return np.repeat(self.starts[1:] - 1, self.sizes) - np.arange(len(self.item))

    def take(self, users: Ints) -> "Histories":
        sizes = self.starts[users + 1] - self.starts[users]
        starts = np.r_[0, sizes.cumsum()]
        entries = np.repeat(self.starts[users] - starts[:-1], sizes) + np.arange(starts[-1])
        return Histories(starts, *(getattr(self, each.name)[entries] for each in fields(self)[1:]))

    def continued(self, user: int, items: Ints) -> "Histories":
        """One user's, with these latest events added."""
        own, later = self.take(np.array([user])), Histories.of_one(items)
        item = np.r_[own.item[~np.isin(own.item, later.item)], later.item]
        order, sums = np.argsort(item), []
        for name in ("count", "lately", "units"):
            sums.append(np.zeros(len(item), np.float32))
            for part in (own, later):
                sums[-1][order[item.searchsorted(part.item, sorter=order)]] += getattr(part, name)
        return Histories(np.array([0, len(item)]), item, *sums)

    def matrix(self, values: Floats, n_items: int) -> "sparse.csr_array":
        """(users, items), with a value for each entry."""
        from scipy import sparse

        entries = (
            values.astype(np.float32),
            self.item.astype(np.int32),
            self.starts.astype(np.int32),
        )
        return sparse.csr_array(entries, (len(self.sizes), n_items))
