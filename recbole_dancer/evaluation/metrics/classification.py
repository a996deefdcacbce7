"""Metrics of predicted probabilities against labels of 0 and 1."""

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.evaluation.intervals.estimates import (
    Estimate,
    mean_of_user_ratios,
    sum_per_user,
)

_MIN_PROBABILITY = 1e-15  # as in RecBole
_CALIBRATION_BINS = 10


def log_loss(probability: Floats, label: Floats) -> Floats:
    """Return each row's binary cross-entropy, in nats."""
    likelihood = np.where(label > 0, probability, 1 - probability)
    return -np.log(likelihood.clip(min=_MIN_PROBABILITY))


def auc(user: Ints, label: Floats, score: Floats, weight: Floats, n_users: int) -> Estimate:
    """Return the weighted share of (positive, negative) pairs in which the positive scores higher.

    A tie counts as half. AUC is not a sum over users, so for its interval each user gets their
    first-order contribution to it (DeLong et al. 1988).
    """
    is_positive = label > 0
    if is_positive.all() or not is_positive.any():
        return Estimate.from_user_sums(np.zeros(n_users), np.zeros(n_users))
    class_weight = np.where(is_positive, weight[is_positive].sum(), weight[~is_positive].sum())
    share_of_class = weight / class_weight

    level = np.unique(score, return_inverse=True)[1]
    positives_at_level = np.bincount(level, share_of_class * is_positive)
    negatives_at_level = np.bincount(level, share_of_class * ~is_positive)
    negatives_below = negatives_at_level.cumsum() - negatives_at_level / 2
    positives_above = 1 - positives_at_level.cumsum() + positives_at_level / 2
    share_in_order = np.where(is_positive, negatives_below[level], positives_above[level])

    value = (share_of_class * share_in_order)[is_positive].sum()
    numerator = sum_per_user(user, share_of_class * (2 * share_in_order - value), n_users)
    denominator = sum_per_user(user, share_of_class, n_users)
    return Estimate.from_user_sums(numerator, denominator, ceiling=1.0)


def auc_within_users(user: Ints, label: Floats, score: Floats, n_users: int) -> Estimate:
    """Return the mean of the users' AUCs, over those who have both a positive and a negative."""
    rank = pd.Series(score).groupby(user).rank().to_numpy()
    n_positives = sum_per_user(user, label, n_users)
    n_negatives = sum_per_user(user, 1 - label, n_users)
    # This is the Mann-Whitney U statistic.
    n_in_order = sum_per_user(user, rank * label, n_users) - n_positives * (n_positives + 1) / 2
    return mean_of_user_ratios(n_in_order, n_positives * n_negatives)


def calibration_error(user: Ints, label: Floats, probability: Floats, n_users: int) -> Estimate:
    """Return the expected calibration error, over the deciles of the predicted probabilities.

    It is the mean absolute gap between a decile's mean probability and its share of positives.
    """
    edges = np.quantile(probability, np.arange(1, _CALIBRATION_BINS) / _CALIBRATION_BINS)
    decile = edges.searchsorted(probability, "right")
    error = probability - label
    sign_in_decile = np.sign(np.bincount(decile, error))[decile]
    gaps = sum_per_user(user, sign_in_decile * error, n_users)
    return Estimate.from_user_sums(gaps, sum_per_user(user, None, n_users), ceiling=1.0)


def ranks_within_users(user: Ints, score: Floats, tie_break_key: Ints) -> Ints:
    """Return each row's rank, from 1, among its user's rows. In a tie, the lower key leads."""
    order = np.lexsort((tie_break_key, -score, user))
    sorted_users = user[order]
    rank = np.empty(len(user), np.int32)
    rank[order] = np.arange(len(user)) - sorted_users.searchsorted(sorted_users) + 1
    return rank
