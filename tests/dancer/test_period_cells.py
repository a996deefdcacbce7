"""Periods and cells under each time axis, against the standard library and a brute-force search."""

from collections import Counter
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from recbole_dancer.dancer.propensity.grid import Cells, Grid
from recbole_dancer.data.ages import Timeline, build_timeline
from recbole_dancer.data.periods import AXES
from recbole_dancer.data.repeats import Repeats
from recbole_dancer.errors import SettingsError
from recbole_dancer.settings import UserSettings

HOUR = 3600
DAY = 24 * HOUR
BEFORE_CLOCKS_GO_BACK = datetime(2021, 10, 27, tzinfo=ZoneInfo("Europe/Paris")).timestamp()
MONDAY = datetime(2021, 3, 1, tzinfo=ZoneInfo("UTC")).timestamp()


def period_by_hand(name, time, birth, first_seen, log_start, timezone="Europe/Paris"):
    """Elapsed time has five periods of two days, of which the last is open-ended."""
    local = datetime.fromtimestamp(time, ZoneInfo(timezone))
    cycles = {"month": local.month - 1, "weekday": local.weekday(), "hour": local.hour}
    if name in cycles:
        return cycles[name]
    origin = {"age": birth, "tenure": first_seen, "calendar": log_start}[name]
    return min(int((time - origin) // (2 * DAY)), 4)


@pytest.fixture
def timeline_of(make_log):
    def build(user, item, time, **settings):
        log = make_log(user, item, time)
        return log, build_timeline(log, UserSettings.parse(settings))

    return build


def random_timeline(name, seed):
    """Twelve days around a change of the clocks and of the month. Every time is on the hour."""
    rng = np.random.default_rng(seed)
    first_seen = BEFORE_CLOCKS_GO_BACK + HOUR * rng.integers(0, 130, 9)
    last_seen = first_seen + HOUR * np.array([0, 1, 3, 7, 20, 30, 60, 100, 160])
    birth = BEFORE_CLOCKS_GO_BACK + HOUR * rng.integers(-50, 250, 8)
    axis = AXES[name]("Europe/Paris", first_seen.min())
    length, n_periods = {
        "month": (365 * DAY / 12, 12),
        "weekday": (DAY, 7),
        "hour": (HOUR, 24),
    }.get(name, (2 * DAY, 5))
    return Timeline(birth, first_seen, last_seen, "day", (0,), length, n_periods, axis)


@pytest.mark.parametrize("name", AXES)
@pytest.mark.parametrize("late_start", [0, 25 * HOUR])
def test_the_grid_holds_the_cells_of_a_brute_force_search(name, late_start):
    for seed in range(3):
        timeline = random_timeline(name, seed)
        since = timeline.first_seen + late_start
        log_start = timeline.first_seen.min()
        expected = {
            (user, item, period_by_hand(name, time, birth, timeline.first_seen[user], log_start))
            for user, last in enumerate(timeline.last_seen)
            for item, birth in enumerate(timeline.birth)
            for time in np.arange(max(since[user], birth), last + 1, HOUR)
        }
        grid = Grid(timeline, since=since)
        cells = grid.decode(np.arange(grid.size))
        assert sorted(zip(cells.user, cells.item, cells.period, strict=True)) == sorted(expected)
        assert (grid.encode(cells) == np.arange(grid.size)).all()
        counts = Counter((item, period) for _, item, period in expected)
        assert all(grid.cells_per_item_period[key] == count for key, count in counts.items())

        times = grid.draw_times(cells, np.random.default_rng(seed))
        birth = timeline.birth[cells.item]
        assert (times >= np.maximum(since[cells.user], birth)).all()
        assert (times <= timeline.last_seen[cells.user]).all()
        drawn_periods = [
            period_by_hand(name, *row, log_start)
            for row in zip(times, birth, timeline.first_seen[cells.user], strict=True)
        ]
        assert drawn_periods == cells.period.tolist()


def test_times_are_drawn_evenly_over_all_of_a_weekdays_spells(timeline_of):
    # The user is there for the second half of one Monday, and all of the next.
    _, timeline = timeline_of(
        [0, 0], [0, 0], [MONDAY + DAY / 2, MONDAY + 9 * DAY], period="weekday"
    )
    zeros = np.zeros(6000, int)
    times = Grid(timeline).draw_times(Cells(zeros, zeros, zeros), np.random.default_rng(0))
    half_days, counts = np.unique((times - MONDAY) // (DAY / 2), return_counts=True)
    assert half_days.tolist() == [1, 14, 15]
    assert counts == pytest.approx([2000] * 3, rel=0.06)


@pytest.mark.parametrize("timezone", ["UTC", "America/New_York", "Asia/Kathmandu"])
@pytest.mark.parametrize("name", ["month", "weekday", "hour"])
def test_a_cycle_follows_the_local_calendar(timeline_of, name, timezone):
    time = np.random.default_rng(0).integers(-3e8, 1.9e9, 3000)
    zeros = np.zeros(len(time), int)
    log, timeline = timeline_of(zeros, zeros, time, period=name, timezone=timezone)
    expected = [period_by_hand(name, moment, 0, 0, 0, timezone) for moment in time]
    assert timeline.period_bin(log).tolist() == expected
    assert timeline.propensity_period(log).tolist() == expected


def test_a_pair_repeats_on_the_same_weekday_of_any_week(timeline_of):
    days = np.array([0, 1, 14, 400])  # Monday, Tuesday, Monday, Tuesday
    log, timeline = timeline_of([0] * 4, [0] * 4, MONDAY + days * DAY, period="weekday")
    assert Repeats.from_log(log, timeline).superseded().tolist() == [True, True, False, False]


def test_the_last_calendar_bin_starts_before_the_last_fifth_of_the_rows(timeline_of):
    time = MONDAY + np.linspace(0, 1, 1000) ** 3 * 300 * DAY
    log, timeline = timeline_of([0] * 1000, [0] * 1000, time, period="calendar")
    assert timeline.period_bin(log)[[0, 760, -1]].tolist() == [0, *[len(timeline.bins) - 1] * 2]


FIRSTS_OF_MONTHS = np.arange("2015-01", "2020-01", dtype="datetime64[M]").astype("datetime64[s]")
PARIS_MIDNIGHTS = [
    datetime(2021, month, 9, tzinfo=ZoneInfo("Europe/Paris")).timestamp() for month in range(1, 13)
]


@pytest.mark.parametrize(
    ("name", "time", "reason"),
    [
        *((name, None, "has no times") for name in AXES if name != "age"),
        ("hour", MONDAY + DAY * np.arange(400), "dated by day"),
        ("hour", PARIS_MIDNIGHTS, "dated by day"),
        ("weekday", MONDAY + 7 * DAY * np.arange(50), "dated by week"),
        ("weekday", FIRSTS_OF_MONTHS.astype(int), "dated by month"),
        ("month", FIRSTS_OF_MONTHS[::12].astype(int), "dated by year"),
        ("weekday", MONDAY + np.arange(100), "same weekday"),
        ("calendar", [MONDAY] * 5, "same time"),
        ("tenure", MONDAY + DAY * np.arange(5), "tenure is 0"),
    ],
)
def test_a_log_that_cannot_show_the_period_is_refused(timeline_of, name, time, reason):
    rows = np.arange(5 if time is None else len(time))
    with pytest.raises(SettingsError, match=f"period={name} cannot work: .*{reason}"):
        timeline_of(rows, rows, time, period=name, timezone="Europe/Paris")
