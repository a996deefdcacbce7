import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pydantic import TypeAdapter

import recbole_dancer
from recbole_dancer.workflows.compare.summary import ComparisonSummary
from tests.planted import planted_log

DAY = 86_400
MARKUP = "<b>x</b><img src=x onerror=document.title='run'>"


def split_off_last_days(log, days):
    cutoff = log.timestamp.max() - days * DAY
    return log[log.timestamp <= cutoff], log[log.timestamp > cutoff]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "repeats"),
    [
        ("DancerRank", False),
        ("DancerRank", True),
        ("ExposureMF", False),
        ("Pop", False),
        ("EASE", True),
    ],
)
def test_the_reported_ndcg_is_that_of_the_recommended_lists(model, repeats, shop, ndcg_by_hand):
    settings = {"horizon": "10d", "repeatable": repeats}
    result = recbole_dancer.run(model, log=shop, windows=2, **settings)
    scores = []
    users = set()
    for days in (20, 10):
        past, later = split_off_last_days(shop, days)
        later = later[later.timestamp <= shop.timestamp.max() - (days - 10) * DAY]
        top = recbole_dancer.fit(model, log=past, **settings).model.recommend()
        score_by_user = ndcg_by_hand(top, past, later, repeats)
        scores += score_by_user.values()
        users |= score_by_user.keys()
    assert result.test["ndcg@10"] == pytest.approx(np.mean(scores), abs=1e-6)
    pd.testing.assert_frame_equal(result.model.recommend(), top)
    tested = [
        window for window in result.summary["backtest"]["windows"] if window["part"] == "test"
    ]
    assert sum(window["returning_users"] for window in tested) == len(scores)
    assert result.summary["backtest"]["returning_users"] == len(users) < len(scores)
    assert tested[-1]["new_users"] == later.user[~later.user.isin(past.user)].nunique() > 0


def test_cold_start_users_are_scored_separately_on_the_fallback_list(shop):
    result = recbole_dancer.run("iALS", log=shop, windows=1, horizon="10d")
    past, later = split_off_last_days(shop, 10)
    listed = set(result.model.recommend("stranger")["item"])
    hits = (
        later[~later.user.isin(past.user)]
        .groupby("user")["item"]
        .agg(lambda items: items.isin(listed).any())
    )
    assert 0 < result.summary["new_users"]["hit@10"] == pytest.approx(hits.mean(), abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["DancerRank", "ExposureMF", "iALS", "ItemKNN", "TMF", "GRU4Rec"])
def test_rows_after_a_cutoff_change_no_list_at_that_cutoff(model, shop):
    past, later = split_off_last_days(shop, 10)
    other = later.assign(user=later.user.to_numpy()[::-1], item=later["item"].str[:-1] + "0")
    quick = {"epochs": 1, "MAX_ITEM_LIST_LENGTH": 3} if model in ("TMF", "GRU4Rec") else {}

    def backtest(parts):
        return recbole_dancer.run(
            model, log=pd.concat(parts), windows=1, horizon="10d", tune=model == "ItemKNN", **quick
        )

    original = backtest([past, later])
    altered = backtest([other[::2], other[-1:], past])
    pd.testing.assert_frame_equal(original.model.recommend(), altered.model.recommend())
    assert original.valid["ndcg@10"] == altered.valid["ndcg@10"]
    assert original.test["ndcg@10"] != altered.test["ndcg@10"]


def test_no_setting_weakens_the_recent_popularity_baseline(shop):
    usual = recbole_dancer.run("RecentPop", log=shop, windows=1).summary
    slow = recbole_dancer.run("RecentPop", log=shop, windows=1, half_life="10y").summary
    assert slow["backtest"]["recent_popularity"] == usual["test"]
    assert slow["backtest"]["lift"]["value"] < -0.5


@pytest.mark.slow
def test_a_backtests_config_repeats_it(dancer, shop):
    shop.to_csv("log.csv", index=False)
    printed = dancer("run", "--log=log.csv", "--model=ItemKNN", "--windows=2", "--tune", "--out=a")
    assert "for recent popularity" in printed.stdout
    dancer("run", "--log=log.csv", "--config_files=a/config.yaml", "--out=b")
    assert Path("a/predictions.csv").read_text() == Path("b/predictions.csv").read_text()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"horizon": 7}, "with its unit"),
        ({"horizon": "60d"}, "next to nothing to train on"),
        ({"horizon": "1s"}, "no user comes back"),
        ({"windows": 2, "eval_args": {"order": "TO"}}, "makes its own cuts"),
        ({"windows": 2, "columns": "user,item,-"}, "a log with times"),
    ],
)
def test_an_impossible_backtest_says_why(settings, message, shop):
    with pytest.raises(recbole_dancer.DancerError, match=message):
        recbole_dancer.compare(log=shop, models=["Pop"], **settings)


@pytest.fixture(scope="module")
def compared(shop, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lists")
    items = shop["item"].unique()
    titles = pd.DataFrame({"item": items, "title": [f"{MARKUP} {item}" for item in items]})
    return recbole_dancer.compare(log=shop, catalogue=titles, out=folder), folder


@pytest.mark.slow
def test_compare_backtests_clicks_by_default(compared):
    result, folder = compared
    written = json.loads((folder / "result.json").read_bytes())
    adapter = TypeAdapter(ComparisonSummary)
    del written["format"]
    assert adapter.dump_python(adapter.validate_python(written), mode="json") == written
    models = {model["name"]: model for model in written["models"]}
    expected = {"DancerRank", "ExposureMF", "iALS", "RecentPop", "Pop", "ItemKNN", "EASE"}
    assert {model["model"] for model in models.values()} == expected
    best = max(models.values(), key=lambda model: model["valid"]["ndcg@10"])
    assert best["model"] == result.model.name == result.ranker.name
    lift = written["backtest"]["lift"]
    recent = models["RecentPop (naive)"]
    assert lift["value"] == pytest.approx(
        best["test"]["ndcg@10"] / recent["test"]["ndcg@10"] - 1, abs=1e-4
    )
    assert 0 < lift["interval"][0] < lift["value"] < lift["interval"][1]
    assert recent["coverage"] < best["coverage"] <= 1
    assert recent["exposure"]["share"]["value"] > best["exposure"]["share"]["value"] > 0
    assert not (folder / "ranker").exists()


def test_the_findings_about_lists(compared):
    findings = compared[0].findings
    assert findings["debiasing_helps"]["answer"] == "yes"
    assert "what users did next" in findings["debiasing_helps"]["summary"]
    assert not findings["ratings_depend_on_age"]["applies"]
    for finding in findings.values():
        if finding["answer"] == "unclear" and finding["applies"]:
            assert "settle" in finding["summary"]


@pytest.mark.slow
def test_the_report_opens_with_the_winner_and_its_lists(compared, open_page):
    result, folder = compared
    page = open_page(folder / "report.html", 375)
    lift = result.summary["backtest"]["lift"]["value"]
    assert page.texts(".headline")[0].split()[:2] == [f"{result.model.name}:", f"{lift:+.0%}"]
    first = result.summary["examples"][0]["user"]
    listed = [f"{MARKUP} {item}" for item in result.model.recommend(first, k=5)["item"]]
    assert page.texts("#examples li")[:5] == listed
    assert not page.texts("#ratings_depend_on_age")


@pytest.mark.slow
def test_on_ratings_with_times_ratings_and_lists_are_both_compared(dancer, ratings, monkeypatch):
    quick = {"rating": ["Avg"], "ranking": ["RecentPop", "Pop"]}
    lineup = "recbole_dancer.workflows.compare.lineup.default_models"
    monkeypatch.setattr(lineup, lambda task, repeats: quick[task])
    ratings.to_csv("log.csv", index=False)
    printed = dancer("compare", "--log=log.csv", "--windows=2", "--half_life=1y", "--out=o").stdout
    written = json.loads(Path("o/result.json").read_bytes())
    assert (written["task"], written["ranker"]["task"]) == ("rating", "ranking")
    assert len(written["ranker"]["backtest"]["windows"]) == 4
    ranker = recbole_dancer.load("o/ranker").name
    assert ranker == written["ranker"]["winner"]["model"]
    assert "saved in ranker/" in " ".join(printed.split())
    notice = dancer("recommend", "o/model", "--user=u1").stderr
    assert "predicts ratings" in notice
    assert f"it holds {ranker}" in notice
    again = recbole_dancer.compare(log=ratings, **written["repeat"]["config"]).summary
    assert (again["test"], again["ranker"]["test"]) == (written["test"], written["ranker"]["test"])


def test_windows_are_added_until_they_hold_enough_users():
    """Ten other users come back each day, so it takes ten days to find 100."""
    rng = np.random.default_rng(0)
    day = np.arange(3000) // 10
    log = pd.DataFrame({"user": np.arange(3000) % 1000, "item": np.arange(3000) % 37})
    log["timestamp"] = 1.7e9 + 86_400 * (day + rng.uniform(0.2, 0.8, 3000))
    log.loc[2999, "timestamp"] = 1.7e9 + 86_400 * 299.9

    def windows(**settings):
        result = recbole_dancer.run("RecentPop", log=log, horizon="1d", **settings)
        return result.summary["backtest"]["windows"]

    assert [window["returning_users"] for window in windows()] == [10] * 20
    assert [window["lift"] for window in windows(windows=2)] == [None] * 4


@pytest.mark.slow
def test_a_tie_does_not_go_to_the_model_that_was_typed_first():
    """Without repeats to offer, BuyAgain's lists are RecentPop's."""
    log = planted_log()
    names = ["BuyAgain", "RecentPop"]
    for models in (names, names[::-1]):
        summary = recbole_dancer.compare(log=log, models=models, windows=1).summary
        assert summary["models"][0]["valid"] == summary["models"][1]["valid"]
        assert summary["winner"]["model"] == "RecentPop"


def test_later_rows_do_not_decide_who_survives_a_filter(shop):
    """The user `late` has three rows before the cutoff, and passes the filter only after it."""
    end = shop.timestamp.max()
    items = shop["item"].unique()[:9]
    times = end - 86_400 * np.array([90, 80, 70, 1, 1, 1, 1, 1, 1])
    log = pd.concat([shop, pd.DataFrame({"user": "late", "item": items, "timestamp": times})])
    settings = {"windows": 1, "horizon": "7d", "user_inter_num_interval": "[5,inf)"}
    with_rows = recbole_dancer.run("RecentPop", log=log, **settings)
    without = recbole_dancer.run("RecentPop", log=shop, **settings)
    assert not with_rows.model.knows("late")
    assert with_rows.test["ndcg@10"] == without.test["ndcg@10"]


@pytest.mark.parametrize(
    "protocol", [{"windows": 1}, {"eval_args": {"split": {"TS": [0.8, 0.1, 0.1]}}}]
)
def test_recommendations_of_seen_items_are_counted_under_any_splitter(shop, protocol):
    first = shop[shop.user.isin(shop.user[-300:-20])].groupby("user").head(1)
    first = first[first.timestamp < shop.timestamp.median()]
    lists = first[["user", "item"]].assign(rank=1)
    result = recbole_dancer.evaluate(lists=lists, log=shop, **protocol).summary
    assert any("items that their user had seen before" in text for text in result["warnings"])
    assert result["models"][0]["test"]["hit@10"] == 0


def test_a_backtest_takes_reweighted_metrics():
    settings = {"reference_date": "2025-03-01", "metrics": ["NDCG", "ReweightedNDCG"], "windows": 1}
    scores = recbole_dancer.compare(log=planted_log(), models=["RecentPop"], **settings).test
    assert 0 < scores["reweightedndcg@10"] != scores["ndcg@10"]
