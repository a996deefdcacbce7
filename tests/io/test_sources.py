"""Databases, workbooks, archives, standard input, Delta tables and Arrow frames."""

import io
import json
import sqlite3
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pytest
import sqlalchemy
from deltalake import DeltaTable, write_deltalake

import recbole_dancer
from recbole_dancer import DancerError
from recbole_dancer.errors import without_passwords
from recbole_dancer.io.options import ReadOptions
from recbole_dancer.io.readers.log import read_log
from tests.planted import make_shop
from tests.postgres import PASSWORD

ROWS = make_shop(rows=1500, users=60, items=50)
ROWS = ROWS.assign(
    user=ROWS.user.str[1:].astype(int),
    item=ROWS["item"].str[1:].str.zfill(3),
    timestamp=pd.to_datetime(ROWS.timestamp, unit="s").astype("datetime64[us]"),
    event=np.where(ROWS.index % 5, "view", "purchase"),
)
PRODUCTS = pd.DataFrame({"item": [f"{n:03}" for n in range(50)], "price": np.arange(50) / 2})


def to_database(url, **tables):
    engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
    for name, rows in tables.items():
        rows.to_sql(name, engine, index=False, if_exists="replace")
    return url


def fitted(log, **options):
    return recbole_dancer.fit(
        "DancerRank", log=log, events="view=1,purchase=3", replay_queries=0, **options
    )


@pytest.fixture(scope="module")
def from_csv(tmp_path_factory):
    path = tmp_path_factory.mktemp("csv") / "log.csv"
    ROWS.to_csv(path, index=False)
    return fitted(path).model.recommend()


@pytest.mark.parametrize(
    "source_type", ["workbook", "sqlite", "postgres", "polars", "stream", "delta", "zip", "stdin"]
)
def test_every_source_gives_the_model_of_the_csv(source_type, from_csv, request, monkeypatch):
    text = ROWS.to_csv(index=False)
    options = {}
    if source_type == "workbook":
        source = "log.xlsx"
        ROWS.to_excel(source, index=False, startrow=2, startcol=1)
    elif source_type == "sqlite":
        source = "shop.db"
        to_database(f"sqlite:///{source}", clicks=ROWS)
    elif source_type == "postgres":
        source = to_database(request.getfixturevalue("postgres").new_database(), clicks=ROWS)
        options = {"query": "select * from clicks where event like '%' order by timestamp"}
    elif source_type == "polars":
        source = polars.from_pandas(ROWS).with_columns(polars.col("event").cast(polars.Categorical))
    elif source_type == "stream":
        source = pa.Table.from_pandas(ROWS).to_reader()
    elif source_type == "delta":
        source = "lake"
        write_deltalake(source, pa.Table.from_pandas(ROWS.assign(user=0)))
        write_deltalake(source, pa.Table.from_pandas(ROWS[:900]), mode="overwrite")
        write_deltalake(source, pa.Table.from_pandas(ROWS[900:]), mode="append")
    elif source_type == "zip":
        source = "log.zip"
        with ZipFile(source, "w") as archive:
            for name in ("export/log.csv", "__MACOSX/export/._log.csv", "README.txt"):
                archive.writestr(name, text if name.startswith("export") else "not the log")
    else:
        source = "-"
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    model = fitted(source, **options).model.with_text_ids()
    pd.testing.assert_frame_equal(model.recommend(), from_csv)


def test_a_delta_table_with_deletion_vectors_gives_its_current_rows():
    vectors = {"delta.enableDeletionVectors": "true"}
    write_deltalake("lake", pa.Table.from_pandas(ROWS), configuration=vectors)
    DeltaTable("lake").delete("event = 'view'")
    log = read_log("lake")
    assert sorted(log.item_ids[log.item]) == sorted(ROWS["item"][ROWS.event == "purchase"])
    with pytest.raises(DancerError, match="Name that folder itself"):
        read_log(next(Path("lake").glob("*.parquet")))


def test_a_refresh_runs_both_queries_again():
    to_database("sqlite:///shop.db", clicks=ROWS[:1400], products=PRODUCTS[:40])
    queries = {"query": "select * from clicks where user > 0", "catalogue_query": "products"}
    fitted("shop.db", out="first", **queries)
    to_database("sqlite:///shop.db", clicks=ROWS, products=PRODUCTS)
    again = recbole_dancer.fit(like="first", log="shop.db")
    assert again.summary["data"]["rows"] == fitted(ROWS[ROWS.user > 0]).summary["data"]["rows"]
    assert len(again.model.catalogue.ids) == 50
    ROWS.to_csv("log.csv", index=False)
    assert len(recbole_dancer.fit(like="first", log="log.csv").model.catalogue.ids) == 40


def test_a_source_of_several_tables_needs_one_named():
    to_database("sqlite:///shop.db", **{"my clicks": ROWS, "products": PRODUCTS})
    with pd.ExcelWriter("shop.xlsx") as book:
        PRODUCTS.to_excel(book, sheet_name="products", index=False)
        ROWS.to_excel(book, sheet_name="My clicks", index=False)
    with ZipFile("shop.zip", "w") as archive:
        for name, rows in (("a/products", PRODUCTS), ("a/my clicks", ROWS)):
            archive.writestr(name, rows.to_csv(index=False))
    for source in ("shop.db", "shop.xlsx", "shop.zip"):
        with pytest.raises(DancerError, match=r"products'.*Name one with query="):
            read_log(source)
        assert len(read_log(source, ReadOptions(query="my clicks"))) == len(ROWS)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"log": "log.csv", "query": "clicks"}, "is for a database"),
        ({"log": "shop.db", "query": "select * from absent"}, "no such table"),
        ({"log": "shop.db", "query": "delete from clicks returning *"}, "readonly"),
        ({"log": "shop.db", "query": "select * from clicks where 0"}, "gives no rows"),
        ({"log": "shop.db", "query": "select user, item, 'soon' as time from clicks"}, "row 1"),
        ({"log": "sqlite:///other.db"}, "does not exist"),
        ({"log": "https://localhost/log.csv"}, "download the log"),
        ({"train": "shop.db", "test": "shop.db"}, "the same rows"),
        ({"log": "-", "catalogue": "-"}, "Only one source"),
        ({"log": "long.xlsx"}, "rounded as a number"),
        ({"log": "log.zip"}, "cannot be read"),
    ],
)
def test_a_bad_source_is_refused_and_changes_no_database(keywords, message):
    to_database("sqlite:///shop.db", clicks=ROWS)
    for name in ("log.csv", "log.zip"):
        ROWS.to_csv(name, compression=None)
    pd.DataFrame({"user": [-3499919498720038879], "item": ["a"]}).to_excel("long.xlsx", index=False)
    with pytest.raises(DancerError, match=message):
        recbole_dancer.fit("RecentPop", **keywords)
    (n_rows,) = sqlite3.connect("shop.db").execute("select count(*) from clicks").fetchone()
    assert n_rows == len(ROWS)
    assert not Path("other.db").exists()


def test_no_password_reaches_a_result_or_a_message(postgres, dancer):
    url = to_database(postgres.new_database(), clicks=ROWS, products=PRODUCTS)
    data = "--log", url, "--query", "clicks", "--catalogue", url, "--catalogue-query", "products"
    outputs = [dancer("compare", *data, "--models", "RecentPop", "--out", "out").output]
    for arguments in (
        ["--log", url.replace("shop:", "nobody:")],
        ["--log", url.replace(PASSWORD, f"a@{PASSWORD}")],
        ["--log", url.replace(f":{PASSWORD}", "") + f"x?password={PASSWORD}"],
        ["--log", url, "--query", "delete from clicks returning *"],
        ["--log", url, url],
        ["--log", f"host=localhost password={PASSWORD}"],
        ["--log", f"sqlite:///none.db?passwd={PASSWORD}"],
        ["--dataset", url],
        [url],
    ):
        outputs.append(dancer("fit", *arguments, status=2).output)
    outputs.append(dancer("recommend", "out", url, status=2).output)
    assert "shop:***@" in json.loads(Path("out/result.json").read_text())["data"]["source"]["log"]
    assert PASSWORD not in "".join(outputs)
    assert not [p for p in Path("out").rglob("*.*") if PASSWORD.encode() in p.read_bytes()]
    assert without_passwords("C:/a:b@c.csv and http://h:80/x") == "C:/a:b@c.csv and http://h:80/x"


@pytest.mark.parametrize(
    ("module", "arguments", "extra"),
    [
        ("sqlalchemy", "fit --log a.db", "sql"),
        ("python_calamine", "fit --log a.xlsx", "excel"),
        ("deltalake", "fit --log lake", "delta"),
        ("fastapi", "serve lake", "serve"),
        ("mlflow", "fit --log a.db --log_mlflow=true", "mlflow"),
    ],
)
def test_a_missing_extra_is_named_in_one_line(module, arguments, extra):
    Path("lake/_delta_log").mkdir(parents=True)
    for name in ("a.db", "a.xlsx"):
        Path(name).touch()
    code = f"import sys; sys.modules[{module!r}] = None; import recbole_dancer.__main__"
    done = subprocess.run(
        [sys.executable, "-c", code, *arguments.split()], capture_output=True, text=True
    )
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2
    assert f"'.[{extra}]'" in line
