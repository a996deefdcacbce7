"""Labels of 0 and 1: from a threshold, a column, or a log that has nothing else."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from sklearn.metrics import log_loss, ndcg_score, roc_auc_score

import recbole_dancer
from recbole_dancer import DancerError
from recbole_dancer.dancer.scores import SCORE_FUNCTIONS
from recbole_dancer.dancer.solvers.als import AlsConfig
from recbole_dancer.models.rating_rows import RatingRows

LIKED = {"threshold": {"rating": 4}}
PROTOCOL = {
    **LIKED,
    "eval_args": {"mode": "labeled"},
    "metrics": ["MSE", "AUC", "LogLoss", "NDCG", "Recall"],
    "topk": [3],
    "test_is_random": True,
}
QUICK = {"epochs": 12, "learning_rate": 0.02, "train_batch_size": 256}


@pytest.fixture(scope="module")
def files(ratings):
    rows = ratings.drop(columns="timestamp")
    test = rows[2400:].copy()
    test.loc[test.user == "u1", "rating"] = 1  # a user without a positive
    return {"train": rows[:2400], "test": test}


@pytest.mark.parametrize("model", ["MF", "BayesTMTF", "FM", "NeuMF", "DR-JL", "BPR", "iALS"])
def test_one_run_gives_the_standard_protocol_on_labels(model, files):
    result = recbole_dancer.run(model, **files, **PROTOCOL, **QUICK)
    rows = result.predictions
    assert rows.rating.tolist() == (files["test"].rating >= 4).tolist()
    assert rows.prediction.between(0, 1).all()
    lists = [user_rows for _, user_rows in rows.groupby("user") if user_rows.rating.any()]
    assert result.summary["data"]["test_users_without_positive"] == 60 - len(lists) > 0
    expected = {
        "mse": np.mean((rows.prediction - rows.rating) ** 2),
        "auc": roc_auc_score(rows.rating, rows.prediction),
        "logloss": log_loss(rows.rating, rows.prediction),
        "ndcg@3": np.mean(
            [ndcg_score([user_rows.rating], [user_rows.prediction], k=3) for user_rows in lists]
        ),
        "recall@3": np.mean(
            [
                user_rows.nlargest(3, "prediction").rating.sum() / user_rows.rating.sum()
                for user_rows in lists
            ]
        ),
    }
    assert {name: result.test[name] for name in expected} == pytest.approx(expected, abs=1e-5)
    assert result.test["auc"] > 0.6
    assert result.summary["intervals"]["test"].keys() == result.test.keys()

    result.model.save("model")
    served = recbole_dancer.load("model")
    assert served.predict(rows).prediction.tolist() == pytest.approx(rows.prediction, abs=1e-5)
    top = served.recommend("u2", k=3)
    assert top.score.tolist() == pytest.approx(served.predict(top).prediction, abs=1e-5)
    judged = recbole_dancer.evaluate(predictions=rows, **files, **PROTOCOL).summary["models"][0]
    assert [judged["test"][name] for name in expected] == [result.test[name] for name in expected]


def test_als_on_labels_reaches_the_least_log_loss():
    rng = np.random.default_rng(0)
    user = rng.integers(5, size=200)
    item = rng.integers(4, size=200)
    weight = rng.random(200) + 0.5
    label = (rng.random(200) < (1 + user + item) / 12).astype(float)
    rows = RatingRows(user, item, 0 * user, label, weight, 5, 4, 1)
    als = AlsConfig(
        SCORE_FUNCTIONS["MF"], 1, reg_weight=1e6, offset_reg_weight=4.0, sweeps=200, logistic=True
    )

    def logits(x):
        return x[user] + x[5 + item] + x[9]

    def loss(x):
        return 8 * weight @ (np.logaddexp(0, logits(x)) - label * logits(x)) + 4 * x[:9] @ x[:9]

    best = 1 / (1 + np.exp(-logits(minimize(loss, np.zeros(10)).x)))
    assert als.predict(als.fit(rows), user, item, 0 * user) == pytest.approx(best, abs=1e-3)


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ("MF", {"metrics": ["MSE", "AUC"]}, "AUC, which needs labels"),
        ("FM", {"metrics": ["SNIPSLogLoss"]}, "SNIPSLogLoss, which needs labels"),
        ("MF", {"metrics": ["NDCG"], "eval_args": {"mode": "labeled"}}, "needs labels"),
        ("NeuMF", {"metrics": ["AUC"]}, "set threshold"),
        ("MF", {**LIKED, "metrics": ["AUC", "NDCG"]}, "mode: labeled"),
        ("MF", {"threshold": {"rating": 9}}, "all rows one label"),
        ("MF", {"threshold": {"stars": 4}}, "name one field of the log"),
        ("MF", {"threshold": 4}, "threshold=4"),
        ("MF", {**LIKED, "metrics": ["GiniIndex"], "eval_args": {"mode": "labeled"}}, "all items"),
    ],
)
def test_what_cannot_be_scored_on_labels_is_refused(model, settings, message, ratings):
    with pytest.raises(DancerError, match=message):
        recbole_dancer.run(model, log=ratings, **settings)


def test_a_threshold_a_label_column_and_a_log_of_labels_agree(ratings, atomic):
    liked = (ratings.rating >= 4).astype(int)
    settings = {"metrics": ["AUC", "RMSE"], "epochs": 3}
    column = atomic(ratings.drop(columns="rating").assign(label=liked))
    results = [
        recbole_dancer.run("FM", log=ratings, **LIKED, **settings),
        recbole_dancer.run("FM", log=ratings.assign(rating=liked), **settings),
        recbole_dancer.run("FM", **column, eval_args={"mode": "labeled"}, **settings),
    ]
    assert results[0].test == results[1].test == results[2].test
    rows = results[0].predictions
    assert results[0].test["rmse"] ** 2 == pytest.approx(
        np.mean((rows.prediction - rows.rating) ** 2), abs=1e-5
    )
    clicks = recbole_dancer.run("Pop", **column).summary["data"]
    assert clicks["left_out"] == {"not_positive": (liked == 0).sum()}


@pytest.mark.slow
def test_adding_auc_changes_no_model(ratings):
    runs = [
        recbole_dancer.run("TMF", log=ratings, **LIKED, metrics=metrics, tune=True).predictions
        for metrics in (["MSE"], ["MSE", "AUC"])
    ]
    pd.testing.assert_frame_equal(*runs)


@pytest.mark.slow
def test_a_sequence_model_predicts_labels(ratings):
    result = recbole_dancer.run(
        "DIN", log=ratings, **LIKED, metrics=["AUC"], MAX_ITEM_LIST_LENGTH=5, **QUICK
    )
    rows = result.predictions.dropna(subset="prediction")
    assert result.test["auc"] == pytest.approx(roc_auc_score(rows.rating, rows.prediction), 1e-5)


@pytest.mark.parametrize(
    ("models", "metric"), [(["FM", "MF:naive"], "snipsmse"), (["Pop", "MF:naive"], "snipsauc")]
)
def test_compare_selects_a_model_on_labels(models, metric, ratings):
    summary = recbole_dancer.compare(
        log=ratings, models=models, **LIKED, metrics=["AUC", "LogLoss"], epochs=2
    ).summary
    assert summary["metric"] == metric
    assert not summary["failed"]
    assert all(0 < model["test"]["auc"] < 1 for model in summary["models"])


@pytest.mark.slow
def test_the_config_for_coat_runs_its_protocol(data_dir, dancer):
    config = Path(__file__).parents[2] / "configs/benchmarks/coat.yaml"
    quick = {"IPS": {"epochs": 10, "search_space": {"learning_rate": [0.02]}}}
    dancer(
        *("compare", "--train", data_dir / "coat/train.csv", "--test", data_dir / "coat/test.csv"),
        *("--config_files", config, "--models", "IPS", "BayesTMTF:naive", "--seeds=2"),
        *(f"--model_settings={quick}", "--out=coat"),
    )
    table = pd.read_csv("coat/table.csv").pivot(index="model", columns="metric", values="mean")
    assert {"mse", "auc", "ndcg@5", "recall@5"} <= set(table)
    assert table.auc["BayesTMTF (naive)"] > 0.8 > table.auc["IPS (static)"] > 0.74


def test_dr_on_labels_does_not_run_away(data_dir):
    files = {name: data_dir / f"coat/{name}.csv" for name in ("train", "test")}
    settings = {"threshold": {"rating": 3}, "debias": "dr", "epochs": 40, "eval_step": 0}
    assert recbole_dancer.run("MF", **files, **settings).test["mse"] < 0.22
