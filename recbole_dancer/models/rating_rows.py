"""Weighted ratings as the solvers see them."""

from dataclasses import dataclass, replace

import numpy as np

from recbole_dancer.arrays import Floats, Ints, Mask


@dataclass(frozen=True)
class Rows:
    user: Ints
    item: Ints
    age: Ints  # the age bin
    rating: Floats
    weight: Floats
    n_users: int
    n_items: int
    n_ages: int

    def __len__(self) -> int:
        return len(self.user)

    def take(self, rows: Ints | Mask | slice) -> "Rows":
        names = ("user", "item", "age", "rating", "weight")
        return replace(self, **{name: getattr(self, name)[rows] for name in names})

    @property
    def mean(self) -> float:
        return float(np.average(self.rating.astype(np.float64), weights=self.weight))

    @property
    def user_known(self) -> Mask:
        return np.bincount(self.user, minlength=self.n_users) > 0

    @property
    def item_known(self) -> Mask:
        return np.bincount(self.item, minlength=self.n_items) > 0
