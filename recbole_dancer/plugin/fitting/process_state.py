"""RecBole draws from the process's global generators. A run borrows them, and gives them back."""

import os
import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from joblib import cpu_count
from recbole.config import Config
from torch.backends import cudnn

from recbole_dancer.threads import blas_threads

_IMPORTING_PROCESS = os.getpid()


@contextmanager
def isolated_run_state(config: Config) -> Iterator[None]:
    """Set the seeds, torch's flags and the thread counts of a run, and restore them after it."""
    device = config["device"]
    n_threads = config["threads"] or cpu_count()
    # A forked child would wait for ever for OpenMP threads that only its parent has.
    is_forked = os.getpid() != _IMPORTING_PROCESS
    with blas_threads(n_threads), warnings.catch_warnings(), _restore_global_state(device):
        warnings.filterwarnings("ignore", module="recbole[.]")  # RecBole uses deprecated APIs.
        _seed_generators(config["seed"], device)
        cudnn.benchmark = not config["reproducibility"]
        cudnn.deterministic = bool(config["reproducibility"])
        torch.set_num_threads(1 if is_forked else n_threads)
        yield


def _seed_generators(seed: int, device: torch.device) -> None:
    """Seed as RecBole's `init_seed` does, but leave alone any GPU that the run does not use."""
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)


@contextmanager
def _restore_global_state(device: torch.device) -> Iterator[None]:
    """On exit, put the global generators, cuDNN's flags and torch's threads back as they were."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    torch_state = torch.get_rng_state()
    gpu_state = torch.cuda.get_rng_state(device) if device.type == "cuda" else None
    was_benchmarking = cudnn.benchmark
    was_deterministic = cudnn.deterministic
    n_threads = torch.get_num_threads()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        torch.set_rng_state(torch_state)
        if gpu_state is not None:
            torch.cuda.set_rng_state(gpu_state, device)
        cudnn.benchmark = was_benchmarking
        cudnn.deterministic = was_deterministic
        torch.set_num_threads(n_threads)
