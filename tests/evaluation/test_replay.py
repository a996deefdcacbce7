import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pydantic import TypeAdapter

import recbole_dancer
from recbole_dancer.errors import DancerError
from recbole_dancer.workflows.compare.summary import ComparisonSummary
from recbole_dancer.workflows.run.result import RunSummary
from tests.planted import DAY, START, make_shop

SHOP = make_shop(rows=2500)


def sessions(n=500, seed=0):
    """Nobody returns, and each click is most often on the item after the last one."""
    rng = np.random.default_rng(seed)
    steps = np.where(rng.random((n, 4)) < 0.8, 1, rng.integers(2, 60, (n, 4)))
    item = (rng.integers(60, size=(n, 1)) + steps.cumsum(1)) % 60
    time = START + np.sort(rng.integers(30 * DAY, size=n))[:, None] + 30 * np.arange(4)
    columns = {"user": np.arange(n).repeat(4), "item": item.ravel(), "timestamp": time.ravel()}
    return pd.DataFrame(columns).astype({"user": str, "item": str}).sort_values("timestamp")


def replayed_ndcg_by_hand(name, log, repeats, feed):
    """Return the test NDCG@10 of `recommend`, asked for each event in turn."""
    targets = log if repeats else log.drop_duplicates(["user", "item"])
    cutoff = targets.timestamp.iloc[int(0.9 * len(targets))]
    model = recbole_dancer.fit(name, log=log[log.timestamp < cutoff], repeatable=repeats).model
    first_event_time = log.groupby("user").timestamp.min()
    later = log[log.timestamp >= cutoff]
    gains = []
    for user, item, time in targets[targets.timestamp >= cutoff].itertuples(index=False):
        if first_event_time[user] < time:
            earlier = later[later.timestamp < time]
            history = None
            if feed == "updates":
                model.update(earlier)
            elif feed == "history":
                history = earlier[earlier.user == user]
            top = model.recommend(user, at=time, history=history, on_request=True)
            gains.append(((top["item"] == item) / np.log2(top["rank"] + 1)).sum())
    return np.mean(gains)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "repeats"),
    [("DancerRank", False), ("DancerRank", True), ("SessionKNN", False), ("iALS", False)],
)
def test_the_reported_ndcg_is_that_of_the_recommended_lists(name, repeats):
    result = recbole_dancer.run(name, log=SHOP, replay=True, repeatable=repeats)
    assert result.test == result.summary["replay"]["test"]["updates"]
    for feed, metrics in result.summary["replay"]["test"].items():
        assert metrics["ndcg@10"] == pytest.approx(
            replayed_ndcg_by_hand(name, SHOP, repeats, feed), abs=1e-6
        )


def test_a_later_row_changes_no_earlier_rank():
    def ranks(log):
        result = recbole_dancer.run("SequentialRules", log=log, replay=True, repeatable=True)
        return result.predictions.query(f"timestamp < {SHOP.timestamp.iloc[-100]}")

    altered = SHOP.copy()
    altered.loc[SHOP.index[-100:], "item"] = "hit"
    assert ranks(SHOP)["rank"].count() > 100
    pd.testing.assert_frame_equal(ranks(altered), ranks(SHOP))


@pytest.mark.slow
def test_where_few_return_compare_replays_and_sequence_models_take_part(dancer, open_page):
    sessions().to_csv("log.csv", index=False)
    models = "DancerRank", "SequentialRules", "RecentPop", "GRU4Rec"
    training = "--epochs=25", "--learning_rate=0.02", "--MAX_ITEM_LIST_LENGTH=4"
    printed = dancer("compare", "--log=log.csv", "--out=o", "--models", *models, *training).output
    assert "judged in a replay" in printed
    result = json.loads(Path("o/result.json").read_text())
    TypeAdapter(ComparisonSummary).validate_python(result)
    score = {entry["model"]: entry["test"]["ndcg@10"] for entry in result["models"]}
    assert score.pop("RecentPop") < 0.2
    assert min(score.values()) > 0.7  # always naming the next item would score 0.8
    assert "updated with every event" in open_page("o/report.html", 1200).texts("#live p")[0]


@pytest.mark.slow
def test_a_default_compare_says_what_updating_would_add():
    """Each item is news for three days, so that a fit is soon stale."""
    rng = np.random.default_rng(0)
    day = np.sort(rng.uniform(0, 100, 4000))
    log = pd.DataFrame(
        {
            "user": rng.integers(300, size=len(day)),
            "item": (2 * (day - rng.uniform(0, 3, len(day)))).astype(int),
            "timestamp": (START + DAY * day).astype(int),
        }
    )
    result = recbole_dancer.compare(log=log, out="o")
    replay = result.summary["replay"]
    assert "backtest" in result.summary
    assert replay["model"] == result.model.name
    assert replay["rivals"].keys() == {"RecentPop", "SequentialRules", "SessionKNN"}
    assert replay["gain_over"]["history"]["interval"][0] > 1
    assert replay["stretches"][0]["history"] > 0.1 > replay["stretches"][-1]["history"]
    assert "A fit goes stale within" in Path("o/report.html").read_text()


def test_a_saved_config_repeats_the_replay(dancer):
    SHOP.to_csv("log.csv", index=False)
    dancer("run", "--log=log.csv", "--model=RecentPop", "--replay=true", "--out=a")
    dancer("run", "--log=log.csv", "--config_files=a/config.yaml", "--out=b")
    first_event_time, second = (json.loads(Path(out, "result.json").read_text()) for out in "ab")
    TypeAdapter(RunSummary).validate_python(first_event_time)
    assert first_event_time["replay"] == second["replay"]


@pytest.mark.parametrize(
    ("log", "settings", "message"),
    [
        (SHOP.drop(columns="timestamp"), {}, "need a log with times"),
        (
            SHOP.assign(user=SHOP.user.where(SHOP.index < 1000, SHOP.index.to_series())),
            {},
            "each user has only one",
        ),
        (SHOP, {"windows": 2}, "Give one of them"),
        (SHOP, {"eval_args": {"order": "TO"}}, "makes its own cuts"),
    ],
)
def test_what_cannot_be_replayed_is_refused(log, settings, message):
    with pytest.raises(DancerError, match=message):
        recbole_dancer.run("RecentPop", log=log, replay=True, **settings)


def test_a_file_of_lists_cannot_be_replayed():
    lists = pd.DataFrame({"user": ["u1"], "item": ["i1"], "rank": [1]})
    with pytest.raises(DancerError, match="a file cannot answer"):
        recbole_dancer.evaluate(log=SHOP, lists=lists, replay=True)


@pytest.mark.slow
def test_a_log_that_never_changes_shows_no_staleness(dancer):
    """Users come back after days, and take the item after their last."""
    rng = np.random.default_rng(0)
    user = np.arange(6000) % 300
    item = (7 * user + np.arange(6000) // 300) % 60
    time = START + np.sort(rng.integers(200 * DAY, size=6000))
    pd.DataFrame({"user": user, "item": item, "timestamp": time}).to_csv("log.csv", index=False)
    printed = dancer("run", "--log=log.csv", "--model=DancerRank", "--replay=true").stdout
    assert "a fit is not clearly worse" in " ".join(printed.split())


def test_a_replay_warns_of_too_few_users(dancer):
    SHOP[SHOP.user.str.len() == 2].to_csv("log.csv", index=False)
    printed = dancer("run", "--log=log.csv", "--model=RecentPop", "--replay=true").stdout
    assert "from too few users" in " ".join(printed.split())
