"""What is served is what was evaluated."""

import numpy as np
import pandas as pd
import pytest

import recbole_dancer
from recbole_dancer.training.known_names import stock_names

LIKED = {"rating": "[4,inf)"}


@pytest.mark.parametrize("model", ["Pop", "ItemKNN", "BPR"])
@pytest.mark.parametrize("repeats", [False, True])
def test_the_rule_for_repeats_and_for_ties_is_the_evaluations(model, repeats, ratings):
    train = ratings[["user", "item"]][:600]
    later = ratings[["user", "item"]][600:]
    test = (train if repeats else later[later["item"].isin(train["item"])]).groupby("user").tail(1)
    result = recbole_dancer.run(
        model, train=train, test=test, train_on_valid=True, repeatable=repeats, epochs=2
    )
    for row in result.predictions.itertuples():
        listed = result.model.recommend(row.user, k=200)["item"]
        assert listed.tolist().index(row.item) + 1 == row.rank


def test_an_item_that_a_filter_removed_is_still_not_new(ratings):
    log = ratings.assign(rating=ratings.rating.mask(ratings.user == "u1", 1))
    result = recbole_dancer.run(
        "Pop",
        log=log,
        val_interval=LIKED,
        eval_args={"split": {"LS": "test_only"}, "order": "RO"},
        out="o",
    )
    model = recbole_dancer.load("o")
    seen = model.recommend(log.user.unique()).merge(log, on=["user", "item"])
    assert len(seen) == len(seen.merge(result.predictions, on=["user", "item"]))  # but for the test
    for row in result.predictions.itertuples():
        scores = model.recommend(row.user, k=200, at=row.timestamp).score
        target_score = model.predict(
            pd.DataFrame({"user": [row.user], "item": row.item})
        ).prediction[0]
        assert (scores > target_score).sum() < row.rank <= (scores >= target_score).sum()


def test_predict_gives_a_user_without_training_rows_the_fallback(ratings):
    late = ratings.user == "u1"
    model = recbole_dancer.run("BPR", train=ratings[~late], test=ratings[late], epochs=1).model
    top = model.recommend("u1")
    assert model.predict(top[["user", "item"]]).prediction.tolist() == top.score.tolist()


def test_a_model_of_part_of_the_log_says_so(ratings, caplog):
    recbole_dancer.fit("Pop", log=ratings).model.recommend("u1")
    assert "trained on" not in caplog.text
    split = {"split": {"TS": [0.7, 0.1, 0.2]}}
    recbole_dancer.run("Pop", log=ratings, eval_args=split).model.recommend("u1")
    assert "trained on 70% of its log" in caplog.text and "like=" in caplog.text


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("DIEN", {}),
        ("GRU4RecCPR", {}),
        ("SASRecCPR", {}),
        ("FM", {"load_col": {"inter": ["user_id", "item_id", "kind"]}}),
        ("FM", {"numerical_features": ["timestamp"]}),
    ],
)
def test_a_model_that_reads_more_than_a_query_has_is_served(model, settings, ratings, atomic):
    if model not in stock_names():
        pytest.skip("not in this release of RecBole")
    data = atomic(ratings[:400].assign(kind=np.arange(400) % 3))
    recbole_dancer.run(model, **data, **settings, epochs=1, MAX_ITEM_LIST_LENGTH=4, out="o")
    top = recbole_dancer.load("o").recommend("u1")
    assert len(top) == 10 and top.score.is_monotonic_decreasing


def test_a_raw_logs_time_can_be_a_feature(ratings):
    model = recbole_dancer.run("FM", log=ratings, numerical_features=["timestamp"], epochs=1).model
    assert len(model.recommend("u1")) == 10


def test_ids_match_as_they_do_in_a_file(ratings):
    log = ratings.assign(user=ratings.user.str[1:], item=ratings["item"].str[1:])
    model = recbole_dancer.fit("ItemKNN", log=log).model
    titles = {n: f"Film {n}" for n in range(120)}
    expected = model.recommend("7", exclude=["3"])
    for seven in (7, 7.0, np.float32(7), np.int8(7), " 7"):
        top = model.recommend(seven, titles=titles, exclude=[np.float32(3)])
        pd.testing.assert_frame_equal(
            top, expected.assign(title="Film " + expected["item"]), check_dtype=False
        )
