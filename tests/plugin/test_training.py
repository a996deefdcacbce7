"""Solvers, losses and early stopping, through `run`."""

import numpy as np
import pandas as pd
import pytest

import recbole_dancer
from recbole_dancer.dancer.scores import SCORE_FUNCTIONS

QUICK = {"BayesTMTF": {"epochs": 20}}


def run(model, **keywords):
    return recbole_dancer.run(model, **{**QUICK.get(model, {}), **keywords})


@pytest.fixture(scope="module")
def parts(ratings):
    return {"train": ratings[:2400], "valid": ratings[2400:2700], "test": ratings[2700:]}


@pytest.mark.slow
@pytest.mark.parametrize("model", SCORE_FUNCTIONS)
def test_adam_and_als_reach_the_same_minimum(model, parts):
    """So `reg_weight` and the weights mean the same under both."""
    common = {"train": parts["train"], "test": parts["test"], "train_on_valid": True}
    common.update(reg_weight=14, offset_reg_weight=4, embedding_size=4, weight_power=1)
    als = run(model, **common, epochs=150, cg_steps=5).predictions.prediction
    adam = run(
        model, **common, solver="adam", epochs=500, train_batch_size=2400, learning_rate=0.04
    )
    assert np.mean(abs(als - adam.predictions.prediction)) < 0.02


@pytest.mark.parametrize("solver", ["als", "adam"])
def test_each_loss_has_the_minimum_that_its_equation_gives(solver):
    """With all but the global offset penalised away, a fit is a weighted mean."""
    rows = [(f"u{u}", "young", 5, 0, 0.8) for u in range(8)] + [("u0", "young", 1, 9e6, 0.2)]
    rows += [(f"u{u}", "young", 1, 9e6, 0.2) for u in range(1, 8)]
    train = pd.DataFrame(rows, columns=["user", "item", "rating", "timestamp", "propensity"])
    settings = {"train": train, "test": train[:1], "train_on_valid": True, "solver": solver}
    settings.update(reg_weight=1e5, epochs=150, learning_rate=0.002)

    def mean(**overrides):
        return run("MF", **settings, **overrides).predictions.prediction[0]

    assert mean(debias="naive") == pytest.approx(3, abs=0.01)
    assert mean(weight_power=1) == pytest.approx(1.8, abs=0.01)
    assert mean(weight_power=0.5) == pytest.approx(7 / 3, abs=0.01)
    assert mean(weight_power=1, weight_clip=0.4) == pytest.approx(7 / 3, abs=0.01)


def test_training_weights_never_alter_evaluation(parts):
    plain = run("Avg", **parts)
    other = run("Avg", **parts, weight_power=1, weight_clip=0.3)
    assert plain.test == other.test


def test_the_best_epoch_is_the_one_that_is_kept(parts):
    settings = {
        **parts,
        "debias": "naive",
        "solver": "adam",
        "reg_weight": 0,
        "learning_rate": 0.05,
    }
    stopped = run("TMF", **settings)
    best = stopped.summary["best_epoch"]
    assert 1 < best < 50
    assert run("TMF", **settings, epochs=best, eval_step=0).test == stopped.test


def test_bayes_gives_a_spread_that_fits_its_errors(parts):
    predicted = run("BayesTMTF", **parts, epochs=60).model.predict(parts["test"], sd=True)
    errors = (predicted.prediction - parts["test"].rating.to_numpy()) / predicted.sd
    assert errors.std() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("model", ["Pop", "BPR", "TMF"])
def test_a_user_who_has_every_item_blocks_nothing(model, ratings):
    greedy = ratings.drop_duplicates("item").assign(user="all")
    log = pd.concat([ratings, greedy])[["user", "item"]]
    top = recbole_dancer.fit(model, log=log, epochs=1).model.recommend(["all", "u1"])
    assert top.user.tolist() == ["u1"] * 10


def test_passing_a_default_changes_nothing(ratings):
    def mse(**settings):
        return recbole_dancer.run(log=ratings, **settings).test["mse"]

    assert mse(reg_weight=12) == mse() == mse(**recbole_dancer.run(log=ratings).config)


@pytest.mark.parametrize("debias", ["naive", "dancer", "dr"])
def test_an_untuned_fit_stops_before_it_overfits(ratings, debias):
    """On a scale of 100 the default penalty holds nothing back, and only the stop does."""
    noise = np.random.default_rng(0).integers(101, size=len(ratings))
    settings = {"log": ratings.assign(rating=noise), "debias": debias}
    stopped = recbole_dancer.run(**settings)
    unstopped = recbole_dancer.run(**settings, eval_step=0)
    assert stopped.test["mse"] < 0.9 * unstopped.test["mse"]


@pytest.mark.parametrize(("unweighted", "watched"), [(True, "mse"), (False, "snipsmse")])
def test_early_stopping_watches_the_plain_or_the_weighted_error(ratings, unweighted, watched):
    propensity = np.random.default_rng(1).uniform(0, 1, len(ratings)) ** 6 + 1e-6
    log = ratings.assign(propensity=propensity)
    settings = {"log": log, "weight_power": 0.25, "reg_weight": 3, "stopping_step": 9}
    valid_by_epoch = [
        recbole_dancer.run(**settings, epochs=n, eval_step=0).valid for n in range(1, 7)
    ]
    best = {
        name: 1 + np.argmin([valid[name] for valid in valid_by_epoch])
        for name in ("mse", "snipsmse")
    }
    assert best["mse"] != best["snipsmse"]
    stopped = recbole_dancer.run(**settings, epochs=6, stop_unweighted=unweighted)
    assert stopped.summary["best_epoch"] == best[watched]


def test_offsets_are_those_of_ridge_regression(ratings):
    model = recbole_dancer.fit("Offsets", log=ratings, prior_rows=7).model
    design = pd.get_dummies(ratings[["user", "item"]]).to_numpy(float)
    gram = design.T @ design + 7 * np.eye(design.shape[1])
    mean = ratings.rating.mean()
    expected = mean + design @ np.linalg.solve(gram, design.T @ (ratings.rating - mean))
    np.testing.assert_allclose(model.predict(ratings).prediction, expected.clip(1, 5), atol=0.01)
