"""`--promotions` discounts the interactions that a promotion caused, and keeps the rest."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pydantic import TypeAdapter

import recbole_dancer
from recbole_dancer.errors import DancerError
from recbole_dancer.workflows.compare.summary import ComparisonSummary
from recbole_dancer.workflows.drift.result import DriftSummary
from tests.planted import DAY, START, planted_log

CLEAN = planted_log(rows=20_000, users=2000).query("item != 'dead'")  # `rise` is a lasting hit
# Days 113 to 115 of the log.
PROMOTION = pd.DataFrame({"sku": ["a30"], "start": ["2025-04-24"], "end": ["2025-04-26"]})


def with_promotion(users, first=113, days=3, log=CLEAN):
    time = START + DAY * np.linspace(first, first + days, len(users), endpoint=False)
    rows = pd.DataFrame({"user": users, "item": "a30", "timestamp": time.astype(int)})
    return pd.concat([log, rows]).sort_values("timestamp", kind="stable", ignore_index=True)


PROMOTED = with_promotion([f"u{n}" for n in range(0, 1800, 3)])


def share_and_discounted_rows(item, log=PROMOTED, **settings):
    """Return the share of users with `item` in their top 3, and the number of rows discounted."""
    result = recbole_dancer.fit("RecentPop", log=log, half_life="3d", **settings)
    share = (result.model.recommend(k=3)["item"] == item).sum() / CLEAN.user.nunique()
    return share, result.summary["data"]["left_out"].get("promoted", 0)


@pytest.mark.parametrize(
    "promotions",
    [
        PROMOTION,
        "auto",
        "promotions.csv",
        PROMOTION.astype({"end": "datetime64[s]"}),
        [["a30", 20250424, 20250426]],
    ],
)
def test_a_promotion_leaves_no_trace_in_the_lists(promotions):
    PROMOTION.to_csv("promotions.csv", index=False)
    assert share_and_discounted_rows("a30")[0] > 0.6
    share, left_out = share_and_discounted_rows("a30", promotions=promotions)
    assert share == 0
    assert left_out == pytest.approx(600, abs=8)


def test_a_lasting_hit_is_no_promotion():
    old = CLEAN.assign(item=CLEAN["item"].replace("rise", "b35"))  # so that it has a past
    share, n_discounted = share_and_discounted_rows("b35", old)
    assert share_and_discounted_rows("b35", old, promotions="auto") == (share, n_discounted)
    assert share > 0.5


def test_the_usual_interactions_are_kept():
    """A named promotion that caused nothing costs the item about nothing."""
    named = [["a0", "2025-03-01", "2025-03-31"]]
    during = CLEAN.query(f"item == 'a0' and {START + 59 * DAY} <= timestamp < {START + 90 * DAY}")
    assert share_and_discounted_rows("a0", CLEAN, promotions=named)[1] == 0 < len(during)


def test_the_usual_interactions_are_kept_in_a_sale_of_everything():
    named = [[item, "2025-03-01", "2025-03-07"] for item in CLEAN["item"].unique()]
    during = CLEAN.timestamp.between(START + 59 * DAY, START + 66 * DAY).sum()
    assert share_and_discounted_rows("a0", CLEAN, promotions=named)[1] < 0.08 * during


def test_a_backtest_discounts_only_what_was_known_at_its_cutoff():
    log = with_promotion([f"u{n}" for n in range(0, 1800, 3)], first=108)
    result = recbole_dancer.run(
        "RecentPop", log=log, windows=1, horizon="10d", promotions="auto", half_life="3d"
    )
    assert result.model.recommend("nobody", 1)["item"][0] == "a30"  # it was still running
    assert (result.predictions["item"] == "a30").sum() < 20


def test_a_user_who_took_the_offer_has_seen_the_item():
    model = recbole_dancer.fit("RecentPop", log=PROMOTED, promotions=PROMOTION).model
    assert "a30" not in model.recommend("u3", 999)["item"].tolist()


def test_promoted_interactions_are_not_evaluation_targets():
    def ndcg(log, promotions):
        settings = {"windows": 1, "horizon": "10d", "promotions": promotions}
        return recbole_dancer.run("RecentPop", log=log, **settings).test["ndcg@10"]

    clean = ndcg(CLEAN, None)
    discounted = ndcg(PROMOTED, PROMOTION)
    plain = ndcg(PROMOTED, None)
    assert discounted == pytest.approx(clean, rel=0.02)
    assert plain < 0.85 * clean


def test_a_refresh_and_a_config_keep_the_promotions(dancer):
    PROMOTED.to_csv("log.csv", index=False)
    recbole_dancer.fit("RecentPop", log=PROMOTED, promotions=PROMOTION, out="a")
    dancer("fit", "--like=a", "--log=log.csv", "--out=b")
    first, second = (json.loads(Path(out, "result.json").read_text())["data"] for out in "ab")
    assert first["left_out"]["promoted"] == second["left_out"]["promoted"] > 590


@pytest.mark.parametrize(
    ("promotions", "message"),
    [
        (PROMOTION.assign(sku="zz"), "items that the log lacks"),
        (PROMOTION.assign(end="2025-04-01"), "is before the start"),
        (PROMOTION.drop(columns="start"), "has no start column"),
        ("missing.csv", "does not exist"),
    ],
)
def test_invalid_promotions_are_refused(promotions, message):
    with pytest.raises(DancerError, match=message):
        recbole_dancer.fit("RecentPop", log=PROMOTED, promotions=promotions)


@pytest.mark.slow
def test_a_default_compare_names_a_burst_and_what_discounting_it_changes():
    log = with_promotion([f"u{n}" for n in range(0, 300, 2)], 115, 2, planted_log())
    result = recbole_dancer.compare(log=log, replay=False)
    TypeAdapter(ComparisonSummary).validate_python(result.summary)
    finding = result.findings["promotions_matter"]
    assert [burst["item"] for burst in result.summary["bursts"]] == ["a30"]
    assert finding["answer"] == "yes"
    assert "a30 from 2025-04-26" in finding["summary"]


def test_users_who_have_only_promoted_items_are_set_aside():
    log = with_promotion([f"new{n}" for n in range(300)])
    summary = recbole_dancer.drift(log=log, models=[], items=["a30"], steps=1).summary
    series = summary["recommenders"][0]
    weights = summary["weights"][-1]
    assert summary["reference"][:10] in ("2025-04-23", "2025-04-24")  # which it found itself
    assert series["plain"][1] > 10 * series["plain"][0]
    assert weights["users_dropped"] >= 300
    assert series["reweighted"][1] == pytest.approx(series["reweighted"][0], rel=0.01)


def test_drift_orders_trained_models_by_later_dates(open_page):
    result = recbole_dancer.drift(
        log=PROMOTED, models=["RecentPop", "ExposureMF"], steps=1, out="o"
    )
    TypeAdapter(DriftSummary).validate_python(result.summary)
    assert [*result.summary["later_dates"]["models"]] == ["ExposureMF", "RecentPop"]
    cards = open_page("o/report.html", 400).texts(".card p")
    assert "a30 had" in cards[0]
    assert "Choose by this" in cards[1]


def test_a_reweighted_metric_never_selects_the_model(caplog):
    options = {"valid_metric": "ReweightedNDCG@10", "reference_date": "2025-04-01", "windows": 1}
    result = recbole_dancer.compare(log=PROMOTED, models=["RecentPop"], **options)
    assert result.summary["metric"] == "ndcg@10"
    assert "reweightedndcg@10" in result.test
    assert "pass promotions=" in caplog.text
