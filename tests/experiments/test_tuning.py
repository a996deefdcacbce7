from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import recbole_dancer
from recbole_dancer.data.splits import Part
from recbole_dancer.experiments.experiment import Experiment
from recbole_dancer.paper.simulation.synthetic import synthetic_world
from recbole_dancer.paper.simulation.world_settings import WORLDS

YEARLY = {
    "age_unit": "year",
    "age_bins": list(range(7)),
    "test_is_random": True,
    "embedding_size": 8,
}


@pytest.fixture(scope="module")
def world():
    return synthetic_world(WORLDS["positivity"].model_copy(update={"users": 300, "items": 300}), 0)


@pytest.fixture(scope="module")
def naive(world):
    return recbole_dancer.run(train=world.log, test=world.test, debias="naive", tune=True, **YEARLY)


@pytest.mark.slow
def test_dancer_beats_tuned_naive_where_selection_follows_the_rating(world, naive):
    tuned = recbole_dancer.run(train=world.log, test=world.test, tune=True, **YEARLY)
    assert tuned.config["age_correction"]
    assert {trial.get("weight_power") for trial in tuned.summary["tuning"]["trials"]} >= {0, 0.5, 1}
    assert tuned.test["mse"] < 0.9 * naive.test["mse"]


@pytest.mark.slow
def test_a_random_sample_stands_in_for_logged_propensities(world, naive):
    tuned = recbole_dancer.run(
        train=replace(world.log, propensity=None),
        test=world.test,
        unbiased_sample=world.sample,
        propensity_model="NaiveBayes",
        tune=True,
        **YEARLY,
    )
    assert tuned.summary["tuning"]["method"] == "unbiased sample"
    assert tuned.test["mse"] < 0.92 * naive.test["mse"]


def test_the_test_rows_cannot_serve_as_the_sample(world):
    with pytest.raises(recbole_dancer.DancerError, match="apart from the test rows"):
        recbole_dancer.run(train=world.log, test=world.test, unbiased_sample=world.test, **YEARLY)


def test_tuning_is_blind_to_test_ratings_and_keeps_what_the_user_set(ratings):
    train = ratings[:2500]
    test = ratings[2500:]
    shuffled = test.assign(rating=np.random.default_rng(0).permutation(test.rating))
    one, other = (
        recbole_dancer.run(train=train, test=rows, tune=True, weight_power=0.6, offset_reg_weight=2)
        for rows in (test, shuffled)
    )
    assert one.summary["tuning"] == other.summary["tuning"]
    assert (one.config["weight_power"], one.config["offset_reg_weight"]) == (0.6, 2)


@pytest.mark.slow
def test_coat(data_dir):
    files = {part: data_dir / f"coat/{part}.csv" for part in ("train", "test")}
    result = recbole_dancer.run(**files, test_is_random=True, tune=True)
    assert result.summary["data"]["test_pairs_in_training"] == 366
    assert result.test["snipsmse"] == result.test["mse"] <= 1.08


@pytest.mark.slow
def test_tuned_dr_beats_tuned_naive_too(world, naive):
    tuned = recbole_dancer.run(train=world.log, test=world.test, debias="dr", tune=True, **YEARLY)
    assert tuned.test["mse"] < 0.92 * naive.test["mse"]


@pytest.mark.slow
@pytest.mark.parametrize("split", [{"RS": [0.8, 0.1, 0.1]}, {"TS": [0.8, 0.1, 0.1]}])
def test_a_split_by_time_is_tuned_on_later_rows_than_it_trains_on(ratings, monkeypatch, split):
    held_out = {"run": set(), "compare": set()}
    fit = Experiment.fit

    def checked(experiment, model, overrides=None, roles=None):
        data = experiment.data
        part = data.split.part if roles is None else roles
        if data.split.by_time and (part == Part.VALID).any():
            # A split by ratio is ordered within each user, and a split by date over all of them.
            group = data.log.user if "RS" in split else 0
            rows = pd.DataFrame({"user": group, "time": data.log.time})
            trained_until = rows[part == Part.TRAIN].groupby("user").time.max()
            later = rows[part == Part.VALID]
            assert (later.time >= later.user.map(trained_until)).all()
            held_out[verb].add(frozenset(later.index))
        assert np.array_equal(part, data.split.part)  # no folds
        return fit(experiment, model, overrides, roles)

    monkeypatch.setattr(Experiment, "fit", checked)
    settings = {"log": ratings, "epochs": 1, "eval_args": {"split": split, "order": "TO"}}
    verb = "run"
    assert recbole_dancer.run(tune=True, **settings).summary["tuning"]["method"] == "validation"
    verb = "compare"
    assert not recbole_dancer.compare(models=["MF:naive", "FM"], **settings).summary["failed"]
    (validation,) = held_out["run"]
    (tuned_on,) = held_out["compare"] - {validation}  # the same rows for both models
    assert len(tuned_on) == len(validation) and not tuned_on & validation


@pytest.mark.slow
@pytest.mark.parametrize("by_time", [True, False])
def test_the_rows_that_pick_the_winner_choose_no_setting(ratings, by_time):
    rows = ratings.sort_values("timestamp") if by_time else ratings
    train = rows[:2400]
    valid = rows[2400:2700]
    test = rows[2700:]
    one, other = (
        recbole_dancer.compare(
            train=train, valid=valid_rows, test=test, models=["MF:naive", "FM"], epochs=2
        ).summary["models"]
        for valid_rows in (valid, valid.assign(rating=6 - valid.rating))
    )
    assert {m["model"]: m["tuning"] for m in one} == {m["model"]: m["tuning"] for m in other}
    assert one[0]["valid"] != other[0]["valid"]


@pytest.mark.parametrize(
    "settings",
    [
        {"train_on_valid": True, "eval_args": {"order": "TO"}},
        {"eval_args": {"order": "TO", "split": {"LS": "test_only"}}},
    ],
)
def test_a_split_by_time_without_validation_rows_is_still_tuned(ratings, settings):
    result = recbole_dancer.run(log=ratings, tune=True, debias="naive", **settings).summary
    assert result["data"]["valid_rows"] == 0
    assert len({trial["score"] for trial in result["tuning"]["trials"]}) > 5
