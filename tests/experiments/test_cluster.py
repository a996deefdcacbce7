"""`--scheduler` against a real Dask scheduler and two worker processes, all on loopback."""

import json
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest

import recbole_dancer
from recbole_dancer.errors import SettingsError
from recbole_dancer.experiments.tuning import workers
from tests.planted import make_shop

distributed = pytest.importorskip("distributed")

QUICK = ("--epochs=2", "--embedding_size=4", "--threads=1")
ONE_KEY_TO_TUNE = ("--reg_weight=5", "--weight_power=0.5")
STUDIES = {
    "run": ("--tune", *ONE_KEY_TO_TUNE),
    "compare": (*ONE_KEY_TO_TUNE, "--models", "TMF:naive", "TMF:dancer", "T-Avg", "Avg"),
    "reproduce": ("--table=2", "--seeds=2", "--trials=1"),
}
PATIENCE = 120  # seconds; only a broken test waits this long


@dataclass(frozen=True)
class Cluster:
    address: str
    client: distributed.Client
    scheduler: subprocess.Popen
    workers: dict[str, subprocess.Popen]  # by name

    def busy_worker(self):
        """Return the name of a worker that is inside a run, if there is one."""
        addresses = [address for address, stack in self.client.call_stack().items() if stack]
        known = self.client.scheduler_info()["workers"]
        return next((known[address]["name"] for address in addresses), None)

    def kill_a_busy_worker(self):
        deadline = time.monotonic() + PATIENCE
        while not (name := self.busy_worker()):
            assert time.monotonic() < deadline
        self.workers[name].kill()


@contextmanager
def dask_process(folder, role, *arguments):
    folder.mkdir()
    command = [sys.executable, "-m", f"distributed.cli.dask_{role}", *map(str, arguments)]
    command += ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    environment = {**os.environ, "DASK_TEMPORARY_DIRECTORY": str(folder)}
    with subprocess.Popen(command, cwd=folder, env=environment) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def started_cluster(folder, names):
    with ExitStack() as stack:
        scheduler_file = folder / "scheduler.json"
        scheduler = stack.enter_context(
            dask_process(
                folder / "scheduler", "scheduler", "--port=0", f"--scheduler-file={scheduler_file}"
            )
        )
        options = (
            f"--scheduler-file={scheduler_file}",
            "--nthreads=1",
            "--no-nanny",
            "--memory-limit=0",
        )
        processes = {
            name: stack.enter_context(
                dask_process(folder / name, "worker", "--name", name, *options)
            )
            for name in names
        }
        client = distributed.Client(
            scheduler_file=scheduler_file, timeout=PATIENCE, set_as_default=False
        )
        stack.enter_context(client)
        if names:
            client.wait_for_workers(len(names), PATIENCE)
        yield Cluster(client.scheduler.address, client, scheduler, processes)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with started_cluster(tmp_path_factory.mktemp("cluster"), ["first", "second"]) as running:
        yield running


@pytest.fixture
def study(dancer, ratings):
    """Return a function that runs a verb on a relative path, which workers cannot resolve."""
    ratings.to_csv("ratings.csv", index=False)

    def run(verb, out, *more):
        dancer(verb, "--log=ratings.csv", f"--out={out}", *QUICK, *STUDIES[verb], *more)
        result = json.loads(Path(out, "result.json").read_bytes(), object_hook=without_timings)
        return result, {path.name: path.read_text() for path in Path(out).glob("*.csv")}

    return run


def without_timings(fields):
    return {name: value for name, value in fields.items() if name != "seconds"}


@pytest.mark.slow
@pytest.mark.parametrize("verb", STUDIES)
def test_a_cluster_gives_the_results_of_a_local_run(cluster, study, verb):
    with distributed.get_task_stream(cluster.client) as stream:
        remote = study(verb, "remote", f"--scheduler={cluster.address}")
    assert len(stream.data) > 3
    assert remote == study(verb, "local")


@pytest.mark.slow
def test_a_cluster_gives_the_replay_of_a_local_run(cluster, dancer):
    make_shop(rows=1500).to_csv("log.csv", index=False)

    def replayed(out, *more):
        models = "--models", "DancerRank", "SequentialRules:naive"
        dancer("compare", "--log=log.csv", "--replay=true", f"--out={out}", *more, *models)
        return json.loads(Path(out, "result.json").read_bytes(), object_hook=without_timings)

    with distributed.get_task_stream(cluster.client) as stream:
        remote = replayed("remote", f"--scheduler={cluster.address}")
    assert len(stream.data) > 3 and "replay" in remote
    assert remote == replayed("local")


def test_a_worker_with_another_release_is_named():
    with pytest.raises(SettingsError, match=r"worker at tcp://b has recbole-dancer 0\.0\.0"):
        workers._check_versions({"tcp://a": workers.version("recbole-dancer"), "tcp://b": "0.0.0"})


@pytest.mark.slow
def test_a_worker_killed_inside_a_run_changes_nothing(cluster, study):
    """It comes after the other users of `cluster`, which it leaves one worker short."""

    with ThreadPoolExecutor(1) as pool:
        killing = pool.submit(cluster.kill_a_busy_worker)
        remote = study("compare", "remote", f"--scheduler={cluster.address}")
        assert killing.done() and killing.exception() is None
    assert len(cluster.client.nthreads()) == 1
    assert remote == study("compare", "local")


@pytest.mark.slow
def test_sharded_lists_are_whole_when_a_worker_is_killed(tmp_path, dancer):
    model = recbole_dancer.fit("DancerRank", log=make_shop(), replay_queries=0, out="model").model
    Path("sold-out.txt").write_text("i3\ni7\n")
    command = "recommend", "model", "--all", "-k", 5, "--exclude", "sold-out.txt", "--explain"
    with started_cluster(tmp_path, ["first", "second"]) as cluster, ThreadPoolExecutor(1) as pool:
        killing = pool.submit(cluster.kill_a_busy_worker)
        dancer(*command, "--scheduler", cluster.address, "--out", "lists")
        assert killing.done() and killing.exception() is None
        assert len(cluster.client.nthreads()) == 1
        assert (
            "exists already"
            in dancer(*command, "--scheduler", cluster.address, "--out", "lists", status=2).output
        )
    assert len([*Path("lists").iterdir()]) == 8
    found = pd.read_parquet("lists")
    expected = model.recommend(k=5, exclude=["i3", "i7"])
    assert (
        found[["user", "item"]].to_numpy().tolist()
        == expected[["user", "item"]].to_numpy().tolist()
    )


def test_a_scheduler_that_dies_is_reported(tmp_path):
    with started_cluster(tmp_path, []) as idle, workers.open_workers(idle.address, 1) as remote:
        outcomes = remote.map(pow, 2, [1, 2])
        with ThreadPoolExecutor(1) as pool:
            waiting = pool.submit(list, outcomes)
            while not waiting.done() and len(idle.client.who_has()) < 3:
                time.sleep(0.05)
            idle.scheduler.kill()
            with pytest.raises(SettingsError, match="went away"):
                waiting.result(PATIENCE)


def test_an_address_where_nothing_listens_is_refused(dancer, ratings_file, monkeypatch):
    monkeypatch.setattr(workers, "_CONNECT_SECONDS", 0.5)
    with socket.socket() as held:  # bound, so that no one else has the port, but not listening
        held.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{held.getsockname()[1]}"
        result = dancer("compare", f"--log={ratings_file}", f"--scheduler={address}", status=2)
    assert f"No Dask scheduler answers at {address}" in result.stderr


def test_the_cluster_frees_each_result_that_has_been_taken(cluster):
    def held_results():
        return sum(size > 100_000 for size in cluster.client.nbytes(summary=False).values())

    with workers.open_workers(cluster.address, 1) as pool:
        outcomes = pool.map(lambda size, _task: bytes(size), 200_000, range(6))
        # The last is left untaken, so that the map is still in progress.
        positions = {next(outcomes)[0] for _ in range(5)}
        deadline = time.monotonic() + 20
        while held_results() > 1 and time.monotonic() < deadline:
            time.sleep(0.05)
        assert len(positions) == 5
        assert held_results() <= 1
