"""Off-policy estimates of the click rate: cases worked by hand, and logs with a known truth."""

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
from recbole_dancer.evaluation.metrics import classification
from recbole_dancer.evaluation.off_policy.click_rate import ClickRateEvaluator
from recbole_dancer.evaluation.off_policy.policy import Policy
from recbole_dancer.workflows.compare.summary import ComparisonSummary
from recbole_dancer.workflows.evaluate.result import EvaluationSummary
from recbole_dancer.workflows.run.result import RunSummary
from tests.planted import START

ITEMS = 30
ATTRACTION = np.r_[np.full(5, 0.1), np.full(5, 0.4), np.full(20, 0.05)]
EXAMINATION = 0.7 ** np.arange(5)


def explored_log(n_users=3000, seed=0, n_random=2):
    """Return lists of five: the first few items, and `n_random` others at random positions."""
    rng = np.random.default_rng(seed)
    n_fixed = 5 - n_random
    is_random = rng.permuted(np.tile(np.arange(5) < n_random, (n_users, 1)), axis=1)
    item = np.empty((n_users, 5), int)
    item[~is_random] = np.tile(np.arange(n_fixed), n_users)
    shuffled_others = n_fixed + rng.random((n_users, ITEMS - n_fixed)).argsort(axis=1)
    item[is_random] = shuffled_others[:, :n_random].ravel()
    return pd.DataFrame(
        {
            "user": np.arange(n_users).repeat(5),
            "rank": np.tile(np.arange(5) + 1, n_users),
            "item": item.ravel(),
            "random": is_random.ravel(),
            "propensity": np.where(is_random, n_random / (ITEMS - n_fixed), 1).ravel(),
            "clicked": (rng.random(item.shape) < ATTRACTION[item] * EXAMINATION).ravel(),
        }
    )


def constant_lists(items, n_users=3000):
    user = np.arange(n_users).repeat(len(items))
    rank = np.tile(np.arange(len(items)), n_users)
    return pd.DataFrame({"user": user, "rank": rank + 1, "item": np.array(items)[rank]})


def true_click_rate(items):
    return (ATTRACTION[list(items)] * EXAMINATION[: len(items)]).mean()


def estimate_click_rate(log, n_lists, lists):
    """`lists` has a row for each user of the log, with -1 for an empty position."""
    impressions = HeldOutImpressions(log, np.ones(len(log), bool), n_lists)
    assert (impressions.log.item == log.item).all(), "items are numbered in order of appearance"
    return ClickRateEvaluator(impressions).evaluate(Policy.from_lists(np.array(lists)))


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
    estimate = estimate_click_rate(log, 2, [[0, 1], [2, -1]])
    matched = (1 * 1 + 2 * 0 + 4 * 1) / (1 + 2 + 4)
    filled = 3 / 4
    assert estimate.self_normalised.value == pytest.approx(filled * matched)
    assert estimate.incumbent.value == 0.5
    assert estimate.support.effective_rows == pytest.approx(49 / 21)


def test_the_doubly_robust_estimator_imputes_from_other_users_by_hand():
    ids = np.array(["a", "b"])
    rows = np.array([0, 1])
    log = Log(rows, rows, ids, ids, rating=np.array([1.0, 0]), propensity=np.ones(2))
    # User 0's imputations come from user 1's one non-click, and user 1's from user 0's click.
    first_imputed = 3 / (3 / 0.25)
    second_imputed = (1 + 3) / (1 + 3 / 0.75)
    estimate = estimate_click_rate(log, 2, [[0], [0]])
    assert estimate.rate.value == pytest.approx(
        min((first_imputed + second_imputed) / 2 + 1 - first_imputed, 1)
    )
    estimate = estimate_click_rate(log, 2, [[1], [1]])
    assert estimate.rate.value == 0
    assert estimate.support.never_shown == 0.5


def test_intervals_cover_the_truth_under_position_effects():
    items = [5, 6, 7, 0, 10]
    covered = []
    errors = []
    for seed in range(60):
        rows = explored_log(seed=seed)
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
        rate = estimate_click_rate(log, 3000, np.tile(item_ids.get_indexer(items), (3000, 1))).rate
        low, high = rate.interval()
        covered.append(low <= true_click_rate(items) <= high)
        errors.append(rate.value / true_click_rate(items) - 1)
    assert np.mean(covered) >= 0.88
    assert abs(np.mean(errors)) < 0.03  # unadjusted, it is -0.17


def test_evaluate_ranks_the_system_with_the_higher_click_rate_first(dancer, open_page):
    explored_log().to_csv("shown.csv", index=False)
    for name, items in (("current", range(3)), ("new", range(5, 8))):
        constant_lists(items).to_csv(f"{name}.csv", index=False)
    printed = dancer("evaluate", "--log=shown.csv", "--lists", "current.csv", "new.csv", "--out=o")
    result = json.loads(Path("o/result.json").read_text())
    TypeAdapter(EvaluationSummary).validate_python(result)
    best, other = result["models"]
    assert (result["metric"], best["name"]) == ("clickrate@3", "new")
    assert other["test"]["ndcg@10"] > best["test"]["ndcg@10"]
    assert best["test"]["clickrate@3"] == pytest.approx(true_click_rate(range(5, 8)), rel=0.15)
    assert other["test_minus_winner"]["clickrate@3"]["interval"][1] < 0
    assert best["click_rate"]["never_shown"] < 0.1
    assert best["click_rate"]["adjusts_for_position"]
    assert "Would new get more clicks than the system that made the log?  YES" in printed.stdout
    assert open_page("o/report.html", 400).texts("#click-rates .answer")[0] == "yes"


@pytest.mark.parametrize(
    ("log", "reason"),
    [
        (explored_log().drop(columns="propensity"), "has no propensities"),
        (
            explored_log(n_random=0),
            "About 40% of its positions hold items that the log could seldom or never",
        ),
        (explored_log(60), "shown too seldom"),
        (
            explored_log().assign(clicked=lambda log: log.clicked & (log.user % 40 == 0)),
            "only about",
        ),
    ],
)
def test_without_evidence_the_answer_is_unclear(log, reason):
    items = [0, 1, 2, 5, 6]
    finding = recbole_dancer.evaluate(log=log, lists=constant_lists(items)).findings["earns_more"]
    assert finding["answer"] == "unclear"
    assert reason in finding["summary"]
    assert "impressions of random items" in finding["summary"]


@pytest.mark.parametrize("items", [[0, 1, 2], [0, 1, 2, *range(10, 17)]])
def test_the_gain_compares_the_same_positions_and_excludes_the_cost_of_exploring(items):
    finding = recbole_dancer.evaluate(
        log=explored_log(8000), lists=constant_lists(items, 8000)
    ).findings
    low, high = finding["earns_more"]["interval"]
    assert -0.1 < low <= 0 <= high < 0.1
    assert "its top 3" in finding["earns_more"]["summary"]


def test_a_list_without_evidence_is_never_first():
    log = explored_log()
    junk = constant_lists([99]).set_index("user")
    lucky = log[log.clicked & log.random].iloc[0]
    junk.loc[lucky.user, "item"] = lucky["item"]
    result = recbole_dancer.evaluate(
        log=log, lists={"junk": junk.reset_index(), "fair": constant_lists([0])}
    )
    assert [system["name"] for system in result.summary["models"]] == ["fair", "junk"]


def test_positions_that_were_never_random_give_an_unclear_answer():
    log = (
        explored_log().sort_values(["user", "random"]).assign(rank=np.tile(np.arange(5) + 1, 3000))
    )
    result = recbole_dancer.evaluate(log=log, lists=constant_lists([5, 6, 7]))
    finding = result.findings["earns_more"]
    assert finding["answer"] == "unclear"
    assert "other positions" in finding["summary"]


def test_click_rates_need_no_click_among_the_test_rows():
    log = explored_log().assign(timestamp=lambda rows: START + 60 * rows.user)
    log["clicked"] &= log.user < 2690
    (system,) = recbole_dancer.evaluate(log=log, lists=constant_lists([5, 6])).summary["models"]
    assert [*system["test"]] == ["clickrate@2", "snipsclickrate@2"]


def test_a_threshold_holds_for_ratings_beside_impressions():
    stars = (
        constant_lists([0, 1, 5], 300).assign(rating=np.tile([1, 2, 5], 300)).drop(columns="rank")
    )
    result = recbole_dancer.run("Pop", train=stars, test=explored_log(), threshold={"rating": 4})
    assert result.model.recommend("nobody", 1)["item"][0] == 5


def test_lists_that_learned_from_the_log_are_judged_on_its_test_rows_alone(caplog):
    log = explored_log().assign(timestamp=lambda rows: START + 60 * rows.user)
    seen = log[log.clicked & (log.user < 2700)].drop_duplicates("user")
    lists = constant_lists([1]).set_index("user")
    lists.loc[seen.user, "item"] = seen["item"].to_numpy()
    (system,) = recbole_dancer.evaluate(log=log, lists=lists.reset_index()).summary["models"]
    assert system["click_rate"]["rows"] == 1500
    assert "as if it had learned" in caplog.text
    assert system["test"]["clickrate@1"] == pytest.approx(0.1, abs=0.06)


def test_a_model_of_plain_clicks_is_judged_on_all_that_was_shown():
    """The explored rows alone never hold its best items, and so would make it look worst."""
    clicks = constant_lists([5, 6, 7, 8, 9], 200).assign(user=lambda rows: rows.user + 9000)
    clicks = pd.concat(
        [clicks, constant_lists(range(ITEMS), 3).assign(user=lambda rows: rows.user + 8000)]
    )
    clicks = (
        clicks[["user", "item"]]
        .sample(frac=1, random_state=0)
        .assign(timestamp=START + np.arange(len(clicks)))
    )
    result = recbole_dancer.run(
        "Pop", train=clicks, test=explored_log(), topk=5, valid_metric="ClickRate@5"
    )
    served = result.model.recommend("nobody", 5)["item"].astype(int)
    assert sorted(served) == [5, 6, 7, 8, 9]
    assert result.test["clickrate@5"] == pytest.approx(true_click_rate(served), rel=0.12)
    assert result.findings["earns_more"]["answer"] == "yes"
    TypeAdapter(RunSummary).validate_python(result.summary)


def test_the_reported_rate_is_that_of_the_recommended_lists():
    log = explored_log().assign(
        timestamp=lambda rows: START + 60 * rows.user, user=lambda rows: rows.user % 900
    )
    result = recbole_dancer.run("DancerCTR", log=log, topk=5)
    start = result.predictions.timestamp.min()
    lists = result.model.recommend(log.user.unique(), 5, at=start)
    train = log[log.timestamp < start]
    test = log[log.timestamp >= start]
    (system,) = recbole_dancer.evaluate(train=train, test=test, lists=lists).summary["models"]
    assert system["test"]["clickrate@5"] == pytest.approx(result.test["clickrate@5"], abs=1e-6)


@pytest.mark.slow
def test_compare_orders_models_by_their_estimated_click_rate():
    """Pop lists what was shown most, which NDCG rewards."""
    log = explored_log(8000).assign(timestamp=lambda rows: START + 60 * rows.user)
    pushed = log[log.user < 4000].query("not random or clicked and user % 9 == 0")
    log = pd.concat([pushed, log[log.user >= 4000]])
    models = ["DancerCTR", "Pop"]
    options = {"eval_args": {"mode": "labeled"}, "topk": 3}
    result = recbole_dancer.compare(log=log, models=models, **options).summary
    TypeAdapter(ComparisonSummary).validate_python(result)
    assert result["metric"] == "clickrate@3"
    assert result["winner"]["model"] == "DancerCTR"
    assert result["winner"]["clear"]
    assert result["findings"]["earns_more"]["answer"] == "yes"


@pytest.mark.slow
def test_a_default_compare_learns_click_probabilities(open_page):
    log = (
        explored_log(1200)
        .drop(columns="propensity")
        .assign(timestamp=lambda rows: START + rows.user)
    )
    result = recbole_dancer.compare(log=log, out="o", epochs=3)
    models = {entry["model"] for entry in result.summary["models"]}
    assert models == {"DancerCTR", "BayesTMTF", "FM", "DeepFM", "Offsets", "ShrunkRate"}
    assert result.summary["metric"] == "logloss"
    assert result.ranker is result.model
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
    user = rng.integers(60, size=300)
    label = rng.integers(2, size=300)
    score = rng.integers(5, size=300)
    per_user = [(label[user == n], score[user == n]) for n in range(60)]
    expected = np.mean(
        [roc_auc_score(labels, scores) for labels, scores in per_user if len(set(labels)) == 2]
    )
    assert classification.auc_within_users(user, label, score, 60).value == pytest.approx(expected)
    chance = np.repeat([0.2, 0.6], 10)
    label = np.r_[[1] * 4, [0] * 6, [1] * 5, [0] * 5]
    error = classification.calibration_error(np.arange(20), label, chance, 20)
    assert error.value == pytest.approx(0.15)
