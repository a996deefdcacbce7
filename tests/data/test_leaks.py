"""Only feature columns that were computed from held-out rows are withheld from models."""

import numpy as np
import pandas as pd
import pytest

import recbole_dancer
from recbole_dancer.experiments.experiment import Experiment
from recbole_dancer.io.data_source import DataSource


def random_ratings(seed, quality=0.0, rows=1500):
    """Return a log, and item features that were not computed from it."""
    rng = np.random.default_rng(seed)
    item_quality, appeal = rng.normal(size=(2, 300))
    item = rng.choice(300, rows, p=np.exp(appeal / 2) / np.exp(appeal / 2).sum())
    rating = (rng.integers(1, 6, rows) + quality * item_quality[item]).round().clip(1, 5)
    log = pd.DataFrame({"user": rng.integers(100, size=rows), "item": item, "rating": rating})
    safe_features = pd.DataFrame(
        {"merit": item_quality, "appeal": appeal, "price": rng.random(300)}
    )
    return log.assign(timestamp=1.7e9 + np.sort(rng.integers(1e7, size=rows))), safe_features


@pytest.mark.parametrize("order", ["RO", "TO"])
@pytest.mark.parametrize("quality", [0, 1])
@pytest.mark.parametrize("seed", range(5))
def test_only_the_columns_computed_from_the_log_are_withheld(seed, quality, order):
    log, safe_features = random_ratings(seed, quality)
    ratings = log.groupby("item").rating
    items = safe_features.assign(stars=ratings.mean().round(1), fame=np.log(ratings.size()))
    users = log.groupby("user").rating.mean().rename("mood").reset_index()
    source = DataSource(
        log=log, catalogue=items.reset_index(names="item"), user_features=users.assign(n=users.user)
    )
    features = Experiment.open(source, "TMF", {"eval_args": {"order": order}}).data.side_information
    assert (features.items.withheld, features.users.withheld) == (["stars", "fame"], ["mood"])


@pytest.mark.parametrize(("model", "epochs"), [("BayesTMTF", 30), ("FM", 2)])
def test_an_average_rating_changes_no_score_is_named_and_still_filters(model, epochs):
    log = random_ratings(0)[0]
    items = log.groupby("item").rating.mean().rename("average_rating").reset_index()
    plain = recbole_dancer.run(model, log=log, epochs=epochs, catalogue=None)
    described = recbole_dancer.run(model, log=log, epochs=epochs, catalogue=items)
    assert described.test == plain.test
    assert any("average_rating" in text for text in described.summary["warnings"])
    top = described.model.recommend("1", where={"average_rating": "4.."})
    assert len(top) == 10
    assert items.set_index("item").average_rating[top["item"].map(int)].min() >= 4


def shop_with_turnover(seed):
    """Return a log and a catalogue. Price drives the demand for items that come and go."""
    rng = np.random.default_rng(seed)
    price = rng.normal(size=300)
    birth = rng.uniform(-30, 120, 300)
    day = np.sort(rng.uniform(0, 120, 6000))
    age = day[:, None] - birth
    item = np.where(age > 0, rng.gumbel(size=age.shape) - price - age / 25, -np.inf).argmax(1)
    log = pd.DataFrame({"user": rng.integers(400, size=6000), "item": item})
    sold = np.bincount(item[day > 90], minlength=300)
    catalogue = pd.DataFrame({"item": range(300), "price": price, "sold_lately": sold})
    return log.assign(timestamp=1.7e9 + 86_400 * day), catalogue


@pytest.mark.parametrize("seed", range(3))
def test_where_items_turn_over_recent_sales_are_withheld_and_a_price_is_not(seed):
    log, catalogue = shop_with_turnover(seed)
    source = DataSource(log=log, catalogue=catalogue)
    experiment = Experiment.open(source, "RecentPop", {"windows": 3, "horizon": "7d"})
    assert experiment.data.side_information.items.withheld == ["sold_lately"]


def test_a_backtest_offers_no_undated_item_of_the_catalogue_before_its_first_row():
    log, catalogue = shop_with_turnover(0)
    result = recbole_dancer.run("DancerRank", log=log, catalogue=catalogue, windows=1, horizon="7d")
    birth = log.groupby("item").timestamp.min()
    is_unborn = result.predictions["item"].map(birth) > log.timestamp.max() - 7 * 86_400
    assert is_unborn.any()
    assert result.predictions["rank"][is_unborn].isna().all()
