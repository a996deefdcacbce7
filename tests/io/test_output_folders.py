"""What a command writes and prints, and what it leaves alone."""

import csv
import io
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest

import recbole_dancer

COMMAND = [sys.executable, "-m", "recbole_dancer"]
RUN = ("run", "--model=Avg", "--out=p", "--overwrite")
SLOW = """
import os, pathlib, time
from recbole.model.general_recommender import BPR

class Slow(BPR):
    def calculate_loss(self, interaction):
        pathlib.Path("started").touch()
        time.sleep(600 * pathlib.Path("stall").exists())
        return super().calculate_loss(interaction)
"""


def files_in(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def write(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text('{"mine": 1}')
    return files_in("p")


@pytest.mark.parametrize(
    ("arguments", "users_files"),
    [
        (RUN, ["p/model/my_net.py", "p/config.yaml", "p/.lock"]),
        (RUN, ["p/predictions.csv"]),
        (RUN, ["p/result.json"]),
        (RUN, ["p/model"]),
        (("import", "--out=p", "--overwrite"), ["p/p.inter"]),
    ],
)
def test_a_users_file_is_never_replaced(dancer, ratings_file, arguments, users_files):
    before = write(*users_files)
    assert "only an earlier result" in dancer(*arguments, "--log", ratings_file, status=2).stderr
    assert files_in("p") == before


def test_a_users_file_inside_or_beside_our_result_is_never_replaced(dancer, ratings_file):
    dancer(*RUN, "--log", ratings_file)
    before = write("p/model/notes.txt")
    dancer(*RUN, "--log", ratings_file, status=2)
    assert files_in("p") == before

    Path("p").rename("old")
    small = ("simulate", "--world=clicks", "--users=20", "--items=20", "--out=p", "--overwrite")
    dancer(*small)
    before = write("p/sample.csv")  # a world of clicks has none
    dancer(*small, status=2)
    assert files_in("p") == before


def test_a_users_hidden_files_are_left_alone(dancer, ratings_file):
    before = write("p/.lock", "p/.partial-mine/a.txt", "p/.finished/a.json")
    for _ in range(2):
        dancer(*RUN, "--log", ratings_file, "--tune")
    assert before.items() <= files_in("p").items()


@pytest.mark.slow
@pytest.mark.parametrize("moves", range(9))
@pytest.mark.parametrize("is_killed", [True, False])
def test_a_stop_while_moving_in_loses_no_result(ratings, moves, is_killed):
    recbole_dancer.run("Avg", log=ratings, out="p")
    later = recbole_dancer.run("T-Avg", log=ratings)
    child = os.fork()
    if child == 0:
        from recbole_dancer.workflows.saving import compute_and_save

        # A test run that is started in the background inherits SIG_IGN.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        rename = Path.rename
        allowed_renames = iter(range(moves + 1))  # The first one saves the model.

        def rename_or_stop(*paths):
            if next(allowed_renames, None) is None:
                Path.rename = rename
                if is_killed:
                    os._exit(9)
                signal.raise_signal(signal.SIGINT)
            return rename(*paths)

        Path.rename = rename_or_stop
        try:
            compute_and_save(type(later), lambda _: later, out="p", overwrite=True)
        except KeyboardInterrupt:
            os._exit(2)
        os._exit(0)
    assert os.waitpid(child, 0)[1]
    with pytest.raises(recbole_dancer.DancerError, match="already holds"):
        recbole_dancer.run("Avg", log=ratings, out="p")
    name = "Avg" if moves <= 4 else "T-Avg"  # four entries move out, and then the mark
    assert recbole_dancer.load("p").name == name
    assert f'"{name}"' in Path("p/result.json").read_text()
    assert len(list(Path("p").iterdir())) == 4


@pytest.mark.slow
def test_a_killed_comparison_leaves_no_process_and_resumes(ratings_file):
    Path("slow.py").write_text(SLOW)
    Path("stall").touch()
    command = [*COMMAND, "compare", f"--log={ratings_file}", "--models", "Pop", "slow.py:Slow"]
    command += ["--threads=2", "--epochs=1", "--windows=1", "--search_space={}", "--out=p"]
    process = subprocess.Popen(command)
    while not (Path("started").exists() and list(Path().glob("p/.finished/*.json"))):
        assert process.poll() is None
        time.sleep(0.1)
    children = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    process.wait()
    _, left = psutil.wait_procs(children, 5)
    alive = [child for child in left if child.status() != psutil.STATUS_ZOMBIE]
    for child in alive:
        child.kill()
    assert children
    assert not alive
    Path("stall").unlink()
    resumed = subprocess.run(command, check=True, capture_output=True, text=True)
    assert "done before" in resumed.stderr
    assert recbole_dancer.load("p", model=None if "Pop" in winner() else "slow.py:Slow")


def winner():
    return pd.read_json("p/model/model.json", typ="series")["model"]


ODD_IDS = ["+1+1", "-A1", "-2+3", "@me", "a\r=1+1", "=x\r", "-7", "-0.5", "'=2", "plain"]


def test_ids_stay_text_in_a_spreadsheet_and_are_read_back(dancer):
    ids = [text.strip() for text in ODD_IDS]
    log = pd.DataFrame([(u, i, 1 + (len(u) + len(i)) % 5) for u in ids for i in ids])
    log.columns = ["user", "item", "rating"]
    result = recbole_dancer.run("MF", log=log, out="p", eval_args={"split": {"RS": [5, 1, 4]}})
    with Path("p/predictions.csv").open(newline="") as file:
        written = {row["user"] for row in csv.DictReader(file)}
    assert written == {
        "'+1+1",
        "'-A1",
        "'-2+3",
        "'@me",
        "a\r=1+1",
        "'=x",
        "-7",
        "-0.5",
        "'=2",
        "plain",
    }

    again = pd.read_csv(io.StringIO(dancer("predict", "p", "p/predictions.csv").stdout))
    assert again.prediction.tolist() == pytest.approx(result.predictions.prediction, abs=1e-5)
    judged = recbole_dancer.evaluate(
        predictions="p/predictions.csv", log=log, config_files=["p/config.yaml"]
    )
    assert judged.summary["models"][0]["test"]["mse"] == result.test["mse"]


@pytest.mark.slow
def test_stdout_is_utf_8_csv_whatever_the_model_and_the_console(ratings):
    small = {"epochs": 1, "MAX_ITEM_LIST_LENGTH": 6, "hidden_size": 8, "inner_size": 8}
    recbole_dancer.run("FEARec", log=ratings[:600], out="p", **small)
    pd.DataFrame({"item": ratings["item"].unique(), "title": "千と千尋"}).to_csv("titles.csv")
    done = subprocess.run(
        [*COMMAND, "recommend", "p", "--user=u1", "--items=titles.csv"],
        env={**os.environ, "PYTHONIOENCODING": "cp1252"},
        capture_output=True,
        check=True,
    )
    assert pd.read_csv(io.BytesIO(done.stdout)).title.tolist() == ["千と千尋"] * 10


def test_a_commands_help_is_on_stdout(dancer):
    assert "Usage:" in dancer("run", "--help").stdout
