"""The target policy: what a system would show to each user."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.data.log import Log


@dataclass(frozen=True)
class Policy:
    """Entries that each give the probability that an audience gets an item at a rank.

    An audience is one user, or all users who are treated alike. In a fixed list, all probabilities
    are 1.
    """

    k: int  # the length of the lists
    audience_of_user: Ints  # for each user of the log
    audience: Ints
    item: Ints  # among the log's items, with `n_items` for any other
    rank: Ints  # from 0
    probability: Floats

    @classmethod
    def from_lists(cls, lists: Ints) -> "Policy":
        """Return the policy that shows these (users, k) items, where -1 is an empty position."""
        user, rank = np.nonzero(lists >= 0)
        n_users, k = lists.shape
        return cls(k, np.arange(n_users), user, lists[user, rank], rank, np.ones(len(user)))

    def top(self, k: int) -> "Policy":
        """Return the policy with its lists cut to their first k positions."""
        is_kept = self.rank < k
        return replace(
            self,
            k=k,
            audience=self.audience[is_kept],
            item=self.item[is_kept],
            rank=self.rank[is_kept],
            probability=self.probability[is_kept],
        )

    def expected_values(self, entry_values: Floats | float, users: Ints) -> Floats:
        """Return (users, k): the expected value at each rank of these users' lists.

        `entry_values` has a value for each of the policy's entries, or one for all.
        """
        n_audiences = self.audience_of_user.max() + 1
        slot = self.audience * self.k + self.rank
        sums = np.bincount(slot, self.probability * entry_values, n_audiences * self.k)
        return sums.reshape(n_audiences, self.k)[self.audience_of_user[users]]

    def matches(self, log: Log) -> tuple[Ints, Ints]:
        """Return the log's rows and the policy's entries, in pairs with the same user and item."""
        width = log.n_items + 1
        row_keys = self.audience_of_user[log.user].astype(np.int64) * width + log.item
        entry_keys = self.audience.astype(np.int64) * width + self.item
        rows = pd.DataFrame({"key": row_keys, "row": np.arange(len(row_keys))})
        entries = pd.DataFrame({"key": entry_keys, "entry": np.arange(len(entry_keys))})
        pairs = rows.merge(entries, on="key")
        return pairs["row"].to_numpy(), pairs["entry"].to_numpy()
