"""Each fast solver against a slow, plain twin."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse, special, stats

from recbole_dancer.data.events import Events
from recbole_dancer.data.popularity import decayed_counts
from recbole_dancer.data.windows import default_horizon, last_windows
from recbole_dancer.durations import format_duration, parse_duration
from recbole_dancer.models.top import top_items
from recbole_dancer.rankers.solvers.conditional_logit import (
    fit_conditional_logit,
    fit_negative_binomial,
)
from recbole_dancer.rankers.solvers.item_weights import ease_weights, top_cosine_similarities
from recbole_dancer.rankers.solvers.softmax import SoftmaxConfig, fit_softmax
from recbole_dancer.rankers.solvers.softmax_kernels import NO_NEGATIVE, draw_negatives, run_sgd

SEEDS = st.integers(0, 10**6)


def plain_descent(user, item, negatives, p, q, rate, penalty):
    for u, i, others in zip(user, item, negatives, strict=True):
        offered = [i, *others[others != NO_NEGATIVE]]
        error = special.softmax(q[offered] @ p[u])
        error[0] -= 1
        gradient = error @ q[offered] + penalty * p[u]
        q[i] -= rate * penalty * q[i]
        q[offered] -= rate * np.outer(error, p[u])
        p[u] -= rate * gradient


@given(SEEDS)
def test_a_pass_of_sampled_softmax_is_plain_gradient_descent(seed):
    rng = np.random.default_rng(seed)
    offered = np.array([rng.permutation(12)[:5] for _ in range(60)], np.int32)
    user = rng.integers(5, size=60, dtype=np.int32)
    item = offered[:, 0]
    negatives = offered[:, 1:]
    negatives[rng.random(negatives.shape) < 0.2] = NO_NEGATIVE
    fast = [rng.normal(0, 0.5, (n, 3)).astype(np.float32) for n in (5, 12)]
    plain = [factors.astype(float) for factors in fast]
    run_sgd(user, item.copy(), negatives.copy(), *fast, 0.1, 0.2)
    plain_descent(user, item, negatives, *plain, 0.1, 0.2)
    np.testing.assert_allclose(np.vstack(fast), np.vstack(plain), atol=1e-4)


def test_negatives_are_other_users_clicks_nearby():
    position = item = np.arange(100, dtype=np.int32)
    user = item % 3
    draws = np.random.default_rng(0).random((100, 300), np.float32)
    negatives = draw_negatives(user, item, position.astype(int), user, item, 10, draws)
    for n, first in ((0, 0), (50, 45), (99, 90)):
        expected = {other for other in range(first, first + 10) if other % 3 != n % 3}
        assert set(negatives[n]) == expected | {NO_NEGATIVE}


def test_the_factors_depend_on_the_seed_and_not_on_the_threads():
    user, item = np.random.default_rng(0).integers(300, size=(2, 30_000))

    def fitted(seed, threads):
        config = SoftmaxConfig(4, 4, 0.05, 2, 0.1, 0.1, seed, threads)
        return np.vstack(fit_softmax(user, item, (300, 300), config))

    assert (fitted(0, 1) == fitted(0, 2)).all()
    assert not np.allclose(fitted(0, 1), fitted(1, 1))


def test_negatives_from_near_in_time_recover_preferences_under_changing_exposure():
    """Half of the users come early and half late, so a naive fit takes the date for preference."""
    rng = np.random.default_rng(0)
    preference = np.outer(np.tile([1, -1], 100), np.tile([0.7, -0.7], 20))
    is_late = np.arange(20_000) >= 10_000
    user = rng.integers(100, size=20_000) + 100 * is_late
    exposure = 1.5 * (is_late[:, None] == (np.arange(40) >= 20))
    item = np.argmax(preference[user] + exposure + rng.gumbel(size=exposure.shape), axis=1)

    def correlation(nearest):
        p, q = fit_softmax(
            user, item, (200, 40), SoftmaxConfig(4, 8, nearest, 10, 0.05, 0.05, 0, 1)
        )
        scores = p @ q.T
        return np.corrcoef((scores - scores.mean(1, keepdims=True)).ravel(), preference.ravel())[
            0, 1
        ]

    assert correlation(0.05) > 0.9
    assert max(correlation(1.0), correlation(None)) < 0.75


@given(SEEDS)
def test_item_weights_match_dense_algebra(seed):
    rng = np.random.default_rng(seed)
    interactions = (rng.random((30, 12)) * (rng.random((30, 12)) < 0.3)).astype(np.float32)
    norm = np.linalg.norm(interactions, axis=0)
    cosine = interactions.T @ interactions / (np.outer(norm, norm) + 1) * (1 - np.eye(12))
    cosine[cosine < np.sort(cosine)[:, -4, None]] = 0
    np.testing.assert_allclose(
        top_cosine_similarities(sparse.csr_array(interactions), 4, 2).toarray(), cosine, atol=1e-5
    )
    others = np.delete(interactions, 5, axis=1).astype(float)
    ridge = np.linalg.solve(others.T @ others + 2 * np.eye(11), others.T @ interactions[:, 5])
    weights = ease_weights(sparse.csr_array(interactions.astype(float)), 2.0)
    np.testing.assert_allclose(weights[:, 5], np.insert(ridge, 5, 0), atol=1e-6)


@given(SEEDS, st.integers(1, 20))
def test_equally_similar_items_are_kept_by_their_tie_break_keys(seed, k):
    rng = np.random.default_rng(seed)
    interactions = (rng.random((4, 40)) < 0.5).astype(np.float32)  # So few users make many ties.
    keys = rng.permutation(40)
    norm = np.linalg.norm(interactions, axis=0)
    cosine = interactions.T @ interactions / (np.outer(norm, norm) + 1) * (1 - np.eye(40))
    found = top_cosine_similarities(sparse.csr_array(interactions), k, 1, tie_break_keys=keys)
    for expected, row in zip(cosine, found.toarray(), strict=True):
        best = np.lexsort((keys, -expected.round(5)))[:k]
        assert set(np.flatnonzero(row)) == set(best[expected[best] > 0])


def test_the_logit_is_at_the_minimum_of_its_cost():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(200, 8, 3)).astype(np.float32)
    offered = rng.random((200, 8)) < 0.8
    offered[:, 0] = True
    utility = np.where(offered, features @ [2.0, -1, 0] + rng.gumbel(size=(200, 8)), -np.inf)
    positives = np.eye(8, dtype=np.float32)[utility.argmax(1)]
    prior = np.array([0.0, 0, 1])
    penalty = np.array([1.0, 2, 30])

    def cost(weights):
        chance = special.log_softmax(np.where(offered, features @ weights, -np.inf), axis=1)
        return penalty @ (weights - prior) ** 2 / 2 - chance[positives > 0].sum()

    expected = optimize.minimize(cost, prior).x
    assert fit_conditional_logit(features, offered, positives, prior, penalty) == pytest.approx(
        expected, abs=0.01
    )


def test_the_negative_binomial_fit_maximises_its_likelihood():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(2, 80, 2))
    positives = rng.negative_binomial(3, 3 / (3 + np.exp(features @ [1, -0.5] + [[0], [2]])))

    def cost(values):
        mean = np.exp(features @ values[:2] + values[2:, None])
        return values[:2] @ values[:2] - stats.nbinom.logpmf(positives, 3, 3 / (3 + mean)).sum()

    found = fit_negative_binomial(
        features, positives >= 0, positives, np.zeros(2), np.full(2, 2.0), 3
    )
    assert found == pytest.approx(optimize.minimize(cost, np.zeros(4)).x[:2], abs=1e-3)


@given(SEEDS, st.integers(1, 1500), st.integers(1, 80), st.integers(2, 1000))
def test_the_top_items_are_those_of_a_full_sort(seed, n_items, k, levels):
    rng = np.random.default_rng(seed)
    scores = rng.integers(levels, size=(4, n_items)) / 3
    tie_order = rng.permutation(n_items)
    scores[rng.random(scores.shape) < [[0], [0.5], [0.97], [1]]] = rng.choice([-np.inf, np.nan])
    expected = [
        (query, position, item)
        for query, row in enumerate(scores)
        for position, item in enumerate(
            sorted(np.flatnonzero(row > -np.inf), key=lambda i: (-row[i], tie_order[i]))[:k]
        )
    ]
    assert list(zip(*top_items(scores, k, tie_order), strict=True)) == expected


@given(SEEDS, st.integers(0, 50))
def test_the_first_events_number_their_pairs_as_a_log_of_their_own(seed, n_events):
    user, item = np.random.default_rng(seed).integers(1, 7, size=(2, 50))
    events = Events(user, item, np.arange(50.0), 7, 7)
    np.testing.assert_array_equal(events.head(n_events).pair, events.take(slice(n_events)).pair)


def test_decayed_counts_by_hand():
    events = Events(np.ones(4, int), np.array([1, 2, 1, 2]), np.array([0.0, 10, 20, 40]), 2, 3)
    expected = [[0, 0.25 + 1, 0.5], [0, 1 / 16 + 1 / 4, 1 / 8 + 1]]
    np.testing.assert_allclose(decayed_counts(events, 10, np.array([20.0, 40])), expected)


@pytest.mark.parametrize("half_life", [0.01, 1.0, np.inf])
def test_decayed_counts_match_a_sum_over_all_events(half_life):
    rng = np.random.default_rng(0)
    time = np.sort(rng.uniform(0, 500, 2000))
    item = rng.integers(5, size=2000)
    weight = rng.random(2000)
    snapshots = np.array([100.0, 101, 500])
    ages = snapshots[:, None] - time
    expected = ((ages >= 0) * 0.5 ** (ages.clip(0) / half_life) * weight) @ np.eye(5)[item]
    found = decayed_counts(Events(item, item, time, 5, 5, weight), half_life, snapshots)
    np.testing.assert_allclose(found, expected, atol=1e-300)


@pytest.mark.parametrize(("lifetime", "horizon"), [("10h", "3h"), ("10d", "3d"), ("50y", "14d")])
def test_the_default_horizon_follows_the_turnover(lifetime, horizon):
    """Under a lifetime L, a window of length h has about h / 2L of its rows on unborn items."""
    rng = np.random.default_rng(0)
    time = np.sort(rng.uniform(0, parse_duration("200d"), 200_000))
    born = time / parse_duration(lifetime) - rng.random(len(time))
    item = np.floor(10 * (born + 1)).astype(int) + 1
    events = Events(0 * item + 1, item, time, 2, item.max() + 1)
    assert format_duration(default_horizon(events)) == horizon


def test_the_default_horizon_is_no_shorter_than_the_time_resolution():
    day = np.arange(40_000) // 1000
    events = Events(0 * day + 1, 10 * day + np.arange(40_000) % 10 + 1, 86_400.0 * day, 2, 401)
    assert format_duration(default_horizon(events)) in ("1d", "2d")


def test_windows_meet_and_the_last_holds_the_last_row():
    first, second = last_windows(100.0, 10.0, 2)
    assert 80 < first.start < 80.001 and first.end == second.start and 100 < second.end < 100.001
