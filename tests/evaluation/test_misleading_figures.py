"""Runs that could finish without an error and still report a wrong figure."""

import numpy as np
import pandas as pd
import pytest

import recbole_dancer
from recbole_dancer.paper.simulation.synthetic import synthetic_world
from recbole_dancer.paper.simulation.world_settings import WORLDS


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("world")
    size = {"users": 150, "items": 150, "density": 0.04, "test_rows": 2000, "sample_rows": 600}
    synthetic_world(WORLDS["positivity"].model_copy(update=size), 0).write(folder)
    return {name: pd.read_csv(folder / f"{name}.csv") for name in ("log", "test", "sample")}


@pytest.mark.parametrize("metric", ["GiniIndex", "AveragePopularity"])
def test_a_metric_that_recbole_minimises_is_minimised(metric, ratings):
    settings = {"metrics": [metric], "valid_metric": f"{metric}@10"}
    tuning = recbole_dancer.run("ItemKNN", log=ratings, tune=True, **settings).summary["tuning"]
    scores = [trial["score"] for trial in tuning["trials"]]
    best = tuning["best"].items()
    chosen = next(trial["score"] for trial in tuning["trials"] if best <= trial.items())
    assert chosen == min(scores) < max(scores)


def test_every_metric_has_recboles_direction():
    from recbole.evaluator import metrics_dict, smaller_metrics

    from recbole_dancer.evaluation.metrics.names import smaller_is_better

    recbole_dancer.register()
    minimised = {name for name in metrics_dict if smaller_is_better(name)}
    assert minimised == set(smaller_metrics) & set(metrics_dict)


def test_a_list_of_the_whole_catalogue_always_hits(ratings):
    drift = recbole_dancer.drift(
        log=ratings, reference="2018-01-01", models=["Pop"], metric="Hit@120", steps=2, rounds=1
    )
    (series,) = drift.summary["recommenders"]
    assert series["plain"] + series["reweighted"] == pytest.approx([1] * 2 * len(series["plain"]))


def test_bayes_names_the_effective_sample_of_its_factors(ratings):
    propensity = np.random.default_rng(0).lognormal(-5, 1.5, len(ratings)).clip(max=1)
    log = ratings.assign(propensity=propensity)
    settings = {"debias": "dancer", "weight_power": 1, "epochs": 4}
    summary = recbole_dancer.run("BayesTMTF", log=log, **settings).summary
    weights = summary["weights"]["training"]
    assert weights["effective_sample_size"] < 0.3 * weights["rows"]
    assert weights["factors_effective_sample_size"] == pytest.approx(0.9 * weights["rows"], 0.01)


@pytest.mark.parametrize("mode", ["uni20", "pop20"])
def test_sampled_candidates_are_the_same_after_any_training(mode, ratings):
    frozen = {"learning_rate": 1e-30, "eval_step": 0, "eval_args": {"mode": mode}}
    runs = [recbole_dancer.run("BPR", log=ratings, epochs=n, **frozen) for n in (1, 2, 3)]
    assert runs[0].test == runs[1].test == runs[2].test
    settings = {"log": ratings, "eval_args": {"mode": mode}}
    default = recbole_dancer.run("Pop", **settings)
    rebatched = recbole_dancer.run("Pop", **settings, epochs=1, eval_batch_size=500)
    assert default.predictions["rank"].equals(rebatched.predictions["rank"])


@pytest.mark.slow
@pytest.mark.parametrize("unused", [[], ["propensity"]])
@pytest.mark.parametrize("settings", [{"tune": True}, {"solver": "adam", "epochs": 3}])
def test_a_key_about_the_test_file_changes_no_fit(world, unused, settings):
    files = {"train": world["log"].drop(columns=unused), "test": world["test"]}
    declared = recbole_dancer.run("MF", **files, **settings, test_is_random=True)
    undeclared = recbole_dancer.run("MF", **files, **settings, test_is_random=False)
    pd.testing.assert_frame_equal(declared.predictions, undeclared.predictions)
    assert declared.valid == undeclared.valid


def test_dr_gets_an_age_correction_from_its_cross_fitted_residuals(world, monkeypatch):
    from recbole_dancer.dancer import doubly_robust

    build_rows = doubly_robust.doubly_robust_rows
    sizes = []

    def spy(als, rows, cells):
        sizes.append(len(rows))
        return build_rows(als, rows, cells)

    monkeypatch.setattr(doubly_robust, "doubly_robust_rows", spy)
    files = {"train": world["log"], "test": world["test"], "test_is_random": True}
    recbole_dancer.run(**files, debias="dr", age_correction=True, epochs=2)
    *folds, whole = sizes
    assert sum(whole - size for size in folds) == whole  # each row is left out of one dr fit


def test_no_row_of_the_sample_scores_a_fit_that_trained_on_it(world, monkeypatch):
    from recbole_dancer.training.fit import Fit

    predict = Fit.predict
    shared = []

    def events(rows):
        return set(zip(rows.user, rows.item, rows.time, strict=True))

    def spy(fit, rows):
        if fit.settings.debias != "naive":
            shared.append(len(events(rows) & events(fit.data.sample)))
        return predict(fit, rows)

    monkeypatch.setattr(Fit, "predict", spy)
    recbole_dancer.run(
        train=world["log"].drop(columns="propensity"),
        test=world["test"],
        test_is_random=True,
        unbiased_sample=world["sample"],
        tune=True,
        reg_weight=9,
        offset_reg_weight=3,
        age_correction=False,
        epochs=2,
    )
    assert len(shared) >= 5
    assert not any(shared)


def test_impossible_propensities_give_an_unclear_answer(ratings):
    comparison = recbole_dancer.compare(
        log=ratings.assign(propensity=1.0), models=["MF:naive", "MF:static"], reg_weight=9
    )
    finding = comparison.findings["debiasing_helps"]
    assert finding["answer"] == "unclear"
    assert "cannot be right" in finding["summary"]


def test_seeds_change_the_training_and_not_the_evaluation_weights(ratings):
    (model,) = recbole_dancer.compare(log=ratings, models=["Avg"], seeds=2).summary["models"]
    assert model["over_seeds"]["snipsmse"]["std"] == 0


def test_tuning_stays_within_a_users_search_space(ratings):
    space = {"reg_weight": [3, 12]}
    tuning = recbole_dancer.run(log=ratings, tune=True, search_space=space).summary["tuning"]
    assert {trial["reg_weight"] for trial in tuning["trials"]} == {3, 12}


def test_test_rows_that_are_training_rows_are_counted_and_not_scored(ratings):
    result = recbole_dancer.run("Avg", train=ratings[:2000], test=ratings[1900:2300])
    assert any("100 of the 400 test rows are in" in text for text in result.summary["warnings"])
    apart = recbole_dancer.run("Avg", train=ratings[:2000], test=ratings[2000:2300])
    assert result.test["mse"] == apart.test["mse"]


@pytest.mark.parametrize("per_second", [10**3, 10**6])
def test_a_datasets_times_are_read_as_a_logs_are(ratings, atomic, per_second):
    dataset = atomic(ratings.assign(timestamp=ratings.timestamp * per_second))
    assert recbole_dancer.run(**dataset).test == recbole_dancer.run(log=ratings).test


def test_array_models_stay_on_the_cpu(ratings, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)  # so any use of it would fail
    for model in ("TMF", "BayesTMTF", "iALS"):
        assert recbole_dancer.run(model, log=ratings, epochs=2).test


def test_ips_is_on_the_scale_of_snips_under_a_split_by_time(ratings):
    """A user's last tenth of rows spans far more than a tenth of their cells."""
    scores = recbole_dancer.run("Avg", log=ratings).test
    assert scores["ipsmse"] == pytest.approx(scores["snipsmse"], rel=0.1)
