"""What a system would show to each user: fixed lists, or items with probabilities."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.data.log import Log


@dataclass(frozen=True)
class Policy:
    """Entries that each say how likely an audience is to get an item at a rank.

    An audience is one user, or all who are treated alike. A fixed list has probabilities of 1.
    """

    k: int  # the length of the lists
    audience_of_user: Ints  # for each user of the log
    audience: Ints
    item: Ints  # among the log's items, with `n_items` for any other
    rank: Ints  # from 0
    probability: Floats

    @classmethod
    def from_lists(cls, lists: Ints) -> "Policy":
        """Make one from (users, k) items, among which -1 leaves a place empty."""
        user, rank = np.nonzero(lists >= 0)
        n_users, k = lists.shape
        return cls(k, np.arange(n_users), user, lists[user, rank], rank, np.ones(len(user)))

    def top(self, k: int) -> "Policy":
        kept = self.rank < k
        return replace(
            self,
            k=k,
            audience=self.audience[kept],
            item=self.item[kept],
            rank=self.rank[kept],
            probability=self.probability[kept],
        )

    def by_user_and_rank(self, values: Floats | float, users: Ints) -> Floats:
        """Return (users, k): the expected value of each place, given a value for each entry."""
        n_audiences = self.audience_of_user.max() + 1
        cell = self.audience * self.k + self.rank
        sums = np.bincount(cell, self.probability * values, n_audiences * self.k)
        return sums.reshape(n_audiences, self.k)[self.audience_of_user[users]]

    def matches(self, log: Log) -> tuple[Ints, Ints]:
        """Return the log's rows and the entries, in pairs, that have the same user and item."""
        width = log.n_items + 1
        logged = self.audience_of_user[log.user].astype(np.int64) * width + log.item
        offered = self.audience.astype(np.int64) * width + self.item
        rows = pd.DataFrame({"key": logged, "row": np.arange(len(logged))})
        entries = pd.DataFrame({"key": offered, "entry": np.arange(len(offered))})
        pairs = rows.merge(entries, on="key")
        return pairs["row"].to_numpy(), pairs["entry"].to_numpy()
