"""What lists would earn: cases worked by hand, and loops whose truth is known."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pydantic import TypeAdapter
from sklearn.metrics import roc_auc_score

import recbole_dancer
from recbole_dancer.data.impressions import HeldOutImpressions
from recbole_dancer.data.log import Log
from recbole_dancer.errors import DancerError
from recbole_dancer.evaluation.metrics import classification as labels
from recbole_dancer.evaluation.off_policy.click_rate import ClickRateEvaluator
from recbole_dancer.evaluation.off_policy.policy import Policy
from recbole_dancer.workflows.compare.summary import ComparisonSummary
from recbole_dancer.workflows.evaluate.result import EvaluationSummary
from recbole_dancer.workflows.run.result import RunSummary
from tests.planted import START

ITEMS = 30
ATTRACTION = np.r_[np.full(5, 0.1), np.full(5, 0.4), np.full(20, 0.05)]
LOOKS = 0.7 ** np.arange(5)


def explored(n_users=3000, seed=0, drawn=2):
    """Everyone is shown the first few items, and `drawn` others in random places."""
    rng, n_sure = np.random.default_rng(seed), 5 - drawn
    is_random = rng.permuted(np.tile(np.arange(5) < drawn, (n_users, 1)), axis=1)
    item = np.empty((n_users, 5), int)
    item[~is_random] = np.tile(np.arange(n_sure), n_users)
    item[is_random] = n_sure + rng.random((n_users, ITEMS - n_sure)).argsort(1)[:, :drawn].ravel()
    return pd.DataFrame({
        "user": np.arange(n_users).repeat(5),
        "rank": np.tile(np.arange(5) + 1, n_users),
        "item": item.ravel(),
        "random": is_random.ravel(),
        "propensity": np.where(is_random, drawn / (ITEMS - n_sure), 1).ravel(),
        "clicked": (rng.random(item.shape) < ATTRACTION[item] * LOOKS).ravel(),
    })  # fmt: skip


def lists_of(items, n_users=3000):
    user, rank = np.arange(n_users).repeat(len(items)), np.tile(np.arange(len(items)), n_users)
    return pd.DataFrame({"user": user, "rank": rank + 1, "item": np.array(items)[rank]})


def truth(items):
    return (ATTRACTION[list(items)] * LOOKS[: len(items)]).mean()


def earnings_on(log, n_lists, lists):
    """`lists` has a row for each user of the log, with -1 for an empty place."""
    trials = HeldOutImpressions(log, np.ones(len(log), bool), n_lists)
    assert (trials.log.item == log.item).all(), "items are numbered in order of appearance"
    return ClickRateEvaluator(trials).evaluate(Policy.from_lists(np.array(lists)))


def test_the_self_normalised_estimator_by_hand():
    ids = np.array(["a", "b", "c"])
    log = Log(
        np.array([0, 0, 1, 1]),
        np.array([0, 1, 0, 2]),
        ids[:2],
        ids,
        rating=np.array([1.0, 0, 0, 1]),
        propensity=np.array([1, 0.5, 1, 0.25]),
    )
    earned = earnings_on(log, 2, [[0, 1], [2, -1]])
    matched = (1 * 1 + 2 * 0 + 4 * 1) / (1 + 2 + 4)
    filled = 3 / 4
    assert earned.self_normalised.value == pytest.approx(filled * matched)
    assert earned.incumbent.value == 0.5
    assert earned.support.effective_rows == pytest.approx(49 / 21)


def test_the_robust_estimator_guesses_from_other_users_by_hand():
    ids = np.array(["a", "b"])
    rows = np.array([0, 1])
    log = Log(rows, rows, ids, ids, rating=np.array([1.0, 0]), propensity=np.ones(2))
    # User 0's guesses come from user 1's one non-click, and user 1's from user 0's click.
    of_first = 3 / (3 / 0.25)
    of_second = (1 + 3) / (1 + 3 / 0.75)
    earned = earnings_on(log, 2, [[0], [0]])
    assert earned.rate.value == pytest.approx(min((of_first + of_second) / 2 + 1 - of_first, 1))
    earned = earnings_on(log, 2, [[1], [1]])
    assert earned.rate.value == 0 and earned.support.never_shown == 0.5


def test_intervals_cover_the_truth_under_position_effects():
    items = [5, 6, 7, 0, 10]
    covered = []
    errors = []
    for seed in range(60):
        rows = explored(seed=seed)
        item, item_ids = pd.factorize(rows["item"])
        log = Log(
            rows.user.to_numpy(),
            item,
            np.arange(3000),
            item_ids.to_numpy(),
            rating=rows.clicked.to_numpy(float),
            propensity=rows.propensity.to_numpy(),
            position=rows["rank"].to_numpy(),
            is_random=rows.random.to_numpy(float),
        )
        rate = earnings_on(log, 3000, np.tile(item_ids.get_indexer(items), (3000, 1))).rate
        low, high = rate.interval()
        covered.append(low <= truth(items) <= high)
        errors.append(rate.value / truth(items) - 1)
    assert np.mean(covered) >= 0.88 and abs(np.mean(errors)) < 0.03  # unadjusted, it is -0.17


def test_evaluate_crowns_the_system_that_earns_more(dancer, open_page):
    explored().to_csv("shown.csv", index=False)
    for name, items in (("current", range(3)), ("new", range(5, 8))):
        lists_of(items).to_csv(f"{name}.csv", index=False)
    printed = dancer("evaluate", "--log=shown.csv", "--lists", "current.csv", "new.csv", "--out=o")
    result = json.loads(Path("o/result.json").read_text())
    TypeAdapter(EvaluationSummary).validate_python(result)
    best, other = result["models"]
    assert (result["metric"], best["name"]) == ("clickrate@3", "new")
    assert other["test"]["ndcg@10"] > best["test"]["ndcg@10"]
    assert best["test"]["clickrate@3"] == pytest.approx(truth(range(5, 8)), rel=0.15)
    assert other["test_minus_winner"]["clickrate@3"]["interval"][1] < 0
    assert best["click_rate"]["never_shown"] < 0.1 and best["click_rate"]["adjusts_for_position"]
    assert "Would new get more clicks than the system that made the log?  YES" in printed.stdout
    assert open_page("o/report.html", 400).texts("#click-rates .answer")[0] == "yes"


@pytest.mark.parametrize(
    ("log", "reason"),
    [
        (explored().drop(columns="propensity"), "has no propensities"),
        (
            explored(drawn=0),
            "About 40% of its positions hold items that the log could seldom or never",
        ),
        (explored(60), "shown too seldom"),
        (explored().assign(clicked=lambda log: log.clicked & (log.user % 40 == 0)), "only about"),
    ],
)
def test_without_evidence_the_answer_is_unclear(log, reason):
    items = [0, 1, 2, 5, 6]
    finding = recbole_dancer.evaluate(log=log, lists=lists_of(items)).findings["earns_more"]
    assert finding["answer"] == "unclear" and reason in finding["summary"]
    assert "impressions of random items" in finding["summary"]


@pytest.mark.parametrize("items", [[0, 1, 2], [0, 1, 2, *range(10, 17)]])
def test_the_gain_is_on_like_places_and_owes_nothing_to_the_cost_of_exploring(items):
    finding = recbole_dancer.evaluate(log=explored(8000), lists=lists_of(items, 8000)).findings
    low, high = finding["earns_more"]["interval"]
    assert -0.1 < low <= 0 <= high < 0.1 and "its top 3" in finding["earns_more"]["summary"]


def test_a_list_without_evidence_is_never_first():
    log = explored()
    junk = lists_of([99]).set_index("user")
    lucky = log[log.clicked & log.random].iloc[0]
    junk.loc[lucky.user, "item"] = lucky["item"]
    result = recbole_dancer.evaluate(
        log=log, lists={"junk": junk.reset_index(), "fair": lists_of([0])}
    )
    assert [own["name"] for own in result.summary["models"]] == ["fair", "junk"]


def test_places_that_were_never_random_settle_nothing():
    log = explored().sort_values(["user", "random"]).assign(rank=np.tile(np.arange(5) + 1, 3000))
    finding = recbole_dancer.evaluate(log=log, lists=lists_of([5, 6, 7])).findings["earns_more"]
    assert finding["answer"] == "unclear" and "other positions" in finding["summary"]


def test_click_rates_need_no_click_among_the_test_rows():
    log = explored().assign(timestamp=lambda rows: START + 60 * rows.user)
    log["clicked"] &= log.user < 2690
    (own,) = recbole_dancer.evaluate(log=log, lists=lists_of([5, 6])).summary["models"]
    assert [*own["test"]] == ["clickrate@2", "snipsclickrate@2"]


def test_a_threshold_holds_for_ratings_beside_impressions():
    stars = lists_of([0, 1, 5], 300).assign(rating=np.tile([1, 2, 5], 300)).drop(columns="rank")
    result = recbole_dancer.run("Pop", train=stars, test=explored(), threshold={"rating": 4})
    assert result.model.recommend("nobody", 1)["item"][0] == "5"


def test_lists_that_learned_from_the_log_are_judged_on_its_test_rows_alone(caplog):
    log = explored().assign(timestamp=lambda rows: START + 60 * rows.user)
    seen = log[log.clicked & (log.user < 2700)].drop_duplicates("user")
    lists = lists_of([1]).set_index("user")
    lists.loc[seen.user, "item"] = seen["item"].to_numpy()
    (own,) = recbole_dancer.evaluate(log=log, lists=lists.reset_index()).summary["models"]
    assert own["click_rate"]["rows"] == 1500 and "as if it had learned" in caplog.text
    assert own["test"]["clickrate@1"] == pytest.approx(0.1, abs=0.06)


def test_a_model_of_plain_clicks_is_judged_on_all_that_was_shown():
    """The explored rows alone never hold its best items, and so would make it look worst."""
    clicks = lists_of([5, 6, 7, 8, 9], 200).assign(user=lambda rows: rows.user + 9000)
    clicks = pd.concat(
        [clicks, lists_of(range(ITEMS), 3).assign(user=lambda rows: rows.user + 8000)]
    )
    clicks = (
        clicks[["user", "item"]]
        .sample(frac=1, random_state=0)
        .assign(timestamp=START + np.arange(len(clicks)))
    )
    result = recbole_dancer.run(
        "Pop", train=clicks, test=explored(), topk=5, valid_metric="ClickRate@5"
    )
    served = result.model.recommend("nobody", 5)["item"].astype(int)
    assert sorted(served) == [5, 6, 7, 8, 9]
    assert result.test["clickrate@5"] == pytest.approx(truth(served), rel=0.12)
    assert result.findings["earns_more"]["answer"] == "yes"
    TypeAdapter(RunSummary).validate_python(result.summary)


def test_the_reported_rate_is_that_of_recommends_own_lists():
    log = explored().assign(
        timestamp=lambda rows: START + 60 * rows.user, user=lambda rows: rows.user % 900
    )
    result = recbole_dancer.run("DancerCTR", log=log, topk=5)
    start = result.predictions.timestamp.min()
    lists = result.model.recommend(log.user.unique(), 5, at=start)
    train, test = log[log.timestamp < start], log[log.timestamp >= start]
    (own,) = recbole_dancer.evaluate(train=train, test=test, lists=lists).summary["models"]
    assert own["test"]["clickrate@5"] == pytest.approx(result.test["clickrate@5"], abs=1e-6)


@pytest.mark.slow
def test_compare_orders_models_by_what_they_would_earn():
    """Pop lists what was shown most, which NDCG rewards."""
    log = explored(8000).assign(timestamp=lambda rows: START + 60 * rows.user)
    pushed = log[log.user < 4000].query("not random or clicked and user % 9 == 0")
    log = pd.concat([pushed, log[log.user >= 4000]])
    models, options = ["DancerCTR", "Pop"], {"eval_args": {"mode": "labeled"}, "topk": 3}
    result = recbole_dancer.compare(log=log, models=models, **options).summary
    TypeAdapter(ComparisonSummary).validate_python(result)
    assert result["metric"] == "clickrate@3" and result["winner"]["model"] == "DancerCTR"
    assert result["winner"]["clear"] and result["findings"]["earns_more"]["answer"] == "yes"


@pytest.mark.slow
def test_a_default_compare_learns_the_chance_of_a_click(open_page):
    log = explored(1200).drop(columns="propensity").assign(timestamp=lambda rows: START + rows.user)
    result = recbole_dancer.compare(log=log, out="o", epochs=3)
    models = {own["model"] for own in result.summary["models"]}
    assert models == {"DancerCTR", "BayesTMTF", "FM", "DeepFM", "Offsets", "ShrunkRate"}
    assert result.summary["metric"] == "logloss" and result.ranker is result.model
    assert result.findings["earns_more"]["answer"] == "unclear"
    headers = open_page("o/report.html", 1200).texts("#models th")
    assert {"AUC", "UserAUC", "CalibrationError"} <= {*headers}


def test_click_rate_needs_impressions(ratings):
    with pytest.raises(DancerError, match="ClickRate needs impressions"):
        recbole_dancer.run("RecentPop", log=ratings, metrics=["ClickRate"])


def test_a_random_test_holds_the_rows_that_were_random(ratings):
    test = ratings[-400:].assign(random=np.arange(400) % 2 == 0)
    result = recbole_dancer.run("Avg", train=ratings[:-400], test=test, test_is_random=True)
    assert result.predictions.rating.tolist() == test.rating[test.random].tolist()
    assert result.summary["data"]["left_out"] == {"not_random": 200}


def test_auc_within_users_is_scikit_learns_and_calibration_is_as_by_hand():
    rng = np.random.default_rng(0)
    user, label, score = (
        rng.integers(60, size=300),
        rng.integers(2, size=300),
        rng.integers(5, size=300),
    )
    own = [(label[user == n], score[user == n]) for n in range(60)]
    expected = np.mean([roc_auc_score(*each) for each in own if len({*each[0]}) == 2])
    assert labels.auc_within_users(user, label, score, 60).value == pytest.approx(expected)
    chance, label = np.repeat([0.2, 0.6], 10), np.r_[[1] * 4, [0] * 6, [1] * 5, [0] * 5]
    assert labels.calibration_error(np.arange(20), label, chance, 20).value == pytest.approx(0.15)
