import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import log_loss, roc_auc_score

from recbole_dancer.data.rating_scale import RatingScale
from recbole_dancer.evaluation.metrics.classification import auc, ranks_within_users
from recbole_dancer.evaluation.metrics.ratings import ScoredRatings


def draw(seed, n=300, n_users=30):
    rng = np.random.default_rng(seed)
    user = rng.integers(n_users, size=n)
    chance = rng.beta(2, 2, n_users)[user] / 2 + rng.random(n) / 2
    label = (rng.random(n) < chance).astype(float)
    return user, label, chance.round(1).clip(0.05, 0.95), rng.lognormal(0, 0.5, n)


@given(st.integers(0, 1000))
def test_auc_and_log_loss_match_scikit_learn(seed):
    user, label, chance, weight = draw(seed)
    scored = ScoredRatings(user, label, chance, RatingScale(0, 1, 1), weight, np.ones(30))
    for prefix, sample_weight in (("", None), ("snips", weight)):
        for name, sklearn_metric in (("auc", roc_auc_score), ("logloss", log_loss)):
            expected = sklearn_metric(label, chance, sample_weight=sample_weight)
            assert scored.estimate(prefix + name).value == pytest.approx(expected)


@pytest.mark.slow
def test_the_interval_of_auc_is_that_of_resampling_users_in_full():
    user, label, chance, weight = draw(0, 2000, 200)
    counts = np.random.default_rng(1).multinomial(200, np.full(200, 1 / 200), 600)
    values = [roc_auc_score(label, chance, sample_weight=weight * count[user]) for count in counts]
    interval = auc(user, label, chance, weight, 200).interval()
    assert interval == pytest.approx(np.quantile(values, [0.025, 0.975]), abs=0.005)


@given(st.integers(0, 1000))
def test_the_interval_of_auc_stays_in_its_range(seed):
    user, label, chance, weight = draw(seed, 8, 4)
    estimate = auc(user, label, chance, weight, 4)
    assert all(0 <= end <= 1 for end in estimate.interval() or ())
    assert np.isnan(estimate.value) == (np.ptp(label) == 0)


@given(st.integers(0, 1000))
def test_ranks_within_users_are_those_of_pandas(seed):
    user, _, chance, _ = draw(seed)
    expected = pd.Series(chance).groupby(user).rank("first", ascending=False)
    assert ranks_within_users(user, chance, np.arange(300)).tolist() == expected.tolist()
