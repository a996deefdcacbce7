"""Queries as callers really write them."""

import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import recbole_dancer
from recbole_dancer.errors import DancerError
from tests.planted import DAY, START, planted_log

LOG = planted_log().assign(user=lambda log: log.user.str[1:])
NAMES = LOG["item"].unique()
RELEASES = pd.Timestamp("2024-05-25") + pd.to_timedelta(np.arange(len(NAMES)), "D")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    catalogue = pd.DataFrame({"item": NAMES, "release_date": RELEASES})
    recbole_dancer.fit(log=LOG, catalogue=catalogue, out=folder)
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return recbole_dancer.load(folder)


def items_of(top):
    return top["item"].tolist()


def test_an_id_may_be_bytes_or_a_frames_column(model):
    expected = model.recommend("7", history=["b1"])
    for user in (b"7", [b"7"], "7.0", np.array(7), pd.DataFrame({"user_id": [7]})):
        assert items_of(model.recommend(user, history=[b"b1"])) == items_of(expected)


def test_a_history_may_be_a_frame_in_any_order(model):
    time = LOG.timestamp.max() + np.array([3, 1, 1, 2])
    frame = pd.DataFrame({"user": [*"vwvv"], "sku": ["a3", "b1", "a9", "a5"], "time": time})
    expected = model.recommend("v", history=frame.iloc[[2, 3, 0]].drop(columns="user"))
    assert items_of(expected) == items_of(model.recommend("v", history=["a9", "a5", "a3"]))
    for history in (frame, pa.Table.from_pandas(frame)):
        pd.testing.assert_frame_equal(model.recommend("v", history=history), expected)


def test_a_table_of_items_excludes_them_for_all_or_for_each_user(model, dancer, folder):
    top = model.recommend(["7", "9"], k=6)
    assert items_of(
        model.recommend("7", 3, exclude=pa.table({"item": top["item"][:3]}))
    ) == items_of(top[3:6])
    seen = top[:3]
    seen.to_csv("seen.csv", index=False)
    expected = items_of(top[3:9])
    assert items_of(model.recommend(["7", "9"], 3, exclude=seen)) == expected
    printed = dancer(
        "recommend", folder, "--user=7", "--user=9", "-k3", "--exclude=seen.csv"
    ).stdout
    assert items_of(pd.read_csv(io.StringIO(printed))) == expected
    pd.testing.assert_frame_equal(model.recommend(["7", "9"], 50, among=top), top)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"exclude": {"7": ["a1"]}}, "not as a mapping"),
        ({"exclude": [("7", "a1")]}, "not a tuple"),
        ({"among": pd.DataFrame({"user": ["8"], "item": ["a1"]})}, "no row for '7'"),
        ({"history": pd.DataFrame({"item": ["a1"], "event": "dislike"})}, "has 'dislike'"),
        ({"among": ""}, "name is empty"),
        ({"user": 1.2e18}, "has been rounded"),
        ({"explore": 1, "seed": -1}, "seed is -1"),
        ({"explore": 1, "seed": "a"}, "seed is 'a'"),
    ],
)
def test_what_cannot_be_meant_is_refused(model, options, message):
    with pytest.raises(DancerError, match=message):
        model.recommend(**{"user": "7", **options})


def test_under_one_seed_visitors_draw_independently(model):
    histories = [[f"a{n % 20}", f"b{n // 20}"] for n in range(200)]
    shown = pd.concat(model.recommend(history=history, explore=2, seed=1) for history in histories)
    drawn = shown[shown.random]
    assert drawn.propensity.max() < 0.03
    assert drawn["item"].value_counts().max() < 20  # about 6 are expected, of 200


@pytest.mark.parametrize("repeatable", [False, True])
def test_a_weight_of_0_bars_the_item_for_that_user(repeatable):
    unaware = LOG.user.drop_duplicates()[:100]
    dislikes = pd.DataFrame(
        {"user": [*unaware, "new"], "item": "rise", "timestamp": START + 115 * DAY}
    )
    log = pd.concat([LOG.assign(event="like"), dislikes.assign(event="dislike")])
    options = {"log": log, "repeatable": repeatable}
    recbole_dancer.fit("RecentPop", **options, events="like=1,dislike=0", out="o")
    top = recbole_dancer.load("o").recommend([*LOG.user.unique(), "new"])
    offered = set(top.user[top["item"] == "rise"])
    assert len(offered) > 100 and not offered & set(dislikes.user)
    ignoring = recbole_dancer.fit("RecentPop", **options, events="like").model
    assert items_of(ignoring.recommend("new", 1)) == ["rise"]


def test_a_cold_start_user_gets_the_popularity_of_the_date(model):
    assert items_of(model.recommend("zz", 1)) == ["rise"]
    assert items_of(model.recommend("zz", 1, at="2025-02-01")) == ["dead"]
    pairs = pd.DataFrame({"user": "zz", "item": "dead", "time": ["2025-02-01", "2025-04-30"]})
    then, now = model.predict(pairs).prediction
    assert then == model.recommend("zz", 1, at="2025-02-01").score[0] > 3 * now


@pytest.mark.parametrize(
    ("value", "n_items"), [("2024-06", 30), ("Jul 2024", 31), ("..2024-06", 37), ("2024-06-03", 1)]
)
def test_a_month_or_a_day_lasts_to_its_end(model, value, n_items):
    assert len(model.recommend("zz", 99, where={"release_date": value})) == n_items


def test_the_command_line_drops_no_option(dancer, folder, model):
    def printed(*words):
        return pd.read_csv(io.StringIO(dancer("recommend", folder, *words).stdout))

    both = printed("--similar-to=a1", "--similar-to=b1")
    assert both.source.tolist() == ["a1"] * 10 + ["b1"] * 10
    assert items_of(both) == items_of(model.similar("a1")) + items_of(model.similar("b1"))
    assert items_of(printed("--history", "a1\r\na2,a3\n")) == items_of(
        printed("--history=a1,a2,a3")
    )
    Path("a.txt").write_text("a1")
    for words, message in (
        (["--among", ""], "name is empty"),
        (["--exclude=a.txt", "--exclude=b.txt"], "--exclude is given twice"),
    ):
        assert message in dancer("recommend", folder, "--all", *words, status=2).stderr


@pytest.mark.parametrize("units", [(0.5, 0.6), (1e-4, 2e-4), (2, 3)])
def test_what_was_bought_comes_first_by_amount_in_any_unit(units):
    purchases = pd.DataFrame(
        {"user": "v", "item": ["a0", "b39"], "quantity": units, "timestamp": START}
    )
    model = recbole_dancer.fit("BuyAgain", log=pd.concat([purchases, LOG.assign(quantity=1)])).model
    assert items_of(model.recommend("v", 3)) == ["b39", "a0", "rise"]


FORKS = """
import os, signal, torch, recbole_dancer
torch.set_num_threads(2)
model = recbole_dancer.load("o")
before = model.recommend()
if not (child := os.fork()):
    signal.alarm(20)
    os._exit(int(model.recommend()["item"].tolist() != before["item"].tolist()))
assert os.waitpid(child, 0)[1] == 0
"""


@pytest.mark.slow
def test_a_torch_model_answers_in_a_forked_child():
    recbole_dancer.fit("NeuMF", log=LOG, epochs=1, out="o")
    subprocess.run([sys.executable, "-c", FORKS], check=True, timeout=120)


def test_under_one_seed_a_user_draws_anew_on_each_date(model):
    dates = [f"2025-04-{day:02}" for day in range(1, 21)]
    shown = pd.concat(model.recommend("7", at=at, explore=1, seed=1) for at in dates)
    assert shown["item"][shown.random].nunique() > 10


def test_a_table_may_have_the_logs_headers_and_rows_without_a_click():
    log = LOG.rename(columns={"user": "card_no"})
    model = recbole_dancer.fit("RecentPop", log=log, user_column="card_no", repeatable=True).model
    others = pd.DataFrame({"card_no": [8], "item": "rise"})
    assert items_of(model.recommend(["7", "8.0"], 1, exclude=others)).count("rise") == 1
    shown = pd.DataFrame({"item": ["rise", "a1"], "clicked": [0, 1]})
    top = items_of(model.recommend(history=shown, repeats=False))
    assert "rise" in top and "a1" not in top
