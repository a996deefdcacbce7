"""Outlier timestamps and pauses in a log, judged by the recommendations that result."""

import time

import numpy as np
import pandas as pd
import pytest

import recbole_dancer
from tests.planted import DAY, DAYS, START, planted_log

LOG = planted_log()
END = LOG.timestamp.max()
MODELS = ["DancerRank", "ExposureMF", "RecentPop"]
YEAR_1900 = -2_208_988_800
YEAR_2099 = 4_070_908_800


def redated(rows, times):
    return LOG.assign(timestamp=LOG.timestamp.mask(LOG.index.isin(rows), times))


def delayed(n_rows, days):
    return redated(LOG.index[-n_rows:], LOG.timestamp + int(days * DAY))


def count_lists_with(top, item):
    return (top["item"] == item).sum()


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    ("rows", "times"),
    [
        (range(7, 5000, 100), YEAR_2099),
        (range(7, 5000, 100), YEAR_1900 + LOG.timestamp - START),
        (range(7, 5000, 100), 0),
        (range(7, 5000, 100), LOG.timestamp + 365 * DAY),
    ],
    ids=["2099", "1900", "1970", "a year on"],
)
def test_a_crowd_of_outliers_is_named_and_changes_no_score(model, rows, times):
    redated(rows, times).to_csv("log.csv", index=False)
    result = recbole_dancer.fit(model, log="log.csv", repeatable=True)
    assert result.summary["data"]["left_out"]["stray_time"] == len(rows)
    assert any("line 9: the time" in warning for warning in result.summary["warnings"])
    clean = recbole_dancer.fit(model, log=LOG.drop(rows), repeatable=True).model
    pd.testing.assert_frame_equal(result.model.recommend(), clean.recommend())


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    "times",
    [[END + 3 * DAY], [END + 30 * DAY, END + 180 * DAY, END + 500 * DAY], [YEAR_2099] * 5],
    ids=["3 days", "scattered", "2099"],
)
def test_a_few_late_outliers_are_kept_as_of_the_logs_end(model, times):
    rows = [7, 900, 1500, 2000, 3000][: len(times)]
    dirty = redated(rows, pd.Series(times, rows))
    result = recbole_dancer.fit(model, log=dirty, repeatable=True)
    assert "stray_time" not in result.summary["data"]["left_out"]
    assert any("index 7: the time" in warning for warning in result.summary["warnings"])
    assert result.model.last_event == END
    expected = recbole_dancer.fit(model, log=redated(rows, END), repeatable=True).model
    pd.testing.assert_frame_equal(result.model.recommend(), expected.recommend())


@pytest.mark.parametrize("typo", [0, YEAR_1900, START - 365 * DAY])
def test_an_early_outlier_is_kept_and_does_not_set_its_items_birth(typo):
    row = LOG.index[LOG["item"] == "rise"][50]
    result = recbole_dancer.fit("RecentPop", log=redated([row], typo), repeatable=True)
    assert "stray_time" not in result.summary["data"]["left_out"]
    birth = LOG.timestamp[LOG["item"] == "rise"].min()
    assert count_lists_with(result.model.recommend("zz", 99, at=birth - 1), "rise") == 0
    assert count_lists_with(result.model.recommend("zz", 99, at=birth), "rise") == 1


def test_an_atomic_dataset_follows_the_same_policy(atomic):
    few = redated([7], END + 30 * DAY)
    many = redated(range(7, 5000, 100), YEAR_2099)
    for log, n_left_out in ((few, 0), (many, 50)):
        result = recbole_dancer.fit("RecentPop", **atomic(log))
        assert result.summary["data"]["left_out"].get("stray_time", 0) == n_left_out
        assert result.model.last_event == END


def thinning_ratings(shape):
    """Ratings of distinct pairs whose times are all true, and sparse at one end or both."""
    rng = np.random.default_rng(0)
    n_rows = 20_000
    days = {
        "tail": rng.exponential(200, n_rows),
        "head": 3000 - rng.exponential(200, n_rows),
        "both": rng.laplace(2000, 100, n_rows),
        "beta": np.r_[rng.uniform(0, 700, 30), rng.uniform(700, 1000, n_rows - 30)],
        "closed": np.r_[rng.uniform(0, 300, n_rows - 40), rng.uniform(300, 1000, 40)],
    }[shape]
    pairs = rng.choice(1000 * 300, n_rows, replace=False)
    return pd.DataFrame(
        {
            "user": pairs // 300,
            "item": pairs % 300,
            "rating": rng.integers(1, 6, n_rows),
            "timestamp": (1_100_000_000 + DAY * days).astype(int),
        }
    )


@pytest.mark.parametrize("shape", ["tail", "head", "both", "beta", "closed"])
def test_a_thin_tail_is_no_outlier(shape):
    log = thinning_ratings(shape)
    test = log[::2]
    result = recbole_dancer.run("Avg", train=log.drop(test.index), test=test)
    assert result.summary["data"]["left_out"] == {}
    assert sorted(result.predictions.timestamp) == sorted(test.timestamp)


@pytest.mark.parametrize("n_outliers", [3, 300])
def test_every_row_of_a_held_out_file_is_scored_whatever_its_time(n_outliers):
    log = thinning_ratings("closed")[:5000]
    test = log[::2].copy()
    test.loc[test.index[:n_outliers], "timestamp"] = YEAR_2099
    result = recbole_dancer.run("Avg", train=log.drop(test.index), test=test)
    assert len(result.predictions) == len(test)
    assert result.model.last_event <= log.timestamp.max()


def ending_at(end):
    return LOG.assign(timestamp=LOG.timestamp + int(end) - END)


def fast_client(start, n_events):
    times = start + np.linspace(0, 9 * 3600, n_events).astype(int)
    return pd.DataFrame({"user": "tokyo", "item": "a1", "timestamp": times})


def test_events_of_today_continue_a_log_however_old():
    now = int(time.time())
    todays = pd.DataFrame({"user": range(60), "item": "a1", "timestamp": now - 600 * np.arange(60)})
    log = pd.concat([ending_at(now - 20 * 365 * DAY), todays])
    result = recbole_dancer.fit("RecentPop", log=log, repeatable=True)
    assert "stray_time" not in result.summary["data"]["left_out"]
    assert result.model.last_event == now


def test_one_clients_clock_does_not_set_the_current_time_of_a_fit():
    end = int(time.time()) - 60
    log = pd.concat([ending_at(end), fast_client(end + 600, 200)])
    assert recbole_dancer.fit("RecentPop", log=log).model.last_event == end


@pytest.mark.parametrize("n_events", [20, 500])
@pytest.mark.parametrize("is_fresh", [True, False], ids=["fresh", "old"])
def test_one_clients_clock_does_not_move_the_current_time_of_a_live_model(n_events, is_fresh):
    end = int(time.time()) - 60 if is_fresh else END
    ahead = 9 * 3600 if is_fresh else 3 * DAY
    model = recbole_dancer.fit("RecentPop", log=ending_at(end)).model
    before = model.recommend(["u1", "u2"], on_request=True)
    model.update(fast_client(end + ahead, n_events))
    assert model.last_event == end
    pd.testing.assert_frame_equal(model.recommend(["u1", "u2"], on_request=True), before)
    personal_list = model.recommend("tokyo")
    assert personal_list.known.all()
    assert count_lists_with(personal_list, "a1") == 0


def test_a_small_minority_of_fast_clocks_does_not_move_the_current_time():
    now = int(time.time()) - 60
    model = recbole_dancer.fit("RecentPop", log=ending_at(now - 9 * 3600)).model
    on_time = pd.DataFrame({"user": range(3000), "item": "a1", "timestamp": now - np.arange(3000)})
    fast = on_time[:30].assign(item="a2", timestamp=now + 9 * 3600)
    model.update(pd.concat([on_time, fast]))
    assert model.last_event == now


@pytest.mark.parametrize("hours_ahead", [np.full(25, 9.0), np.linspace(0.2, 10, 25)])
def test_a_minority_of_fast_clocks_is_detected_from_the_fitted_rows_alone(hours_ahead):
    now = int(time.time()) - 60
    log = LOG.assign(timestamp=now - (END - LOG.timestamp) // 20)
    fast = log[:25].assign(user=range(25), timestamp=now + 3600 * hours_ahead)
    model = recbole_dancer.fit("RecentPop", log=log).model
    model.update(fast)
    assert model.last_event == now
    assert recbole_dancer.fit("RecentPop", log=pd.concat([log, fast])).model.last_event == now


@pytest.mark.parametrize("cause", ["renewals", "one large order"])
def test_a_real_burst_at_the_end_of_the_log_is_trusted(cause):
    if cause == "renewals":
        times = np.repeat(END + 7200 - 30 * DAY * np.arange(3), 200)
        burst = pd.DataFrame({"user": np.arange(600) % 200, "item": "plan", "timestamp": times})
    else:
        burst = pd.DataFrame({"user": "u1", "item": range(60), "timestamp": END + 7200})
    model = recbole_dancer.fit("RecentPop", log=pd.concat([LOG, burst])).model
    assert model.last_event == END + 7200


def test_a_log_that_ends_in_the_future_is_kept_whole_with_a_timezone_warning():
    log = pd.concat([ending_at(time.time() + 9 * 3600)] * 3, ignore_index=True)
    log["user"] = log.user + (log.index // len(LOG)).astype(str)
    result = recbole_dancer.fit("RecentPop", log=log)
    assert result.model.last_event == log.timestamp.max()
    assert any("timezone" in warning for warning in result.summary["warnings"])
    result.model.update({"user": "new", "item": "a1"})
    assert result.model.last_event > log.timestamp.max()


def test_many_outliers_are_refused_unless_a_flag_keeps_or_drops_them(dancer):
    redated(range(0, 5000, 4), 0).to_csv("log.csv", index=False)
    command = ("fit", "--model=RecentPop", "--log=log.csv")
    assert "25% of the rows" in dancer(*command, status=2).stderr
    assert "stray_time" not in dancer(*command, "--keep-stray-times").stdout
    assert "(stray_time): 1,250 rows" in dancer(*command, "--drop-incomplete").stdout


@pytest.mark.slow
def test_compare_keeps_its_backtest():
    def windows(log):
        return recbole_dancer.compare(log=log, models=["RecentPop"]).summary["backtest"]["windows"]

    assert windows(redated([7], END + 180 * DAY)) == windows(redated([7], END))
    assert all(window["returning_users"] > 20 for window in windows(delayed(120, 150)))


@pytest.mark.slow
@pytest.mark.parametrize("model", [*MODELS, "TIDE"])
@pytest.mark.parametrize(
    ("n_rows", "days"),
    [(120, 150), (40, 14), (5, 3), (2, 0.5)],
    ids=["five months", "a holiday", "a long weekend", "a quiet night"],
)
def test_a_pause_loses_no_row_and_erases_nothing(model, n_rows, days):
    quick = {"epochs": 3} if model == "TIDE" else {}
    result = recbole_dancer.fit(model, log=delayed(n_rows, days), **quick)
    assert "stray_time" not in result.summary["data"]["left_out"]
    top = result.model.recommend()
    clean = recbole_dancer.fit(model, log=LOG, **quick).model.recommend()
    assert count_lists_with(top, "dead") <= count_lists_with(clean, "dead") + 3
    assert count_lists_with(top, "rise") >= 0.9 * count_lists_with(clean, "rise")
    assert len(top.merge(clean, on=["user", "item"])) > 0.85 * len(clean)


def test_a_query_before_a_pause_gets_the_list_of_its_time():
    def list_on_day_60(log):
        model = recbole_dancer.fit("RecentPop", log=log, half_life="5d").model
        return model.recommend("zz", at=START + 60 * DAY)

    paused = list_on_day_60(delayed(120, 150))
    clean = list_on_day_60(LOG)
    pd.testing.assert_frame_equal(paused, clean)
    assert clean["item"][0] == "dead"


def test_a_trickle_after_the_season_leaves_the_seasons_hits():
    late = pd.DataFrame({"user": range(20), "item": [f"a{n}" for n in range(20)]})
    trickle = late.assign(timestamp=START + DAY * (DAYS + np.arange(20)))
    model = recbole_dancer.fit("RecentPop", log=pd.concat([LOG, trickle]), half_life="2d").model
    assert model.recommend("zz")["item"][0] == "rise"


def test_a_batch_with_next_years_date_is_detected_by_the_machines_clock():
    log = ending_at(time.time() - DAY)
    log.loc[600:699, "timestamp"] += 365 * DAY
    result = recbole_dancer.fit("RecentPop", log=log)
    assert result.summary["data"]["left_out"]["stray_time"] == 100


def test_rows_stamped_with_the_time_of_the_export_are_outliers_but_a_rush_is_not():
    stamped = recbole_dancer.fit("RecentPop", log=redated(range(0, 5000, 40), END + 60))
    assert stamped.summary["data"]["left_out"]["stray_time"] == 125
    rush = pd.concat([LOG, LOG[:2000].assign(timestamp=END)])
    by_day = recbole_dancer.fit("RecentPop", log=rush.assign(timestamp=rush.timestamp // DAY * DAY))
    assert "stray_time" not in by_day.summary["data"]["left_out"]


@pytest.mark.parametrize(
    ("style", "placeholder"),
    [
        ("%Y%m%d", "0"),
        ("%Y%m%d%H%M%S", "0"),
        ("%Y-%m-%d", "9999-12-31"),
        ("%Y-%m-%d", "0000-00-00"),
    ],
)
def test_a_placeholder_among_dates_spoils_no_other(style, placeholder):
    dates = pd.to_datetime(LOG.timestamp, unit="s").dt.strftime(style)
    is_placeholder = LOG.index % 100 == 7

    def recommendations(log):
        return recbole_dancer.fit("RecentPop", log=log, repeatable=True).model.recommend()

    dirty = recommendations(LOG.assign(timestamp=dates.mask(is_placeholder, placeholder)))
    clean = recommendations(LOG.assign(timestamp=dates)[~is_placeholder])
    pd.testing.assert_frame_equal(dirty, clean)
