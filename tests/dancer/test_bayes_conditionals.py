"""Each Gibbs step against the distribution that it should draw from."""

import numpy as np
import pytest

from recbole_dancer.dancer.rating_models.bayes import kernels, priors, vectors
from recbole_dancer.dancer.rating_models.bayes.kernels import RowGroups
from recbole_dancer.dancer.rating_models.bayes.noise import RatingNoise
from recbole_dancer.dancer.rating_models.bayes.summary import ChainSummary
from recbole_dancer.dancer.rating_models.bayes.weighting import (
    MIN_EFFECTIVE_SHARE,
    ChainAgeCorrection,
    temper,
)


def test_block_draw_matches_dense_linear_algebra():
    rng = np.random.default_rng(0)
    key = rng.permutation(np.repeat([1, 2, 4], [300, 1, 9]))
    partner = rng.integers(7, size=310)
    age = rng.integers(3, size=310)
    table, shift, shocks = (rng.standard_normal((n, 4), np.float32) for n in (7, 3, 5))
    precision, target = rng.random((2, 310), np.float32)
    prior = rng.uniform(1, 3, 4)
    groups = RowGroups(key, 5, partner, age, threads=2)
    design = groups.design(table, shift)
    gram = np.empty((4, 4, 5), np.float32)
    gradient = np.empty((4, 5), np.float32)
    drawn = np.zeros((5, 4), np.float32)
    residual = target.copy()

    groups.run_in_threads(
        kernels.fill_normal_equations, design, precision, residual, gram, gradient
    )
    groups.run_in_threads(kernels.draw_vectors, gram, gradient, prior, shocks, drawn)
    groups.run_in_threads(kernels.update_residuals, design, drawn, residual)

    x = table[partner] + shift[age]
    for group in range(5):
        weighted = x.T * precision * (key == group)
        total = weighted @ x + np.diag(prior)
        shock = np.linalg.solve(np.linalg.cholesky(total).T, shocks[group])
        expected = np.linalg.solve(total, weighted @ target) + shock
        assert drawn[group] == pytest.approx(expected, abs=1e-4)
    assert residual == pytest.approx(target - (x * drawn[key]).sum(axis=1), abs=1e-4)


def test_vectors_with_implicit_means_follow_the_exact_posterior(monkeypatch):
    """With the precisions and the items held fixed, the users' vectors are jointly normal."""
    monkeypatch.setattr(vectors, "draw_precision", lambda *_: np.full(2, 4.0))
    monkeypatch.setattr(priors, "draw_precision", lambda *_: 2.0)
    rng = np.random.default_rng(1)
    user = np.array([0, 0, 0, 1, 1, 2])
    item = np.array([0, 1, 2, 1, 2, 2])
    age = np.zeros(6, int)
    rating = np.array([2, 1, 3, -1, 0.5, 2], np.float32)
    table = np.array([[1, 1.5], [1, -0.5], [1, 1]], np.float32)
    users = RowGroups(user, 3, item, age, 1)
    items = RowGroups(item, 3, user, age, 1)
    side = vectors.LatentVectors(users, 2, 0.25, priors.PriorMean(users, items, 2))
    residual = rating.copy()
    draws = []
    for _ in range(3000):
        side.draw(rng, table, np.zeros((1, 2), np.float32), np.full(6, 2, np.float32), residual)
        draws.append(side.values.flatten())

    counts = np.bincount(user)
    feedback = np.triu(np.ones((3, 3))) / np.sqrt(counts)[:, None]
    trend = np.column_stack([np.ones(3), np.log1p(counts) - np.log1p(counts).mean()])
    prior = np.kron(np.eye(3) / 4 + feedback @ feedback.T / 2 + trend @ trend.T / 10, np.eye(2))
    design = (np.eye(3)[user][:, :, None] * table[item][:, None]).reshape(6, 6)
    covariance = np.linalg.inv(np.linalg.inv(prior) + 2 * design.T @ design)
    assert np.mean(draws, axis=0) == pytest.approx(2 * covariance @ design.T @ rating, abs=0.04)
    assert np.cov(np.transpose(draws)) == pytest.approx(covariance, abs=0.025)


def test_noise_finds_the_spread_among_users_and_none_among_items():
    rng = np.random.default_rng(2)
    user, item = rng.integers(200, size=(2, 20_000))
    variance = 0.5 / rng.gamma(4, 1 / 4, 200)
    residual = rng.normal(0, np.sqrt(variance[user]))
    noise = RatingNoise(user, item, 200, 200)
    for _ in range(80):
        noise.draw(rng, residual)
    fitted = noise.users.inverse_mean / noise.level
    assert np.median(np.abs(np.log(fitted / variance))) < 0.13
    assert noise.items.inverse_mean.std() < 0.05


def test_summary_keeps_the_mean_and_variance_of_any_number_of_draws():
    draws = np.random.default_rng(3).normal(2, 1, (45, 3, 2))
    summary = ChainSummary(planned_draws=20, bytes_per_draw=48)
    for draw in draws:
        summary.add_draw({"user": draw}, {"level": draw[0]})
    users = summary.vector_posterior("user", np.array([True, True, False]))
    means = users.means.transpose(0, 2, 1)
    shares = summary.stretch_shares
    mean = means @ shares
    variance = users.variance + (means - mean[:, :, None]) ** 2 @ shares
    assert len(shares) == 8
    assert summary.average("level") == pytest.approx(draws[:, 0].mean(axis=0))
    assert mean[:2] == pytest.approx(draws.mean(axis=0)[:2])
    assert variance[:2] == pytest.approx(draws.var(axis=0)[:2])
    assert mean[2] == pytest.approx(draws[:, :2].mean(axis=(0, 1)))


def test_summary_of_a_large_model_keeps_fewer_stretches():
    summary = ChainSummary(planned_draws=20, bytes_per_draw=70_000_000)
    for _ in range(20):
        summary.add_draw({}, {})
    assert summary.stretch_shares.tolist() == [0.5, 0.5]


@pytest.mark.parametrize("sigma", [0.5, 2, 20])
def test_tempering_keeps_the_order_and_enough_effective_rows(sigma):
    weight = np.sort(np.random.default_rng(4).lognormal(0, sigma, 1000))
    tempered = temper(weight)
    assert (np.diff(tempered) > 0).all()
    assert tempered.mean() == pytest.approx(1)
    assert 1 / np.mean(tempered**2) == pytest.approx(MIN_EFFECTIVE_SHARE, abs=0.005)


def test_mild_weights_are_not_tempered():
    assert temper(np.array([0.9, 1.1])) == pytest.approx([0.9, 1.1])


def test_age_correction_undoes_the_shrinkage_of_fitted_residuals():
    """Each row has an effect with the prior N(0, 1), so its left-out residual is its rating."""
    rng = np.random.default_rng(5)
    age = rng.integers(1, 3, 4000)
    rating = rng.normal(0, np.sqrt(2), 4000)
    weight = np.exp(np.where(age == 1, 0.3, -0.3) * rating)
    correction = ChainAgeCorrection(age, 3, weight)
    for _ in range(200):
        correction.add_draw(np.ones(4000), rating - rng.normal(rating / 2, np.sqrt(0.5)))
    expected = [np.average(rating[age == t], weights=weight[age == t]) for t in (1, 2)]
    assert correction.shifts() == pytest.approx([0, *expected], abs=0.03)
