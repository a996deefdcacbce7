"""Weighted ratings, as the solvers see them."""

from dataclasses import dataclass, replace

import numpy as np

from recbole_dancer.arrays import Floats, Ints, Mask


@dataclass(frozen=True)
class RatingRows:
    """Parallel arrays with one entry for each rating, and the sizes of their index ranges."""

    user: Ints
    item: Ints
    age: Ints  # The age bin.
    rating: Floats
    weight: Floats
    n_users: int
    n_items: int
    n_ages: int

    def __len__(self) -> int:
        return len(self.user)

    def take(self, rows: Ints | Mask | slice) -> "RatingRows":
        """Return the selected rows, under the same numbering of users, items and age bins."""
        return replace(
            self,
            user=self.user[rows],
            item=self.item[rows],
            age=self.age[rows],
            rating=self.rating[rows],
            weight=self.weight[rows],
        )

    @property
    def mean(self) -> float:
        """The weighted mean rating."""
        return float(np.average(self.rating.astype(np.float64), weights=self.weight))

    @property
    def user_known(self) -> Mask:
        """For each user, whether they have a row."""
        return np.bincount(self.user, minlength=self.n_users) > 0

    @property
    def item_known(self) -> Mask:
        """For each item, whether it has a row."""
        return np.bincount(self.item, minlength=self.n_items) > 0
