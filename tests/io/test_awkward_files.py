"""Files as people save them: read as meant, or with a message that names the cause."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import recbole_dancer
from recbole_dancer.io.options import ReadOptions
from recbole_dancer.io.readers.features import read_features
from recbole_dancer.io.readers.log import read_log


def write_csv(text):
    Path("a.csv").write_text(text, encoding="utf-8")
    return "a.csv"


def read_catalogue(text):
    return read_features(write_csv(text), "item", ReadOptions())


@pytest.mark.parametrize(("other", "price"), [("95 €", 95), ("9,50 €", 9.5)])
def test_a_point_between_thousands_is_no_decimal_point(other, price):
    features = read_catalogue(f"item;price\na;1.150 €\nb;{other}\n")
    assert features.columns["price"].values == [1150, price]


def test_a_row_of_totals_is_no_item(caplog):
    caplog.set_level("INFO")
    features = read_catalogue("item,price\na,1\nb,2\nTotal,3\n")
    assert (features.ids, features.columns["price"].values) == (["a", "b"], [1, 2])
    assert "line 4 is a row of totals" in caplog.text


def test_categories_joined_by_commas_are_split():
    features = read_catalogue('item,genre\na,"Drama, Crime"\nb,Drama\n')
    assert features.columns["genre"].values == [["Drama", "Crime"], ["Drama"]]


def test_a_second_header_in_another_order_is_refused():
    with pytest.raises(recbole_dancer.DancerError, match=r"line 3.*another order"):
        read_log(write_csv("user,item\nu,i\nitem,user\nj,v\n"))


def test_dates_may_end_at_the_hour():
    log = read_log(write_csv("user,item,time\nu,i,2021030410\nv,i,2021030511\n"))
    assert pd.to_datetime(log.time, unit="s").strftime("%d %H").tolist() == ["04 10", "05 11"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.assign(timestamp=rows.timestamp // 60 * 60), "200 of the 200 test rows"),
        (lambda rows: rows.assign(user="new", rating=rows.rating * 2), "test ratings run from 2"),
        (lambda rows: rows.assign(user="new", rating=rows.rating / 5), "test ratings run from 0.2"),
    ],
)
def test_a_test_file_that_does_not_suit_the_training_file_is_refused(ratings, change, message):
    with pytest.raises(recbole_dancer.DancerError, match=message):
        recbole_dancer.run("Avg", train=ratings, test=change(ratings[:200]))


def test_a_test_file_a_little_off_the_training_scale_is_named(ratings, caplog):
    test = ratings[2000:].assign(rating=ratings.rating + 1)
    recbole_dancer.run("Avg", train=ratings[:2000], test=test)
    assert "test ratings run from 2 to 6, and the earlier ones from 1 to 5" in caplog.text


def test_a_test_file_of_other_users_is_named(ratings, caplog):
    recbole_dancer.run(
        "Avg", train=ratings, test=ratings[:200].assign(user=ratings.user.str.upper())
    )
    assert "No user of the test rows" in caplog.text


@pytest.mark.parametrize(
    "setting",
    [
        {"user_inter_num_interval": 5},
        {"item_inter_num_interval": "5,inf"},
        {"val_interval": {"rating": ">3"}},
    ],
)
def test_a_malformed_interval_is_refused(ratings, setting):
    with pytest.raises(recbole_dancer.DancerError, match="is no interval"):
        recbole_dancer.run("Avg", log=ratings, **setting)


@pytest.mark.parametrize(("model", "settings"), [("T-Avg", {}), ("TMF", {"solver": "adam"})])
def test_normalising_features_leaves_ratings_and_times_alone(ratings, model, settings):
    plain = recbole_dancer.run(model, log=ratings, epochs=2, normalize_all=False, **settings).test
    normalised = recbole_dancer.run(
        model, log=ratings, epochs=2, normalize_all=True, **settings
    ).test
    assert normalised == plain


def test_a_dataset_with_a_misspelt_header_or_spaced_ids(caplog):
    Path("d").mkdir()
    rows = [f"u{n % 9}{' ' if n == 7 else ''}\ti{n % 31}\t{n % 5}\t{n}" for n in range(99)]
    header = "user_id:token\titem_id:token\trating:float\tTimestamp:float"
    Path("d/d.inter").write_text("\n".join([header, *rows]))
    with pytest.raises(recbole_dancer.DancerError, match="'Timestamp' would not be read"):
        recbole_dancer.run("Avg", dataset="d", data_path=".")
    recbole_dancer.run("Avg", dataset="d", data_path=".", TIME_FIELD="Timestamp")
    assert "differ only by spaces" in caplog.text


def test_lists_joined_end_to_end_or_ranked_by_row(ratings, caplog):
    data = {"log": ratings.drop(columns="rating"), "eval_args": {"order": "TO"}}
    model = recbole_dancer.run("Pop", **data).model
    assert "no effect" not in caplog.text  # LINE has a key `order` too
    lists = model.recommend(ratings.user.unique(), repeats=True)
    lists = lists[["user", "rank", "item"]]

    def score(file):
        return recbole_dancer.evaluate(lists=file, **data).summary["models"][0]["test"]["ndcg@10"]

    joined = write_csv("".join(part.to_csv(index=False) for part in (lists[:50], lists[50:])))
    assert score(joined) == score(lists) > 0
    score(lists.assign(rank=np.arange(len(lists)) + 1))
    assert "have no rank from 1 to 10" in caplog.text
    with pytest.raises(recbole_dancer.DancerError, match="has a window 2"):
        score(lists.assign(window=2))


def test_an_accent_is_the_same_however_it_is_stored():
    composed = "caf\N{LATIN SMALL LETTER E WITH ACUTE}"
    separate = "cafe\N{COMBINING ACUTE ACCENT}"
    log = pd.DataFrame({"user": [separate, composed], "item": [separate, "tea"]})
    assert read_log(log).user_ids.tolist() == [composed]
    items = pd.DataFrame({"item": [composed], "place": ["old " + separate]})
    features = recbole_dancer.fit("Pop", log=log, catalogue=items).model.catalogue
    assert features.ids == [separate]
    assert features.columns["place"].values == [["old " + composed]]


@pytest.mark.parametrize("lookalike", ["Toys", "toys.", "\N{FULLWIDTH LATIN SMALL LETTER T}oys"])
def test_ids_that_look_alike_stay_apart_and_are_named(lookalike, caplog):
    log = read_log(write_csv(f"user,item\nann,toys\nann,games\nbob,{lookalike}\n"))
    assert log.item_ids.tolist() == ["toys", "games", lookalike]
    assert f"line 4: the item {lookalike!r} differs from 'toys'" in caplog.text


def test_categories_that_look_alike_are_named(caplog):
    read_catalogue("item,aisle\na,toys\nb,TOYS\n")
    assert "two categories" not in caplog.text
    read_catalogue("item,aisle\na,toys\nb,toys.\n")
    assert "has both 'toys' and 'toys.'" in caplog.text
