"""How varied and how novel lists are, by who had their items in the log."""

import numpy as np
from scipy import sparse

from recbole_dancer.arrays import Ints
from recbole_dancer.data.log import Log

_MOST_USERS, _MOST_LISTS = 5000, 500  # evenly spaced; more would hardly move the figure


class BeyondAccuracyMetrics:
    """Lists are (lists, places) arrays of the log's items from 1, with 0 in an empty place."""

    def __init__(self, log: Log) -> None:
        user, item = log.user[log.is_positive], log.item[log.is_positive] + 1
        had = sparse.csr_array(
            (np.ones(len(user), bool), (user, item)), (log.n_users, log.n_items + 1)
        )
        self._bits = np.log2(log.n_users / np.bincount(had.indices, minlength=had.shape[1]).clip(1))
        some = (
            had[np.arange(0, log.n_users, log.n_users // _MOST_USERS + 1)]
            .T.tocsr()
            .astype(np.float32)
        )
        self._is_seen = (sizes := np.diff(some.indptr)) > 0
        some.data /= np.sqrt(sizes.repeat(sizes))
        self._vectors = some

    def novelty(self, lists: Ints) -> float:
        """Return the mean of -log2(the share of users who had the item), as Zhou et al. (2010)."""
        return float(self._bits[lists[lists > 0]].mean())

    def intra_list_diversity(self, lists: Ints) -> float:
        """Return 1 less the mean cosine between the users of two items in one list."""
        lists = lists[:: len(lists) // _MOST_LISTS + 1]
        line, place = np.nonzero(lists)
        listed = sparse.csr_array(
            (np.ones(len(line)), (line, lists[line, place])), (len(lists), len(self._bits))
        )
        # The squared length of a sum of unit vectors is their number plus all of their cosines.
        cosines = (listed @ self._vectors).power(2).sum(1) - listed @ self._is_seen
        sizes = np.count_nonzero(lists, axis=1)
        return float(1 - np.mean(cosines / (sizes * (sizes - 1)).clip(1)))
