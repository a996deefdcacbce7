import numpy as np
import pandas as pd
import pytest

import recbole_dancer
from recbole_dancer.dancer.rating_models.bayes.priors import FeatureEffects
from recbole_dancer.data.features import Feature, Features, IndexedFeatures
from recbole_dancer.data.time_policy import Clock
from recbole_dancer.rankers.dancer_rank.content import Content

START = 1_600_000_000
DAY = 86_400
CATEGORIES = np.array(["pots", "toys", "seeds", "maps"])


@pytest.fixture(scope="module")
def world():
    """User u likes category u % 4. An item comes out each day, and the last 20 have no row."""
    rng = np.random.default_rng(0)
    item = np.arange(140)
    catalogue = pd.DataFrame(
        {"item": item, "kind": CATEGORIES[item % 4], "release": START + DAY * (item - 20)}
    )
    day = np.sort(rng.uniform(0, 99.5, 4000))
    user = rng.integers(80, size=4000)
    age = day[:, None] + 20 - item
    appeal = np.where(age < 0, -np.inf, 2.0 * (user[:, None] % 4 == item % 4) - age / 15)
    chosen = np.argmax(appeal + rng.gumbel(size=age.shape), axis=1)
    rating = 3 + (user % 4 == chosen % 4) + 0.5 * (chosen % 4 == 0) + rng.normal(0, 0.3, 4000)
    log = pd.DataFrame({"user": user, "item": chosen, "rating": rating, "time": START + DAY * day})
    return log, catalogue


def test_effects_are_drawn_from_their_exact_posterior(monkeypatch):
    monkeypatch.setattr(
        "recbole_dancer.dancer.rating_models.bayes.priors.draw_precision", lambda *_: 100.0
    )
    design = np.array([[1, 0, 1], [1, 0, 0], [0, 1, 1.0]])
    seen = np.array([0.5, 0.1, -0.3])
    effects = FeatureEffects(*np.nonzero(design.T), np.array([0, 0, 1]))
    rng = np.random.default_rng(0)
    residual = seen.copy()
    draws = []
    for _ in range(6000):
        residual -= effects.draw(rng, np.full(3, 200.0), 200 * residual)
        draws.append(effects.values.copy())
    covariance = np.linalg.inv(200 * design.T @ design + 100 * np.eye(3))
    np.testing.assert_allclose(np.mean(draws, 0), covariance @ design.T @ seen * 200, atol=0.01)
    np.testing.assert_allclose(np.cov(np.transpose(draws)), covariance, atol=6e-4)


def test_bayes_predicts_an_item_without_rows_from_its_features(world):
    log, catalogue = world
    model = recbole_dancer.fit(log=log, catalogue=catalogue).model
    pairs = pd.merge(pd.DataFrame({"user": range(80)}), catalogue[120:][["item"]], how="cross")
    truth = 3 + (pairs.user % 4 == pairs["item"] % 4) + 0.5 * (pairs["item"] % 4 == 0)
    predicted = model.predict(pairs)
    assert np.mean((predicted.prediction - truth) ** 2) < 0.2 * truth.var()
    top = model.recommend(1, k=200, at=START + 200 * DAY)
    assert top.score.tolist() == pytest.approx(
        model.predict(top[["user", "item"]].assign(time=START + 200 * DAY)).prediction, abs=1e-5
    )


@pytest.mark.parametrize("column", ["kind", "title"])
def test_dancer_rank_offers_an_item_without_rows_once_it_is_released(column, world):
    log, catalogue = world
    described = catalogue.rename(columns={"kind": column})
    recbole_dancer.fit("DancerRank", log=log, catalogue=described, out="o")
    model = recbole_dancer.load("o")
    assert model.recommend()["item"].astype(int).max() < 120
    later = model.recommend(at=START + 104 * DAY).astype({"user": int, "item": int})
    new = later[later["item"] >= 120]
    assert new["item"].max() == 124
    assert new.user.nunique() > 60
    assert (new.user % 4 == new["item"] % 4).mean() > 0.7
    assert (model.similar(121, 5)["item"].astype(int) % 4 == 1).all()


@pytest.mark.parametrize("n_undescribed", [0, 30])
def test_items_that_the_catalogue_lacks_change_no_tags_weight(n_undescribed):
    """Such items may be in the test rows alone."""
    categories = [["a", "b"], ["a", "b"], ["a"], []]
    features = Features([*"pqrs"], {"kind": Feature("category", categories)})
    ids = [*"pqrs", *map(str, range(n_undescribed))]
    table = Content.from_catalogue(IndexedFeatures(features, ids), Clock()).tags["categories"]
    rarity = np.log([5 / 3, 5 / 2])
    assert table.toarray()[1] == pytest.approx(rarity / np.linalg.norm(rarity))


def test_a_model_without_features_offers_no_item_that_it_never_saw(world):
    log, catalogue = world
    model = recbole_dancer.fit("BPR", log=log, catalogue=catalogue, epochs=1).model
    assert model.recommend(1, k=500, at=START + 200 * DAY)["item"].astype(int).max() < 120


def test_stock_context_models_get_the_features(world):
    log, catalogue = world
    users = pd.DataFrame({"user": range(80), "likes": CATEGORIES[np.arange(80) % 4]})
    settings = {
        "log": log,
        "epochs": 15,
        "learning_rate": 0.02,
        "eval_args": {"split": {"TS": [0.6, 0.1, 0.3]}},
    }
    without_features = recbole_dancer.run("FM", **settings)
    with_features = recbole_dancer.run(
        "FM", **settings, catalogue=catalogue[["item", "kind"]], user_features=users, out="o"
    )
    assert with_features.test["mse"] < 0.6 * without_features.test["mse"]
    again = recbole_dancer.load("o").predict(
        with_features.predictions[["user", "item", "timestamp"]]
    )
    assert again.prediction.tolist() == pytest.approx(
        with_features.predictions.prediction, abs=1e-4
    )


def test_a_datasets_item_file_is_its_catalogue(world, atomic):
    log, catalogue = world
    data = atomic(log.rename(columns={"time": "timestamp"}), item=catalogue)
    columns = {"inter": ["user_id", "item_id"], "item": ["item_id", "kind"]}
    model = recbole_dancer.fit("DancerRank", **data, load_col=columns, birth_field="release").model
    top = model.recommend(k=3, where={"kind": "toys"})["item"].astype(int)
    assert len(top) == 240
    assert set(top % 4) == {1}
    assert top.max() < 120


def test_features_lower_the_error_on_coats_random_items(data_dir):
    coat = data_dir / "coat"
    result = recbole_dancer.run(
        "BayesTMTF",
        train=coat / "train.csv",
        test=coat / "test.csv",
        test_is_random=True,
        train_on_valid=True,
        debias="dancer",
        catalogue=coat / "items.csv",
        user_features=coat / "users.csv",
    )
    assert result.test["mse"] <= 0.96
