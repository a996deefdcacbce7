import json
import shlex
from pathlib import Path

import pandas as pd
import pytest

CONFIGS = Path(__file__).parents[2] / "configs" / "paper"
SMALL = ("--users=80", "--items=90", "--test_rows=500", "--sample_rows=100")


def test_the_printed_arguments_train_on_what_was_written(dancer):
    printed = dancer("simulate", *SMALL, "--out", "my world").stdout
    log = pd.read_csv("my world/log.csv")
    assert f"{len(log):,} logged rows and 500 test rows" in printed
    assert log["propensity"].between(0, 1, inclusive="right").all()
    dancer("run", *shlex.split(printed.partition("Use it with:")[2]), "--epochs=2", "--out=run")
    result = json.loads(Path("run/result.json").read_bytes())
    assert result["weights"]["training"]["model"] == "logged"


def test_settings_change_the_named_world_and_are_recorded(dancer):
    Path("world.yaml").write_text("rating_by_age: [1, -1]\nusers: 5\n")
    arguments = ("--world=flat", "--config_files=world.yaml", "--taste_by_age=0.5")
    dancer("simulate", *arguments, *SMALL, "--out=o")
    result = json.loads(Path("o/result.json").read_bytes())
    assert (result["settings"]["users"], result["settings"]["taste_by_age"]) == (80, [0.5])
    first, *_, last = result["truth"]["mean_rating_by_age"]
    assert first - last == pytest.approx(2, abs=0.25)


def test_the_seed_decides_the_log(dancer):
    for out, seed in (("a", 1), ("b", 1), ("c", 2)):
        dancer("simulate", *SMALL, f"--seed={seed}", f"--out={out}")
    a, b, c = (Path(out, "log.csv").read_bytes() for out in "abc")
    assert a == b != c


@pytest.mark.slow
def test_the_papers_world_keeps_the_logs_ids_and_scale(dancer, ratings, ratings_file):
    configs = ("--config_files", CONFIGS / "adam.yaml")
    fit = (*configs, CONFIGS / "truth.yaml", "--epochs=3")
    dancer("simulate", "--log", ratings_file, *fit, "--density=0.1", "--out=o")
    for name in ("log", "test"):
        rows = pd.read_csv(f"o/{name}.csv")
        assert all(
            set(rows[column]) <= set(ratings[column]) for column in ("user", "item", "rating")
        )
    for model in ("TMF", "TMF-DANCER"):
        data = ("--train=o/log.csv", "--test=o/test.csv")
        dancer("run", *data, *configs, CONFIGS / f"{model}.yaml", "--epochs=1")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--world=clikcs"], "Did you mean 'clicks'"),
        (["--userz=3"], "Did you mean 'users'"),
        (["--density=2"], "density=2"),
        (["--world=paper"], "fitted to a log"),
        (["--world=churn", "--log=x.csv"], "take no data"),
    ],
)
def test_a_bad_request_writes_nothing(dancer, arguments, message):
    assert message in dancer("simulate", *arguments, status=2).stderr
    assert not list(Path().iterdir())
