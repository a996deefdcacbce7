"""Logged propensities are used alike by `fit`, `run` and RecBole's loop."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import recbole_dancer

recbole_dancer.register()

from recbole.quick_start import load_data_and_model, objective_function  # noqa: E402

SMALL = {"embedding_size": 2, "epochs": 5, "eval_args": {"order": "RO"}}


@pytest.fixture(scope="module")
def world():
    """Return every pair's true rating, and a log in which each further star doubles the chance."""
    rng = np.random.default_rng(3)
    user, item = np.divmod(np.arange(200 * 150), 150)
    value = 3 + rng.normal(0, 0.4, 150)[item] + rng.normal(0, 1, len(user))
    truth = pd.DataFrame({"user": user, "item": item, "rating": np.clip(value.round(), 1, 5)})
    propensity = 0.03 * 2 ** (truth.rating - 1)
    return truth, truth.assign(propensity=propensity)[rng.random(len(truth)) < propensity]


def mean_error(model, truth):
    return model.predict(truth[["user", "item"]]).prediction.mean() - truth.rating.mean()


@pytest.mark.parametrize("model", ["TMF", "BayesTMTF"])
def test_run_removes_the_bias_by_default(world, model):
    truth, log = world
    naive = recbole_dancer.run(model, log=log, debias="naive", **SMALL)
    default = recbole_dancer.run(model, log=log, **SMALL)
    assert mean_error(naive.model, truth) > 0.6
    assert abs(mean_error(default.model, truth)) < 0.12
    assert default.config["debias"] == "dancer"


@pytest.mark.parametrize("model", ["TMF", "BayesTMTF", pytest.param("FM", marks=pytest.mark.slow)])
def test_recboles_loop_chooses_as_run_does_and_its_checkpoint_remembers(atomic, world, model):
    settings = {**atomic(world[1]), **SMALL, "task": "rating"}
    result = objective_function({**settings, "model": model})["test_result"]
    ours = recbole_dancer.run(model, **settings)
    config, *_ = load_data_and_model(next(Path("saved").glob("*.pth")))
    assert config["debias"] == "dancer"
    assert config["age_correction"] == ours.config.get("age_correction")
    assert config["weight_power"] == ours.config["weight_power"] != 0.25
    assert result["snipsmse"] == pytest.approx(ours.test["snipsmse"], abs=1e-5)


def test_a_power_that_the_user_or_the_method_sets_stands(world):
    _, log = world
    unrelated = log.assign(propensity=np.random.default_rng(0).permutation(log.propensity) ** 3)

    def power(model, **settings):
        return recbole_dancer.run(model, log=unrelated, **SMALL, **settings).config["weight_power"]

    assert power("TMF") < 1  # These weights are only noise.
    assert power("TMF", weight_power=0.25) == 0.25
    equation_8 = recbole_dancer.run("TMF", log=log, weight_power=1, **SMALL).config
    assert not equation_8.get("age_correction")
    assert power("TMF", debias="dr") == 1
    assert power("IPS") == 1


def test_test_ratings_have_no_say_in_the_choice(world):
    truth, log = world
    test = truth.drop(log.index).sample(500, random_state=0)
    runs = [
        recbole_dancer.run("TMF", train=log, test=rows, test_is_random=True, epochs=3)
        for rows in (test, test.assign(rating=6 - test.rating))
    ]
    assert runs[0].config["weight_power"] == runs[1].config["weight_power"] != 0.25
    assert runs[0].predictions.prediction.equals(runs[1].predictions.prediction)
