"""Frames and columnar files whose columns have types that plain text lacks."""

import datetime
import subprocess
import sys
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import recbole_dancer
from recbole_dancer.errors import LogError
from recbole_dancer.io.options import ReadOptions
from recbole_dancer.io.readers.features import read_features
from recbole_dancer.io.readers.log import read_log

# The first has bytes that are valid UTF-8 too.
UUIDS = [uuid.UUID(int=5), *(uuid.uuid5(uuid.NAMESPACE_OID, str(n)) for n in range(11))]
UUID_TEXTS = [str(value) for value in UUIDS]
UUID_BYTES = [value.bytes for value in UUIDS]


def as_parquet(table):
    pq.write_table(table, "table.parquet")
    return "table.parquet"


def arrow_uuids():
    return pa.ExtensionArray.from_storage(pa.uuid(), pa.array(UUID_BYTES, pa.binary(16)))


UUID_SOURCES = {
    "pandas": lambda: pd.DataFrame({"item": UUIDS, "user": 1}),
    "pandas categories": lambda: pd.DataFrame({"item": pd.Categorical(UUIDS), "user": 1}),
    "Polars objects": lambda: polars.DataFrame({"item": UUIDS, "user": [1] * 12}),
    "Polars bytes": lambda: polars.DataFrame({"item": UUID_BYTES, "user": [1] * 12}),
    "Arrow": lambda: pa.table({"item": arrow_uuids(), "user": [1] * 12}),
    "Parquet": lambda: as_parquet(pa.table({"item": arrow_uuids(), "user": [1] * 12})),
    "unmarked Parquet": lambda: as_parquet(
        pa.table({"item": pa.array(UUID_BYTES, pa.binary(16)), "user": [1] * 12})
    ),
}


@pytest.mark.parametrize("source_type", UUID_SOURCES)
def test_uuids_are_read_as_their_canonical_text(source_type):
    source = UUID_SOURCES[source_type]()
    assert read_log(source).item_ids.tolist() == UUID_TEXTS
    assert read_features(source, "item", ReadOptions()).ids == UUID_TEXTS


def test_a_model_takes_uuids_in_updates_and_queries():
    log = pd.DataFrame(
        [(UUIDS[user], UUIDS[item]) for user in range(8) for item in range(user + 1)],
        columns=["user", "item"],
    )
    log["timestamp"] = 1_700_000_000 + 3600 * log.index
    model = recbole_dancer.fit("RecentPop", log=log).model
    model.update(pd.DataFrame({"user": [UUIDS[5]], "item": [UUIDS[6]], "timestamp": 1_700_200_000}))
    frame = pa.table({"user": arrow_uuids()[5:6]})
    for user in (UUIDS[5], UUID_TEXTS[5], UUID_BYTES[5], arrow_uuids()[5:6], frame):
        top = model.recommend(user)
        assert top[["user", "item"]].to_numpy().tolist() == [[UUID_TEXTS[5], UUID_TEXTS[7]]]


def test_bytes_that_are_no_text_are_refused_as_ids_and_ignored_as_features():
    table = pa.table({"item": ["a", "b"], "user": [b"ann", b"\xff\xd8\xff"]})
    with pytest.raises(LogError, match="row 2: the user holds bytes"):
        read_log(table)
    catalogue = read_features(table.rename_columns(["item", "photo"]), "item", ReadOptions())
    assert catalogue.columns["photo"].values == [["ann"], []]


def test_an_unused_column_of_any_type_does_not_stop_a_read():
    wide = polars.Series([2**100, 7], dtype=polars.Int128)
    frame = polars.DataFrame({"user": ["a", "b"], "item": [1, 2], "hash": wide})
    frame = frame.with_columns(nested=polars.struct("hash"), listed=polars.concat_list("hash"))
    frame.write_parquet("log.parquet")
    odd = {
        "span": pd.interval_range(0, 2),
        "waves": [1j, 2j],
        "anything": [object(), {1: {2}}],
        "watch_time": pd.to_timedelta([90, 4000], unit="s"),
    }
    for source in (frame, "log.parquet", pd.DataFrame({"user": ["a", "b"], "item": [1, 2], **odd})):
        assert read_log(source).item_ids.tolist() == ["1", "2"]
    options = ReadOptions(item_column="hash")
    assert read_log(frame, options).item_ids.tolist() == [str(2**100), "7"]
    with pytest.raises(LogError, match="'hash' holds 128-bit integers"):
        read_log("log.parquet", options)


def test_a_catalogue_takes_columns_of_any_type():
    table = pa.table(
        {
            "item": ["a", "b"],
            "runtime": pa.array([90, None], pa.duration("ms")),
            "price": [Decimal("1.200"), Decimal("4.100")],
            "warranty": pa.array([pa.MonthDayNano([1, 0, 0]), None]),
            "maker": arrow_uuids()[:2],
        }
    )
    columns = read_features(table, "item", ReadOptions()).columns
    assert columns["runtime"].values == [0.09, None]
    assert columns["price"].values == [1.2, 4.1]
    assert columns["maker"].values == [[UUID_TEXTS[0]], [UUID_TEXTS[1]]]


def seconds(*texts):
    return [pd.Timestamp(text).timestamp() for text in texts]


@pytest.mark.parametrize("storage", ["period", "object", "category", "parquet"])
@pytest.mark.parametrize(
    ("frequency", "starts"),
    [
        ("D", ("2023-03-15", "2023-03-16")),
        ("M", ("2023-03-01", "2023-04-01")),
        ("W", ("2023-03-13", "2023-03-20")),
    ],
)
def test_a_period_is_its_start(storage, frequency, starts):
    periods = pd.period_range("2023-03-15", periods=2, freq=frequency)
    source = pd.DataFrame({"user": 1, "item": [1, 2], "timestamp": periods})
    if storage == "parquet":
        source.to_parquet("log.parquet")
        source = "log.parquet"
    elif storage != "period":
        source = source.astype({"timestamp": storage})
    assert read_log(source).time.tolist() == seconds(*starts)


def test_a_period_in_parquet_is_known_to_a_new_process():
    month = pd.period_range("2023-03", periods=1, freq="M")
    pd.DataFrame({"user": 1, "item": 2, "timestamp": month}).to_parquet("log.parquet")
    code = (
        "from recbole_dancer.io.readers.log import read_log; print(read_log('log.parquet').time[0])"
    )
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert [float(printed)] == seconds("2023-03-01")


@pytest.mark.parametrize(
    "first",
    [datetime.date(2023, 3, 15), 1_678_838_400, "2023-03-15"],
    ids=lambda x: type(x).__name__,
)
@pytest.mark.parametrize("step", [1, -1])
def test_times_of_mixed_types_keep_their_values(first, step):
    times = np.array([first, datetime.datetime(2023, 3, 16, 18, 30)], object)[::step]
    frame = pd.DataFrame({"user": 1, "item": [1, 2], "timestamp": pd.Series(times, dtype=object)})
    assert read_log(frame).time.tolist() == seconds("2023-03-15", "2023-03-16 18:30")[::step]


NESTED_ROWS = [
    {"user": {"id": "ann"}, "details": {"product": {"code": "p1"}, "stars": 4}},
    {"user": {"id": "bob"}, "details": {"product": {"code": "p2"}, "stars": 2}},
]


@pytest.mark.parametrize(
    "make",
    [
        pd.DataFrame,
        polars.DataFrame,
        pa.Table.from_pylist,
        lambda rows: as_parquet(pa.Table.from_pylist(rows)),
        lambda rows: pa.Table.from_pylist(rows).to_pandas(types_mapper=pd.ArrowDtype),
    ],
    ids=["pandas", "Polars", "Arrow", "Parquet", "pandas with Arrow types"],
)
def test_a_dotted_name_reaches_a_field_of_a_struct(make):
    options = ReadOptions(item_column="details.product.code", rating_column="details.stars")
    log = read_log(make(NESTED_ROWS), options)
    assert log.user_ids.tolist() == ["ann", "bob"]
    assert log.item_ids.tolist() == ["p1", "p2"]
    assert log.rating.tolist() == [4, 2]


def test_a_dotted_name_reaches_a_key_of_a_map():
    map_type = pa.map_(pa.string(), pa.string())
    params = pa.array([[("page", "x"), ("sku", "p1")], [("sku", "p2")]], map_type)
    log = read_log(
        pa.table({"user": [1, 2], "params": params}), ReadOptions(item_column="params.sku")
    )
    assert log.item_ids.tolist() == ["p1", "p2"]
