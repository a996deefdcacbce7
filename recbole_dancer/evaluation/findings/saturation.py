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

_MODELLED_ITEMS = 500  # users hardly run out of any but the most popular
_HIGHEST_CHANCE = 0.99
_NEAR_CERTAIN = 0.9
_BISECTIONS = 20


@dataclass(frozen=True)
class Saturation:
    """Each item's share of the histories at the reference date, as it is expected in two cases."""

    steady_demand: Floats  # users choose at constant rates, and so get their likeliest items first
    random_order: Floats  # a user's early items are like their later ones
    unknown_order: float  # how often the log cannot say which of a user's two items is likelier

    @classmethod
    def from_log(cls, log: Log, reference: float) -> "Saturation":
        """Uses what each user has in the end and how much they had by then, but not which items."""
        choices = sparse.coo_array(
            (np.ones(len(log)), (log.user, log.item)), (log.n_users, log.n_items)
        )
        choices.sum_duplicates()
        size_then = np.diff(interaction_matrix(log, reference).indptr)
        chance = _chance_of_having(choices)
        # A log may keep only a user's first choice of an item. If their number is Poisson, and
        # positive with this chance, then this is its mean where it is positive.
        implied = -np.log1p(-chance) / chance
        times_chosen = np.maximum(choices.data, implied)
        # Of an item that a user was sure to get, that is only a lower bound.
        is_bound = (chance > _NEAR_CERTAIN) & (choices.data == 1)
        return cls(
            steady_demand=_early_shares(choices, times_chosen, size_then),
            random_order=_early_shares(choices, np.ones(choices.nnz), size_then),
            unknown_order=float(is_bound.mean() ** 2),
        )

    def explained_range(self, gains: Floats) -> tuple[float, float]:
        """The range of relative changes in a list's score that this cause alone could make."""
        early_score = self.steady_demand @ gains
        change = float(self.random_order @ gains / early_score - 1) if early_score else 0.0
        return min(change, 0) - self.unknown_order, max(change, 0) + self.unknown_order


def _chance_of_having(choices: sparse.coo_array) -> Floats:
    """Each pair's chance, by ridge regression of its item on the user's other items, as in EASE."""
    popular = np.argsort(-np.bincount(choices.col), kind="stable")[:_MODELLED_ITEMS]
    has = sparse.csr_array(choices.tocsc()[:, popular] > 0).astype(float)
    n_users = len(np.unique(choices.row))
    mean = has.sum(axis=0) / n_users
    scatter = (has.T @ has).toarray() - n_users * np.outer(mean, mean)
    ridge = mean.sum()  # a prior under which the other items explain about half of the variance
    precision = np.linalg.inv(scatter + ridge * np.eye(len(popular)))
    weights = np.eye(len(popular)) - precision / precision.diagonal()

    column_of_item = np.full(choices.shape[1], -1)
    column_of_item[popular] = np.arange(len(popular))
    column = column_of_item[choices.col]
    chance = np.zeros(choices.nnz)
    for position in range(len(popular)):
        pairs = np.flatnonzero(column == position)
        from_history = has[choices.row[pairs]] @ weights[:, position]
        chance[pairs] = mean[position] + from_history - mean @ weights[:, position]
    return chance.clip(1e-9, _HIGHEST_CHANCE)


def _early_shares(choices: sparse.coo_array, times_chosen: Floats, size_then: Ints) -> Floats:
    """Per item, the sum over users of its expected share of their first `size_then` items.

    A pair that is chosen c times at random moments has appeared by the fraction s of a user's stay
    with chance 1 - (1 - s) ** c. Each user's s is that at which they expect `size_then` items.
    """
    user = choices.row
    low = np.zeros(len(size_then))
    high = np.ones(len(size_then))
    for _ in range(_BISECTIONS):
        fraction = (low + high) / 2
        has_appeared = 1 - (1 - fraction[user]) ** times_chosen
        is_too_early = np.bincount(user, has_appeared, len(size_then)) < size_then
        low = np.where(is_too_early, fraction, low)
        high = np.where(is_too_early, high, fraction)
    share = has_appeared * (size_then[user] > 0) / size_then[user].clip(min=1)
    return np.bincount(choices.col, share, choices.shape[1])
