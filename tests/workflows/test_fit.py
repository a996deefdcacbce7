"""The defaults of `fit`, and the status of `compare`."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import recbole_dancer


def world_of_fans(seed=0, size=70):
    """Return a log of people who rate what they like, with true propensities, and every cell."""
    rng = np.random.default_rng(seed)
    user, item = np.divmod(np.arange(size * size), size)
    value = 3 + rng.normal(0, 0.5, size)[user] + rng.normal(0, 0.5, size)[item]
    rating = np.round(value + rng.normal(0, 0.9, len(user))).clip(1, 5)
    cells = pd.DataFrame({"user": user, "item": item, "rating": rating})
    chance = np.array([0.02, 0.05, 0.1, 0.25, 0.6])[rating.astype(int) - 1]
    return cells.assign(propensity=chance)[rng.random(len(user)) < chance], cells


@pytest.mark.slow
@pytest.mark.parametrize("model", [None, "TMF"])
def test_logged_propensities_are_used(model):
    log, cells = world_of_fans()

    def error(**settings):
        fitted = recbole_dancer.fit(model, log=log, **settings).model
        return np.mean((fitted.predict(cells).prediction - cells.rating) ** 2)

    assert error() < 0.75 * error(debias="naive")
    assert error() < 1.02 * error(debias="dancer", weight_power=1)


def test_weights_that_only_add_noise_are_tempered_and_a_refresh_keeps_the_choice():
    _, cells = world_of_fans()
    rng = np.random.default_rng(0)
    chance = rng.choice([0.02, 0.9], len(cells))
    log = cells.assign(propensity=chance)[rng.random(len(cells)) < chance]
    first = recbole_dancer.fit("MF", log=log, out="o").summary["settings"]
    assert first["weight_power"] in (0, 0.5)
    assert recbole_dancer.fit(like="o", log=log).summary["settings"] == first


def test_a_named_model_that_fails_sets_the_status(dancer, ratings_file):
    Path("broken.py").write_text(
        "from recbole.model.general_recommender import BPR\n"
        "class Broken(BPR):\n    def calculate_loss(self, batch):\n        raise KeyError('x')\n"
    )
    arguments = ("compare", "--log", ratings_file, "--windows=1", "--out=o", "--models", "Pop")
    assert "Broken (naive) failed" in dancer(*arguments, "broken.py:Broken", status=1).stderr
    assert json.loads(Path("o/result.json").read_bytes())["winner"]["name"] == "Pop (naive)"
    assert recbole_dancer.load("o").name == "Pop"


FULL_DISK = """
from numba.core.caching import IndexDataCacheFile
def save(*_): raise OSError(28, "No space left on device")
IndexDataCacheFile.save = save
"""


@pytest.mark.slow
@pytest.mark.parametrize("is_full", [False, True], ids=["nowhere to write", "a full disk"])
def test_fit_runs_without_numbas_cache(ratings_file, is_full):
    source = Path(recbole_dancer.__file__).parent
    copy = Path(shutil.copytree(source, source.name, ignore=shutil.ignore_patterns("__pycache__")))
    environment = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"}
    if not is_full:  # a file in a folder's place stops even root
        for package in copy.rglob("__init__.py"):
            package.with_name("__pycache__").touch()
        environment |= {"HOME": os.devnull, "XDG_CACHE_HOME": os.devnull}
    program = "from recbole_dancer.cli.main import main; main()"
    if is_full:
        program = FULL_DISK + program
    arguments = ["fit", "--model=ExposureMF", "--epochs=1", f"--log={ratings_file}", "--out=o"]
    subprocess.run([sys.executable, "-c", program, *arguments], check=True, env=environment)
    assert not list(copy.rglob("*.nbi")) and len(recbole_dancer.load("o").recommend("u1")) == 10
