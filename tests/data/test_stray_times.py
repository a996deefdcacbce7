"""Mistyped dates and pauses, judged by the lists that come of them."""

import numpy as np
import pandas as pd
import pytest

import recbole_dancer
from tests.planted import DAY, DAYS, START, planted_log

LOG = planted_log()
END = LOG.timestamp.max()
MODELS = ["DancerRank", "ExposureMF", "RecentPop"]
YEAR_1900, YEAR_2099 = -2_208_988_800, 4_070_908_800


def redated(rows, times):
    return LOG.assign(timestamp=LOG.timestamp.mask(LOG.index.isin(rows), times))


def delayed(n_rows, days):
    return redated(LOG.index[-n_rows:], LOG.timestamp + int(days * DAY))


def lists_with(top, item):
    return (top["item"] == item).sum()


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    ("rows", "times"),
    [
        ([7], END + 3 * DAY),
        ([7, 900], END + 30 * DAY),
        ([7, 900, 2000], END + 180 * DAY),
        (range(7, 5000, 100), YEAR_2099),
        (range(7, 5000, 100), YEAR_1900 + LOG.timestamp - START),
        (range(7, 5000, 100), 0),
        (range(7, 5000, 100), LOG.timestamp + 365 * DAY),
    ],
    ids=["3 days", "30 days", "180 days", "2099", "1900", "1970", "a year on"],
)
def test_stray_rows_are_named_and_change_no_score(model, rows, times):
    redated(rows, times).to_csv("log.csv", index=False)
    result = recbole_dancer.fit(model, log="log.csv", repeatable=True)
    assert result.summary["data"]["left_out"]["stray_time"] == len(rows)
    assert any("line 9: the time" in warning for warning in result.summary["warnings"])
    clean = recbole_dancer.fit(model, log=LOG.drop(rows), repeatable=True).model
    pd.testing.assert_frame_equal(result.model.recommend(), clean.recommend())


def test_a_dataset_loses_its_stray_rows_too_and_their_items_are_not_new(atomic):
    row = LOG[(LOG["item"] == "rise") & ~LOG.duplicated(["user", "item"], keep=False)].iloc[0]
    log = redated([row.name], END + 30 * DAY)
    for data in ({"log": log}, atomic(log)):
        result = recbole_dancer.fit("RecentPop", **data)
        assert result.summary["data"]["left_out"]["stray_time"] == 1
        assert result.model.predict(log[["user", "item"]]).timestamp[0] == END
        assert "rise" not in result.model.recommend(row.user)["item"].tolist()


def test_many_strays_are_refused_and_any_can_be_kept(dancer):
    redated(range(0, 5000, 4), 0).to_csv("log.csv", index=False)
    command = ("fit", "--model=RecentPop", "--log=log.csv")
    assert "25% of the rows" in dancer(*command, status=2).stderr
    assert "stray_time" not in dancer(*command, "--keep-stray-times").stdout
    assert "(stray_time): 1,250 rows" in dancer(*command, "--drop-incomplete").stdout


@pytest.mark.slow
def test_compare_keeps_its_backtest():
    def windows(log):
        return recbole_dancer.compare(log=log, models=["RecentPop"]).summary["backtest"]["windows"]

    assert windows(redated([7], END + 180 * DAY)) == windows(LOG.drop(7))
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
    top, clean = (
        result.model.recommend(),
        recbole_dancer.fit(model, log=LOG, **quick).model.recommend(),
    )
    assert lists_with(top, "dead") <= lists_with(clean, "dead") + 3
    assert lists_with(top, "rise") >= 0.9 * lists_with(clean, "rise")
    assert len(top.merge(clean, on=["user", "item"])) > 0.85 * len(clean)


def test_a_date_before_a_pause_still_has_its_own_list():
    at = START + 60 * DAY
    paused, clean = (
        recbole_dancer.fit("RecentPop", log=log, half_life="5d").model.recommend("zz", at=at)
        for log in (delayed(120, 150), LOG)
    )
    pd.testing.assert_frame_equal(paused, clean)
    assert clean["item"][0] == "dead"


def test_a_trickle_after_the_season_leaves_the_seasons_hits():
    late = pd.DataFrame({"user": range(20), "item": [f"a{n}" for n in range(20)]})
    trickle = late.assign(timestamp=START + DAY * (DAYS + np.arange(20)))
    model = recbole_dancer.fit("RecentPop", log=pd.concat([LOG, trickle]), half_life="2d").model
    assert model.recommend("zz")["item"][0] == "rise"


def test_a_batch_with_a_mistyped_year_is_known_by_the_hole_that_it_left():
    batch = range(600, 700)
    result = recbole_dancer.fit("RecentPop", log=redated(batch, LOG.timestamp + 365 * DAY))
    assert result.summary["data"]["left_out"]["stray_time"] == len(batch)


def test_rows_stamped_with_the_time_of_the_export_are_strays_but_a_rush_is_not():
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
    dirty, clean = (
        recbole_dancer.fit("RecentPop", log=log, repeatable=True).model.recommend()
        for log in (
            LOG.assign(timestamp=dates.mask(LOG.index == 7, placeholder)),
            LOG.assign(timestamp=dates).drop(7),
        )
    )
    pd.testing.assert_frame_equal(dirty, clean)
