"""Logs as shops export them."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import recbole_dancer
from recbole_dancer.errors import DancerError
from recbole_dancer.io.options import ReadOptions
from recbole_dancer.io.readers.features import read_features
from recbole_dancer.io.readers.log import read_log
from recbole_dancer.serving.arguments import read_items


def write_file(text, name="log.csv"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")
    return name


def pairs(log):
    return list(zip(log.user_ids[log.user], log.item_ids[log.item], strict=True))


def test_a_folder_of_parts_is_one_log():
    write_file("user,item,date\n1,007,03/04/2021\n", "export/day=1/part-0.csv")
    write_file("user,item,date\n", "export/day=2/part-0.csv")
    Path("export/part-9.csv.gz").write_bytes(gzip.compress(b"item,user,date\n7,a,25/04/2021\n"))
    for marker in ("_SUCCESS", ".part-0.csv.crc", "_temporary/0/part-3.csv"):
        write_file("junk", f"export/{marker}")
    log = read_log("export")
    assert pairs(log) == [("1", "007"), ("a", "7")]
    assert np.diff(log.time) == 22 * 86_400  # the later part settles the order of day and month


def test_every_log_option_is_read(dancer, ratings):
    ratings[:1000].to_csv("a.csv", index=False)
    ratings[1000:].to_parquet("b.parquet")
    for words in (("--log", "a.csv", "--log", "b.parquet"), ("--log", "a.csv", "b.parquet")):
        assert dancer("import", *words).stdout.startswith("3,000 rows, 60 users")


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("user,item\n2,b\n", "b.csv has no rating column, though a.csv has"),
        ("user,item,rating\n2,b,4\n3,c,good\n", "b.csv, line 3: the rating 'good'"),
    ],
)
def test_a_bad_part_is_named(second, message):
    with pytest.raises(DancerError, match=message):
        read_log([write_file("user,item,rating\n1,a,5\n", "a.csv"), write_file(second, "b.csv")])
    with pytest.raises(DancerError, match="named twice"):
        read_log(["a.csv", "./a.csv"])


def test_a_repeated_header_is_skipped_and_counted():
    log = read_log(write_file("user,item,rating\na,x,1\n\ufeffuser,item,rating\nuser,y,2\n"))
    assert (pairs(log), log.left_out) == ([("a", "x"), ("user", "y")], {"repeated_header": 1})


def test_a_list_is_no_id():
    nested = write_file('{"user":"a","items":"x"}\n{"user":"b","items":[{"id":1}]}\n', "log.jsonl")
    frames = (
        pd.DataFrame({"user": [1, 2], "items": cells}) for cells in ([[1], [2]], ["x", ["y"]])
    )
    for source in (nested, *frames):
        with pytest.raises(DancerError, match="the item is a list"):
            read_log(source, ReadOptions(item_column="items"))


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("InvoiceDate,x", "2023-11-14 22:13:20,1"),
        ("event_date,event_timestamp", "20231114,1700000000000000"),
        ("order_date,order_time", "2023-11-14,22:13:20"),
        ("date,time", "2023-11-14,1700000000"),
        ("InvoiceDate,signup_timestamp", "1700000000,2020-01-01"),
        ("day,server_timestamp", "3,1700000000"),
    ],
)
def test_the_finest_time_is_found(header, cells):
    assert read_log(write_file(f"CustomerID,StockCode,{header}\n1,2,{cells}\n")).time == [1.7e9]


def test_a_time_column_that_is_named_is_kept():
    file = write_file("user,item,date,time\n1,2,1970-01-02,1700000000\n")
    assert read_log(file, ReadOptions(time_column="date")).time == [86_400]


def test_a_quantity_costs_no_rating():
    assert len(read_log(write_file("user,item,rating,qty\n1,2,3,0\n1,3,4,2\n"))) == 2


@pytest.mark.parametrize("price", ["1,299.50", "1.299,50", "1 299,50", "$1,299.5", "1299,5 €"])
def test_a_price_however_it_is_written(price):
    features = read_features(write_file(f"sku;price\na;{price}\nb;3\n"), "item", ReadOptions())
    assert features.columns["price"].values == [1299.5, 3]


def test_a_catalogue_as_a_shop_exports_it():
    rows = "".join(f"{n},Ann,1,{'POA' if n == 3 else f'£{n}.50'},{n % 2}\n" for n in range(20))
    features = read_features(
        write_file("id,artist,Published,price_paid,shopId\n" + rows), "item", ReadOptions()
    )
    assert (features.ids[:2], features.release) == (["0", "1"], None)
    assert features.columns["price_paid"].values[2:5] == [2.5, None, 4.5]
    assert features.columns["shopId"].kind == "category"


EVENTS = """user,item,event,qty,rating
a,x,view,,
a,y,Purchase,3,5
b,x,wishlist,,
b,y,purchase,-1,
b,z,,1,
"""


@pytest.mark.parametrize(
    "events", ["view=2, purchase=10", {"view": 1, "PURCHASE": 5, "wishlist": 0}]
)
def test_event_types_are_weighted_and_the_rest_counted(events):
    log = read_log(write_file(EVENTS), ReadOptions(events=events, rating_column="none"))
    assert (log.weight.tolist(), log.quantity.tolist(), log.rating) == ([1, 5], [1, 3], None)
    assert log.left_out == {"other_event": 1, "quantity_not_positive": 1, "empty_event": 1}


@pytest.mark.parametrize(
    ("events", "message"),
    [("view,purchse=5", "names 'purchse'"), ("view=-1", "from 0"), ("view=lots", "from 0")],
)
def test_an_invalid_events_option_is_refused(events, message):
    with pytest.raises(DancerError, match=message):
        read_log(write_file(EVENTS), ReadOptions(events=events))


def test_weights_and_quantities_reach_the_models():
    rows = [(user, "seen", "view", 1) for user in "abc"]
    rows += [("d", "sold", "buy", 1), ("e", "other", "view", 1)]
    rows += [("a", "bulk", "view", 4), ("a", "seen", "view", 1)]
    log = pd.DataFrame(rows, columns=["user", "item", "event", "quantity"])

    def scores(model, user, **settings):
        top = recbole_dancer.fit(model, log=log, repeatable=True, **settings).model.recommend(user)
        return dict(zip(top["item"], top.score // 1, strict=True))

    assert scores("RecentPop", "e", events="view,buy=5") == {
        "sold": 5,
        "seen": 3,
        "bulk": 1,
        "other": 1,
    }
    assert [*scores("BuyAgain", "a").items()][:2] == [("bulk", 4), ("seen", 2)]
    assert [*scores("BuyAgain", "a", by_quantity=False).items()][:2] == [("seen", 2), ("bulk", 1)]


def test_counts_survive_a_random_split(ratings):
    log = pd.concat([ratings[["user", "item"]]] * 3)
    model = recbole_dancer.run("BuyAgain", log=log, repeatable=True).model
    assert (model.recommend("u1").score // 1 == 3).all()


def test_lists_keep_the_rows_that_have_no_rating(ratings, atomic):
    sparse = ratings.assign(rating=ratings.rating.where(np.arange(3000) % 10 == 0))
    for data in ({"log": sparse}, atomic(sparse)):
        assert recbole_dancer.run("Pop", **data).summary["data"]["rows"] == 3000
        rated = recbole_dancer.fit("Avg", **data)
        assert rated.summary["data"]["left_out"] == {"empty_rating": 2700}
        assert rated.model.recommend().merge(sparse, on=["user", "item"]).empty


@pytest.mark.parametrize(("role", "name", "share"), [("user", "robot", 0.5), ("item", "bag", 0.2)])
def test_an_id_that_dominates_is_named_with_a_remedy_that_works(role, name, share, ratings):
    log = ratings.drop(columns="rating")
    log.loc[: int(share * len(log)), role] = name
    warnings = recbole_dancer.fit("Pop", log=log).summary["warnings"]
    (warning,) = (text for text in warnings if repr(name) in text)
    key, value = warning.rpartition("set ")[2].rstrip(".").split("=")
    mended = recbole_dancer.fit("Pop", log=log, **{key: value.strip('"')})
    assert name not in mended.model.recommend()[role].tolist()
    assert not any("placeholder" in warning for warning in mended.summary["warnings"])


@pytest.mark.parametrize(
    "text",
    [
        "85123A\n71053\nbig mug\n",
        "sku\r\n85123A\r\n\r\n71053\r\nbig mug",
        "price,item\n1,85123A\n2,71053\n3,big mug\n",
    ],
)
def test_a_list_of_items(text):
    assert read_items(write_file(text)).items == ["85123A", "71053", "big mug"]
    assert read_items(write_file("")).items == read_items(write_file("item\n")).items == []


@pytest.mark.parametrize(
    "source",
    [
        (
            "movies.csv",
            'movieId,title,genres\n1,"Heat, The (1995)",Crime|Drama\n'
            "02,Up (2009),(no genres listed)\n",
        ),
        ("movies.dat", "1::Heat, The (1995)::Crime|Drama\n02::Up (2009)::\n"),
        (
            "toy.item",
            "item_id:token\ttitle:token_seq\tgenres:token_seq\n"
            "1\tHeat, The (1995)\tCrime Drama\n02\tUp (2009)\t\n",
        ),
        pd.DataFrame(
            {
                "id": ["1", "02"],
                "name": ["Heat, The (1995)", "Up (2009)"],
                "genres": [["Crime", "Drama"], []],
            }
        ),
    ],
    ids=["csv", "dat", "atomic", "frame"],
)
def test_each_form_of_a_catalogue_gives_the_same(source):
    if isinstance(source, tuple):
        name, text = source
        source = write_file(text, name)
    features = read_features(source, "item", ReadOptions())
    assert features.titles == {"1": "Heat, The (1995)", "02": "Up (2009)"}
    assert features.release == [788_918_400, 1_230_768_000]
    assert features.columns["genres"].values == [["Crime", "Drama"], []]
    assert features.columns["year"].values == [1995, 2009]


def test_a_catalogue_that_does_not_match_the_log_is_refused(ratings):
    with pytest.raises(DancerError, match="describes none of the log's"):
        recbole_dancer.fit("Avg", log=ratings, catalogue=write_file("item,kind\n1,a\n"))
    zeros = ratings.assign(item=ratings["item"].str[1:].str.zfill(2))
    with pytest.raises(DancerError, match="without its leading zeros"):
        recbole_dancer.fit("Avg", log=zeros, catalogue=pd.DataFrame({"item": range(120)}))
