"""BayesTMTF from rows to predictions, on simulated logs whose truth is known."""

import logging
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recbole_dancer
from recbole_dancer.dancer.rating_models.bayes import offsets
from recbole_dancer.dancer.rating_models.bayes.sampler import GibbsSampler, default_n_factors
from recbole_dancer.data.state import flatten
from recbole_dancer.models.rating_rows import RatingRows

DAY = 86_400.0
USERS = 121
ITEMS = 151
AGES = 4


def simulate(rows, seed=0):
    """Draw ratings with a noise level for each user, and a mood for each of their five days.

    Index 0 of users, items and ages has no rows.
    """
    rng = np.random.default_rng(seed)
    user, item, age = (rng.integers(1, n, rows) for n in (USERS, ITEMS, AGES))
    day = rng.integers(5, size=rows)
    p, q, a = (rng.normal(0, sd, (n, 3)) for sd, n in [(0.6, USERS), (0.5, ITEMS), (0.3, AGES)])
    truth = 3 + p[user, 0] + q[item, 0] - 0.2 * age + rng.normal(0, 0.4, (USERS, 5))[user, day]
    truth += (p[user] * (q[item] + a[age]))[:, 1:].sum(axis=1)
    noise = rng.uniform(0.2, 0.8, USERS)[user]
    columns = {"user": user, "item": item, "age": age, "time": (day + rng.random(rows)) * DAY}
    return pd.DataFrame(columns).assign(truth=truth, noise=noise, rating=rng.normal(truth, noise))


def columns(log):
    time = log.time.to_numpy() if "time" in log else None
    return log.user.to_numpy(), log["item"].to_numpy(), log.age.to_numpy(), time


def make_sampler(
    log, weight=None, sweeps=100, n_users=USERS, n_items=ITEMS, n_ages=AGES, **options
):
    weight = np.ones(len(log)) if weight is None else np.asarray(weight / weight.mean())
    user, item, age, time = columns(log)
    rows = RatingRows(user, item, age, log.rating.to_numpy(), weight, n_users, n_items, n_ages)
    return GibbsSampler(rows, time, n_sweeps=sweeps, **{"seed": 0, "n_factors": 4} | options)


def fit(log, weight=None, sweeps=40, **options):
    sampler = make_sampler(log, weight, sweeps=sweeps, **options)
    for _ in range(sweeps):
        sampler.sweep()
    return sampler.posterior()


def true_error(posterior, log):
    return np.mean((posterior.predict_mean(*columns(log)) - log.truth) ** 2)


@pytest.fixture(scope="module")
def world():
    log = simulate(16_000)
    return log[:10_000], log[10_000:], fit(log[:10_000], sweeps=80)


def test_recovers_the_true_ratings_with_factors_ages_and_days(world):
    train, test, posterior = world
    assert true_error(posterior, test) < 0.05
    assert true_error(fit(train, n_factors=0), test) > 0.2
    assert true_error(fit(train.drop(columns="time")), test) > 0.12


def test_predictive_sd_is_calibrated_for_quiet_and_noisy_users(world):
    _, test, posterior = world
    mean, sd = posterior.predict(*columns(test))
    z = (test.rating - mean) / sd
    for rows in (test.noise < 0.5, test.noise >= 0.5):
        assert z[rows].std() == pytest.approx(1, abs=0.1)
        assert np.mean(z[rows].abs() < 1.96) == pytest.approx(0.95, abs=0.025)


@pytest.mark.parametrize("unknown", ["user", "item", "age", "time"])
def test_what_is_unknown_is_left_out_and_widens_the_sd(world, unknown):
    _, test, posterior = world
    rows = test.assign(**{unknown: 4000 * DAY if unknown == "time" else 0})
    mean, sd = posterior.predict(*columns(rows))
    assert abs(np.mean(mean - test.truth)) < 0.05
    assert np.corrcoef(mean, test.truth)[0, 1] > 0.45
    assert sd.mean() > posterior.predict(*columns(test))[1].mean()
    assert np.mean((test.rating - mean) ** 2) / np.mean(sd**2) == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("time", [-DAY, 9 * DAY, 1e30, np.nan])
def test_calendar_terms_fall_away_on_other_dates(world, time):
    _, test, posterior = world
    undated = posterior.predict(*columns(test.drop(columns="time")))
    np.testing.assert_array_equal(posterior.predict(*columns(test.assign(time=time))), undated)


@pytest.mark.parametrize("time", [None, 2.5 * DAY])
def test_all_three_ways_to_predict_agree(world, time):
    posterior = world[2]
    users = np.arange(40)[::-1]
    item_ages = np.arange(ITEMS) % AGES
    user = users.repeat(ITEMS)
    item = np.tile(np.arange(ITEMS), 40)
    rows = user, item, item_ages[item], None if time is None else np.full(len(user), time)
    mean = posterior.predict(*rows)[0]
    np.testing.assert_allclose(posterior.predict_mean(*rows), mean)
    np.testing.assert_allclose(
        posterior.predict_all_items(users, item_ages, time).flat, mean, atol=1e-5
    )
    assert posterior.predict_all_items(users[:0], item_ages, time).shape == (0, ITEMS)


def test_a_saved_posterior_answers_without_numba_or_scipy(world, tmp_path):
    np.savez(tmp_path / "model.npz", **flatten(world[2]))
    script = (
        "import sys, numpy as np\n"
        "from recbole_dancer.dancer.rating_models.bayes.posterior import Posterior\n"
        "from recbole_dancer.data.state import restore\n"
        "posterior = restore(Posterior, dict(np.load(sys.argv[1])))\n"
        "print(posterior.predict_mean(*np.ones((4, 1), int))[0])\n"
        "assert not {'numba', 'scipy'} & set(sys.modules)"
    )
    answer = subprocess.check_output([sys.executable, "-c", script, tmp_path / "model.npz"])
    assert float(answer) == pytest.approx(world[2].predict_mean(*np.ones((4, 1), int))[0])


def test_who_rated_an_item_predicts_its_rating():
    """An item has one noisy rating, and is good if it comes from the first half of the users."""
    rng = np.random.default_rng(1)
    user = rng.integers(20, size=1500)
    good = user < 10
    niche = pd.DataFrame({"user": user, "item": 100 + np.arange(1500), "truth": good * 1.0})
    common = pd.DataFrame({"user": np.arange(2000) % 20, "item": np.arange(2000) // 20, "truth": 0})
    log = pd.concat([niche, common]).assign(age=0)
    posterior = fit(log.assign(rating=rng.normal(log.truth, 1)), n_items=1600, n_factors=0)
    scores = posterior.predict_all_items(np.array([0]), np.zeros(1600, int), None)[0, 100:]
    assert scores[good].mean() - scores[~good].mean() == pytest.approx(1, abs=0.25)


def test_weights_remove_a_selection_bias_that_grows_with_age():
    log = simulate(60_000, seed=2)
    test = log[:6000]
    log = log[6000:]
    propensity = 0.2 * np.exp(log.age * 0.35 * (log.rating - log.truth).clip(-1.5, 1.5))
    shown = np.random.default_rng(2).random(len(log)) < propensity

    def bias_by_age(weight):
        errors = fit(log[shown], weight).predict_mean(*columns(test)) - test.truth
        return errors.groupby(test.age).mean().abs()

    assert bias_by_age(None)[3] > 0.15
    assert bias_by_age(1 / propensity[shown]).max() < 0.05


def test_a_few_huge_weights_cost_little(world):
    train, test, posterior = world
    weight = np.random.default_rng(3).lognormal(0, 4, len(train))
    assert weight.sum() ** 2 / np.sum(weight**2) < 20
    assert true_error(fit(train, weight, sweeps=80), test) < 1.25 * true_error(posterior, test)


def test_results_follow_the_seed_and_not_the_threads():
    log = simulate(2000)
    one = flatten(fit(log, sweeps=4))
    np.testing.assert_equal(flatten(fit(log, sweeps=4, threads=3)), one)
    assert not np.array_equal(fit(log, sweeps=4, seed=1).users.means, one["user_means"])


def test_the_rating_scale_does_not_matter():
    log = simulate(2000)
    mean, sd = fit(log, sweeps=5).predict(*columns(log))
    rescaled = fit(log.assign(rating=1000 * log.rating - 7), sweeps=5).predict(*columns(log))
    np.testing.assert_allclose(rescaled, (1000 * mean - 7, 1000 * sd), atol=1)


def test_a_sweep_reports_its_error_and_asking_for_the_posterior_changes_nothing():
    log = simulate(2000).drop(columns="time")
    weight = log.noise
    sampler = make_sampler(log, weight, sweeps=20)
    error = sampler.sweep()
    fitted = sampler.posterior().predict_mean(*columns(log))
    assert error == pytest.approx(np.mean((fitted - log.rating) ** 2), rel=1e-4)
    for _ in range(19):
        for array in flatten(sampler.posterior()).values():
            array.fill(0)
        sampler.sweep()
    np.testing.assert_equal(flatten(sampler.posterior()), flatten(fit(log, weight, sweeps=20)))


ROW = st.tuples(
    *[st.integers(0, 2)] * 3, st.floats(-1e6, 1e6), st.integers(0, 10), st.floats(1e-6, 1e6)
)


@given(st.lists(ROW, min_size=1, max_size=8), st.integers(1, 8))
def test_tiny_logs_give_finite_predictions(rows, sweeps):
    log = pd.DataFrame(rows, columns=["user", "item", "age", "time", "rating", "weight"])
    posterior = fit(log, log.weight, sweeps, threads=2)
    mean, sd = posterior.predict(*columns(pd.concat([log, log + 1])))
    assert np.isfinite([mean, sd]).all()
    assert (sd > 0).all()


@pytest.mark.parametrize(
    "change", [{"user": USERS}, {"item": -1}, {"age": AGES}, {"rating": np.nan}, {"time": np.inf}]
)
def test_bad_rows_are_refused(change):
    with pytest.raises(ValueError, match=r"Indices|finite"):
        make_sampler(simulate(10).assign(**change))


def test_calendar_terms_are_left_out_with_a_notice(monkeypatch, caplog):
    user, item, _, time = columns(simulate(5000))
    caplog.set_level(logging.INFO)
    assert list(offsets.choose_calendar_offsets(user, item, time // DAY * DAY)) == [
        "day",
        "user_day",
    ]
    assert not caplog.text
    monkeypatch.setattr(offsets, "MAX_CALENDAR_CELLS", 100)
    assert list(offsets.choose_calendar_offsets(user, item, time)) == ["day"]
    assert "no offset for each user and day" in caplog.text


@pytest.mark.slow
def test_accuracy_and_calibration_on_the_papers_split(data_dir):
    parts = ("train", "valid", "test")
    log = pd.concat(pd.read_csv(data_dir / f"paper-split/{p}.csv").assign(part=p) for p in parts)
    years = (log.timestamp - log.groupby("movieId").timestamp.transform("min")) / (365 * DAY)
    log = log.assign(
        user=pd.factorize(log.userId)[0],
        item=pd.factorize(log.movieId)[0],
        age=np.digitize(years, [1, 3, 5, 8, 11, 15]),
        time=log.timestamp,
    )
    train = log[log.part == "train"]
    test = log[(log.part == "test") & log["item"].isin(train["item"])]
    posterior = fit(train, sweeps=30, n_users=610, n_items=9724, n_ages=7, n_factors=10)
    mean, sd = posterior.predict(*columns(test))
    assert len(test) == 19_037
    assert np.mean((mean.clip(0.5, 5) - test.rating) ** 2) < 0.665
    assert np.mean(np.abs(mean - test.rating) < 1.96 * sd) == pytest.approx(0.95, abs=0.015)


@pytest.mark.parametrize(("rows", "factors"), [(50, 10), (100_000, 10), (400_000, 20), (10**7, 32)])
def test_a_longer_log_gets_more_factors(rows, factors):
    assert default_n_factors(rows, 1000) == factors


@pytest.mark.parametrize(("users", "factors"), [(200_000, 32), (500_000, 21), (5_000_000, 10)])
def test_many_users_get_the_factors_that_fit_in_a_gigabyte(users, factors):
    """22 x 22 floats for each of 500,000 users are 0.97 GB, and 23 x 23 would be 1.06."""
    assert default_n_factors(10**7, users) == factors


def test_the_log_chooses_the_factors_unless_the_user_does(ratings, monkeypatch):
    monkeypatch.setattr(
        "recbole_dancer.dancer.rating_models.bayes.sampler.default_n_factors",
        lambda n, _: n // 1000,
    )
    for settings, factors in (({}, 3), ({"embedding_size": 5}, 5)):
        model = recbole_dancer.fit("BayesTMTF", log=ratings, epochs=2, **settings).model
        assert model._served.model.state.posterior.users.means.shape[2] == 1 + factors
