from dataclasses import replace

import numpy as np
import pytest

from recbole_dancer.dancer.scores import SCORE_FUNCTIONS
from recbole_dancer.dancer.solvers.als import AlsConfig, AlternatingLeastSquares
from recbole_dancer.data.state import flatten
from recbole_dancer.models.rating_rows import RatingRows


def random_rows(n=400, n_users=15, n_items=20, n_ages=3):
    rng = np.random.default_rng(1)
    ids = [rng.integers(1, n_users, n), rng.integers(1, n_items, n), rng.integers(0, n_ages, n)]
    return RatingRows(
        *ids, rng.integers(1, 6, n) * 1.0, rng.lognormal(0, 1, n), n_users, n_items, n_ages
    )


def by_hand(name, t, u, i, a):
    p = t["user_factors"][u]
    q = t["item_factors"][i]
    age = t["age_factors"][a]
    vector = {"TTF": q * age, "TTF++": q + age, "TMTF": q + age}.get(name, q)
    offsets = t["offset"] + t["user_offsets"][u] + t["item_offsets"][i]
    extra = {"MF": offsets, "TTF": 0, "TTF++": 0}.get(name, offsets + t["age_offsets"][a])
    return (p * vector).sum(1) + extra


def dense_refit(name, theta, rows, penalties):
    """Set some parameters, in which the score is linear, to their exact ridge solution."""

    def scores():
        return by_hand(name, theta, rows.user, rows.item, rows.age)

    slots = [(key, index) for key in penalties for index in np.ndindex(theta[key].shape)]
    for key in penalties:
        theta[key][...] = 0
    rest = scores()
    columns = []
    for key, index in slots:
        theta[key][index] = 1
        columns.append(scores() - rest)
        theta[key][index] = 0
    x = np.array(columns).T
    gram = x.T @ (x * rows.weight[:, None]) + np.diag([penalties[key] for key, _ in slots])
    solution = np.linalg.solve(gram, x.T @ (rows.weight * (rows.rating - rest)))
    for (key, index), value in zip(slots, solution, strict=True):
        theta[key][index] = value


@pytest.mark.parametrize("name", SCORE_FUNCTIONS)
def test_each_sweep_matches_a_dense_weighted_solver(name):
    rows = random_rows()
    score_function = SCORE_FUNCTIONS[name]
    als = AlsConfig(
        score_function, n_factors=3, reg_weight=2.0, offset_reg_weight=0.7, sweeps=3, cg_steps=12
    )
    dense = {
        key: values.astype(float) for key, values in flatten(als.initial_parameters(rows)).items()
    }
    for _ in range(als.sweeps):
        for side in ("user", "item", "age"):
            block = {f"{side}_factors": 2.0, f"{side}_offsets": 0.7}
            block = {
                key: reg for key, reg in block.items() if key in score_function.learned_parameters
            }
            dense_refit(name, dense, rows, block or {"offset": 0.0})
        dense["offset"] += dense["age_offsets"].mean()
        dense["age_offsets"] -= dense["age_offsets"].mean()
    for key, values in flatten(als.fit(rows)).items():
        np.testing.assert_allclose(values, dense[key], atol=3e-3, err_msg=key)


@pytest.mark.parametrize("name", SCORE_FUNCTIONS)
def test_a_sweep_never_raises_the_objective(name):
    rows = random_rows()
    als = AlsConfig(SCORE_FUNCTIONS[name], 4, 1.5, 1.5, sweeps=0)
    theta = als.initial_parameters(rows)
    solver = AlternatingLeastSquares(als, rows)
    objective = []
    for _ in range(8):
        solver.sweep(theta)
        error = by_hand(name, flatten(theta), rows.user, rows.item, rows.age) - rows.rating
        size = sum(
            (getattr(theta, key) ** 2).sum()
            for key in als.score_function.learned_parameters
            if key != "offset"
        )
        objective.append(rows.weight @ error**2 + 1.5 * size)
    assert (np.diff(objective) < 1e-3).all()
    assert objective[-1] < objective[0]


def test_threads_do_not_change_the_result():
    rows = random_rows(70_000, 500, 700)
    als = AlsConfig(SCORE_FUNCTIONS["TMTF"], 4, 5.0, 5.0, sweeps=2)
    one = flatten(als.fit(rows))
    three = flatten(replace(als, threads=3).fit(rows))
    assert all(np.array_equal(one[key], three[key]) for key in one)


@pytest.mark.parametrize("name", SCORE_FUNCTIONS)
def test_rows_and_lists_get_the_papers_score(name):
    rows = random_rows()
    score_function = SCORE_FUNCTIONS[name]
    theta = AlsConfig(score_function, 3, 1.0, 1.0, sweeps=2).fit(rows)
    ids = rows.user, rows.item, rows.age
    expected = by_hand(name, flatten(theta), *ids)
    for scores in (
        score_function.score(theta, *ids),
        np.diag(score_function.score_all(theta, *ids)),
    ):
        np.testing.assert_allclose(scores, expected, atol=1e-5)
