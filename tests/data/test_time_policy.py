import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recbole_dancer.data.time_policy import CurrentTime, clock_without_pauses, credible_period
from recbole_dancer.io.readers.log import read_log

HOUR = 3600.0
DAY = 86_400.0
TODAY = 2.2e9


def outliers(times, users):
    return credible_period(times, users, TODAY).excludes(times)


def test_a_pause_counts_as_the_longest_usual_gap():
    time = HOUR * np.r_[np.arange(100), 1099 + np.arange(10)]
    clock = clock_without_pauses(time)
    assert np.diff(clock.to_clock_time(time)).tolist() == [HOUR] * 109
    assert clock.to_clock_time(time)[-1] == time[-1]
    assert clock.to_clock_time(np.array([599 * HOUR])) == 1098.5 * HOUR  # the middle of the pause


def test_nights_and_weekends_are_no_pauses():
    hours = np.arange(24 * 7 * 40)
    time = HOUR * hours[(hours % 24 // 8 == 1) & (hours // 24 % 7 < 5)]
    assert clock_without_pauses(time).to_clock_time(time).tolist() == time.tolist()


@given(st.lists(st.sampled_from([0, 1, 60, 3600, 10**5, 10**7]), min_size=1, max_size=200))
def test_the_clock_keeps_order_never_outruns_the_calendar_and_can_be_undone(gaps):
    time = 1.7e9 + np.cumsum(gaps)
    clock = clock_without_pauses(time)
    steps = np.diff(clock.to_clock_time(time))
    assert ((steps > 0) == (np.diff(time) > 0)).all()
    assert (steps <= np.diff(time) + 1e-3).all()
    assert clock.to_calendar_time(clock.to_clock_time(time)) == pytest.approx(time, abs=30, rel=0)


@given(st.integers(0, 1000), st.integers(30, 3000), st.sampled_from([1, 30, 3000]))
def test_uniform_times_have_no_outliers(seed, rows, days):
    rng = np.random.default_rng(seed)
    times = 1.7e9 + rng.uniform(0, days * DAY, rows)
    assert not outliers(times, rng.integers(rows, size=rows)).any()


@pytest.mark.parametrize("rows_per_visit", [1, 2, 10])
@pytest.mark.parametrize("is_abrupt", [False, True])
def test_a_tail_that_thins_out_seldom_has_an_outlier(rows_per_visit, is_abrupt):
    n_with_outliers = 0
    for seed in range(200):
        rng = np.random.default_rng(seed)
        days = rng.exponential(200, 2000)
        if is_abrupt:
            days = np.r_[rng.uniform(0, 200, 1940), rng.uniform(200, 900, 60)]
        times = 1.2e9 + DAY * days.repeat(rows_per_visit) + rng.random(2000 * rows_per_visit)
        users = rng.integers(500, size=2000).repeat(rows_per_visit)
        n_with_outliers += outliers(times, users).any()
    assert n_with_outliers <= 4


@given(st.integers(0, 1000), st.integers(1, 19), st.sampled_from([10 * DAY, 3000 * DAY]))
def test_fewer_users_than_a_crowd_never_set_either_end(seed, n_users, error):
    rng = np.random.default_rng(seed)
    true_times = 1.7e9 + rng.uniform(0, 30 * DAY, 3000)
    late = true_times.max() + error + rng.uniform(0, HOUR, 100)
    early = true_times.min() - error - rng.uniform(0, HOUR, 100)
    users = np.r_[rng.integers(300, size=3000), rng.integers(n_users, size=200)]
    period = credible_period(np.r_[true_times, late, early], users, TODAY)
    assert period == (true_times.min(), true_times.max())


def test_any_mix_of_times_has_a_period_that_holds_some_of_them():
    centres = [0, 1.2e9, 1.7e9, TODAY - HOUR, TODAY + HOUR, TODAY + 400 * DAY, 4e9, np.nan]
    for seed in range(500):
        rng = np.random.default_rng(seed)
        sizes = rng.choice([1, 15, 60, 300], 3)
        spreads = rng.choice([0, HOUR, 100 * DAY], 3).repeat(sizes)
        times = rng.choice(centres, 3).repeat(sizes) + spreads * rng.random(sizes.sum())
        users = rng.integers(rng.choice([1, 10, 500], 3).repeat(sizes))
        period = credible_period(times, users, TODAY)
        assert np.isnan(times).all() or ((period.start <= times) & (times <= period.end)).any()
        assert not period.excludes(period.redated(times, users)).any()


@given(st.integers(0, 1000))
def test_the_current_time_does_not_depend_on_the_order_of_events(seed):
    rng = np.random.default_rng(seed)
    times = 1.7e9 + np.cumsum(rng.choice([60, HOUR, 30 * DAY], 80, p=[0.85, 0.1, 0.05]))
    users = rng.integers(40, size=80)

    def time_after(batches):
        current = CurrentTime(1.7e9)
        added = np.zeros(0)
        for rows in batches:
            added = np.sort(np.r_[added, times[rows]])
            current.note(times[rows], users[rows])
            current.advance(added.searchsorted, HOUR, TODAY)
        return current.time

    expected = time_after([np.arange(80)])
    assert time_after(np.arange(80)[:, None]) == expected
    assert time_after(np.array_split(rng.permutation(80), 7)) == expected


@pytest.mark.parametrize(
    "name",
    ["online-retail/purchases.csv.gz", "deskdrop/events.csv.gz", "movietweetings/ratings.dat"],
)
def test_no_nightly_export_of_a_real_log_has_an_outlier(data_dir, name):
    log = read_log(data_dir / name, trust_values=True)
    for night in np.unique(log.time // DAY)[1::3] * DAY:
        rows = log.time < night
        assert not outliers(log.time[rows], log.user[rows]).any()
