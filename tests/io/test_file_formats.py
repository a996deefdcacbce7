"""A file's format is detected from its contents, and damage is reported with its location."""

import bz2
import gzip
import io
import json
import lzma
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

import recbole_dancer
from recbole_dancer.errors import LogError
from recbole_dancer.io.options import ReadOptions
from recbole_dancer.io.readers.features import read_features
from recbole_dancer.io.readers.log import read_log

FRAME = pd.DataFrame(
    {
        "user": [f"u{n * n % 37}" for n in range(300)],
        "item": [f"{n * 7 % 53:03}" for n in range(300)],
        "rating": [n % 9 / 2 for n in range(300)],
    }
)
CSV = FRAME.to_csv(index=False).encode()
RECORDS = FRAME.to_dict("records")


def read_records(source, **options):
    log = read_log(source, ReadOptions(**options))
    columns = {"user": log.user_ids[log.user], "item": log.item_ids[log.item], "rating": log.rating}
    return pd.DataFrame(columns).to_dict("records")


def write_file(content, name):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def written_by(write, **options):
    file = io.BytesIO()
    write(file, **options)
    return file.getvalue()


def zipped(content, method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        archive.writestr("export", content)
    return file.getvalue()


COMPRESSED = {
    "gzip": lambda: gzip.compress(CSV),
    "bzip2": lambda: bz2.compress(CSV),
    "xz": lambda: lzma.compress(CSV),
    "zip": lambda: zipped(CSV),
    "zip with LZMA": lambda: zipped(CSV, zipfile.ZIP_LZMA),
    "zip with bzip2": lambda: zipped(CSV, zipfile.ZIP_BZIP2),
}
FORMATS = {
    **COMPRESSED,
    "zstd": lambda: pa.compress(CSV, "zstd", asbytes=True),
    "lz4": lambda: pa.compress(CSV, "lz4", asbytes=True),
    "Parquet": lambda: FRAME.to_parquet(),
    "gzipped Parquet": lambda: gzip.compress(FRAME.to_parquet()),
    "Feather": lambda: written_by(FRAME.to_feather),
    "ORC": lambda: FRAME.to_orc(),
    "workbook": lambda: written_by(FRAME.to_excel, index=False),
    "zipped workbook": lambda: zipped(written_by(FRAME.to_excel, index=False)),
    "JSON Lines": lambda: FRAME.to_json(orient="records", lines=True),
    "gzipped JSON array": lambda: gzip.compress(json.dumps(RECORDS).encode()),
}


@pytest.mark.parametrize("name", ["000000_0", "download.csv"])
@pytest.mark.parametrize("file_format", FORMATS)
def test_a_file_is_read_whatever_its_ending(file_format, name):
    assert read_records(write_file(FORMATS[file_format](), name)) == RECORDS


def test_a_database_without_an_ending_takes_a_query():
    with closing(sqlite3.connect("shop")) as connection:
        FRAME.to_sql("ratings", connection, index=False)
        FRAME[:5].to_sql("other", connection, index=False)
    model = recbole_dancer.fit("Pop", log="shop", query="ratings").model
    assert len(model.recommend("nobody", k=99)) == 53


@pytest.mark.parametrize("start", ["PAR1", "ORCID", "BZh9", "{7}", "[7]", "PK"])
def test_text_that_starts_like_another_format_is_text(start):
    assert read_log(write_file(f"{start},a,4\n2,b,5\n", "log")).user_ids.tolist() == [start, "2"]


JSON_LAYOUTS = {
    "array": json.dumps(RECORDS),
    "indented array": "\n" + json.dumps(RECORDS, indent=2),
    "indented objects": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "an answer of an API": json.dumps({"next": None, "errors": [], "results": RECORDS}, indent=1),
    "lists by column": json.dumps(FRAME.to_dict("list")),
    **{
        f"pandas {orient}": FRAME.to_json(orient=orient) for orient in ("columns", "split", "table")
    },
}


@pytest.mark.parametrize("layout", JSON_LAYOUTS)
def test_json_in_any_usual_layout(layout):
    assert read_records(write_file(JSON_LAYOUTS[layout], "log.json")) == RECORDS


def test_a_dotted_name_reaches_a_nested_json_field():
    events = [
        {"user": {"id": row["user"]}, "rating": row["rating"], "data": {"ref": row["item"]}}
        for row in RECORDS
    ]
    source = write_file("\n".join(map(json.dumps, events)), "log.jsonl")
    assert read_records(source, item_column="data.ref") == RECORDS
    with pytest.raises(LogError, match=r"'data\.ref'.*item_column="):
        read_log(source)


def test_a_nested_field_does_not_compete_with_a_column_of_its_name():
    events = [{"user_id": "a", "user": {"id": "b"}, "item": "c"}] * 2
    assert read_log(write_file(json.dumps(events), "log.json")).user_ids.tolist() == ["a"]


def test_a_catalogue_may_have_its_ids_inside_an_object():
    rows = [{"product": {"id": n, "price": n / 2}, "size": {"eu": 40}} for n in (1, 2)]
    catalogue = read_features(write_file(json.dumps(rows), "items.json"), "item", ReadOptions())
    assert catalogue.ids == ["1", "2"]
    assert catalogue.columns["product.price"].values == [0.5, 1]
    assert catalogue.columns["size"].values == [["eu: 40"]] * 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[\n{"user": 1, "item": 2},\n{"user": 1, "it', "line 3, column 13: the JSON is damaged"),
        ('[\n{"user": 1, "item": 2},\n', "line 3, column 1: the JSON is damaged"),
        ('[{"user": 1, "item": 2}, 7]', "line 1, record 2: .* not a JSON object"),
        ('[\n{"user": 1, "item": 2},\n{"user": 1, "item": 2, "rating": "?"}]', "line 3: the rat"),
        ('{"user": 1, "item": 2, "rating": {"value": 4}}', r"line 1: .*COLUMN\.value"),
        ('{"user": 1, "item": 2}\n{"user": "\\ud83d", "item": 2}', "line 2: .* half of a char"),
        ('{"user": 1, "item": 2}\n' + "[" * 100_000, "line 2"),
    ],
    ids=["cut", "unclosed", "no object", "no number", "nested rating", "surrogate", "deep"],
)
def test_bad_json_is_refused_with_its_location(text, message):
    with pytest.raises(LogError, match=message):
        read_log(write_file(text, "log.json"))


def test_half_a_character_in_a_catalogue_is_refused_with_its_location():
    rows = [{"item": "a", "title": "Whole \N{GRINNING FACE}"}, {"item": "b", "title": "Cut \ud83d"}]
    sources = {
        "line 2": write_file("\n".join(map(json.dumps, rows)), "items.jsonl"),
        "index 1": pd.DataFrame(rows, dtype=object),
    }
    for location, source in sources.items():
        with pytest.raises(LogError, match=f"{location}: the title .* half of a character"):
            read_features(source, "item", ReadOptions())


def test_text_in_another_encoding_is_refused_with_its_line():
    with pytest.raises(LogError, match=r"line 302, is not utf-8.*encoding="):
        read_log(write_file(CSV + "Zoë,1,2\n".encode("cp1252"), "log.csv"))


ENDINGS = {"gzip": ".csv.gz", "bzip2": ".csv.bz2", "xz": ".csv.xz"}


@pytest.mark.parametrize("file_format", COMPRESSED)
def test_a_damaged_archive_is_refused_as_damaged(file_format):
    whole = COMPRESSED[file_format]()
    name = "log" + ENDINGS.get(file_format, ".zip")
    for position in range(60, len(whole) - 90, 23):
        flipped = whole[:position] + bytes([whole[position] ^ 0x55]) + whole[position + 1 :]
        for damaged in (flipped, whole[:position]):
            with pytest.raises(LogError, match=f"{name}.* cannot be read"):
                read_log(write_file(damaged, name))


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"Obj\x01\x04\x16avro.schema", "Avro"), (b"\x80\x05\x95\xff", "pickle")],
    ids=["Avro", "pickle"],
)
def test_a_format_that_is_not_read_is_named(content, message):
    with pytest.raises(LogError, match=f"{message}.*Export it as Parquet"):
        read_log(write_file(content, "log"))


def test_a_folders_parts_are_read_in_the_order_of_their_numbers():
    Path("parts").mkdir()
    for number in range(12):
        FRAME[number * 25 :][:25].to_csv(f"parts/part-{number}.csv", index=False)
    assert read_records("parts") == RECORDS
