from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import recbole_dancer

CONFIGS = Path(__file__).parents[2] / "configs"
DAY = 86_400


def log_of(rows):
    return pd.DataFrame(
        [(user, item, 1_600_000_000 + DAY * day) for user, item, day in rows],
        columns=["user", "item", "timestamp"],
    )


@pytest.fixture(scope="module")
def small():
    old = [(user, "old", 0) for user in "abc"]
    return log_of(
        [*old, ("a", "old", 1), ("d", "new", 9), ("d", "mid", 7), ("e", "mid", 7), ("f", "end", 10)]
    )


def test_recent_popularity_by_hand(small):
    model = recbole_dancer.fit("RecentPop", log=small, half_life="1d").model
    top = model.recommend("f")
    assert top["item"].tolist() == ["new", "mid", "old"]
    assert top.score.tolist() == pytest.approx([1 / 2, 2 / 8, 2 / 1024 + 1 / 512])


def test_buy_again_lists_seen_items_by_count_and_then_recent_ones(small):
    model = recbole_dancer.fit("BuyAgain", log=small, half_life="1d", repeatable=True).model
    assert model.recommend("a")["item"].tolist() == ["old", "end", "new", "mid"]


@pytest.mark.parametrize("model", ["DancerRank", "iALS", "Pop", "BPR"])
def test_a_user_without_history_gets_recent_popularity(model, shop):
    fitted, recent = (recbole_dancer.fit(m, log=shop, epochs=2).model for m in (model, "RecentPop"))
    top = fitted.recommend("stranger")["item"].tolist()
    assert top == recent.recommend("stranger")["item"].tolist()
    last_week = shop[shop.timestamp > shop.timestamp.max() - 7 * DAY]["item"].value_counts()
    assert len(set(top) & set(last_week.index[:20])) >= 8
    assert len(set(top) & set(shop["item"].value_counts().index[:10])) <= 4


@pytest.mark.slow
@pytest.mark.parametrize("repeats", [False, True])
def test_dancer_rank_beats_recent_popularity_on_the_future(repeats, shop, ndcg_by_hand):
    past = shop[:5400]
    later = shop[5400:]

    def score(model):
        top = recbole_dancer.fit(model, log=past, repeatable=repeats).model.recommend()
        return np.mean([*ndcg_by_hand(top, past, later, repeats).values()])

    assert score("DancerRank") > 1.25 * score("RecentPop")


def test_dancer_rank_learns_whether_users_come_back_for_an_item():
    rng = np.random.default_rng(0)

    def share_of_seen_items(loyal):
        menus = [rng.permutation(200) for _ in range(80)]
        rows = [
            (u, menu[rng.integers(4) if loyal else n], n + rng.random())
            for u, menu in enumerate(menus)
            for n in range(24)
        ]
        log = log_of(rows).astype({"user": str, "item": str})
        top = recbole_dancer.fit(log=log, repeatable=True).model.recommend(k=4)
        return len(top.merge(log[["user", "item"]].drop_duplicates())) / len(top)

    assert share_of_seen_items(loyal=True) > 0.95
    assert share_of_seen_items(loyal=False) < 0.02


def test_dancer_rank_works_without_times(shop):
    scores = {
        model: recbole_dancer.run(model, log=shop[["user", "item"]]).test["ndcg@10"]
        for model in ("DancerRank", "Pop")
    }
    assert scores["DancerRank"] > 2 * scores["Pop"]


def test_dancer_rank_follows_popularity_where_nobody_returns():
    log = log_of([(f"u{n}", "hit" if n % 2 else f"i{n % 7}", n) for n in range(40)])
    assert recbole_dancer.fit(log=log).model.recommend("u0", k=1)["item"].tolist() == ["hit"]


def test_dancer_rank_learns_from_sessions_that_never_return():
    rng = np.random.default_rng(0)
    baskets = [5 * rng.choice(12, 4, replace=False) + visit % 5 for visit in range(600)]
    log = log_of(
        [(visit, item, visit / 10) for visit, basket in enumerate(baskets) for item in basket]
    )
    top = recbole_dancer.fit(log=log, horizon="3d").model.recommend(k=5)
    assert (top.user.astype(int) % 5 == top["item"].astype(int) % 5).mean() > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("model", ["RecentPop", "BuyAgain", "iALS", "ExposureMF", "DancerRank"])
def test_each_ranker_runs_from_yaml_in_recboles_loop(model, shop, atomic):
    recbole_dancer.register()
    from recbole.quick_start import run_recbole

    data = atomic(shop)
    files = [str(CONFIGS / f"{model}.yaml")]
    stock = run_recbole(config_file_list=files, config_dict=data)["test_result"]
    assert stock["ndcg@10"] == recbole_dancer.run(config_files=files, **data).test["ndcg@10"] > 0.01


@pytest.mark.parametrize(
    ("model", "setting", "message"),
    [
        ("RecentPop", {"half_life": 7}, "with its unit"),
        ("ExposureMF", {"negatives": 0}, "from 1 to"),
        ("ExposureMF", {"reg_weight": 12}, "penalty per click"),
        ("DancerRank", {"nearest_share": 2}, "up to 1"),
        ("iALS", {"debias": "dancer"}, "Use debias=naive"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(model, setting, message, small):
    with pytest.raises(recbole_dancer.DancerError, match=message):
        recbole_dancer.fit(model, log=small, **setting)
