"""A call leaves the caller's process as it found it, and reads nothing that it was not given."""

import os
import pickle
import random
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import recbole_dancer
from recbole_dancer.experiments.request import describe_model
from recbole_dancer.plugin.configuration import RunConfig
from recbole_dancer.settings import UserSettings
from recbole_dancer.training.resolving import LogTraits, resolve

LIBRARY_FUNCTIONS = torch.load, pd.read_csv, pd.Series.agg


def library_functions():
    return torch.load, pd.read_csv, pd.Series.agg


def process_state():
    generators = random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]
    flags = torch.backends.cudnn.benchmark, torch.backends.cudnn.deterministic
    torch_state = torch.get_rng_state().tolist(), torch.get_num_threads(), torch.is_grad_enabled()
    return generators, flags, torch_state, dict(os.environ), sorted(Path().iterdir())


@pytest.mark.parametrize("model", ["TMF", "BPR", "Random"])
def test_training_and_serving_leave_seeds_flags_and_environment(model, ratings, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", False)
    Path("o").mkdir()
    recbole_dancer.run("BPR", log=ratings[:200], epochs=1)  # torch sets a variable as it imports
    before = process_state()
    recbole_dancer.run(model, log=ratings, epochs=1, threads=2, out="o")
    recbole_dancer.load("o").recommend("u1")
    with pytest.raises(recbole_dancer.DancerError, match="diverged"):
        recbole_dancer.run("TMF", log=ratings, solver="adam", learner="sgd", learning_rate=1e9)
    assert process_state() == before


def test_runs_in_threads_give_the_results_and_warnings_of_serial_runs(ratings, atomic):
    tags = pd.DataFrame({"item": ratings.item.unique(), "tags": "a b"})
    files = {**atomic(ratings, item=tags), "load_col": None}
    jobs = [
        ("BPR", {**files, "seed": 1, "eval_args": {"mode": "uni5"}}),
        ("NeuMF", {**files, "seed": 2, "weight_power": 1}),
        ("TMF", {"log": ratings, "solver": "adam"}),
    ]

    def outcome(job):
        model, settings = job
        result = recbole_dancer.run(model, epochs=3, **settings)
        return result.test, result.summary["warnings"]

    with ThreadPoolExecutor(3) as pool:
        running = [pool.submit(outcome, job) for job in jobs]
        while not all(job.done() for job in running):
            assert library_functions() == LIBRARY_FUNCTIONS
            time.sleep(0.001)
    assert [job.result() for job in running] == list(map(outcome, jobs))
    assert [len(job.result()[1]) for job in running] == [1, 2, 0]  # rankers note the ratings


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_cached_loaders_and_datasets_are_never_read(ratings):
    expected = recbole_dancer.run("Pop", log=ratings).test
    for folder in (Path("saved"), Path()):
        folder.mkdir(exist_ok=True)
        for name in ("log-for-Pop-dataloader.pth", "log-Dataset.pth"):
            (folder / name).write_bytes(pickle.dumps(Trap()))
    assert recbole_dancer.run("Pop", log=ratings).test == expected
    assert not Path("unpickled").exists()


def test_gpu_id_counts_among_the_visible_devices(monkeypatch):
    recbole_dancer.register()
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    bpr = describe_model("BPR")
    settings = [{}, {"gpu_id": 1}, {"gpu_id": ""}, {"use_gpu": False}]
    devices = [
        str(RunConfig(bpr, resolve(bpr, UserSettings.parse(config), LogTraits()))["device"])
        for config in settings
    ]
    assert devices == ["cuda:0", "cuda:1", "cpu", "cpu"]
