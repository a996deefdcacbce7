"""RecBole's entry points work with the plugin's models, keys and metrics."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.trainer import Trainer
from recbole.utils import get_model
from recbole.utils.case_study import full_sort_topk

import recbole_dancer
from recbole_dancer.models.contract import MODELS

recbole_dancer.register()

from recbole.quick_start import load_data_and_model, run_recbole  # noqa: E402


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr("psutil.cpu_percent", lambda interval: 0.0)  # RecBole waits a second


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "settings"),
    [
        *(
            (model.name, {"threshold": {"rating": 4}} if model.description.needs_labels else {})
            for model in MODELS
        ),
        ("TMF", {"solver": "adam"}),
        ("TMF", {"debias": "dr", "age_correction": True}),
        ("TMF", {"task": "ranking"}),
        ("FM", {"debias": "dancer"}),
        ("BPR", {"metrics": ["Recall", "SNIPSRecall"], "debias": "naive"}),
    ],
)
def test_run_load_and_top_k_by_name(atomic, ratings, model, settings):
    settings = {**atomic(ratings), **settings, "epochs": 3, "eval_args": {"order": "TO"}}
    result = run_recbole(model, config_dict=dict(settings))["test_result"]
    ours = recbole_dancer.run(model, **settings).test
    assert {name: result[name] for name in ours} == pytest.approx(ours, abs=1e-5)
    assert 0 < result["ess"] < 300

    _, loaded, dataset, train, _, test = load_data_and_model(next(Path("saved").glob("*.pth")))
    user = dataset.token2id("user_id", ["u3"])
    scores, items = full_sort_topk(user, loaded, test, k=5)
    feat = train.dataset.inter_feat
    assert torch.isfinite(scores).all()
    assert not np.isin(items, feat["item_id"][feat["user_id"] == user[0]]).any()


def test_every_model_class_can_be_pickled_into_a_checkpoint():
    for model in MODELS:
        recbole_class = get_model(model.name)
        assert pickle.loads(pickle.dumps(recbole_class)) is recbole_class


def test_ages_and_presence_are_fields_of_each_batch(atomic, ratings):
    release = ratings[["item"]].drop_duplicates().assign(year=2010)
    settings = {**atomic(ratings, item=release), "birth_field": "year", "age_bins": [0, 6, 9]}
    config = Config("BPR", config_dict=settings)
    dataset = create_dataset(config)
    batch = next(iter(data_preparation(config, dataset)[0]))
    years = (batch["timestamp"] - 1262304000) / (365 * 86400)
    assert (batch["item_birth"] == 1262304000).all()
    assert batch["item_age"] == pytest.approx(years.numpy(), abs=1e-5)
    assert (batch["age_bin"] == (years >= 6).long() + (years >= 9)).all()
    users = dataset.id2token("user_id", batch["user_id"])
    stays = ratings.groupby("user").timestamp
    assert batch["user_first_seen"].tolist() == stays.min()[users].tolist()
    assert batch["user_last_seen"].tolist() == stays.max()[users].tolist()


def test_a_saved_dataset_is_reused_only_under_the_same_plugin_keys(atomic, ratings, caplog):
    caplog.set_level("INFO")
    settings = {**atomic(ratings), "save_dataset": True}
    for bins, reused in (([0, 2], False), ([0, 2], True), ([0, 3], False)):
        caplog.clear()
        dataset = create_dataset(Config("TMF", config_dict={**settings, "age_bins": bins}))
        assert list(dataset.timeline.bins) == bins
        assert ("Load filtered dataset" in caplog.text) == reused


@pytest.mark.parametrize("model", ["T-Avg", "TTF++", "BayesTMTF"])
def test_a_checkpoint_of_the_first_release_opens_beside_its_caches(model):
    shutil.copytree(Path(__file__).parents[1] / "stored/checkpoints", ".", dirs_exist_ok=True)
    Path("caches").rename("saved")
    config, loaded, *_, test = load_data_and_model(f"{model}.pth")
    result = Trainer(config, loaded).evaluate(test, model_file=f"{model}.pth")
    assert result["mse"] == pytest.approx(
        json.loads(Path("mse.json").read_bytes())[model], abs=1e-5
    )


@pytest.mark.parametrize("model", ["TMF", "BayesTMTF", "ExposureMF", "BPR"])
def test_a_checkpoint_of_the_third_release_opens_and_resumes_beside_its_caches(model):
    stored = Path(__file__).parents[1] / "stored/checkpoints-0.3"
    shutil.copytree(stored, ".", dirs_exist_ok=True)
    Path("caches").rename("saved")
    expected = json.loads(Path("scores.json").read_bytes())[model]
    config, loaded, _, train, _, test = load_data_and_model(f"{model}.pth")
    resumed = Trainer(config, config.model_class(config, train.dataset))
    resumed.resume_checkpoint(f"{model}.pth")

    for trainer in (Trainer(config, loaded), resumed):
        result = trainer.evaluate(test, load_best_model=False)
        stored_metrics = {name: result[name] for name in expected["test"]}
        assert stored_metrics == pytest.approx(expected["test"], abs=1e-5)
        scores = trainer.model.predict(test.dataset.inter_feat[:10])
        assert scores.tolist() == pytest.approx(expected["scores"], abs=1e-5)
    resumed.epochs = resumed.start_epoch + 1
    resumed.fit(train, saved=False)
    assert list(resumed.train_loss_dict) == [resumed.start_epoch]


def test_a_cache_of_an_earlier_release_is_refused_with_advice():
    stored = Path(__file__).parents[1] / "stored/checkpoints-0.3"
    shutil.copytree(stored, ".", dirs_exist_ok=True)
    Path("caches").rename("saved")
    with pytest.raises(recbole_dancer.DancerError, match=r"another release.*Delete it"):
        create_dataset(Config("TMF", "toy", config_dict={"data_path": "data"}))


LABELS = {"threshold": {"rating": 4}, "load_col": None, "valid_metric": "AUC"}
LABELLED = {**LABELS, "eval_args": {"mode": "labeled"}, "train_neg_sample_args": None}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "settings", "plain", "added", "added_settings"),
    [
        ("BPR", {}, ["NDCG", "MRR"], "SNIPSNDCG", {}),
        ("Pop", {"eval_args": {"mode": "uni20"}}, ["MRR"], "SNIPSRecall", {}),
        ("BPR", {}, ["MRR"], "ReweightedHit", {"reference_date": "2018-01-01"}),
        ("GRU4Rec", {"train_neg_sample_args": None, "load_col": None}, ["MRR"], "IPSHit", {}),
        ("FM", LABELS, ["AUC", "RMSE"], "SNIPSMSE", {"age_bins": [0, 2]}),
        ("NeuMF", LABELLED, ["AUC", "LogLoss"], "SNIPSAUC", {}),
    ],
)
def test_an_added_metric_leaves_a_stock_run_as_it_was(
    atomic, ratings, model, settings, plain, added, added_settings
):
    log = pd.concat([ratings, ratings[:200]])  # with repeats, which the plugin's runs merge
    settings = {**atomic(log), **settings, "epochs": 1, "MAX_ITEM_LIST_LENGTH": 5}
    before = run_recbole(model, config_dict={**settings, "metrics": plain})
    after = run_recbole(
        model, config_dict={**settings, **added_settings, "metrics": [*plain, added]}
    )
    for part in ("best_valid_result", "test_result"):
        assert {name: after[part][name] for name in before[part]} == pytest.approx(before[part])
    suffix = "@10" if "MRR" in plain else ""
    assert after["test_result"][added.lower() + suffix] > 0


def test_a_search_by_recbole_gets_the_weighted_score_whatever_stopped_training(atomic, ratings):
    result = run_recbole("TMF", config_dict=atomic(ratings))
    valid = result["best_valid_result"]
    assert result["best_valid_score"] == valid["snipsmse"] != valid["mse"]


def test_recboles_loop_refuses_a_backtest_and_names_the_function_that_runs_one(atomic, ratings):
    with pytest.raises(recbole_dancer.DancerError, match=r"Use recbole_dancer\.run"):
        run_recbole("DancerRank", config_dict={**atomic(ratings), "windows": 3})
