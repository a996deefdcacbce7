"""The test of de Myttenaere et al.: draw a user, isolate one of their items, and score its rank.

    s(a) = sum over u and i of P(u) P(i | u, w) gain(rank of i in a(u without i))

Users are equally likely, and P(i | u, w) = w_i / (sum of w over the user's items). The *plain*
test has all weights equal, and the *reweighted* test takes them from reweighting.py.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.data.log import Log
from recbole_dancer.evaluation.intervals.estimates import (
    Estimate,
    mean_of_user_ratios,
    sum_per_user,
)
from recbole_dancer.evaluation.metrics.ranking import rank_gain


@dataclass(frozen=True)
class Isolated:
    """One held-out row per user, with its importance weights for the plain and reweighted tests."""

    rows: Ints
    user: Ints
    plain: Floats
    reweighted: Floats


def list_gains(items: Ints, n_items: int, name: str = "Hit", k: int | None = None) -> Floats:
    """Return what each item would score if it were held out, when everyone gets the list `items`.

    `name` is the metric, and `k` its cut-off, which by default is the length of the list.
    """
    gains = np.zeros(n_items)
    gains[items] = rank_gain(name, np.arange(1, len(items) + 1), k or len(items))
    return gains


def constant_list_score(
    interactions: sparse.csr_array, gains: Floats, weights: Floats | None = None
) -> Estimate:
    """Return the exact leave-one-out score of one list for all users: Σ_i P(i | w) gain_i.

    `interactions` is a (users, items) matrix of ones. `gains` and `weights` are per item.
    """
    if weights is None:
        weights = np.ones(len(gains))
    return mean_of_user_ratios(interactions @ (weights * gains), interactions @ weights)


def isolate(pairs: Log, weights: Floats, rng: np.random.Generator) -> Isolated:
    """Draw one row of each user to hold out, from the even mixture of P(i | u) and P(i | u, w).

    `weights` has one entry per row. With the mixture, one training serves both scores, and no
    importance weight exceeds 2, however extreme `weights` is.

    The row is the winner of an exponential race. With the same `rng`, a log that has grown at its
    end gives its old rows their old draws, so dates are compared on nearly the same items.
    """
    user = pairs.user
    user_weight = sum_per_user(user, weights, pairs.n_users)[user]
    plain_chance = 1 / np.bincount(user)[user]
    reweighted_chance = weights / np.where(user_weight > 0, user_weight, 1)
    chance = np.where(user_weight > 0, (plain_chance + reweighted_chance) / 2, plain_chance)

    finish_time = rng.standard_exponential(len(pairs)) / chance
    winning_time = np.full(pairs.n_users, np.inf)
    np.minimum.at(winning_time, user, finish_time)
    rows = np.flatnonzero(finish_time == winning_time[user])
    return Isolated(
        rows=rows,
        user=user[rows],
        plain=plain_chance[rows] / chance[rows],
        reweighted=reweighted_chance[rows] / chance[rows],
    )


def sampled_scores(
    draws: Sequence[Isolated], gains: Sequence[Floats], n_users: int
) -> tuple[Estimate, Estimate]:
    """Return the plain and the reweighted score, from the gains of the held-out rows in each draw.

    Each score is a weighted mean of the gains, so it stays within their range.
    """
    user = np.concatenate([draw.user for draw in draws])
    gain = np.concatenate(gains)

    def weighted_mean(weight: Floats) -> Estimate:
        numerator = sum_per_user(user, weight * gain, n_users)
        return Estimate.from_user_sums(numerator, sum_per_user(user, weight, n_users))

    plain = weighted_mean(np.concatenate([draw.plain for draw in draws]))
    reweighted = weighted_mean(np.concatenate([draw.reweighted for draw in draws]))
    return plain, reweighted
