"""Figures that can be checked exactly against the DANCER paper and its data."""

import numpy as np
import pandas as pd
import pytest

import recbole_dancer
from recbole_dancer.dancer.losses import static_propensity
from recbole_dancer.dancer.propensity.cross_fitting import CrossFit
from recbole_dancer.dancer.propensity.estimators.popularity import Constant
from recbole_dancer.dancer.propensity.grid import Grid
from recbole_dancer.dancer.propensity.observations import Observations
from recbole_dancer.data.ages import build_timeline
from recbole_dancer.data.rating_scale import RatingScale
from recbole_dancer.evaluation.metrics.ratings import ScoredRatings
from recbole_dancer.io.readers.log import read_log
from recbole_dancer.settings import UserSettings


def test_two_period_example_of_section_4():
    p = np.array([0.8, 0.1])
    rating = np.array([5.0, 2.0])
    prediction = np.array([4.0, 4.0])
    static = static_propensity(p, np.arange(2), rate_by_period=p)

    def expected(metric, propensity):
        total = 0.0
        for seen in map(np.array, ([True, False], [False, True], [True, True])):
            scored = ScoredRatings(
                np.zeros(seen.sum(), int),
                rating[seen],
                prediction[seen],
                RatingScale(1, 5, 1),
                weight=1 / propensity[seen],
                cells=np.array([2.0]),
            )
            total += np.where(seen, p, 1 - p).prod() * scored.estimate(metric).value
        return total

    # The losses are 1 and 4.
    assert static == pytest.approx([0.82, 0.82])
    assert expected("mse", p) == pytest.approx(0.8 * 1 + 0.1 * 4 - 0.04 * 5)  # Equation 6: 1.0
    assert expected("ipsmse", static) == pytest.approx((0.8 * 1 + 0.1 * 4) / 0.82 / 2)  # 7: 0.73
    assert expected("ipsmse", p) == pytest.approx(2.5)  # Equation 10 equals Equation 5


def test_bins_grid_and_constant_on_movielens(data_dir):
    log = read_log(data_dir / "ml-latest-small/ratings.csv")
    timeline = build_timeline(log, UserSettings())
    grid = Grid(timeline)
    counts = np.bincount(timeline.period_bin(log))
    assert counts.tolist() == [27954, 13007, 13148, 13087, 11626, 10476, 11538]
    assert grid.size == 5_089_722
    fit = CrossFit(Constant().fit_copy, Observations.from_log(grid, log, 0), 1, False).quality
    assert round(fit["nll"], 4) == 0.0973
    assert round(fit["perplexity"], 4) == 1.1022


@pytest.fixture(scope="module")
def paper_split(data_dir):
    parts = {p: pd.read_csv(data_dir / f"paper-split/{p}.csv") for p in ("train", "valid", "test")}
    return parts, parts["test"].movieId.isin(parts["train"].movieId).to_numpy()


def paper_metrics(result, paper_split):
    """Return the metrics on the paper's rows: those whose item is in the training file."""
    parts, kept = paper_split
    test = parts["test"][kept]
    prediction = result.predictions.prediction[kept].to_numpy()
    user = test.userId.to_numpy()
    scored = ScoredRatings(
        user,
        test.rating.to_numpy(),
        prediction,
        RatingScale(0.5, 5, 0.5),
        weight=1 / test.propensity.to_numpy(),
        cells=np.ones(user.max() + 1),
    )
    assert len(test) == 19_037
    return {
        prefix: [round(scored.estimate(prefix + n).value, 4) for n in ("mse", "mae", "acc")]
        for prefix in ("", "snips", "usersnips")
    }


def test_avg(paper_split):
    assert paper_metrics(recbole_dancer.run("Avg", **paper_split[0]), paper_split) == {
        "": [0.9535, 0.7540, 0.2241],
        "usersnips": [1.1436, 0.8360, 0.2048],
        "snips": [1.0579, 0.7884, 0.2075],
    }


def test_t_avg(paper_split):
    published = recbole_dancer.run("T-Avg", **paper_split[0], train_on_valid=True)
    metrics = paper_metrics(published, paper_split)
    assert metrics[""] == [1.0850, 0.7974, 0.2181]
    assert metrics["usersnips"] == [1.3105, 0.8865, 0.1955]
    without_valid = recbole_dancer.run("T-Avg", **paper_split[0])
    assert paper_metrics(without_valid, paper_split)[""][0] == 1.1123


@pytest.mark.slow
def test_tuned_tmf_beats_the_papers(paper_split):
    """The paper's column of observed ratings is the plain error, so that is what is tuned for."""
    settings = {"debias": "naive", "valid_metric": "MSE"}
    result = recbole_dancer.run("TMF", **paper_split[0], tune=True, **settings)
    assert paper_metrics(result, paper_split)[""][0] <= 0.730
