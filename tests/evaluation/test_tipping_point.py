"""The strength of "people rate what they like" at which two rating models change places."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import recbole_dancer
from recbole_dancer.data.log import Log
from recbole_dancer.data.rating_scale import RatingScale
from recbole_dancer.evaluation.findings.tipping_point import ComparedModel, find_tipping_point
from recbole_dancer.evaluation.metrics.loss_by_rating import LossByRating
from recbole_dancer.evaluation.metrics.ratings import ScoredRatings
from recbole_dancer.experiments.experiment import Experiment
from recbole_dancer.io.data_source import DataSource
from recbole_dancer.paper.simulation.synthetic import synthetic_world
from recbole_dancer.paper.simulation.world_settings import WORLDS
from recbole_dancer.serving.recommender import Recommender

STARS = RatingScale(1, 5, 1)


def scored(rating, prediction, weight=None, n_users=200, scale=STARS):
    """Return rows that are dealt to the users at random, in the same way on every call."""
    n_rows = len(rating)
    user = np.random.default_rng(0).integers(n_users, size=n_rows)
    weight = np.ones(n_rows) if weight is None else weight
    prediction = np.broadcast_to(prediction, n_rows).astype(float)
    return ScoredRatings(user, rating, prediction, scale, weight, np.ones(n_users))


def by_strength(rows, metric, item=None):
    """Return the rows' losses at every strength. They serve as the training rows too."""
    item = np.zeros(len(rows.rating), int) if item is None else item
    ids = np.arange(max(rows.n_users, item.max() + 1)).astype(str)
    training = Log(rows.user, item, ids, ids, rating=rows.rating)
    return LossByRating.from_scored(rows, metric, item, training)


def tipping_point(rating, a, b, metric="mse", **options):
    """Return the tipping point of the models A and B, given their predictions."""
    models = [
        ComparedModel(name, [by_strength(scored(rating, guess, **options), metric)])
        for name, guess in (("A", a), ("B", b))
    ]
    return find_tipping_point(*models)


def rows_of(counts):
    return np.repeat(list(counts), list(counts.values())).astype(float)


@pytest.mark.parametrize("metric", ["mse", "rmse", "mae", "acc"])
def test_a_score_at_any_strength_is_that_of_rows_reweighted_one_by_one(metric):
    rng = np.random.default_rng(1)
    rating = rng.integers(1, 6, 500).astype(float)
    rows = scored(rating, rating + rng.normal(0, 1, 500), weight=rng.uniform(1, 9, 500))
    item = rng.integers(20, size=500)
    losses = by_strength(rows, metric, item)
    for strength in (0.2, 1.0, 7.0):
        factor = strength ** -((rating - 1) / 4)
        item_mean = [np.mean([*factor[item == i], *[factor.mean()] * 5]) for i in item]
        tilted = replace(rows, weight=rows.weight * factor / item_mean)
        expected = tilted.estimate(f"snips{metric}")
        at_strength = np.array([strength])
        assert losses.scores(at_strength)[0] == pytest.approx(expected.value, rel=1e-5)
        interval = np.quantile(losses.resampled_scores(at_strength), [0.025, 0.975])
        assert interval == pytest.approx(expected.interval(), rel=1e-5)
        effective_rows = tilted.weight.sum() ** 2 / np.sum(tilted.weight**2)
        assert losses.effective_rows(at_strength)[0] == pytest.approx(effective_rows, rel=1e-4)


def test_a_crossing_worked_by_hand():
    # Always 4 and always 2 are level when the mean is 3, so when the 5s count a third as much.
    point = tipping_point(rows_of({1: 1000, 5: 3000}), a=4, b=2)
    assert (point["leader"], point["other"]) == ("A", "B")
    assert point["value"] == pytest.approx(3, rel=1e-3)
    assert point["lead"] == pytest.approx(1 - 3 / 7)
    assert point["mean_rating"] == pytest.approx(4)
    assert point["crossings"][0]["mean_rating"] == pytest.approx(3, abs=1e-3)
    margin = np.exp(1.96 * np.sqrt(1 / 1000 + 1 / 3000))  # that of a log odds
    assert point["interval"] == pytest.approx((3 / margin, 3 * margin), rel=0.035)
    assert "B takes the lead if people are 3 times as likely" in point["summary"]
    assert "A is clearly ahead up to a factor of 2.8, and B is clearly ahead" in point["summary"]


def test_a_higher_accuracy_leads():
    point = tipping_point(rows_of({1: 1000, 5: 3000}), a=1, b=5, metric="acc")
    assert (point["leader"], point["value"]) == ("B", pytest.approx(3, rel=1e-3))


def test_a_crossing_below_one_needs_people_to_rate_what_they_dislike():
    point = tipping_point(rows_of({1: 2000, 5: 1000}), a=4, b=2)
    assert (point["leader"], point["value"]) == ("B", pytest.approx(0.5, rel=1e-3))
    assert "It stays ahead even if" in point["summary"]
    assert "A leads only if people favour rating what they dislike" in point["summary"]


def test_a_model_that_is_better_at_every_rating_has_no_tipping_point():
    rating = rows_of({1: 1000, 3: 1000, 5: 1000})
    point = tipping_point(rating, a=rating, b=3)
    assert (point["value"], point["interval"], point["crossings"]) == (None, None, [])
    assert point["clear_leads"] == {"A": [pytest.approx((0.01, 100))], "B": []}
    assert "A is clearly ahead at every factor" in point["summary"]


def test_every_crossing_is_found():
    # With x = r ** -0.5, A's lead is proportional to 1 - 5x + 6x² = (1 - 2x)(1 - 3x).
    rating = rows_of({1: 1000, 3: 5000, 5: 6000})
    point = tipping_point(rating, a=rating + (rating == 3), b=rating + (rating != 3))
    crossings = [(each["strength"], each["ahead_above"]) for each in point["crossings"]]
    assert crossings == [(pytest.approx(4, rel=2e-3), "B"), (pytest.approx(9, rel=2e-3), "A")]
    assert point["value"] == crossings[0][0]
    assert "also change places at a factor of 9" in point["summary"]


def test_equal_models_have_no_order():
    point = tipping_point(rows_of({1: 500, 5: 500}), a=3, b=3)
    assert point["value"] is None
    assert "score the same" in point["summary"]


@pytest.mark.parametrize(
    ("counts", "n_users", "reason"),
    [({1: 20, 5: 60}, 200, "may be chance"), ({1: 1000, 5: 3000}, 10, "10 users are too few")],
)
def test_too_little_data_makes_no_lead_clear(counts, n_users, reason):
    point = tipping_point(rows_of(counts), a=4, b=2, n_users=n_users)
    assert point["clear_leads"] == {"A": [], "B": []}
    assert point["interval"] == (None, None)
    assert reason in point["summary"]


def test_seeds_that_disagree_widen_the_interval():
    rating = rows_of({1: 1000, 5: 3000})

    def interval(guesses):
        a = [by_strength(scored(rating, guess), "mse") for guess in guesses]
        b = [by_strength(scored(rating, 2), "mse")] * len(guesses)
        return find_tipping_point(ComparedModel("A", a), ComparedModel("B", b))["interval"]

    steady_low, steady_high = interval([4, 4, 4])
    low, high = interval([3.8, 4, 4.2])
    assert low < 0.9 * steady_low and high > 1.1 * steady_high


def test_ratings_on_a_fine_scale_give_nearly_the_exact_score():
    rating = np.random.default_rng(2).uniform(0, 100, 2000)
    rows = scored(rating, 70, scale=RatingScale(0, 100, 0.01))
    exact = np.average((rating - 70) ** 2, weights=10 ** (-rating / 100))
    score = by_strength(rows, "mse").scores(np.array([10.0]))[0]
    assert score == pytest.approx(exact, rel=0.005)


def test_the_interval_covers_the_true_crossing():
    rng = np.random.default_rng(3)
    n_covered = 0
    for _ in range(60):
        point = tipping_point(rng.choice([1.0, 5.0], 800, p=[0.25, 0.75]), a=4, b=2, n_users=80)
        low, high = point["interval"]
        n_covered += low <= 3 <= high
    assert n_covered >= 54


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_in_the_positivity_world_the_order_at_the_true_strength_is_the_true_one(seed):
    world = synthetic_world(WORLDS["positivity"], seed)
    truth = world.test
    settings = {"eval_propensity_model": "SmoothPop", "eval_args": {"order": "RO"}, "seed": seed}
    experiment = Experiment.open(DataSource(log=world.log), "TMF", settings)
    models = []
    true_errors = {}
    for debias in ("naive", "dancer"):
        assessment = experiment.test("TMF", {"debias": debias, "weight_power": 1.0})
        losses = assessment.evaluator.loss_by_rating(assessment.responses)
        models.append(ComparedModel(debias, [losses]))
        predicted = Recommender(*assessment.last_fit.export()).predict(truth.frame())
        true_errors[debias] = np.mean((predicted.prediction - truth.rating) ** 2)
    point = find_tipping_point(*models)

    (crossing,) = point["crossings"]
    assert true_errors["dancer"] < true_errors["naive"]
    assert (point["leader"], crossing["ahead_above"]) == ("naive", "dancer")
    # The true strength lies beyond the tipping point, as the true mean rating is lower still.
    assert truth.rating.mean() < crossing["mean_rating"]
    assert crossing["strength"] < np.exp(4 * 0.5)  # the world's own factor at its middle age


def test_the_true_strength_gives_the_true_mean_rating_though_popularity_reflects_it():
    settings = WORLDS["popularity"].model_copy(update={"taste_by_age": (np.log(6) / 4,)})
    world = synthetic_world(settings, seed=0)
    log = replace(world.log, propensity=None)
    experiment = Experiment.open(DataSource(log=log), "Avg", {"eval_args": {"order": "RO"}})
    assessment = experiment.test("Avg")
    losses = assessment.evaluator.loss_by_rating(assessment.responses)
    as_reported, at_six = losses.mean_ratings(np.array([1.0, 6.0]))
    assert as_reported > world.test.rating.mean() + 0.25
    assert at_six == pytest.approx(world.test.rating.mean(), abs=0.04)


def test_compare_reports_it_for_the_pair_that_debiasing_is_judged_on(dancer, ratings_file):
    models = ["--models", "Avg", "MF:naive", "MF:dancer", "--reg_weight=5", "--weight_power=1"]
    printed = dancer("compare", "--log", ratings_file, *models, "--epochs=2", "--out=o").stdout
    result = json.loads(Path("o/result.json").read_bytes())
    point = result["tipping_point"]
    test_errors = {model["name"]: model["test"]["snipsmse"] for model in result["models"]}
    assert {point["leader"], point["other"]} == {"MF (naive)", "MF (dancer)"}
    assert test_errors[point["leader"]] < test_errors[point["other"]]
    assert point["effective_rows"] == pytest.approx(result["weights"]["effective_sample_size"])
    assert point["summary"] in " ".join(printed.split())
    assert point["summary"] in Path("o/report.html").read_text(encoding="utf-8")


def test_evaluate_reports_it_for_the_two_best_files(ratings):
    pairs = ratings[["user", "item"]]
    files = {f"always {guess}": pairs.assign(prediction=guess) for guess in (2, 2.5, 3.5)}
    result = recbole_dancer.evaluate(log=ratings, predictions=files)
    point = result.summary["tipping_point"]
    assert (point["leader"], point["other"]) == ("always 3.5", "always 2.5")
    assert point["crossings"][0]["mean_rating"] == pytest.approx(3, abs=1e-3)
    assert point["summary"] in " ".join(result.text().split())
    assert point["summary"] in result.page()


def test_there_is_none_where_the_test_rows_need_no_estimate_or_one_model_stands_alone(ratings):
    two = {"models": ["Avg", "Offsets"]}
    for keywords in (
        {**two, "log": ratings.assign(propensity=np.linspace(0.01, 0.2, len(ratings)))},
        {**two, "train": ratings[:2500], "test": ratings[2500:], "test_is_random": True},
        {"models": ["Avg"], "log": ratings},
    ):
        assert "tipping_point" not in recbole_dancer.compare(**keywords).summary
    assert "rate what they like?" in recbole_dancer.compare(**two, log=ratings).digest()
