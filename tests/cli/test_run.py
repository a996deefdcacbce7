import json
import logging
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import recbole_dancer

ROOT = Path(__file__).parents[2]


def result_in(folder):
    return json.loads(Path(folder, "result.json").read_text(encoding="utf-8"))


def test_a_run_writes_its_four_outputs_and_nothing_else(dancer, ratings_file, tmp_path):
    printed = dancer("run", "--log", ratings_file)
    (folder,) = Path("runs").iterdir()
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]
    assert sorted(p.name for p in folder.iterdir()) == [
        "config.yaml",
        "model",
        "predictions.csv",
        "result.json",
    ]
    result = result_in(folder)
    assert (result["format"], result["data"]["rows"], result["data"]["users"]) == (1, 3000, 60)
    assert set(result["seconds"]) == {"load", "propensity", "fit", "evaluate"}
    low, high = result["intervals"]["test"]["snipsmse"]
    assert low < result["test"]["snipsmse"] < high
    assert f"{result['test']['snipsmse']:.4f}" in printed.stdout
    assert "bins that start at" in printed.stderr
    assert "bins that start at" not in printed.stdout
    header, first = (folder / "predictions.csv").read_text().splitlines()[:2]
    assert header == "user,item,timestamp,rating,prediction"
    assert first.split(",")[2].isdigit()


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [["--seed=3", "--debias", "static"], ["--tune"], ["--model", "BPR", "--epochs=1"]]
)
def test_config_yaml_repeats_the_run(dancer, ratings_file, options):
    dancer("run", "--log", ratings_file, *options, "--out", "a")
    dancer("run", "--log", ratings_file, "--config_files", "a/config.yaml", "--out", "b")
    assert Path("a/predictions.csv").read_bytes() == Path("b/predictions.csv").read_bytes()


def test_flags_outrank_later_files_which_outrank_earlier_ones(dancer, ratings_file):
    Path("a.yaml").write_text("model: MF\nseed: 1\ndebias: static\nreg_weight: 1e1")
    Path("b.yaml").write_text("seed: 2\ndebias: dr")
    dancer(
        "run",
        "--log",
        ratings_file,
        "--config_files",
        "a.yaml",
        "b.yaml",
        "--debias=naive",
        "--out",
        "o",
    )
    assert [result_in("o")[key] for key in ("model", "seed", "debias")] == ["MF", 2, "naive"]


@pytest.mark.parametrize("config", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda p: p.stem)
def test_every_shipped_config_runs(ratings, config):
    data = {} if "dataset:" in config.read_text() else {"log": ratings}
    if "impressions" in config.read_text():
        data["log"] = ratings.assign(clicked=ratings.rating > 3).drop(columns="rating")
    assert recbole_dancer.run(**data, config_files=[config], epochs=2).test


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["--learning_rte=0.1"], "learning_rate"),
        (["--eval_args={oder: TO}"], "order"),
        (["--model", "TMFF"], "TMF"),
        (["--modle", "TMF"], "--model"),
        (["--debias=dancr"], "dancer"),
        (["--metrics=[SNIPMSE]"], "SNIPSMSE"),
        (["--age_bins=[0,3,1]"], "age_bins"),
        ([f"--age_bins={list(range(5000))}"], "limit is 100"),
        (["--propensity_period=hour"], "limit"),
        (["--weight_power=2"], "weight_power"),
        (["--epochs=many"], "epochs"),
        (["--eval_args={split: {RS: [1,0,0]}}"], "no test row"),
        (["--eval_args={split: {TS: 2050-01-01}}"], "2014"),
        (["--propensity_model=logged"], "propensity"),
        (["--propensity_model=NaiveBayes"], "unbiased_sample"),
        (["--model", "EASE", "--debias=dancer", "--weight_power=1"], "cannot take"),
        (["--model", "Avg", "--task=ranking"], "rating model"),
        (["--config_files", "missing.yaml"], "missing.yaml"),
        (["--dataset", "ml-100k"], "one of"),
        (["stray"], "stray"),
    ],
)
def test_bad_usage_gives_one_message(dancer, ratings_file, arguments, named):
    printed = dancer("run", "--log", ratings_file, *arguments, "--out", "o", status=2)
    assert printed.stderr.count("Error:") == 1
    assert named in printed.stderr.partition("Error:")[2]
    assert not printed.stdout
    assert not Path("o").exists()


@pytest.mark.parametrize("source", ["--log", "--dataset"])
def test_missing_data_is_named(dancer, source):
    assert "nowhere" in dancer("run", source, "nowhere", status=2).stderr


@pytest.mark.parametrize("sizes", [{"train": 6, "valid": 2, "test": 2}, {"train": 8, "test": 2}])
@pytest.mark.parametrize("tune", [False, True])
def test_tiny_ready_made_files_keep_exactly_their_test_rows(ratings, sizes, tune):
    rows = iter(ratings.index)
    parts = {part: ratings.loc[[next(rows) for _ in range(n)]] for part, n in sizes.items()}
    predictions = recbole_dancer.run(**parts, tune=tune).predictions
    assert (
        predictions[["user", "item"]].values.tolist()
        == parts["test"][["user", "item"]].values.tolist()
    )
    assert predictions.prediction.notna().all()


def test_odd_ids_come_back_as_typed(dancer):
    ids = ["NA", "null", "[PAD]", "Zoë", "007", "7", "-x", "=1+1"]
    log = pd.DataFrame(
        [(u, i, n % 5) for n, u in enumerate(ids) for i in ids], columns=["user", "item", "rating"]
    )
    log.to_csv("log.csv", index=False)
    printed = dancer("run", "--log", "log.csv", "--out", "o")
    written = pd.read_csv("o/predictions.csv", dtype=str, keep_default_na=False)
    assert set(written.user) == {*ids[:-1], "'=1+1"}
    assert "age plays no part" in printed.stderr
    assert recbole_dancer.load("o").predict(log).known.all()


def test_zero_and_negative_ratings_are_ratings(ratings):
    result = recbole_dancer.run(log=ratings.assign(rating=(ratings.rating - 3) * 5))
    assert result.summary["data"]["rows"] == 3000
    assert (
        -10 <= result.predictions.prediction.min() < 0 < result.predictions.prediction.max() <= 10
    )


def test_one_huge_rating_that_is_kept_leaves_a_finite_model(ratings):
    log = ratings[:100].assign(rating=[1] * 99 + [800])
    result = recbole_dancer.run(log=log, missing_rating="none")
    assert result.predictions.prediction.between(1, 800).all()


def test_equal_or_missing_ratings_are_clicks(ratings):
    for clicks in (ratings.drop(columns="rating"), ratings.assign(rating=1)):
        assert "rank" in recbole_dancer.run(log=clicks, epochs=1).predictions
        with pytest.raises(recbole_dancer.DancerError, match="clicks"):
            recbole_dancer.run(log=clicks, metrics=["MSE"])


def test_a_user_who_arrives_after_a_date_split_is_tested_and_counted(ratings):
    late = ratings[ratings.timestamp > 1.6e9][:3].assign(user="late")
    result = recbole_dancer.run(
        log=pd.concat([ratings, late]), eval_args={"split": {"TS": "2020-01-01"}}
    )
    assert (result.predictions.user == "late").sum() == 3
    assert result.summary["data"]["test_rows_unseen_user"] == 3


@pytest.mark.parametrize("as_atomic", [False, True])
def test_every_row_is_used_or_counted(atomic, ratings, as_atomic):
    log = pd.concat([ratings, ratings[:4], ratings[:2].assign(rating=None)])
    source = atomic(log) if as_atomic else {"log": log}
    data = recbole_dancer.run(**source, val_interval={"rating": "[2,inf)"}).summary["data"]
    kept = ratings.rating >= 2
    assert data["rows"] == kept.sum()
    assert data["left_out"] == {
        "empty_rating": 2,
        "filtered": (log.rating < 2).sum(),
        "repeated_in_period": kept[:4].sum(),
    }


def test_an_imported_dataset_gives_the_same_result(dancer, ratings_file):
    dancer("import", "--log", ratings_file, "--out", "data/mine")
    assert [path.name for path in Path("data/mine").iterdir()] == ["mine.inter"]
    assert (
        recbole_dancer.run(dataset="mine", data_path="data").test
        == recbole_dancer.run(log=ratings_file).test
    )


def test_wild_weights_are_flagged_with_their_remedy(ratings):
    log = ratings.assign(propensity=[1e-6] * 30 + [0.1] * 2970)
    summary = recbole_dancer.run(log=log, weight_power=1).summary
    assert summary["weights"]["training"]["effective_sample_size"] < 31
    assert any("Lower weight_power" in warning for warning in summary["warnings"])


@pytest.mark.parametrize(
    "program", [["-m", "recbole_dancer", "run"], [ROOT / "run_recbole_dancer.py"]]
)
def test_help_imports_neither_torch_nor_recbole(program):
    command = [sys.executable, "-X", "importtime", *program, "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "recbole_dancer" in imported
    assert not imported & {"torch", "recbole", "pandas", "numba"}


@pytest.mark.slow
def test_config_files_work_in_a_fresh_process(ratings_file):
    command = [sys.executable, "-m", "recbole_dancer", "run", "--log", ratings_file, "--out", "o"]
    subprocess.run([*command, "--config_files", ROOT / "configs/Avg.yaml"], check=True)
    assert result_in("o")["model"] == "Avg"


def test_data_in_the_wrong_place_or_type_gets_a_clear_error(ratings):
    with pytest.raises(recbole_dancer.DancerError, match="log="):
        recbole_dancer.run(ratings)
    with pytest.raises(recbole_dancer.DancerError, match="DataFrame"):
        recbole_dancer.run(log=ratings.to_numpy())


def test_one_command_does_not_overwrite_part_of_anothers_result(dancer, ratings_file):
    dancer("reweight", "--log", ratings_file, "--reference", "2017-01-01", "--out", "o")
    printed = dancer("run", "--log", ratings_file, "--out", "o", "--overwrite", status=2)
    assert "reweight" in printed.stderr


@pytest.mark.slow
def test_array_models_need_neither_torch_nor_recbole(ratings_file):
    program = f"""
import sys
import recbole_dancer as dancer
from recbole_dancer.models.contract import MODELS

quick = dict(log={str(ratings_file)!r}, epochs=1, threads=1, overwrite=True)
for model in MODELS:
    if not (model.description.trains_by_gradient or model.description.needs_labels):
        dancer.fit(model.name, out="fit", **quick)
        dancer.run(model.name, out="run", **quick)
dancer.compare(models=["TMF:dancer", "Avg"], out="compare", **quick)
dancer.compare(models=["ExposureMF:dancer"], windows=1, out="compare", **quick)
assert not {{"torch", "recbole"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_result_keeps_its_warnings_when_the_logger_is_silenced(ratings, caplog):
    with caplog.at_level(logging.ERROR, "recbole_dancer"):
        result = recbole_dancer.run("RecentPop", log=ratings)
    assert "counts as a click" in result.summary["warnings"][0]
    assert not caplog.records
