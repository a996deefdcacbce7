"""The items that are worth scoring in full, numbered apart from a far larger catalogue."""

from dataclasses import dataclass

import numpy as np

from recbole_dancer.arrays import Array, Ints, Mask, pad_to_width


@dataclass(frozen=True)
class ItemPool:
    """A subset of the items, renumbered by *slot*. All items outside it share item 0's slot."""

    items: Ints
    """The items in the pool, in rising order."""
    slot: Ints
    """For every item, its index in `items`, or 0 if it is not in the pool."""

    @classmethod
    def whole(cls, n_items: int) -> "ItemPool":
        """Return the pool that holds every item."""
        items = np.arange(n_items, dtype=np.int32)
        return cls(items, slot=items)

    @classmethod
    def from_mask(cls, is_member: Mask) -> "ItemPool":
        """Return the pool of the marked items."""
        items = np.r_[0, np.flatnonzero(is_member[1:]) + 1]
        slot = np.zeros(len(is_member), np.int32)
        slot[items] = np.arange(len(items))
        return cls(items, slot)

    def __len__(self) -> int:
        return len(self.items)

    @property
    def is_whole(self) -> bool:
        return len(self.items) == len(self.slot)

    def take(self, values: Array, fill: float = 0) -> Array:
        """Select the pool's items on the last axis, with `fill` for any that lie past its end."""
        if not self.is_whole:
            n_covered = self.items.searchsorted(values.shape[-1])
            values = values[..., self.items[:n_covered]]
        return pad_to_width(values, len(self), fill)
