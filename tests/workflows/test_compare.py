import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import recbole_dancer
from recbole_dancer.dancer.losses import Dancer, Naive
from recbole_dancer.dancer.propensity.estimator import ESTIMATORS
from recbole_dancer.dancer.rating_models.averages import Avg
from recbole_dancer.evaluation.intervals.estimates import Estimate
from recbole_dancer.evaluation.scores import MetricValues, ModelEvaluation
from recbole_dancer.experiments.experiment import Experiment
from recbole_dancer.experiments.tuning.search import Tuning
from recbole_dancer.paper.simulation.synthetic import synthetic_world
from recbole_dancer.paper.simulation.world_settings import WORLDS
from recbole_dancer.workflows.compare.findings.debiasing import debiasing_helps
from recbole_dancer.workflows.compare.findings.evidence import Evidence
from recbole_dancer.workflows.compare.leaderboard import Leaderboard, ModelResult
from recbole_dancer.workflows.reports.headline import Headline
from tests.planted import planted_log

MARKUP = "<b>x</b><img src=x onerror=document.title='run'>"


@pytest.fixture(scope="module")
def compared(ratings, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compare")
    log = folder / "<i>log.csv"
    ratings.replace({"item": {"i3": MARKUP}, "user": {"u3": MARKUP}}).to_csv(log, index=False)
    result = recbole_dancer.compare(log=log, models=["TMF", "Avg", "Avg:dr"], out=folder / "out")
    return result, folder / "out"


@pytest.mark.slow
def test_the_winner_is_chosen_on_validation_refitted_and_saved(compared):
    result, folder = compared
    saved = json.loads((folder / "result.json").read_text(encoding="utf-8"))
    assert list(saved["findings"]) == [
        "selection_depends_on_age",
        "ratings_depend_on_age",
        *(
            f"ratings_depend_on_{name}"
            for name in ("calendar", "month", "weekday", "hour", "tenure")
        ),
        "debiasing_helps",
        "scores_drift",
    ]
    assert saved["data"]["split"] == "time"
    models = saved["models"]
    assert len(models) == 5
    assert saved["winner"]["name"] == min(models, key=lambda m: m["valid"]["snipsmse"])["name"]
    assert saved["winner"]["refit_rows"] == 3000
    assert recbole_dancer.load(folder).name == result.model.name == "TMF"
    for model in models:
        assert model["random_split"]["mse"] != model["test"]["mse"]
        for metric, gap in model["test_minus_winner"].items():
            assert gap["difference"] == pytest.approx(
                model["test"][metric] - saved["test"][metric], abs=1e-5
            )


def test_a_failing_model_is_reported_beside_the_others(compared):
    (failed,) = compared[0].summary["failed"]
    assert failed["name"] == "Avg (dr)"
    assert "debias=dr is for" in failed["error"]


@pytest.mark.slow
def test_a_model_that_kills_its_process_costs_the_others_nothing(ratings):
    class Fatal(Avg):
        def fit(self, data, settings):
            os._exit(9)

    result = recbole_dancer.compare(log=ratings, models=[Fatal, "Avg"], threads=2).summary
    (failed,) = result["failed"]
    assert failed["name"] == "Fatal (naive)" and "died" in failed["error"]
    assert result["winner"]["name"] == "Avg (naive)"


@pytest.mark.slow
def test_an_interrupted_comparison_resumes_to_the_same_result(ratings, monkeypatch):
    fitted = []
    fit = Experiment.fit

    def counted(experiment, model, *more):
        if model == "T-Avg" and interrupted:
            raise KeyboardInterrupt
        fitted.append(model)
        return fit(experiment, model, *more)

    def compared(**more):
        fitted.clear()
        summary = recbole_dancer.compare(models=["MF:naive", "T-Avg"], **more).summary
        return [{**model, "seconds": 0} for model in summary["models"]], fitted.count("MF")

    monkeypatch.setattr(Experiment, "fit", counted)
    for out in ("same", "changed"):
        interrupted = True
        with pytest.raises(KeyboardInterrupt):
            compared(log=ratings, out=out)
    interrupted = False
    whole, all_fits = compared(log=ratings)
    assert all_fits > 10
    assert compared(log=ratings, out="same", threads=1) == (whole, 1)  # only the winner's refit
    assert not Path("same/.finished").exists()
    assert compared(log=ratings.assign(rating=6 - ratings.rating), out="changed")[1] > 10


def test_a_score_is_the_one_that_run_gives(compared, ratings):
    (avg,) = (m for m in compared[0].summary["models"] if m["model"] == "Avg")
    for split, order in (("test", "TO"), ("random_split", "RO")):
        alone = recbole_dancer.run("Avg", log=ratings, eval_args={"order": order})
        assert alone.test["snipsmse"] == avg[split]["snipsmse"]


@pytest.mark.slow
def test_test_ratings_choose_nothing(ratings):
    ordered = ratings.sort_values("timestamp")
    last = ordered.groupby("user").cumcount(ascending=False) < 2
    one, other = (
        recbole_dancer.compare(log=log, models=["MF:naive", "MF:dancer"]).summary["models"]
        for log in (ordered, ordered.assign(rating=ordered.rating.mask(last, 1)))
    )
    assert [(m["tuning"], m["valid"]) for m in one] == [(m["tuning"], m["valid"]) for m in other]
    assert one[0]["test"] != other[0]["test"]


@pytest.mark.slow
def test_debiasing_is_found_to_help_where_it_does():
    world = synthetic_world(WORLDS["positivity"].model_copy(update={"users": 300, "items": 300}), 0)
    result = recbole_dancer.compare(
        train=world.log,
        test=world.test,
        test_is_random=True,
        embedding_size=4,
        models=["TMF:naive", "TMF:dancer"],
    )
    assert result.findings["debiasing_helps"]["answer"] == "yes"
    assert "randomly shown" in result.findings["debiasing_helps"]["summary"]


def dancer_and_naive(gain, users=500):
    noise = np.random.default_rng(0).normal(1, 0.02, (2, users))
    results = []
    for loss, errors in zip((Dancer, Naive), noise * [[1 - gain], [1]], strict=True):
        estimate = Estimate.from_user_sums(errors, np.ones(users))
        values = MetricValues({"snipsmse": errors.mean()}, {"snipsmse": estimate})
        results.append(ModelResult("TMF", loss, ModelEvaluation(values, values), Tuning({})))
    return results


@pytest.mark.parametrize(
    ("gain", "model", "effective", "answer"),
    [
        (0.1, "logged", 500, "yes"),
        (0.1, "logged", 20, "unclear"),
        (0.1, "SmoothPop", 500, "unclear"),
        (0.01, "logged", 500, "unclear"),
        (0.0, "logged", 500, "no"),
        (-0.1, "logged", 500, "no"),
        (-0.1, "SmoothPop", 500, "unclear"),
    ],
)
def test_what_settles_whether_debiasing_helps(gain, model, effective, answer):
    finding = debiasing_helps(
        dancer_and_naive(gain),
        "snipsmse",
        Evidence.from_estimator(ESTIMATORS.find(model)(), effective, 1000),
    )
    assert (finding.answer, finding.effect) == (answer, pytest.approx(gain, abs=0.003))


def test_an_unclear_answer_says_how_many_random_ratings_would_settle_it():
    """A gain of 3% is 2 points past negligible, and 4 samples in 5 show that at 2.8 errors."""
    evidence = Evidence.from_estimator(ESTIMATORS.find("SmoothPop")(), 500, 1_000_000)
    summary = debiasing_helps(dancer_and_naive(0.03), "snipsmse", evidence).summary
    needed = 1_000_000 * (2.8 * np.sqrt(2 * 0.02**2 / 500) / 0.02) ** 2
    assert f"About {round(needed, -4):,.0f} ratings of randomly shown items" in summary


def finding_over_seeds(metric, ratios_by_seed, users=500, spread=0.02):
    noise = np.random.default_rng(0).normal(1, spread, (2, users))
    naive_ratios = np.ones(len(ratios_by_seed))
    results = []
    for loss, terms, ratios in zip(
        (Dancer, Naive), noise, (ratios_by_seed, naive_ratios), strict=True
    ):
        runs = [Estimate.from_user_sums(terms * ratio, np.ones(users)) for ratio in ratios]
        estimate = Estimate.mean_of(runs)
        values = MetricValues({metric: estimate.value}, {metric: estimate})
        results.append(ModelResult("TMF", loss, ModelEvaluation(values, values), Tuning({})))
    evidence = Evidence.from_estimator(ESTIMATORS.find("logged")(), 500, 1000)
    return debiasing_helps(results, metric, evidence)


@pytest.mark.parametrize(
    ("metric", "ratios", "bound"),
    [("snipsmse", (0.2, 0.8), "to +100.0%"), ("snipsndcg@10", (1.2, 1.8), "-100.0% to")],
)
def test_the_interval_of_a_gain_holds_only_possible_values(metric, ratios, bound):
    finding = finding_over_seeds(metric, ratios)
    assert finding.effect == pytest.approx(0.5, abs=0.005)
    assert bound in finding.summary


@pytest.mark.parametrize(
    ("ratios", "users", "spread", "needs_seeds", "needs_data"),
    [
        ((0.2, 0.8), 500, 0.02, True, False),
        ((0.499, 0.501), 15, 0.02, False, True),
        ((0.95, 0.96, 0.97, 0.98, 0.99), 500, 0.5, True, True),
    ],
)
def test_an_unclear_gain_asks_for_what_it_lacks(ratios, users, spread, needs_seeds, needs_data):
    finding = finding_over_seeds("snipsmse", ratios, users, spread)
    assert finding.answer == "unclear"
    assert ("add more seeds" in finding.summary) == needs_seeds
    assert ("should settle" in finding.summary) == needs_data


def test_the_answer_on_debiasing_names_a_metric_that_was_not_computed():
    evidence = Evidence.from_estimator(ESTIMATORS.find("SmoothPop")(), 500, 1000)
    finding = debiasing_helps(dancer_and_naive(0.03), "mae", evidence)
    assert finding.answer == "unclear"
    assert "SNIPSMAE, which was not computed" in finding.summary


@pytest.mark.parametrize(
    ("eval_args", "covers_demand"),
    [({"split": {"TS": [0.8, 0.1, 0.1]}}, True), ({"order": "TO"}, False)],
)
def test_a_comparison_of_lists_on_a_log_of_ratings(ratings, eval_args, covers_demand):
    result = recbole_dancer.compare(
        log=ratings, task="ranking", models=["RecentPop"], eval_args=eval_args, threads=1
    )
    assert "Do choices differ" in result.text()
    assert "Do ratings differ" not in result.text()
    assert ("swings in demand" in result.page()) == covers_demand


def test_a_winner_is_clear_only_with_a_real_lead_and_enough_rows():
    clear = [
        Leaderboard(dancer_and_naive(gain), "snipsmse", rows).verdict()["clear"]
        for gain, rows in ((0.1, 500), (0, 500), (0.1, 20))
    ]
    assert clear == [True, False, False]
    verdict = Leaderboard(dancer_and_naive(0.1, users=8), "snipsmse", 500).verdict()
    assert "8 validation users are too few" in verdict["summary"]


@pytest.mark.slow
def test_on_clicks_a_stock_winner_is_saved_and_served(dancer, ratings):
    ratings.drop(columns="rating").to_csv("clicks.csv", index=False)
    printed = dancer("compare", "--log", "clicks.csv", "--models", "Pop", "ItemKNN", "--out", "o")
    assert printed.stdout.startswith("Do choices differ")
    assert "NDCG@10" in printed.stdout
    assert len(dancer("recommend", "o/model", "--user", "u1").stdout.splitlines()) == 11
    with pytest.raises(recbole_dancer.DancerError, match=r"Did you mean o.model\?"):
        recbole_dancer.load("o/ranker")


@pytest.mark.parametrize(
    ("change", "interval", "effective", "words"),
    [
        (-0.2, (-0.3, -0.1), 500, "20% less weighted squared error than"),
        (0.25, (0.1, 0.4), 500, "25% more weighted squared error than"),
        (-0.2, (-0.4, 0.1), 500, "no clear gain over"),
        (-0.2, None, 500, "no clear gain over"),
        (-0.2, (-0.3, -0.1), 50, "no clear gain over"),
    ],
)
def test_the_headline_claims_only_a_clear_gap(change, interval, effective, words):
    baseline = {
        "model": "Avg",
        "metric": "snipsmse",
        "test": {"snipsmse": 1.0},
        "change": {"value": change, "interval": interval},
    }
    result = {"simple_rival": baseline, "test": {}, "weights": {"effective_sample_size": effective}}
    assert Headline.from_summary(result, "TMF").claim() == f"{words} the item's average"


def test_where_users_buy_again_the_headlines_baseline_is_buy_again(dancer):
    rng = np.random.default_rng(0)
    user = rng.integers(100, size=4000)
    log = pd.DataFrame({"user": user, "item": 3 * user + rng.integers(3, size=4000)})
    log.assign(timestamp=1.7e9 + 3600 * np.arange(4000)).to_csv("log.csv", index=False)
    printed = dancer(
        *["compare", "--log", "log.csv", "--models", "RecentPop", "--repeatable", "--out", "o"]
    ).stdout
    result = json.loads(Path("o/result.json").read_text())
    baseline = result["simple_rival"]
    assert baseline["model"] == "BuyAgain" and baseline["test"]["hit@10"] == 1
    assert baseline["change"]["interval"][1] < -0.9 and result["backtest"]["lift"]["value"] == 0
    assert "went on to choose, against 100%" in " ".join(printed.split())


def test_on_noise_the_baseline_is_no_worse_than_a_constant():
    rng = np.random.default_rng(0)
    user, item = np.divmod(rng.choice(100 * 600, 3000, replace=False), 600)
    log = pd.DataFrame({"user": user, "item": item, "rating": rng.integers(1, 6, 3000)})
    baseline = recbole_dancer.compare(log=log, models=["Offsets", "Avg"]).summary["simple_rival"]
    assert baseline["model"] == "Offsets" and baseline["test"]["mse"] == pytest.approx(2, abs=0.2)


def test_a_setting_for_other_models_leaves_the_tuned_baseline_in_the_headline():
    rng = np.random.default_rng(0)
    user, item = np.divmod(rng.choice(100 * 600, 3000, replace=False), 600)
    log = pd.DataFrame({"user": user, "item": item, "rating": rng.integers(1, 6, 3000)})
    result = recbole_dancer.compare(log=log, models=["Offsets", "Avg"], embedding_size=4).summary
    assert result["winner"]["settings"]["prior_rows"] > 5  # on noise, tuning shrinks harder
    assert result["simple_rival"]["test"] == result["test"]


@pytest.mark.slow
@pytest.mark.parametrize("width", [1280, 375])
def test_the_report_in_a_browser(compared, open_page, width):
    result, folder = compared
    texts = open_page(folder / "report.html", width).texts
    assert texts(".answer") == [finding["answer"] for finding in result.findings.values()]
    assert len(texts("#models tr")) == 1 + len(result.summary["models"])
    assert len(texts(".chart")) >= 6
    less = 1 - result.test["snipsmse"] / result.summary["simple_rival"]["test"]["snipsmse"]
    words = f"{result.summary['winner']['name']}: {less:.0%} less weighted squared error than "
    assert texts(".headline")[0].strip().startswith(words)
    assert "<i>log.csv" in texts("main .note")[0]


def test_estimated_weights_that_fail_do_not_rule_out_true_ones():
    """People rate what they like, which no estimate from the log can see."""
    rng = np.random.default_rng(0)
    user, item = np.divmod(np.arange(200 * 60), 60)
    rating = rng.integers(1, 6, len(user))
    cells = pd.DataFrame({"user": user, "item": item, "rating": rating, "propensity": rating / 8})
    is_test = rng.random(len(cells)) < 0.2
    train = cells[~is_test & (rng.random(len(cells)) < cells.propensity)]
    settings = {"models": ["Avg:naive", "Avg:dancer"], "test_is_random": True, "weight_power": 1}
    estimated, logged = (
        recbole_dancer.compare(
            train=train_rows, test=cells[is_test].drop(columns="propensity"), **settings
        ).findings["debiasing_helps"]
        for train_rows in (train.drop(columns="propensity"), train)
    )
    assert (estimated["answer"], logged["answer"]) == ("unclear", "yes")
    assert "estimated from the log did not help" in estimated["summary"]


def test_the_baseline_keeps_its_default_settings_when_the_same_model_is_run_with_others():
    settings = {"log": planted_log(), "windows": 1, "horizon": "7d"}
    usual = recbole_dancer.run("RecentPop", **settings).summary
    stale = recbole_dancer.run("RecentPop", half_life="100y", **settings).summary
    assert stale["simple_rival"]["test"] == usual["test"]
    assert Headline.from_summary(usual, "RecentPop").claim() == "nothing beats recent popularity"
    assert Headline.from_summary(stale, "RecentPop").claim().startswith("-")
