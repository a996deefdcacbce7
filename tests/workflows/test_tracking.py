import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import recbole_dancer


def test_mlflow_gets_the_settings_the_metrics_and_the_report(shop, monkeypatch):
    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{Path('runs.db').absolute()}")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    result = recbole_dancer.compare(
        log=shop, models=["RecentPop", "iALS"], log_mlflow=True, seed=5, out="out"
    )
    run = mlflow.last_active_run()
    assert run.info.status == "FINISHED"
    assert (run.data.params["seed"], run.data.params["model"]) == (
        "5",
        result.summary["winner"]["name"],
    )
    for model in result.summary["models"]:
        assert (
            run.data.metrics[f"{model['model']}_naive/test/ndcg_at_10"] == model["test"]["ndcg@10"]
        )
    report = mlflow.artifacts.load_text(f"{run.info.artifact_uri}/report.html")
    assert report == Path("out/report.html").read_text(encoding="utf-8")
    assert "log_mlflow" not in Path("out/model/model.json").read_text()


def test_mlflow_keeps_apart_names_that_differ_in_characters_it_does_not_allow(ratings, monkeypatch):
    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{Path('runs.db').absolute()}")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    train = ratings[:-300]
    test = ratings[-300:].drop_duplicates(["user", "item"])
    keys = {"mf": "mf", "mf++": "mf_plus_plus", "v 2": "v_2_2", "v_2": "v_2"}
    errors = {"mf": 0.1, "mf++": 0.2, "v 2": 0.3, "v_2": 0.4}
    towards_middle = np.where(test.rating > 3, -1, 1)
    predictions = {
        name: test[["user", "item"]].assign(prediction=test.rating + towards_middle * error)
        for name, error in errors.items()
    }
    recbole_dancer.evaluate(train=train, test=test, predictions=predictions, log_mlflow=True)
    logged = mlflow.last_active_run().data.metrics
    for name, error in errors.items():
        assert logged.get(f"{keys[name]}/test/mse") == pytest.approx(error**2, rel=1e-4)


@pytest.mark.slow
def test_wandb_gets_one_run_of_a_stock_model(shop):
    shop.to_csv("log.csv", index=False)
    code = """
import json, wandb, recbole_dancer
with wandb.init() as run:
    recbole_dancer.run("BPR", log="log.csv", epochs=1, log_wandb=True, out="out")
    json.dump([run.summary["test/ndcg@10"], run.config["epochs"]], open("seen.json", "w"))
recbole_dancer.compare(log="log.csv", models=["RecentPop"], log_wandb=True, wandb_project="shop")
assert wandb.run is None
"""
    Path("tracked.py").write_text(code)
    offline = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HOME": str(Path.cwd())}
    subprocess.run([sys.executable, "tracked.py", "s3cret"], env=os.environ | offline, check=True)
    tested = json.loads(Path("out/result.json").read_text())["test"]["ndcg@10"]
    assert json.loads(Path("seen.json").read_text()) == [tested, 1]
    _, ours = sorted(Path("wandb").glob("offline-run-*"))
    assert b"s3cret" not in next(ours.glob("*.wandb")).read_bytes()
    assert [*Path("wandb").glob("offline-run-*/files/media/html/report*.html")]
