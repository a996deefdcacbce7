"""The test of de Myttenaere et al.: draw a user, isolate one of their items, and score its rank.

    s(a) = sum over u and i of P(u) P(i | u, w) rank_gain(rank of i in a(u without i))

Users are equally likely, and P(i | u, w) = w_i / (sum of w over the user's items).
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


def list_gains(items: Ints, n_items: int, name: str = "Hit", k: int | None = None) -> Floats:
    """Per item, what isolating it scores when everybody is offered `items` in that order."""
    gains = np.zeros(n_items)
    gains[items] = rank_gain(name, np.arange(1, len(items) + 1), k or len(items))
    return gains


def constant_list_score(
    owned: sparse.csr_array, gains: Floats, weights: Floats | None = None
) -> Estimate:
    """Exact: the sum over i of P(i | w) gain_i, kept user by user."""
    weights = np.ones(len(gains)) if weights is None else weights
    return mean_of_user_ratios(owned @ (weights * gains), owned @ weights)


@dataclass(frozen=True)
class Isolated:
    """One row per user, and the factors that turn its gain into each protocol's expectation."""

    rows: Ints
    user: Ints
    plain: Floats
    reweighted: Floats


def isolate(pairs: Log, weights: Floats, rng: np.random.Generator) -> Isolated:
    """Draw each user's item from the even mixture of P(i | u) and P(i | u, w).

    One training then serves both scores, and no factor exceeds 2 however extreme the weights,
    of which each row has one.
    The item is the winner of an exponential race. With the same `rng`, a log that has grown at
    its end gives its old rows their old clocks, so dates are compared on nearly the same items.
    """
    user = pairs.user
    total = sum_per_user(user, weights, pairs.n_users)[user]
    plain = 1 / np.bincount(user)[user]
    reweighted = weights / np.where(total > 0, total, 1)
    chance = np.where(total > 0, (plain + reweighted) / 2, plain)
    clock = rng.standard_exponential(len(pairs)) / chance
    fastest = np.full(pairs.n_users, np.inf)
    np.minimum.at(fastest, user, clock)
    rows = np.flatnonzero(clock == fastest[user])
    factors = plain[rows] / chance[rows], reweighted[rows] / chance[rows]
    return Isolated(rows, user[rows], *factors)


def sampled_scores(
    draws: Sequence[Isolated], gains: Sequence[Floats], n_users: int
) -> tuple[Estimate, Estimate]:
    """The plain and the reweighted score, from the gain of each isolated row in each round.

    Each is a weighted mean of the gains, so it stays within their range.
    """
    user, scored = np.concatenate([draw.user for draw in draws]), np.concatenate(gains)
    plain, reweighted = np.hstack([(draw.plain, draw.reweighted) for draw in draws])

    def mean(factor: Floats) -> Estimate:
        return Estimate.from_user_sums(
            sum_per_user(user, factor * scored, n_users), sum_per_user(user, factor, n_users)
        )

    return mean(plain), mean(reweighted)
