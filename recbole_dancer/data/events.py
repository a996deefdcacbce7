"""Who chose what, in order of time and with every repeat: what the rankers learn from."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.data.log import Log
from recbole_dancer.data.time_policy import Clock, clock_without_pauses


@dataclass(frozen=True)
class Events:
    """Users and items are numbered from 1. In a log without times, every time is 0."""

    user: Ints
    item: Ints
    time: Floats  # as `clock` shows it
    n_users: int
    n_items: int
    weight: Floats | None = None  # of each event's kind
    quantity: Floats | None = None
    clock: Clock = field(default_factory=Clock)

    @classmethod
    def from_log(cls, log: Log) -> "Events":
        log = log.take(np.argsort(log.time_or_zero, kind="stable"))
        shape = log.n_users + 1, log.n_items + 1
        clock = clock_without_pauses(log.time_or_zero)
        time = clock.to_clock_time(log.time_or_zero)
        return cls(log.user + 1, log.item + 1, time, *shape, log.weight, log.quantity, clock)

    def __len__(self) -> int:
        return len(self.user)

    def take(self, rows: Ints | Mask | slice) -> "Events":
        columns = {
            name: getattr(self, name) for name in ("user", "item", "time", "weight", "quantity")
        }
        return replace(self, **{k: v[rows] for k, v in columns.items() if v is not None})

    @property
    def weights(self) -> Floats:
        return np.ones(len(self)) if self.weight is None else self.weight

    def one_per_pair(self, rows: Mask) -> "Events":
        """`is_first` or `is_last`: one event for each pair, which weighs as its weightiest."""
        if self.weight is None:
            return self.take(rows)
        highest = np.zeros(len(self))
        np.maximum.at(highest, self.pair, self.weight)
        return replace(self.take(rows), weight=highest[self.pair[rows]])

    def without_repeats(self) -> "Events":
        """Keep each pair's first event, and any later one of higher weight.

        Each weighs what it adds, so that no later event alters an earlier count.
        """
        if self.weight is None:
            return self.take(self.is_first)
        so_far = pd.Series(self.weight).groupby(self.pair).cummax()
        added = (so_far - so_far.groupby(self.pair).shift(fill_value=0)).to_numpy()
        return replace(self, weight=added).take(added > 0)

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
    def fit_cache(self) -> dict[str, Any]:
        """What one fit on these events leaves for the next."""
        return {}

    @cached_property
    def pair(self) -> Ints:
        """Each event's (user, item), numbered in order of user and then of item."""
        return np.unique(self.user.astype(np.int64) << 32 | self.item, return_inverse=True)[1]

    @cached_property
    def is_first(self) -> Mask:
        """Whether the item was new to the user."""
        return self._last_of_each_pair(np.arange(len(self))[::-1])

    @cached_property
    def is_last(self) -> Mask:
        return self._last_of_each_pair(np.arange(len(self)))

    def _last_of_each_pair(self, order: Ints) -> Mask:
        """Each pair's event that comes last in `order`."""
        chosen, mask = np.empty(self.pair.max(initial=0) + 1, np.int64), np.zeros(len(self), bool)
        chosen[self.pair[order]] = order
        mask[chosen[: len(self)]] = True
        return mask
