"""The items that are worth scoring in full, numbered apart from a far larger catalogue."""

from dataclasses import dataclass

import numpy as np

from recbole_dancer.arrays import Array, Ints, Mask, pad_to_width


@dataclass(frozen=True)
class Pool:
    items: Ints  # rising positions, from 0
    slot: Ints  # for every position, its place among `items`; 0 if it is not one of them

    @classmethod
    def whole(cls, n_items: int) -> "Pool":
        return cls(items := np.arange(n_items, dtype=np.int32), items)

    @classmethod
    def of(cls, members: Mask) -> "Pool":
        items, slot = np.r_[0, np.flatnonzero(members[1:]) + 1], np.zeros(len(members), np.int32)
        slot[items] = np.arange(len(items))
        return cls(items, slot)

    def __len__(self) -> int:
        return len(self.items)

    @property
    def is_whole(self) -> bool:
        return len(self.items) == len(self.slot)

    def take(self, values: Array, fill: float = 0) -> Array:
        """Return the pool's entries on the last axis, with `fill` for any that lie past its end."""
        if self.is_whole:
            return pad_to_width(values, len(self), fill)
        return pad_to_width(
            values[..., self.items[: self.items.searchsorted(values.shape[-1])]], len(self), fill
        )
