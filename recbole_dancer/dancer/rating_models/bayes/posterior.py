"""Predictions from a fitted BayesTMTF. NumPy is all that a saved model needs.

A posterior holds these arrays, for standardised ratings. A vector is (offset, factors...).

    centre, scale                   what standardised the ratings
    stretch_shares                  (stretches,) the share of the draws in each stretch of the chain
    {user,item,age}_means           (n, stretches, 1 + factors) mean vectors
    {user,item,age}_variance        (n, 1 + factors) their variance within a stretch
    {user,item}_noise               (n,) two factors whose product is a row's noise variance
    TERM_{keys,mean,variance}       (cells,) the cells of a calendar term, sorted by key
    TERM_prior_variance             the variance of a cell without training rows
    tastes, has_tag                 (users, tags) and (items, tags), if items have features

Predictions are not clipped to the rating scale.
"""

from collections.abc import Iterator, Mapping
from typing import TypeAlias

import numpy as np

from recbole_dancer.arrays import Array, Floats, Ints

Posterior: TypeAlias = Mapping[str, Array]

# Whose offset a term is, and its period in seconds; coarse before fine. Saved keys rely on these.
CALENDAR_TERMS = {
    "day": ("all", 86_400),
    "user_day": ("user", 86_400),
    "user_hour": ("user", 3_600),
    "item_year": ("item", 365 * 86_400),
    "user_five_minutes": ("user", 300),
    "user_minute": ("user", 60),
}

_PERIOD_BITS = 34
_BLOCK = 4_096


def predict(
    posterior: Posterior, user: Ints, item: Ints, age: Ints, time: Floats | None
) -> tuple[Floats, Floats]:
    """Each row's predictive mean and standard deviation, which includes the rating's noise."""
    mean, variance = np.empty(len(user)), np.empty(len(user))
    shares = posterior["stretch_shares"]
    for rows in _blocks(len(user)):
        u, i, t = user[rows], item[rows], age[rows]
        left, right = _row_vectors(posterior, u, i, t)
        scores = _scores(left, right)
        mean[rows] = scores @ shares
        left_variance = posterior["user_variance"][u]
        right_variance = posterior["item_variance"][i] + posterior["age_variance"][t]
        variance[rows] = (
            np.square(scores - mean[rows, None]) @ shares
            + _within_variance(left, right, left_variance, right_variance) @ shares
            + posterior["user_noise"][u] * posterior["item_noise"][i]
        )
        mean[rows] += _taste(posterior, u, i)
    for offset, offset_variance in _calendar(posterior, owners(user, item), time):
        mean += offset
        variance += offset_variance
    return _to_ratings(posterior, mean), posterior["scale"] * np.sqrt(variance)


def predict_mean(
    posterior: Posterior, user: Ints, item: Ints, age: Ints, time: Floats | None
) -> Floats:
    """The mean of `predict`, at less cost."""
    mean = np.empty(len(user))
    for rows in _blocks(len(user)):
        scores = _scores(*_row_vectors(posterior, user[rows], item[rows], age[rows]))
        mean[rows] = scores @ posterior["stretch_shares"] + _taste(
            posterior, user[rows], item[rows]
        )
    for offset, _ in _calendar(posterior, owners(user, item), time):
        mean += offset
    return _to_ratings(posterior, mean)


def score_all(posterior: Posterior, users: Ints, item_ages: Ints, time: float | None) -> Floats:
    """The (users, items) predictive means at one time, when item i is in bin `item_ages[i]`."""
    shares = posterior["stretch_shares"]
    left = posterior["user_means"][users]
    user_factors = _flat_factors(left * shares[:, None].astype(np.float32))
    scores = np.empty((len(users), len(item_ages)))
    for items in _blocks(len(item_ages)):
        right = posterior["item_means"][items] + posterior["age_means"][item_ages[items]]
        scores[:, items] = user_factors @ _flat_factors(right).T + right[:, :, 0] @ shares
        if "tastes" in posterior:
            scores[:, items] += posterior["tastes"][users] @ posterior["has_tag"][items].T
    scores += (left[:, :, 0] @ shares)[:, None]
    for offset, _ in _calendar(posterior, owners(users[:, None], np.arange(len(item_ages))), time):
        scores += offset
    return _to_ratings(posterior, scores)


def owners(user: Ints, item: Ints) -> dict[str, Ints]:
    """The owner of each row's cell, for each scope in `CALENDAR_TERMS`."""
    return {"all": np.zeros(1, np.int64), "user": user, "item": item}


def cell_keys(owner: Ints, time: Floats | float, seconds: int) -> Ints:
    """One integer for each (owner, period). A missing time gets a period that no log has."""
    limit = 2 ** (_PERIOD_BITS - 1) - 1
    period = np.floor(np.asarray(time, np.float64) / seconds)
    period = np.where(np.isnan(period), -limit - 1, np.clip(period, -limit, limit))
    return (owner.astype(np.int64) << _PERIOD_BITS) + period.astype(np.int64)


def _calendar(
    posterior: Posterior, owner: dict[str, Ints], time: Floats | float | None
) -> Iterator[tuple[Floats, Floats]]:
    """Each calendar term's mean and variance, which are the prior's in a cell without rows."""
    for name, (scope, seconds) in CALENDAR_TERMS.items():
        if f"{name}_keys" not in posterior:
            continue
        keys = posterior[f"{name}_keys"]
        wanted = cell_keys(owner[scope], np.nan if time is None else time, seconds)
        cell = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
        seen = keys[cell] == wanted
        mean, variance = posterior[f"{name}_mean"][cell], posterior[f"{name}_variance"][cell]
        yield np.where(seen, mean, 0), np.where(seen, variance, posterior[f"{name}_prior_variance"])


def _taste(posterior: Posterior, user: Ints, item: Ints) -> Floats | float:
    if "tastes" not in posterior:
        return 0.0
    return posterior["tastes"][user].sum(1, where=posterior["has_tag"][item])


def _row_vectors(posterior: Posterior, user: Ints, item: Ints, age: Ints) -> tuple[Floats, Floats]:
    """(b_u, p_u) and (b_i + b_t, q_i + a_t), each of shape (rows, stretches, 1 + factors)."""
    right = posterior["item_means"][item] + posterior["age_means"][age]
    return posterior["user_means"][user], right


def _scores(left: Floats, right: Floats) -> Floats:
    products = np.einsum("rsk,rsk->rs", left[:, :, 1:], right[:, :, 1:])
    return left[:, :, 0] + right[:, :, 0] + products


def _within_variance(
    left: Floats, right: Floats, left_variance: Floats, right_variance: Floats
) -> Floats:
    """The variance of `_scores` within each stretch, taking the coordinates as independent."""
    p, q = left[:, :, 1:], right[:, :, 1:]
    p_variance, q_variance = left_variance[:, None, 1:], right_variance[:, None, 1:]
    products = p**2 * q_variance + (q**2 + q_variance) * p_variance
    return left_variance[:, :1] + right_variance[:, :1] + products.sum(axis=2)


def _flat_factors(vectors: Floats) -> Floats:
    count, stretches, width = vectors.shape
    return vectors[:, :, 1:].reshape(count, stretches * (width - 1))


def _to_ratings(posterior: Posterior, scores: Floats) -> Floats:
    scores *= posterior["scale"]
    scores += posterior["centre"]
    return scores


def _blocks(count: int) -> Iterator[slice]:
    return (slice(start, min(start + _BLOCK, count)) for start in range(0, count, _BLOCK))
