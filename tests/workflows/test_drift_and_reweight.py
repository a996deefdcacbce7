import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import recbole_dancer

START = 1_577_836_800  # 2020-01-01
DAY = 86_400
REFERENCE = "2022-09-27"  # day 1000, when the campaign begins
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def frame(steady_log, promote):
    log = steady_log(0)
    first, second = np.argsort(np.bincount(log.item))[40:42]
    log = promote(log, [first, second], 1000.5, 1030, share=0.8)
    columns = {"user": log.user_ids[log.user], "item": log.item_ids[log.item]}
    rows = pd.DataFrame({**columns, "timestamp": (START + DAY * log.time).astype(int)})
    return rows.replace({"item": {f"i{first}": "007", f"i{second}": MARKUP}})


@pytest.fixture
def log_file(frame):
    frame.to_csv("log.csv", index=False)
    return "log.csv"


def leave_one_out_distribution(rows, weight):
    """Return each item's chance to be drawn, if a user is drawn and then an item by its weight."""
    row_weight = rows.item.map(weight)
    share_of_user = row_weight / row_weight.groupby(rows.user).transform("sum")
    return share_of_user.groupby(rows.item).sum() / rows.user.nunique()


def test_reweight_writes_weights_that_restore_the_distribution(dancer, frame, log_file):
    printed = dancer("reweight", "--log", log_file, "--reference", REFERENCE, "--out", "w").stdout
    assert "007" in printed
    weights = pd.read_csv("w/weights.csv", dtype={"item": str})
    assert list(weights) == ["item", "weight"]
    then = leave_one_out_distribution(frame[frame.timestamp <= START + 1000 * DAY], lambda _: 1.0)
    now = leave_one_out_distribution(frame, weights.set_index("item").weight)
    assert now.to_dict() == pytest.approx(then.to_dict(), abs=2e-3)
    assert now["007"] < leave_one_out_distribution(frame, lambda _: 1.0)["007"] / 3
    described = json.loads(Path("w/result.json").read_text())["weights"]
    assert described["divergence_after"] < described["divergence_before"] / 100


def test_too_few_item_weights_draw_a_warning(frame):
    result = recbole_dancer.reweight(frame, REFERENCE, reweight_items=1)
    assert (result.weights.weight != 1).sum() == 1
    assert "Raise reweight_items" in result.summary["warnings"][0]


@pytest.mark.slow
def test_reweight_needs_neither_torch_nor_recbole(log_file):
    code = (
        f"import sys, recbole_dancer; recbole_dancer.reweight({log_file!r}, {REFERENCE!r}); "
        "assert not {'torch', 'recbole'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_drift_shows_a_campaign_and_the_swap_that_it_causes(dancer, log_file):
    """Ten guesses beat the two promoted items, except in the plain score afterwards."""
    options = "--models", "BPR", "--epochs=1", "--items", f"007,{MARKUP}", "--steps", 1
    output = dancer("drift", "--log", log_file, "--reference", REFERENCE, *options, "--out", "d")
    result = json.loads(Path("d/result.json").read_text())
    assert {campaign["item"] for campaign in result["campaigns"]} == {"007", MARKUP}
    assert all("2022-09-2" < c["start"] < c["end"] < "2022-10-28" for c in result["campaigns"])
    guesses, named, promoted = result["recommenders"]
    assert (guesses["exact"], named["exact"]) == (False, True)
    assert promoted["plain"][1] > 2 * promoted["plain"][0]
    for recommender in (named, promoted):
        assert recommender["reweighted"][1] == pytest.approx(recommender["plain"][0], rel=0.02)
    assert guesses["plain"][0] == pytest.approx(guesses["reweighted"][0])
    assert [finding["answer"] for finding in result["findings"].values()] == ["yes", "yes"]
    assert result["findings"]["order"]["summary"] in " ".join(output.stdout.split())
    page = Path("d/report.html").read_text()
    assert MARKUP not in page
    assert "&lt;img src=x" in page


def test_drift_filters_once_and_trains_this_packages_models(frame):
    kept = frame.item.value_counts().loc[lambda rows: rows >= 30]
    summary = recbole_dancer.drift(
        log=frame,
        reference_date="2020-06-01",
        models=["tmf", "Pop"],
        dates=["2021-01-01"],
        rounds=1,
        epochs=2,
        threads=1,
        item_inter_num_interval="[30,inf)",
        topk=[5],
    ).summary
    assert summary["dates"] == ["2020-06-01", "2021-01-01"]
    assert summary["data"]["rows"] == kept.sum()
    assert [recommender["name"] for recommender in summary["recommenders"]][:2] == ["TMF", "Pop"]
    assert "It does not use topk" in summary["warnings"][0]


def test_drift_refuses_to_train_on_the_first_row(frame):
    with pytest.raises(recbole_dancer.DancerError, match="later reference date"):
        recbole_dancer.drift(log=frame, reference=int(frame.timestamp.min()))


def test_drift_can_train_nothing(dancer, log_file):
    dancer("drift", "--log", log_file, "--reference", "2021", "--models", "none", "--out", "d")
    recommenders = json.loads(Path("d/result.json").read_text())["recommenders"]
    assert [recommender["name"] for recommender in recommenders] == ["Campaign items"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("reweight --reference 1999", "outside the log"),
        ("reweight --reference soon", "is not a date"),
        ("reweight --reference 2021 --reweight_items 0", "reweight_items=0"),
        ("reweight --reference 2021 --columns user,item,-", "needs a log with times"),
        ("drift --reference 2021 --metric NDCG", "with a cut-off"),
        ("drift --reference 2021 --steps 0", "steps=0"),
        ("drift --reference 2021 --steps 2 --dates 2022", "not both"),
        ("drift --reference 2021 --dates 2020-05-01", "before the reference"),
        ("drift --reference 2021 --items 7", "not an item of the log"),
        ("drift --reference 2021 --models Pop SASRec", "next item"),
        (
            "drift --reference 2021 --models BPR EASE --debias=dancer --weight_power=1",
            "cannot take the weights",
        ),
    ],
)
def test_bad_usage_is_named_and_writes_nothing(dancer, log_file, arguments, message):
    result = dancer(*arguments.split(), "--log", log_file, "--out", "out", status=2)
    assert message in result.stderr
    assert not Path("out").exists()
