import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pydantic import TypeAdapter

import recbole_dancer
from recbole_dancer.workflows.evaluate.result import EvaluationSummary


@pytest.mark.slow
@pytest.mark.parametrize(
    ("option", "settings"),
    [
        ("predictions", {"model": "MF"}),
        ("predictions", {"model": "T-Avg", "eval_args": {"order": "TO"}}),
        ("lists", {"model": "ItemKNN", "reference_date": "2019-01-01", "topk": [5, 20]}),
        (
            "lists",
            {"model": "iALS", "eval_args": {"split": {"TS": [0.8, 0.1, 0.1]}}, "repeatable": True},
        ),
        ("lists", {"model": "RecentPop", "windows": 2}),
    ],
)
def test_the_output_of_a_run_gets_the_figures_of_that_run(option, settings, ratings, dancer):
    again = ratings[:600].assign(timestamp=ratings.timestamp.max() - 86_400 * np.arange(600) * 2)
    pd.concat([ratings, again]).to_csv("log.csv", index=False)
    run = recbole_dancer.run(log="log.csv", out="run", **settings).summary
    pd.read_csv("run/predictions.csv").sample(frac=1, random_state=0).to_csv(
        "ours.csv", index=False
    )
    dancer(
        "evaluate",
        "--log=log.csv",
        "--config_files=run/config.yaml",
        f"--{option}",
        "ours.csv",
        "--out=e",
    )
    written = json.loads(Path("e/result.json").read_bytes())
    adapter = TypeAdapter(EvaluationSummary)
    del written["format"]
    assert adapter.dump_python(adapter.validate_python(written), mode="json") == written
    (model,) = written["models"]
    assert (model["name"], model["missing_users"]) == ("ours", 0)
    assert {key: model["test"][key] for key in run["test"]} == pytest.approx(run["test"], abs=2e-6)
    # After a shared cutoff, a run also judges swings in demand by its validation scores, which a
    # file of test lists does not have. So their intervals are only alike.
    has_cutoff = "windows" in settings or "split" in settings.get("eval_args", {})
    for key, (low, high) in run["intervals"]["test"].items():
        tolerance = (high - low) / 2 if has_cutoff else 1e-5
        interval = model["intervals"]["test"][key]
        assert interval == pytest.approx([low, high], abs=tolerance)
        assert interval[0] <= run["test"][key] <= interval[1]


def test_recommends_lists_get_the_figure_of_their_backtest(ratings):
    run = recbole_dancer.run("iALS", log=ratings, windows=1)
    result = recbole_dancer.evaluate(log=ratings, windows=1, lists=run.model.recommend())
    assert result.summary["models"][0]["test"] == run.test


@pytest.fixture(scope="module")
def tested(ratings):
    rows = recbole_dancer.propensities(log=ratings).rows
    return rows.assign(rating=ratings.rating)[rows.part == "test"]


def test_the_exported_rows_are_those_of_a_run(ratings, tested, dancer, ratings_file):
    dancer("propensities", "--log", ratings_file, "--weight_power=1", "--out=p")
    rows = pd.read_csv("p/rows.csv")
    run = recbole_dancer.run(log=ratings, weight_power=1)
    assert ",".join(rows) == "user,item,timestamp,part,age_bin,propensity,train_weight,eval_weight"
    assert (
        tested[["user", "item"]].to_numpy().tolist()
        == run.predictions[["user", "item"]].to_numpy().tolist()
    )
    errors = (run.predictions.prediction - run.predictions.rating) ** 2
    assert np.average(errors, weights=tested.eval_weight) == pytest.approx(
        run.test["snipsmse"], abs=1e-6
    )
    train = rows[rows.part == "train"]
    assert train.train_weight.tolist() == pytest.approx(
        1 / train.propensity / (1 / train.propensity).mean()
    )
    size = train.train_weight.sum() ** 2 / (train.train_weight**2).sum()
    assert size == pytest.approx(
        run.summary["weights"]["training"]["effective_sample_size"], rel=1e-4
    )


def test_predictions_by_brute_force(ratings, tested, open_page):
    systems = {
        "<b>flat</b>": tested.assign(prediction=3.0),
        "near": tested.assign(prediction=tested.rating - 0.5),
    }
    result = recbole_dancer.evaluate(log=ratings, predictions=systems, out="e")
    near, flat = result.summary["models"]
    errors = (tested.rating - 3) ** 2
    assert flat["test"]["snipsmse"] == pytest.approx(
        np.average(errors, weights=tested.eval_weight), abs=1e-6
    )
    assert near["test"]["mse"] == pytest.approx(0.25 * (tested.rating > 1).mean(), abs=1e-6)
    assert flat["test"]["drmse"] == pytest.approx(flat["test"]["snipsmse"], rel=0.05)
    gap = flat["test_minus_winner"]["mse"]
    assert (
        0
        < gap["interval"][0]
        < gap["difference"]
        == pytest.approx(errors.mean() - near["test"]["mse"], abs=1e-5)
    )
    assert open_page("e/report.html", 375).texts("h1") == ["near has the best SNIPSMSE"]


def test_lists_by_brute_force_with_missing_users_as_misses(ratings):
    rows = recbole_dancer.propensities(log=ratings, task="ranking").rows
    tested = rows[rows.part == "test"]
    rng = np.random.default_rng(0)
    lists = pd.DataFrame(
        [
            (f"u{u}", rank, f"i{i}")
            for u in range(50)
            for rank, i in enumerate(rng.permutation(130)[:12], 1)
        ],
        columns=["user", "rank", "item"],
    )
    result = recbole_dancer.evaluate(log=ratings, lists=lists[::-1]).summary
    (model,) = result["models"]
    hits = tested.merge(lists[lists["rank"] <= 10])
    recall = (hits.groupby("user").size() / tested.groupby("user").size()).fillna(0).mean()
    assert 0 < model["test"]["recall@10"] == pytest.approx(recall, abs=1e-6)
    gains = (hits.eval_weight / np.log2(hits["rank"] + 1)).sum() / tested.eval_weight.sum()
    assert model["test"]["snipsndcg@10"] == pytest.approx(gains, abs=1e-6)
    assert model["missing_users"] == 10
    for words in ("no list for 10", "not in the log", "had seen before the test"):
        assert any(words in warning for warning in result["warnings"])


@pytest.mark.parametrize(
    ("option", "change", "message"),
    [
        ("predictions", lambda f: f[2:], "no prediction for 2 of"),
        (
            "predictions",
            lambda f: f.assign(prediction=f.rating * 20),
            "far off the ratings' scale of 1 to 5",
        ),
        ("predictions", lambda f: f.assign(prediction=f.rating / 6), "far off"),
        ("predictions", lambda f: pd.concat([f, f[:1].assign(prediction=1)]), "another prediction"),
        ("predictions", lambda f: f.drop(columns="prediction"), "no prediction column"),
        ("lists", lambda f: f.assign(rank=1), "has this rank on an earlier row"),
        ("lists", lambda f: f.assign(item="i1"), "has this item on an earlier row"),
        ("lists", lambda f: f.assign(rank=range(len(f))), "The first position is 1"),
        ("lists", lambda f: f.assign(user=f.user.str[1:]), "a list for none"),
    ],
)
def test_a_file_that_cannot_be_scored_says_why(option, change, message, ratings, tested):
    frame = tested.assign(prediction=3.0, rank=tested.groupby("user").cumcount() + 1)
    with pytest.raises(recbole_dancer.DancerError, match=message):
        recbole_dancer.evaluate(log=ratings, **{option: change(frame)})
