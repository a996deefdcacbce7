import errno
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import recbole_dancer

# Pauses with its model staged, as a run does just before it writes its other files.
HALFWAY = """
import sys, time, click
from recbole_dancer.cli.main import cli, main
from recbole_dancer.io.output.folders import output_folder
from recbole_dancer.io.output.folders import OutputFiles

@cli.command()
def halfway():
    with output_folder("out", OutputFiles("halfway", ["model"])) as staging:
        (staging / "model").mkdir()
        print("staged", flush=True)
        time.sleep(60)

main(["halfway"])
"""


@contextmanager
def halfway_run():
    def restore_ctrl_c():
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a background job inherits SIG_IGN

    command = [sys.executable, "-c", HALFWAY]
    with subprocess.Popen(command, stdout=subprocess.PIPE, preexec_fn=restore_ctrl_c) as process:
        assert process.stdout.readline() == b"staged\n"
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_nothing(signal_number):
    with halfway_run() as process:
        process.send_signal(signal_number)
        assert process.wait() == 130
    assert not Path("out").exists()


def test_a_second_run_is_refused_until_the_first_is_killed(dancer, ratings_file):
    arguments = "run", "--log", ratings_file, "--out", "out"
    with halfway_run():
        assert "Another run" in dancer(*arguments, status=2).stderr
    assert not list(Path("out").glob("[!.]*"))
    dancer(*arguments)
    assert not list(Path("out").glob(".*"))


def test_an_earlier_result_is_replaced_only_when_asked_and_only_whole(
    dancer, ratings_file, monkeypatch
):
    def contents():
        return {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}

    def full_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    arguments = "run", "--log", ratings_file, "--out", "out"
    dancer(*arguments)
    Path("out/notes.txt").write_text("mine")
    before = contents()
    assert "--overwrite" in dancer(*arguments, status=2).stderr
    with monkeypatch.context() as patched:
        patched.setattr("os.fsync", full_disk)
        assert "No space" in dancer(*arguments, "--overwrite", "--seed=1", status=2).stderr
    assert contents() == before
    dancer(*arguments, "--overwrite", "--seed=1")
    assert contents().keys() == before.keys()
    assert contents() != before


def test_runs_started_in_the_same_second_get_separate_folders(dancer, ratings_file, monkeypatch):
    monkeypatch.setattr("time.strftime", lambda *_: "now")
    dancer("run", "--log", ratings_file)
    dancer("run", "--log", ratings_file)
    assert len(list(Path("runs").glob("*/result.json"))) == 2


def test_a_model_is_not_nested_in_a_model(ratings):
    recbole_dancer.fit("Avg", log=ratings, out="live")
    with pytest.raises(recbole_dancer.DancerError, match="live/model is a model"):
        recbole_dancer.fit(like="live/model", log=ratings, out="live/model", overwrite=True)
    assert {path.name for path in Path("live/model").iterdir()} == {"arrays.npz", "model.json"}
