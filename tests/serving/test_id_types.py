"""Ids come back in the type that the caller's data frame had."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import recbole_dancer
from recbole_dancer.data.id_types import IdTypes
from tests.planted import DAY, START

N_ROWS = 1200
END = START + 100 * DAY
_rng = np.random.default_rng(0)
LOG = pd.DataFrame(
    {
        "user": _rng.integers(0, 100, N_ROWS, dtype=np.int32),
        "item": _rng.integers(0, 60, N_ROWS, dtype=np.int16),
        "timestamp": np.linspace(START, END, N_ROWS).round(),
    }
)
TEXT_LOG = LOG.astype({"user": str, "item": str})


def fit(log=LOG, **options):
    return recbole_dancer.fit("RecentPop", log=log, **options).model


def assert_has_the_logs_types(frame):
    assert frame["user"].dtype == np.int32
    assert frame["item"].dtype == np.int16


def assert_is_text(ids):
    assert {type(value) for value in ids} == {str}


def test_every_method_of_a_loaded_model_gives_the_frames_types():
    recbole_dancer.fit("iALS", log=LOG, out="run")
    model = recbole_dancer.load("run")

    lists = model.recommend([1, "2"], explain=True, titles={n: f"No. {n}" for n in range(60)})
    assert_has_the_logs_types(lists)
    assert lists["item"].isin(LOG["item"]).all()
    assert len(lists.merge(LOG, on="item"))
    assert lists["title"].tolist() == [f"No. {item}" for item in lists["item"]]
    assert lists["because"].dtype == "Int16"
    assert lists["because"].dropna().isin(LOG["item"]).all()
    assert model.recommend(1, 2, explore=2, explain=True)["because"].isna().all()

    assert_has_the_logs_types(next(model.recommend_in_blocks()))
    assert_has_the_logs_types(model.recommend(1, among=[]))
    assert_has_the_logs_types(model.users_for(3))
    assert_has_the_logs_types(model.predict(LOG.head()))
    assert (model.similar([3, 4])[["source", "item"]].dtypes == np.int16).all()
    assert sorted(model.users) == sorted(set(LOG["user"]))
    assert_has_the_logs_types(pickle.loads(pickle.dumps(model)).recommend(1))

    as_text = model.with_text_ids().recommend([1, 2])
    assert as_text["item"].tolist() == lists["item"].astype(str).tolist()


@pytest.mark.parametrize(
    ("in_frame", "returned"),
    [
        ("uint8", "uint8"),
        ("int64", "int64"),
        ("Int32", "int32"),
        ("int8[pyarrow]", "int8"),
        ("category", "int16"),
        ("object", "int64"),
        ("float64", "int64"),
    ],
)
def test_integers_are_recognised_in_any_dtype(in_frame, returned):
    log = LOG.astype({"item": in_frame})
    lists = fit(log).recommend(1)
    assert lists["item"].dtype == returned
    assert lists["item"].isin(log["item"]).all()


def test_the_largest_integers_keep_every_digit():
    log = LOG.assign(item=np.iinfo(np.uint64).max - LOG["item"].to_numpy().astype(np.uint64))
    lists = fit(log).recommend()
    assert lists["item"].dtype == np.uint64
    assert set(lists["item"].tolist()) <= set(log["item"].tolist())


def test_an_arrow_table_counts_as_a_frame():
    assert_has_the_logs_types(fit(pa.Table.from_pandas(LOG)).recommend(1))


def test_text_stays_text():
    LOG.to_csv("log.csv", index=False)
    assert_is_text(fit("log.csv").recommend(1)["item"])
    assert_is_text(fit(TEXT_LOG).recommend(1)["item"])
    assert_is_text(fit(LOG.assign(item=LOG["item"] / 2)).recommend(1)["item"])

    padded = TEXT_LOG.assign(item=TEXT_LOG["item"].str.zfill(3))
    padded.to_csv("padded.csv", index=False)
    assert fit("padded.csv").recommend(1)["item"].isin(padded["item"]).all()


def test_a_log_of_several_parts_has_the_type_that_holds_all_its_frames():
    LOG[600:].to_csv("later.csv", index=False)
    assert_has_the_logs_types(fit([LOG[:600], "later.csv"]).recommend(1))

    later = LOG[600:].astype({"user": str, "item": np.int64})
    lists = fit([LOG[:600], later]).recommend(1)
    assert_is_text(lists["user"])
    assert lists["item"].dtype == np.int64


def test_the_results_tables_have_the_frames_types():
    ratings = LOG.assign(rating=1 + LOG.index % 5)
    assert_has_the_logs_types(recbole_dancer.run("Avg", log=ratings).predictions)
    assert_has_the_logs_types(recbole_dancer.run("RecentPop", log=LOG, windows=2).predictions)
    split = recbole_dancer.run("Avg", train=ratings[:900], test=ratings[900:])
    assert_has_the_logs_types(split.predictions)
    assert_has_the_logs_types(split.model.predict(ratings))
    assert_has_the_logs_types(recbole_dancer.propensities(log=ratings).rows)
    weights = recbole_dancer.reweight(log=LOG, reference=START + 50 * DAY).weights
    assert weights["item"].dtype == np.int16


def test_compare_gives_a_model_with_the_frames_types():
    result = recbole_dancer.compare(log=LOG, models=["RecentPop"], threads=1)
    assert_has_the_logs_types(result.model.recommend(1))


def test_predict_gives_back_the_ids_of_its_pairs():
    assert_has_the_logs_types(fit(TEXT_LOG).predict(LOG))
    model = fit()
    assert_is_text(model.predict(TEXT_LOG)["item"])
    LOG.to_csv("pairs.csv", index=False)
    assert_has_the_logs_types(model.predict("pairs.csv"))


def test_a_later_id_that_does_not_fit_is_neither_lost_nor_changed():
    model = fit()
    later_users = ["500", "007", "x9", 2**40, 2**70]
    model.update([{"user": user, "item": 3, "timestamp": END + 1} for user in later_users])
    model.save("updated")
    model = recbole_dancer.load("updated")

    assert model.users[-5:] == [500, "007", "x9", 2**40, 2**70]
    assert_has_the_logs_types(model.recommend(500))
    assert model.recommend([1, 2**40])["user"].dtype == np.int64
    lists = model.recommend([7, "007", "x9"], k=1)
    assert lists["user"].tolist() == [7, "007", "x9"]
    assert lists["item"].dtype == np.int16
    assert set(lists.merge(LOG, on="user")["user"]) == {7}


@pytest.mark.parametrize("text", ["", "007", "+7", "-0", "7.0", "1_000", "\u0667", "9" * 5000])
def test_only_an_integers_own_spelling_is_converted(text):
    restored = IdTypes(user="int64").restore({"user": np.array(["-7", text], object)})
    assert restored["user"].tolist() == [-7, text]


def test_a_refit_takes_the_new_frames_types_or_else_keeps_the_old():
    fit(out="live")
    LOG.to_csv("log.csv", index=False)
    assert_has_the_logs_types(recbole_dancer.fit(like="live", log="log.csv").model.recommend(1))
    assert_is_text(recbole_dancer.fit(like="live", log=TEXT_LOG).model.recommend(1)["item"])


def test_the_command_line_gives_text(dancer):
    fit(out="live")
    LOG[:1].assign(timestamp=END + 1).to_csv("later.csv", index=False)
    dancer("recommend", "live", "--user=1", "-k1", "--out=list.jsonl")
    dancer("predict", "live", "later.csv", "--out=prediction.jsonl")
    for name in ("list.jsonl", "prediction.jsonl"):
        row = json.loads(Path(name).read_text(encoding="utf-8"))
        assert_is_text([row["user"], row["item"]])

    dancer("update", "live", "--log=later.csv", "--out=updated")
    assert_has_the_logs_types(recbole_dancer.load("updated").recommend(1))


def test_a_model_that_was_saved_without_types_gives_text():
    model = recbole_dancer.load(Path(__file__).parents[1] / "stored/format-2/DancerRank")
    assert_is_text(model.users)
    assert_is_text(model.predict(LOG.head())["item"])
