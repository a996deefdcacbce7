import numpy as np
import pytest

from recbole_dancer.data.rating_scale import RatingScale
from recbole_dancer.evaluation.intervals.estimates import Estimate, effective_sample_size
from recbole_dancer.evaluation.metrics.ratings import ImputedRatings, ScoredRatings

SCALE = RatingScale(1, 5, 1)


def scored(user, rating, prediction, propensity, cells):
    user, rating, prediction, p, cells = map(
        np.array, (user, rating, prediction, propensity, cells)
    )
    return ScoredRatings(user, rating, prediction, SCALE, 1 / p, cells)


def test_metrics_worked_by_hand():
    two = scored([0, 0], [1, 5], [2, 3], [1, 1], [2])
    assert two.estimate("mae").value == 1.5
    assert two.estimate("rmse").value == pytest.approx(1.5811, abs=5e-5)
    assert scored([0, 0], [5, 1], [0, 0], [0.8, 0.2], [2]).estimate("snipsmae").value == 1.8
    three = scored([0, 0, 1], [1, 3, 5], [2, 3.4, 2], [0.5, 0.25, 0.1], [10, 10])
    assert three.estimate("ipsmae").value == pytest.approx((2 + 1.6 + 30) / 20)
    assert three.estimate("usersnipsmae").value == pytest.approx((3.6 / 6 + 3) / 2)
    assert three.estimate("snipsacc").value == pytest.approx(4 / 16)
    assert effective_sample_size(three.weight) == pytest.approx(16**2 / 120)


def test_acc_rounds_to_the_steps_of_the_scale():
    odd = RatingScale.from_ratings(np.array([-3.0, -1, 1, 3]))
    assert odd.nearest(np.array([-9, -0.1, 0.1, 2.2])).tolist() == [-3, -1, 1, 3]


@pytest.fixture(scope="module")
def simulated():
    """A generator of estimates on 200 logs that favour high ratings, the true MSE, and the size."""
    rng = np.random.default_rng(0)
    user = np.repeat(np.arange(200), 100)
    rating = rng.integers(1, 6, len(user)).astype(float)
    prediction = np.full(len(user), 3.8)
    true_p = 0.015 * 1.7**rating

    def estimates(metric, propensity=true_p, imputation=rating):
        for seed in range(200):
            draws = np.random.default_rng(seed)
            seen = draws.random(len(user)) < true_p
            cells = draws.integers(len(user), size=5000)
            imputed = ImputedRatings(
                imputation[seen],
                np.zeros(1),
                user[cells],
                imputation[cells],
                prediction[cells],
                np.full(5000, 4.0),
            )
            rows = user[seen], rating[seen], prediction[seen], SCALE, 1 / propensity[seen]
            yield ScoredRatings(*rows, np.full(200, 100.0), lambda i=imputed: i).estimate(metric)

    return estimates, np.mean((prediction - rating) ** 2), len(user)


def test_dr_is_unbiased_if_either_model_is_right(simulated):
    estimates, truth, n = simulated
    wrong_p = np.full(n, 0.1)
    wrong_imputation = np.full(n, 2.0)

    def bias(metric, **wrong):
        return abs(np.mean([e.value for e in estimates(metric, **wrong)]) - truth)

    assert bias("drmse", propensity=wrong_p) < 0.02
    assert bias("drmse", imputation=wrong_imputation) < 0.03
    assert bias("ipsmse", propensity=wrong_p) > 0.5
    assert bias("drmse", propensity=wrong_p, imputation=wrong_imputation) > 0.5


@pytest.mark.parametrize(
    ("metric", "least", "most"),
    [("ipsmse", 180, 199), ("snipsmse", 180, 199), ("drmse", 180, 199), ("mse", 0, 0)],
)
def test_intervals_cover_the_truth_unless_unweighted(simulated, metric, least, most):
    estimates, truth, n = simulated
    intervals = [estimate.interval() for estimate in estimates(metric, imputation=np.full(n, 3.0))]
    assert least <= sum(low <= truth <= high for low, high in intervals) <= most


def test_pairing_removes_what_two_models_share():
    rng = np.random.default_rng(0)
    shared = rng.normal(0, 1, 5000)
    ones = np.ones(5000)
    one = Estimate.from_user_sums(shared + 0.01 + rng.normal(0, 0.1, 5000), ones)
    other = Estimate.from_user_sums(shared, ones)
    _, (low, high) = one.minus(other)
    assert high - low == pytest.approx(3.92 * 0.1 / np.sqrt(5000), rel=0.15)
    assert 0 < low < 0.01 < high


def test_one_user_gives_no_interval():
    assert scored([0, 0], [1, 5], [2, 3], [1, 1], [2]).estimate("mae").interval() is None
