"""Who chose what, in order of time and with every repeat: what the makers of lists learn from."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.data.ages import times
from recbole_dancer.data.log import Log


@dataclass(frozen=True)
class Events:
    """Users and items are numbered from 1. In a log without times, every time is 0."""

    user: Ints
    item: Ints
    time: Floats
    n_users: int
    n_items: int

    @classmethod
    def of(cls, log: Log) -> "Events":
        order = np.argsort(times(log), kind="stable")
        user, item = log.user[order] + 1, log.item[order] + 1
        return cls(user, item, times(log)[order], log.n_users + 1, log.n_items + 1)

    def __len__(self) -> int:
        return len(self.user)

    def take(self, rows: Ints | Mask | slice) -> "Events":
        return replace(self, user=self.user[rows], item=self.item[rows], time=self.time[rows])

    def between(self, start: float, end: float) -> slice:
        """The events from `start` on and before `end`."""
        return slice(*self.time.searchsorted([start, end]))

    @property
    def end(self) -> float:
        return float(self.time[-1])

    @property
    def span(self) -> float:
        return self.end - float(self.time[0])

    @cached_property
    def pair(self) -> Ints:
        """Each event's (user, item), numbered in order of user and then of item."""
        return np.unique(self.user.astype(np.int64) << 32 | self.item, return_inverse=True)[1]

    @cached_property
    def is_first(self) -> Mask:
        """Whether the item was new to the user."""
        return self._one_per_pair(np.arange(len(self))[::-1])

    @cached_property
    def is_last(self) -> Mask:
        return self._one_per_pair(np.arange(len(self)))

    def _one_per_pair(self, order: Ints) -> Mask:
        """Each pair's event that comes last in `order`."""
        chosen, mask = np.empty(self.pair.max() + 1, np.int64), np.zeros(len(self), bool)
        chosen[self.pair[order]] = order
        mask[chosen] = True
        return mask
