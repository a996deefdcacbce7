import os
import shutil
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

from recbole_dancer.data.log import Log
from tests.mariadb import MariaDB, server_program
from tests.planted import make_shop
from tests.postgres import Postgres, programs

# Tests run side by side, one to a core; a run takes its default `threads` from this.
os.environ["LOKY_MAX_CPU_COUNT"] = "1"

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real data. Without it a test skips, except in CI, where it fails."""
    folder = os.environ.get("DANCER_TEST_DATA")
    if folder and Path(folder).is_dir():
        return Path(folder).resolve()
    (pytest.fail if os.environ.get("CI") else pytest.skip)("DANCER_TEST_DATA names no folder")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    """RecBole's own entry points write logs and checkpoints into the current folder."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def ratings():
    return make_ratings()


def make_ratings():
    """3,000 ratings by 60 users of 120 items over eight years, no pair twice."""
    rng = np.random.default_rng(0)
    chance = np.tile(rng.lognormal(0, 0.7, 120), 60)
    user, item = np.divmod(rng.choice(7200, 3000, replace=False, p=chance / chance.sum()), 120)
    birth = rng.uniform(0, 3, 120)
    years = birth[item] + (8 - birth[item]) * rng.random(3000) ** 2
    taste = (rng.normal(0, 0.7, (60, 2))[user] * rng.normal(0, 0.7, (120, 2))[item]).sum(1)
    value = 3.3 + rng.normal(0, 0.5, 120)[item] + taste + rng.normal(0, 0.4, 3000)
    return pd.DataFrame(
        {
            "user": [f"u{u}" for u in user],
            "item": [f"i{i}" for i in item],
            "rating": np.clip(np.round(value), 1, 5),
            "timestamp": (1_400_000_000 + years * 365 * 86400).astype(int),
        }
    )


@pytest.fixture(scope="session")
def ratings_file(ratings, tmp_path_factory):
    path = tmp_path_factory.mktemp("log") / "ratings.csv"
    ratings.to_csv(path, index=False)
    return path


@pytest.fixture
def dancer():
    """Runs the command line in this process."""
    from click.testing import CliRunner

    from recbole_dancer.cli.main import cli

    def invoke(*arguments, status=0):
        result = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke


@pytest.fixture
def atomic(tmp_path):
    """Writes a dataset of atomic files from frames, and returns the settings that find it."""

    def write(inter, **other_files):
        kinds = {"user_id": "token", "item_id": "token", "tags": "token_seq", "kind": "token"}
        folder = tmp_path / "data" / "toy"
        folder.mkdir(parents=True, exist_ok=True)
        for suffix, frame in {"inter": inter, **other_files}.items():
            frame = frame.rename(columns={"user": "user_id", "item": "item_id"})
            frame = frame.rename(columns=lambda name: f"{name}:{kinds.get(name, 'float')}")
            frame.to_csv(folder / f"toy.{suffix}", sep="\t", index=False)
        return {"dataset": "toy", "data_path": str(folder.parent), "show_progress": False}

    return write


@pytest.fixture(scope="module")
def browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium and chromedriver")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in (
        "headless",
        "disable-gpu",
        "disable-background-networking",
        "disable-component-update",
    ):
        options.add_argument(f"--{flag}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


@pytest.fixture(scope="session")
def postgres():
    if not programs():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs PostgreSQL's initdb")
    with tempfile.TemporaryDirectory() as folder:
        (cluster := Postgres(folder)).start()
        yield cluster
        cluster.stop()


@pytest.fixture(scope="session")
def mariadb():
    if not server_program():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs MariaDB's server")
    with tempfile.TemporaryDirectory() as folder:
        server = MariaDB(folder)
        server.start()
        yield server
        server.stop()


@pytest.fixture
def open_page(browser):
    """Opens a report by itself, and checks what must hold of every one."""

    def value(expression):
        return browser.execute_script(f"return {expression}")

    def texts(selector):
        return value(f"[...document.querySelectorAll('{selector}')].map(e => e.textContent)")

    def open_page(path, width):
        screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        browser.get(Path(shutil.copy(path, "alone.html")).resolve().as_uri())
        assert len(texts(".chart .cartesianlayer")) == len(texts(".chart"))
        assert value("document.documentElement.scrollWidth") <= width
        assert value("performance.getEntriesByType('resource').length") == 0
        assert browser.get_log("browser") == []
        assert not texts("main b, main i, main img")
        return SimpleNamespace(texts=texts)

    return open_page


@pytest.fixture(scope="session")
def make_log():
    def make(user, item, time=None):
        ids = [
            np.array([f"{kind}{n}" for n in range(max(codes) + 1)], dtype=object)
            for kind, codes in (("u", user), ("i", item))
        ]
        time = None if time is None else np.asarray(time, float)
        return Log(np.asarray(user, np.int32), np.asarray(item, np.int32), *ids, time=time)

    return make


@pytest.fixture(scope="session")
def steady_log(make_log):
    """Every pair has a fixed chance of a row, at a uniform time in the first 1000 seconds."""

    def make(seed, users=400, items=100, density=0.1):
        rng = np.random.default_rng(seed)
        chance = np.outer(rng.lognormal(0, 0.5, users), rng.lognormal(0, 0.7, items))
        user, item = np.nonzero(rng.random(chance.shape) < density * chance / chance.mean())
        return make_log(user, item, rng.uniform(0, 1000, len(user)))

    return make


@pytest.fixture(scope="session")
def promote(make_log):
    """Gives `items` to a share of the users who lack them, between two times."""

    def add(log, items, start, end, share=0.4):
        rng = np.random.default_rng(1)
        owned = np.zeros((log.n_users, log.n_items), bool)
        owned[log.user, log.item] = True
        user, offer = np.nonzero(~owned[:, items] & (rng.random((log.n_users, len(items))) < share))
        added = user, np.array(items)[offer], rng.uniform(start, end, len(user))
        return make_log(*map(np.append, (log.user, log.item, log.time), added))

    return add


@pytest.fixture(scope="session")
def clicks(ratings):
    return ratings.drop(columns="rating").iloc[:1200]


@pytest.fixture(scope="session")
def shop():
    return make_shop()


@pytest.fixture(scope="session")
def ndcg_by_hand():
    def ndcg(top, past, later, repeats=False):
        """Of each returning user's list."""
        scores = {}
        for user, rows in later[later.user.isin(past.user)].groupby("user"):
            wanted = set(rows["item"]) - set([] if repeats else past["item"][past.user == user])
            if wanted:
                listed = top["item"][top.user == user]
                gained = sum(1 / np.log2(n + 2) for n, item in enumerate(listed) if item in wanted)
                scores[user] = gained / sum(1 / np.log2(n + 2) for n in range(min(10, len(wanted))))
        return scores

    return ndcg


@pytest.fixture
def unreadable_log():
    """A file that fails if it is read, to show that something else was refused first."""
    Path("empty.csv").touch()
    return "empty.csv"
