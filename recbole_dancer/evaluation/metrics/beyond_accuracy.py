"""Novelty and intra-list diversity, measured by which users interacted with the listed items."""

import numpy as np
from scipy import sparse

from recbole_dancer.arrays import Ints
from recbole_dancer.data.log import Log

# Diversity is measured on evenly spaced samples. More would hardly move the figure.
_MAX_USERS = 5000
_MAX_LISTS = 500


class BeyondAccuracyMetrics:
    """Scores lists against one log's positive interactions.

    Lists are (lists, positions) arrays of the log's items from 1, with 0 at an empty position.
    """

    def __init__(self, log: Log) -> None:
        is_positive = log.is_positive
        user = log.user[is_positive]
        item = log.item[is_positive] + 1
        shape = (log.n_users, log.n_items + 1)
        interactions = sparse.csr_array((np.ones(len(user), bool), (user, item)), shape)
        users_per_item = np.bincount(interactions.indices, minlength=log.n_items + 1)
        self._self_information = np.log2(log.n_users / users_per_item.clip(min=1))

        # Each item is a unit vector over the sampled users, or 0 if it has none of them.
        sampled_users = np.arange(0, log.n_users, log.n_users // _MAX_USERS + 1)
        self._item_vectors = interactions[sampled_users].T.tocsr().astype(np.float32)
        n_sampled = np.diff(self._item_vectors.indptr)
        self._item_vectors.data /= np.sqrt(n_sampled.repeat(n_sampled))
        self._has_vector = n_sampled > 0

    def novelty(self, lists: Ints) -> float:
        """Return the mean of -log2(popularity) over the listed items (Zhou et al. 2010).

        An item's popularity is the share of the users who interacted with it.
        """
        return float(self._self_information[lists[lists > 0]].mean())

    def intra_list_diversity(self, lists: Ints) -> float:
        """Return 1 minus the mean cosine similarity of two items in one list, by their users."""
        lists = lists[:: len(lists) // _MAX_LISTS + 1]
        row, position = np.nonzero(lists)
        shape = (len(lists), len(self._has_vector))
        listed = sparse.csr_array((np.ones(len(row)), (row, lists[row, position])), shape)
        # The squared length of a sum of unit vectors is their number plus all of their cosines.
        squared_length = (listed @ self._item_vectors).power(2).sum(axis=1)
        sum_of_cosines = squared_length - listed @ self._has_vector
        n_items = np.count_nonzero(lists, axis=1)
        n_ordered_pairs = (n_items * (n_items - 1)).clip(min=1)
        return float(1 - np.mean(sum_of_cosines / n_ordered_pairs))
