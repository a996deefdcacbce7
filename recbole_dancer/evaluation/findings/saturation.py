"""How far a fixed list's offline score would move even if demand never changed.

An offline test counts a user's item once. Users get the popular items first and then run out of
them, so as histories grow, the score of popular items falls and that of the others rises.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.data.log import Log
from recbole_dancer.evaluation.reweighting import interaction_matrix

_MODELLED_ITEMS = 500  # Users hardly run out of any but the most popular.
_MAX_CHANCE = 0.99
_NEAR_CERTAIN = 0.9
_BISECTIONS = 20


@dataclass(frozen=True)
class Saturation:
    """Each item's share of the histories at the reference date, as it is expected in two cases."""

    steady_demand: Floats  # Users choose at constant rates, and so get their likeliest items first.
    random_order: Floats  # A user's early items are like their later ones.
    unknown_order: float  # how often the log cannot say which of a user's two items is likelier

    @classmethod
    def from_log(cls, log: Log, reference: float) -> "Saturation":
        """Predict the histories at the time `reference` from the users' final histories.

        This uses how many items each user had by then, but not which ones.
        """
        shape = (log.n_users, log.n_items)
        counts = sparse.coo_array((np.ones(len(log)), (log.user, log.item)), shape)
        counts.sum_duplicates()
        n_items_then = np.diff(interaction_matrix(log, reference).indptr)
        chance = _chance_of_interaction(counts)
        # A log may keep only a user's first choice of an item. If their number is Poisson, and
        # positive with this chance, then this is its mean where it is positive.
        implied_count = -np.log1p(-chance) / chance
        times_chosen = np.maximum(counts.data, implied_count)
        # Of an item that a user was sure to get, that is only a lower bound.
        is_lower_bound = (chance > _NEAR_CERTAIN) & (counts.data == 1)
        return cls(
            steady_demand=_early_shares(counts, times_chosen, n_items_then),
            random_order=_early_shares(counts, np.ones(counts.nnz), n_items_then),
            unknown_order=float(is_lower_bound.mean() ** 2),
        )

    def explained_range(self, gains: Floats) -> tuple[float, float]:
        """Return the range of relative changes in a list's score that saturation alone could make.

        `gains` holds what each item scores in that list.
        """
        early_score = self.steady_demand @ gains
        change = float(self.random_order @ gains / early_score - 1) if early_score else 0.0
        return min(change, 0) - self.unknown_order, max(change, 0) + self.unknown_order


def _chance_of_interaction(counts: sparse.coo_array) -> Floats:
    """Return how likely each entry of this (users, items) matrix was, given the user's other items.

    It is a ridge regression of each popular item on the others, as in EASE. The rest get about 0.
    """
    popular = np.argsort(-np.bincount(counts.col), kind="stable")[:_MODELLED_ITEMS]
    has_item = sparse.csr_array(counts.tocsc()[:, popular] > 0).astype(float)
    n_users = len(np.unique(counts.row))
    mean = has_item.sum(axis=0) / n_users
    scatter = (has_item.T @ has_item).toarray() - n_users * np.outer(mean, mean)
    ridge = mean.sum()  # a prior under which the other items explain about half of the variance
    precision = np.linalg.inv(scatter + ridge * np.eye(len(popular)))
    item_weights = np.eye(len(popular)) - precision / precision.diagonal()

    column_of_item = np.full(counts.shape[1], -1)
    column_of_item[popular] = np.arange(len(popular))
    column_of_entry = column_of_item[counts.col]
    chance = np.zeros(counts.nnz)
    for column in range(len(popular)):
        entries = np.flatnonzero(column_of_entry == column)
        from_history = has_item[counts.row[entries]] @ item_weights[:, column]
        chance[entries] = mean[column] + from_history - mean @ item_weights[:, column]
    return chance.clip(1e-9, _MAX_CHANCE)


def _early_shares(pairs: sparse.coo_array, times_chosen: Floats, n_early: Ints) -> Floats:
    """Return for each item the sum over users of its expected share of their first `n_early` items.

    A pair that is chosen c times, at random times, has appeared by the fraction s of a user's stay
    with chance 1 - (1 - s) ** c. Bisection finds the s at which each user expects `n_early` items.
    """
    user = pairs.row
    low = np.zeros(len(n_early))
    high = np.ones(len(n_early))
    for _ in range(_BISECTIONS):
        fraction = (low + high) / 2
        chance_appeared = 1 - (1 - fraction[user]) ** times_chosen
        is_too_early = np.bincount(user, chance_appeared, len(n_early)) < n_early
        low = np.where(is_too_early, fraction, low)
        high = np.where(is_too_early, high, fraction)
    share = chance_appeared * (n_early[user] > 0) / n_early[user].clip(min=1)
    return np.bincount(pairs.col, share, pairs.shape[1])
