from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from recbole.data.interaction import Interaction

import recbole_dancer
from recbole_dancer.dancer.scores import SCORE_FUNCTIONS
from recbole_dancer.data.splits import Part
from recbole_dancer.errors import SettingsError
from recbole_dancer.experiments.experiment import Experiment
from recbole_dancer.experiments.request import describe_model
from recbole_dancer.io.data_source import DataSource
from recbole_dancer.plugin.data import fields
from tests.plugin.modules import trained_in_recbole

TAKE_WEIGHTS = ("BPR", "NeuMF", "LightGCN", "FM", "SASRec")
TAKE_NO_WEIGHTS = ("Pop", "ItemKNN", "EASE", "MultiVAE")
SMALL = {"epochs": 1, "threads": 1, "embedding_size": 8}
SMALL_SEQUENCES = {"MAX_ITEM_LIST_LENGTH": 5, "hidden_size": 8, "inner_size": 8, "n_layers": 1}


def small(model):
    return SMALL | (SMALL_SEQUENCES if model == "SASRec" else {})


@pytest.mark.parametrize("model", TAKE_NO_WEIGHTS + TAKE_WEIGHTS)
def test_a_stock_model_gets_every_family_of_metrics_from_yaml_alone(clicks, model):
    metrics = ["Recall", "IPSRecall", "SNIPSNDCG", "ReweightedMRR"]
    settings = {"model": model, "metrics": metrics, "topk": [30], "reference_date": "2019-01-01"}
    Path("run.yaml").write_text(yaml.safe_dump(settings | small(model)))
    result = recbole_dancer.run(log=clicks, config_files=["run.yaml"])
    rows = result.predictions
    recall = (rows["rank"] <= 30).groupby(rows.user).mean().mean()
    assert result.test["recall@30"] == pytest.approx(recall, abs=1e-6)
    values = [result.test[f"{name.lower()}@30"] for name in metrics]
    assert len(set(values)) == 4
    assert min(values) > 0


@pytest.mark.parametrize("model", TAKE_WEIGHTS)
def test_a_stock_model_sees_each_row_as_often_as_its_weight(clicks, model, monkeypatch):
    propensity = np.where(np.arange(len(clicks)) % 2, 0.9, 0.1)
    settings = small(model) | {"debias": "dancer", "weight_power": 1}
    source = DataSource(log=clicks.assign(propensity=propensity))
    experiment = Experiment.open(source, model, settings)
    model_class = describe_model(model).recbole_class
    calculate_loss = model_class.calculate_loss
    seen = []

    def spy(self, batch):
        seen.append(batch[fields.ROW])
        return calculate_loss(self, batch)

    monkeypatch.setattr(model_class, "calculate_loss", spy)
    experiment.fit(model)
    weight = 1 / propensity[experiment.data.is_training]
    expected = weight[weight > 5].sum() / weight.sum()
    assert np.mean(propensity[torch.cat(seen)] == 0.1) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("debias", ["static", "dancer"])
@pytest.mark.parametrize("model", TAKE_NO_WEIGHTS)
def test_a_model_that_cannot_take_weights_says_so(clicks, model, debias):
    with pytest.raises(SettingsError, match=f"{model} does not train on batches of rows"):
        recbole_dancer.run(model, log=clicks, debias=debias, weight_power=0.5)


def test_each_debias_trains_a_different_model(clicks):
    experiment = Experiment.open(DataSource(log=clicks), "BPR", SMALL | {"weight_power": 1})
    ranks = {
        tuple(experiment.fit("BPR", {"debias": debias}).target_ranks(Part.TEST))
        for debias in ("naive", "static", "dancer", "dancer")  # the last repeats exactly
    }
    assert len(ranks) == 3


def test_the_model_named_like_a_module_is_found(clicks):
    assert recbole_dancer.run("random", log=clicks).summary["model"] == "Random"


def test_clicks_refuse_a_personalised_propensity(clicks):
    with pytest.raises(SettingsError, match="erases the preferences"):
        recbole_dancer.run("TMF", log=clicks, propensity_model="MF")


@pytest.fixture(scope="module")
def late_hits():
    """One user leaves when three items exist. Thirty more appear later, and are all popular."""
    early = [(user, item, 0) for user in ("x", "y") for item in "abc"] + [("gone", "a", 1)]
    later = [(f"u{u}", f"hit{i}", 2000 + u) for u in range(20) for i in range(30) if (u + i) % 5]

    def to_frame(rows):
        frame = pd.DataFrame(rows, columns=["user", "item", "timestamp"])
        return frame.assign(timestamp=1e9 + 86400 * frame.timestamp)

    train = to_frame(early + later)
    test = to_frame([("gone", "b", 2)])
    settings = {"train_on_valid": True, "keep_stray_times": True, "threads": 1}
    return {"train": train, "test": test, **settings}


@pytest.mark.parametrize("model", SCORE_FUNCTIONS)
def test_a_factor_model_never_offers_an_unborn_item(late_hits, model):
    result = recbole_dancer.run(model, **late_hits, epochs=5, learning_rate=0.1)
    assert result.predictions["rank"].item() <= 2
    assert {*result.model.recommend(user="gone", at=1e9 + 2 * 86400).item} == {"b", "c"}


def test_a_stock_model_offers_unborn_items_only_if_told_to(late_hits):
    for only, ranks in ((False, (31, 32)), (True, (1, 2))):
        result = recbole_dancer.run("Pop", **late_hits, existing_items_only=only)
        assert result.predictions["rank"].item() in ranks


@pytest.mark.parametrize("loss_type", ["BPR", "BCE"])
def test_the_loss_is_weighted_and_takes_each_item_at_its_age(clicks, loss_type):
    settings = SMALL | {"loss_type": loss_type, "learning_rate": 0.3}
    fit = trained_in_recbole(Experiment.open(DataSource(log=clicks), "TMF", settings), "TMF")
    model = fit.module
    timeline = fit.dataset.timeline
    theta = model.arrays()
    assert np.ptp(theta["age_offsets"]) > 0.1
    order = np.argsort(timeline.birth) + 1
    old, middle, unborn = order[[0, 60, -1]]
    time = timeline.birth[unborn - 1] - 1

    def score(item):
        age = np.searchsorted(timeline.edges, time - timeline.birth[item - 1], "right") - 1
        offsets = theta["offset"] + theta["user_offsets"][1] + theta["item_offsets"][item]
        product = theta["user_factors"][1] @ theta["item_factors"][item]
        return (product + offsets + theta["age_offsets"][age]).item()

    if loss_type == "BPR":
        columns = {"item_id": [old, old], "neg_item_id": [middle, unborn]}
        expected = 3 * np.logaddexp(0, score(middle) - score(old)) / 2
    else:
        columns = {"item_id": [old, middle, unborn], "label": [1.0, 0.0, 0.0]}
        expected = (3 * np.logaddexp(0, -score(old)) + np.logaddexp(0, score(middle))) / 3
    n = len(columns["item_id"])
    batch = {k: torch.tensor(v) for k, v in columns.items()} | {
        "user_id": torch.ones(n, dtype=torch.long),
        "timestamp": torch.full((n,), time, dtype=torch.float64),
        fields.WEIGHT: torch.full((n,), 3.0),
    }
    assert model.calculate_loss(Interaction(batch)).item() == pytest.approx(expected, rel=1e-4)

    query = Interaction({"user_id": batch["user_id"][:1], "timestamp": batch["timestamp"][:1]})
    listed = model.full_sort_predict(query).detach().numpy()[[old, middle, unborn]]
    assert listed == pytest.approx([score(old), score(middle), -np.inf], abs=1e-5)
