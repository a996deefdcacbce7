"""A column that was computed from held-out rows stays out of the test, and no other does."""

import numpy as np
import pandas as pd
import pytest

import recbole_dancer
from recbole_dancer.experiments.experiment import Experiment
from recbole_dancer.io.data_source import DataSource


def noise(seed, quality=0.0, rows=1500):
    rng = np.random.default_rng(seed)
    merit, appeal = rng.normal(size=(2, 300))
    item = rng.choice(300, rows, p=np.exp(appeal / 2) / np.exp(appeal / 2).sum())
    rating = (rng.integers(1, 6, rows) + quality * merit[item]).round().clip(1, 5)
    log = pd.DataFrame({"user": rng.integers(100, size=rows), "item": item, "rating": rating})
    honest = pd.DataFrame({"merit": merit, "appeal": appeal, "price": rng.random(300)})
    return log.assign(timestamp=1.7e9 + np.sort(rng.integers(1e7, size=rows))), honest


@pytest.mark.parametrize("order", ["RO", "TO"])
@pytest.mark.parametrize("quality", [0, 1])
@pytest.mark.parametrize("seed", range(5))
def test_just_the_columns_made_from_the_log_are_withheld(seed, quality, order):
    log, honest = noise(seed, quality)
    ratings = log.groupby("item").rating
    items = honest.assign(stars=ratings.mean().round(1), fame=np.log(ratings.size()))
    users = log.groupby("user").rating.mean().rename("mood").reset_index()
    source = DataSource(
        log=log, catalogue=items.reset_index(names="item"), user_features=users.assign(n=users.user)
    )
    found = Experiment.open(source, "TMF", {"eval_args": {"order": order}}).data.side_information
    assert (found.items.withheld, found.users.withheld) == (["stars", "fame"], ["mood"])


@pytest.mark.parametrize(("model", "epochs"), [("BayesTMTF", 30), ("FM", 2)])
def test_an_average_rating_changes_no_score_is_named_and_still_filters(model, epochs):
    log = noise(0)[0]
    items = log.groupby("item").rating.mean().rename("average_rating").reset_index()
    plain, described = (
        recbole_dancer.run(model, log=log, epochs=epochs, catalogue=own) for own in (None, items)
    )
    assert described.test == plain.test
    assert any("average_rating" in text for text in described.summary["warnings"])
    top = described.model.recommend("1", where={"average_rating": "4.."})
    assert (
        len(top) == 10 and items.set_index("item").average_rating[top["item"].map(int)].min() >= 4
    )


def turnover(seed):
    """An honest price drives the demand for items that come and go."""
    rng = np.random.default_rng(seed)
    price, born = rng.normal(size=300), rng.uniform(-30, 120, 300)
    day = np.sort(rng.uniform(0, 120, 6000))
    age = day[:, None] - born
    item = np.where(age > 0, rng.gumbel(size=age.shape) - price - age / 25, -np.inf).argmax(1)
    log = pd.DataFrame({"user": rng.integers(400, size=6000), "item": item})
    sold = np.bincount(item[day > 90], minlength=300)
    catalogue = pd.DataFrame({"item": range(300), "price": price, "sold_lately": sold})
    return log.assign(timestamp=1.7e9 + 86_400 * day), catalogue


@pytest.mark.parametrize("seed", range(3))
def test_where_items_turn_over_recent_sales_are_withheld_and_a_price_is_not(seed):
    source = DataSource(log=turnover(seed)[0], catalogue=turnover(seed)[1])
    experiment = Experiment.open(source, "RecentPop", {"windows": 3, "horizon": "7d"})
    assert experiment.data.side_information.items.withheld == ["sold_lately"]


def test_a_backtest_offers_no_undated_item_of_the_catalogue_before_its_first_row():
    log, catalogue = turnover(0)
    result = recbole_dancer.run("DancerRank", log=log, catalogue=catalogue, windows=1, horizon="7d")
    born = log.groupby(log["item"].astype(str)).timestamp.min()
    is_unborn = result.predictions["item"].map(born) > log.timestamp.max() - 7 * 86_400
    assert is_unborn.any()
    assert result.predictions["rank"][is_unborn].isna().all()
