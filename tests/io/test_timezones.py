"""`timezone` applies to the times that have no offset, wherever a date is read."""

from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recbole_dancer
from recbole_dancer.errors import SettingsError
from recbole_dancer.io.options import ReadOptions
from recbole_dancer.io.readers.log import read_log
from recbole_dancer.timezones import local_to_unix, unix_to_local
from tests.io.test_times import SPELLINGS
from tests.planted import planted_log

TOKYO = "Asia/Tokyo"
LOG = planted_log(rows=1500)
END = LOG.timestamp.max()


def in_tokyo(seconds):
    return pd.to_datetime(seconds + 9 * 3600, unit="s")


LOCAL_LOG = LOG.assign(timestamp=in_tokyo(LOG.timestamp).astype(str))


def times(cells, timezone):
    frame = pd.DataFrame({"user": 1, "item": 2, "time": cells})
    return read_log(frame, ReadOptions(timezone=timezone)).time.tolist()


@pytest.mark.parametrize(
    "cell",
    [
        "2023-11-15 07:13:20",
        "15.11.2023 07:13:20",
        "Nov 15, 2023 7:13:20 AM",
        "20231115071320",
        45245.300925926,
        pd.Timestamp("2023-11-15 07:13:20"),
    ],
)
def test_a_time_without_an_offset_is_local(cell):
    assert times([cell], TOKYO) == [1700000000]


def test_a_time_with_an_offset_ignores_the_timezone():
    naive = ("2023-11-14 22:13:20", "2023-11-14T22:13:20", "2023/11/", "14.11.", "14/11/", "Nov 14")
    absolute = [
        cell
        for cell in SPELLINGS
        if not cell.startswith(naive) or cell.endswith(("Z", "UTC")) or "UTC" in cell
    ]
    for cell in [*absolute, pd.Timestamp(1700000000, unit="s", tz="America/Lima")]:
        assert times([cell], TOKYO) == [1700000000], cell
    mixed = [*absolute, "2023-11-15 07:13:20"]
    assert times(mixed, TOKYO) == [1700000000] * len(mixed)


def test_instants_without_a_written_offset_are_not_shifted():
    frame = pd.DataFrame({"user": [1], "item": [2], "timestamp": pd.to_datetime([1.7e9], unit="s")})
    frame.to_parquet("spark.parquet", use_deprecated_int96_timestamps=True)
    for source in ("spark.parquet", frame.rename(columns={"timestamp": "Timestamp (UTC)"})):
        assert read_log(source, ReadOptions(timezone=TOKYO)).time.tolist() == [1700000000]


def test_a_placeholder_in_the_year_1_is_an_outlier_in_any_zone():
    log = LOCAL_LOG.assign(
        timestamp=LOCAL_LOG.timestamp.mask(LOG.index == 7, "0001-01-01 00:00:00")
    )
    assert read_log(log, ReadOptions(timezone=TOKYO)).time.min() == LOG.timestamp.min()


def test_the_hours_at_which_clocks_change():
    cells = ["2023-03-26 01:30", "2023-03-26 02:30", "2023-10-29 02:30", "2023-10-29 03:30"]
    in_utc = ["2023-03-26 00:30", "2023-03-26 01:30", "2023-10-29 00:30", "2023-10-29 02:30"]
    assert times(cells, "Europe/Paris") == times(in_utc, None)


@given(
    st.integers(400_000_000, 2_000_000_000),
    st.sampled_from(["America/New_York", "Asia/Kathmandu", "Australia/Lord_Howe"]),
)
def test_both_directions_agree_with_the_standard_library(seconds, timezone):
    aware = datetime.fromtimestamp(seconds, ZoneInfo(timezone))
    local = unix_to_local(np.array([float(seconds)]), timezone)
    assert local == seconds + aware.utcoffset().total_seconds()
    assert local_to_unix(local, timezone) == aware.replace(fold=0).timestamp()


def test_a_saved_model_remembers_its_timezone():
    catalogue = pd.DataFrame(
        {"item": ["a0", "a1", "a2"], "release_date": ["2024-01-01", "2023-12-31", "2024-01-02"]}
    )
    recbole_dancer.fit("RecentPop", log=LOCAL_LOG, catalogue=catalogue, timezone=TOKYO, out="live")
    model = recbole_dancer.load("live")
    assert model.last_event == END

    birth = LOG.timestamp[LOG["item"] == "rise"].min()
    assert "rise" in model.recommend("zz", 99, at=str(in_tokyo(birth)))["item"].tolist()
    assert "rise" not in model.recommend("zz", 99, at=str(in_tokyo(birth - 1)))["item"].tolist()
    assert model.predict(LOCAL_LOG[:3]).timestamp.tolist() == LOG.timestamp[:3].tolist()
    for where, items in (({"release_date": "2024-01-01"}, {"a0"}), ({"year": 2024}, {"a0", "a2"})):
        assert set(model.recommend("zz", where=where)["item"]) == items

    model.update({"user": "u1", "item": "a1", "timestamp": str(in_tokyo(END + 60))})
    assert model.last_event == END + 60
    assert recbole_dancer.fit(like="live", log=LOCAL_LOG).model.last_event == END


def test_dates_in_the_settings_are_local_too(atomic):
    midnight = pd.Timestamp("2025-04-10", tz=TOKYO).timestamp()
    split = {"eval_args": {"split": {"TS": ["2025-04-10"]}}, "repeatable": True}
    log = LOG.drop_duplicates(["user", "item"])
    for data in ({"log": log}, atomic(log)):
        result = recbole_dancer.run("RecentPop", **data, **split, timezone=TOKYO)
        assert len(result.predictions) == (log.timestamp >= midnight).sum()


@pytest.mark.parametrize("as_file", [False, True])
def test_a_promotion_lasts_for_local_days(as_file):
    start = pd.Timestamp("2025-04-10", tz=TOKYO).timestamp()
    burst = pd.DataFrame(
        {"user": range(96), "item": "a30", "timestamp": start + 1800 * np.arange(96)}
    )
    log = pd.concat([LOG[LOG["item"] != "a30"], burst])
    promotions = pd.DataFrame({"item": ["a30"], "start": ["2025-04-10"], "end": ["2025-04-11"]})
    promotions.to_csv("promotions.csv", index=False)
    in_utc = promotions.assign(start="2025-04-09T15:00Z", end="2025-04-11T14:59:59Z")

    def n_promoted(promotions, timezone):
        result = recbole_dancer.fit("RecentPop", log=log, promotions=promotions, timezone=timezone)
        return result.summary["data"]["left_out"].get("promoted", 0)

    local = "promotions.csv" if as_file else promotions
    assert n_promoted(local, TOKYO) == n_promoted(in_utc, "UTC") > n_promoted(local, "UTC")


def test_the_command_line_takes_a_timezone(dancer):
    LOCAL_LOG.to_csv("log.csv", index=False)
    dancer("fit", "--model=RecentPop", "--log=log.csv", "--timezone", TOKYO, "--out=live")
    assert recbole_dancer.load("live").last_event == END


@pytest.mark.parametrize("name", ["Asia/Tokio", "+09:00", "../etc/passwd", "Asia", ""])
def test_an_unknown_timezone_is_refused(name):
    with pytest.raises(SettingsError, match="IANA name"):
        recbole_dancer.fit("RecentPop", log=LOG, timezone=name)
