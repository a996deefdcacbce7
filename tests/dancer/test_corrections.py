from dataclasses import replace

import numpy as np
import pytest

from recbole_dancer.dancer.age_correction import age_shifts, out_of_fold_shifts
from recbole_dancer.dancer.doubly_robust import doubly_robust_rows
from recbole_dancer.dancer.scores import SCORE_FUNCTIONS
from recbole_dancer.dancer.solvers.als import AlsConfig
from recbole_dancer.models.rating_rows import RatingRows
from recbole_dancer.models.training_set import SampledCells

ALS = AlsConfig(
    SCORE_FUNCTIONS["TMF"], n_factors=2, reg_weight=20.0, offset_reg_weight=5.0, sweeps=5
)
TRUE_MEANS = np.array([3.4, 3.0, 2.6])


@pytest.fixture(scope="module")
def world():
    """Return all cells and the observed ones, which favour high ratings, more so for old items."""
    rng = np.random.default_rng(0)
    user, item, age = np.indices((300, 200, 3)).reshape(3, -1)
    rating = TRUE_MEANS[age] + rng.normal(0, 0.7, len(age))
    propensity = np.minimum(0.08 * np.exp(0.5 * age * (rating - TRUE_MEANS[age])), 1)
    cells = RatingRows(user, item, age, rating, 1 / propensity, 300, 200, 3)
    rows = cells.take(rng.random(len(age)) < propensity)
    return cells, replace(rows, weight=rows.weight / rows.weight.mean())


def age_means(theta, cells):
    scores = ALS.score_function.score(theta, cells.user, cells.item, cells.age)
    return np.bincount(cells.age, scores) / np.bincount(cells.age)


def test_age_correction_recovers_the_true_means_of_an_unweighted_fit(world):
    cells, rows = world
    unweighted = replace(rows, weight=np.ones(len(rows)))
    naive = age_means(ALS.fit(unweighted), cells)
    assert naive[2] > 3.0
    corrected = naive + out_of_fold_shifts(ALS, unweighted, rows.weight)
    assert corrected == pytest.approx(TRUE_MEANS, abs=0.04)


def test_doubly_robust_training_recovers_the_true_means(world):
    cells, rows = world
    some = cells.take(np.random.default_rng(1).integers(len(cells), size=4 * len(rows)))
    sampled = SampledCells(some.user, some.item, some.age, len(cells) / len(rows))
    pseudo = doubly_robust_rows(ALS, rows, sampled)
    assert pseudo.weight.min() > 0
    assert pseudo.weight.sum() == pytest.approx(len(rows))
    assert age_means(ALS.fit(pseudo), cells) == pytest.approx(TRUE_MEANS, abs=0.04)


def test_noise_under_wild_weights_is_mostly_left_alone():
    rng = np.random.default_rng(0)
    age = np.arange(700) % 7
    raw = []
    shrunk = []
    for _ in range(100):
        residual = rng.normal(size=700)
        weight = rng.lognormal(0, 2.5, 700)
        raw.append(np.bincount(age, weight * residual) / np.bincount(age, weight))
        shrunk.append(age_shifts(age, residual, weight, 7))
    assert np.mean(np.square(shrunk)) < 0.3 * np.mean(np.square(raw))


def test_an_age_without_rows_is_not_shifted():
    shifts = age_shifts(np.zeros(400, int), np.full(400, 0.5), np.ones(400), 3)
    assert shifts == pytest.approx([0.5, 0, 0], abs=0.01)


def test_dr_does_not_overshoot_for_a_user_with_many_rows_and_few_cells():
    """Equal weights are wrong for user 0, who rated all of their 50 cells a 5."""
    rng = np.random.default_rng(0)
    user = np.concatenate([np.zeros(50, int), rng.integers(1, 40, 400)])
    item = np.concatenate([np.arange(50), rng.integers(50, size=400)])
    rating = np.where(user == 0, 5.0, 3.0)
    rows = RatingRows(user, item, 0 * user, rating, np.ones(450), 40, 50, 1)
    cell_user, cell_item = np.indices((40, 50)).reshape(2, -1)
    cells = SampledCells(cell_user, cell_item, 0 * cell_user, 2000 / 450)
    als = replace(ALS, offset_reg_weight=40.0)
    pseudo = doubly_robust_rows(als, rows, cells)
    is_user_0 = pseudo.user == 0
    assert np.average(pseudo.rating[is_user_0], weights=pseudo.weight[is_user_0]) == pytest.approx(
        5, abs=0.3
    )
