import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recbole_dancer.data.clock import Clock
from recbole_dancer.data.strays import stray_times
from recbole_dancer.io.reading import read_log

HOUR, DAY = 3600.0, 86_400.0


def test_a_pause_counts_as_the_longest_usual_gap():
    time = HOUR * np.r_[np.arange(100), 1099 + np.arange(10)]
    clock = Clock.of(time)
    assert np.diff(clock.reading(time)).tolist() == [HOUR] * 109
    assert clock.reading(time)[-1] == time[-1]
    assert clock.reading(np.array([599 * HOUR])) == 1098.5 * HOUR  # the middle of the pause


def test_nights_and_weekends_are_no_pauses():
    hours = np.arange(24 * 7 * 40)
    time = HOUR * hours[(hours % 24 // 8 == 1) & (hours // 24 % 7 < 5)]
    assert Clock.of(time).reading(time).tolist() == time.tolist()


@given(st.lists(st.sampled_from([0, 1, 60, 3600, 10**5, 10**7]), min_size=1, max_size=200))
def test_the_clock_keeps_order_never_outruns_the_calendar_and_can_be_undone(gaps):
    time = 1.7e9 + np.cumsum(gaps)
    clock = Clock.of(time)
    steps = np.diff(clock.reading(time))
    assert ((steps > 0) == (np.diff(time) > 0)).all() and (steps <= np.diff(time) + 1e-3).all()
    assert clock.date(clock.reading(time)) == pytest.approx(time, abs=30, rel=0)


@given(st.integers(0, 1000), st.integers(30, 3000), st.sampled_from([1, 30, 3000]))
def test_chance_makes_no_strays(seed, rows, days):
    assert not stray_times(1.7e9 + np.random.default_rng(seed).uniform(0, days * DAY, rows)).any()


@pytest.mark.parametrize(
    "name",
    ["online-retail/purchases.csv.gz", "deskdrop/events.csv.gz", "movietweetings/ratings.dat"],
)
def test_no_nightly_export_of_a_real_log_has_a_stray(data_dir, name):
    time = read_log(data_dir / name, as_typed=True).time
    for night in np.unique(time // DAY)[1::3] * DAY:
        assert not stray_times(time[time < night]).any()
