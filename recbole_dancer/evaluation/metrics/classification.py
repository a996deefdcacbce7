"""Metrics of chances against labels of 0 and 1."""

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.evaluation.intervals.estimates import (
    Estimate,
    mean_of_user_ratios,
    sum_per_user,
)

_LEAST_CHANCE = 1e-15  # as in RecBole


def log_loss(chance: Floats, label: Floats) -> Floats:
    return -np.log(np.where(label > 0, chance, 1 - chance).clip(_LEAST_CHANCE))


def auc(user: Ints, label: Floats, score: Floats, weight: Floats, n_users: int) -> Estimate:
    """The weighted share of all pairs of a 1 and a 0 that are in order. A tie counts as half.

    It is no sum over users, so they get their first-order parts in it (DeLong et al. 1988).
    """
    is_one, level = label > 0, np.unique(score, return_inverse=True)[1]
    if is_one.all() or not is_one.any():
        return Estimate.from_user_sums(np.zeros(n_users), np.zeros(n_users))
    share = weight / np.where(is_one, weight[is_one].sum(), weight[~is_one].sum())
    ones, zeros = (np.bincount(level, share * own) for own in (is_one, ~is_one))
    in_order = np.where(
        is_one, (zeros.cumsum() - zeros / 2)[level], (1 - ones.cumsum() + ones / 2)[level]
    )
    value = (share * in_order)[is_one].sum()
    numerator = sum_per_user(user, share * (2 * in_order - value), n_users)
    return Estimate.from_user_sums(numerator, sum_per_user(user, share, n_users), ceiling=1.0)


def auc_within_users(user: Ints, label: Floats, score: Floats, n_users: int) -> Estimate:
    """Return the mean of each user's own AUC, over those who have both a 1 and a 0."""
    rank = pd.Series(score).groupby(user).rank().to_numpy()
    ones, zeros = sum_per_user(user, label, n_users), sum_per_user(user, 1 - label, n_users)
    in_order = sum_per_user(user, rank * label, n_users) - ones * (ones + 1) / 2
    return mean_of_user_ratios(in_order, ones * zeros)


def calibration_error(user: Ints, label: Floats, chance: Floats, n_users: int) -> Estimate:
    """Return the mean gap between chances and the share of 1s, within each tenth of the chances."""
    tenth = np.quantile(chance, np.arange(1, 10) / 10).searchsorted(chance, "right")
    side = np.sign(np.bincount(tenth, chance - label))[tenth]
    gaps = sum_per_user(user, side * (chance - label), n_users)
    return Estimate.from_user_sums(gaps, sum_per_user(user, None, n_users), ceiling=1.0)


def ranks_within_users(user: Ints, score: Floats, ticket: Ints) -> Ints:
    """Each row's rank, from 1, among its user's rows. Of equal scores the lower ticket leads."""
    order, rank = np.lexsort((ticket, -score, user)), np.empty(len(user), np.int32)
    rank[order] = np.arange(len(user)) - user[order].searchsorted(user[order]) + 1
    return rank
