from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recbole_dancer.errors import LogError, SettingsError
from recbole_dancer.io.options import ReadOptions
from recbole_dancer.io.readers.log import read_log
from recbole_dancer.io.values.times import format_date, parse_date, parse_release_dates


def utc(*parts):
    return datetime(*parts, tzinfo=UTC).timestamp()


def times(cells, **options):
    frame = pd.DataFrame({"user": 1, "item": 2, "time": cells})
    return read_log(frame, ReadOptions(**options)).time.tolist()


SPELLINGS = [
    "1700000000",
    "1,700,000,000",
    "2023-11-14 22:13:20",
    "2023-11-14T23:13:20+01:00",
    "2023-11-14T22:13:20",
    "2023-11-14T22:13:20.000Z",
    "2023-11-15T03:43:20+0530",
    "2023-11-14 22:13:20 UTC",
    "2023-11-15 00:13:20 GMT+2",
    "2023/11/14 22:13:20",
    "14.11.2023 22:13:20",
    "14/11/23 10:13:20 PM",
    "Nov 14, 2023 22:13:20",
    "Tue, 14 Nov 2023 17:13:20 -0500",
    "2023-11-15 06:13:20 +0800 CST",
    "2023-11-14 22:13:20 +0000 UTC m=+0.000123",
    "2023-11-15 01:13:20 +0300 +03",
    "Wed Nov 15 2023 06:13:20 GMT+0800 (China Standard Time)",
    "2023-11-15T06:13:20+08:00[Asia/Shanghai]",
    "Tue Nov 14 23:13:20 +0100 2023",
    "Tue Nov 14 22:13:20 UTC 2023",
]


@pytest.mark.parametrize("cell", [*SPELLINGS, "1700000000000", "20231114221320", "1.7e15"])
def test_each_spelling_is_the_same_instant(cell):
    assert times([cell]) == [1700000000]
    assert parse_date(cell, "reference_date", None) == 1700000000


def test_spellings_can_be_mixed():
    assert times(SPELLINGS) == [1700000000] * len(SPELLINGS)


def test_the_order_of_day_and_month():
    assert times(["03/04/2021"], date_order="dmy") == [utc(2021, 4, 3)]
    assert times(["03/04/2021"], date_order="mdy") == [utc(2021, 3, 4)]
    assert times(["3/4/2021", "3/25/99"]) == [utc(2021, 3, 4), utc(1999, 3, 25)]
    assert times(["3/4/2021", "25/3/2021"]) == [utc(2021, 4, 3), utc(2021, 3, 25)]


def test_numbers_are_dates_only_if_all_of_them_are():
    assert times([20210304, 19991231]) == [utc(2021, 3, 4), utc(1999, 12, 31)]
    assert times([20210304, 20219999]) == [20210304, 20219999]
    assert times([1995, 2001]) == [utc(1995, 1, 1), utc(2001, 1, 1)]
    assert times([5, 1995]) == [5, 1995]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("2020-10-11", utc(2020, 10, 11)),
        (date(2020, 10, 11), utc(2020, 10, 11)),
        (20201011, utc(2020, 10, 11)),
        (datetime(2020, 10, 11, 5), utc(2020, 10, 11, 5)),
        (datetime(2020, 10, 11, 5, tzinfo=timezone(timedelta(hours=2))), utc(2020, 10, 11, 3)),
        ("2020-10", utc(2020, 10, 1)),
        (2020, utc(2020, 1, 1)),
        ("2020", utc(2020, 1, 1)),
        (1700000000.5, 1700000000.5),
        (0, 0),
    ],
)
def test_a_setting_stays_its_date(value, expected):
    assert parse_date(value, "reference_date", None) == expected


@pytest.mark.parametrize("value", ["03/04/2021", "now", "March", "", True, np.inf, "2021-02-30"])
def test_a_setting_that_is_no_date_is_named(value):
    with pytest.raises(SettingsError, match="reference_date"):
        parse_date(value, "reference_date", None)


def test_releases_are_read_one_by_one():
    known = ["1995", 1995.0, "01-Jan-1995", "1995-01-01", 788918400, 788918400000]
    unknown = ["unknown", "V", None, np.nan, "03/04/2021", 0]
    expected = [utc(1995, 1, 1)] * len(known) + [np.nan] * len(unknown)
    np.testing.assert_array_equal(parse_release_dates(known + unknown, None), expected)
    assert parse_release_dates(["1888"], None).tolist() == [utc(1888, 1, 1)]


def test_dates_are_formatted_as_iso():
    assert format_date(utc(1902, 9, 1)) == "1902-09-01"
    assert format_date(1700000000.9) == "2023-11-14T22:13:20Z"


@given(st.integers(-(2**31), 2**32))
def test_a_formatted_date_parses_back(seconds):
    assert parse_date(format_date(seconds), "date", None) == seconds


def test_an_offset_in_any_spelling_applies_only_to_its_row():
    forms = ["15 00:13:20 GMT+2", "14 22:13:20", "15 03:43:20 UTC+5:30", "14 05:13:20 PM GMT-5"]
    frame = pd.DataFrame({"user": 1, "item": 2, "time": [f"2023-11-{form}" for form in forms * 2]})
    assert read_log(frame).time.tolist() == [1_700_000_000] * 8


@pytest.mark.parametrize("text", ["2023-11-14 17:13:20 EST", "Tue Nov 14 23:13:20 CET 2023"])
def test_a_zones_name_is_never_read_as_utc(text):
    with pytest.raises(LogError, match="names a time zone"):
        read_log(pd.DataFrame({"user": [1], "item": 2, "time": text}))


DATETIMES = pd.Series(pd.to_datetime(["2023-11-14 22:13:20", "2023-11-15 00:00:01"]))
SINCE_MIDNIGHT = DATETIMES - DATETIMES.dt.normalize()


@pytest.mark.parametrize(
    "dates", [DATETIMES.dt.normalize(), DATETIMES.dt.date, DATETIMES.dt.date.map(str)]
)
@pytest.mark.parametrize(
    "time_of_day", [SINCE_MIDNIGHT, SINCE_MIDNIGHT.astype("timedelta64[s]"), DATETIMES.dt.time]
)
def test_a_date_is_joined_with_a_time_of_day_of_any_type(dates, time_of_day):
    frame = pd.DataFrame({"user": 1, "item": 2, "date": dates, "time": time_of_day})
    assert read_log(frame).time.tolist() == [1700000000, utc(2023, 11, 15, 0, 0, 1)]


@pytest.mark.parametrize("cells", [SINCE_MIDNIGHT, SINCE_MIDNIGHT * 1000, DATETIMES.dt.time])
def test_a_duration_or_a_time_of_day_is_no_date(cells):
    with pytest.raises(LogError, match=r"has no date|is not a date"):
        times(cells)


def test_a_date_and_a_time_in_digits_are_joined():
    frame = pd.DataFrame({"user": 1, "item": 2, "date": [20231114, 20231115], "time": [221320, 1]})
    assert read_log(frame).time.tolist() == [1700000000, utc(2023, 11, 15, 0, 0, 1)]


def test_a_duration_of_days_is_no_time_of_day():
    frame = pd.DataFrame({"user": 1, "item": 2, "date": "2023-11-14", "time": SINCE_MIDNIGHT * 9})
    with pytest.raises(LogError, match="is no time of day"):
        read_log(frame)
