"""RecBole draws from the process's own generators. A run borrows them, and gives them back."""

import os
import random
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from joblib import cpu_count
from torch.backends import cudnn

from recbole_dancer.threads import blas_threads

_FIRST_PROCESS = os.getpid()


@contextmanager
def private_state(config: Any) -> Iterator[None]:
    """Seed the generators and set the flags and threads of a run, and restore them after it."""
    device, threads = config["device"], config["threads"] or cpu_count()
    with blas_threads(threads), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="recbole[.]")  # its uses of old APIs
        give_back, usual = _snapshot(device), torch.get_num_threads()
        try:
            _seed(config["seed"], config["reproducibility"], device)
            # A forked child would wait forever for OpenMP threads that only its parent has.
            torch.set_num_threads(threads if os.getpid() == _FIRST_PROCESS else 1)
            yield
        finally:
            give_back()
            torch.set_num_threads(usual)


def _seed(seed: int, reproducible: bool, device: torch.device) -> None:
    """As RecBole's `init_seed`, but leaving alone any GPU that the run does not use."""
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)
    cudnn.benchmark, cudnn.deterministic = not reproducible, bool(reproducible)


def _snapshot(device: torch.device) -> Callable[[], None]:
    """A function that puts the generators and flags back as they are now."""
    of_python, of_numpy, of_torch = random.getstate(), np.random.get_state(), torch.get_rng_state()
    of_gpu = torch.cuda.get_rng_state(device) if device.type == "cuda" else None
    flags = cudnn.benchmark, cudnn.deterministic

    def restore() -> None:
        random.setstate(of_python)
        np.random.set_state(of_numpy)
        torch.set_rng_state(of_torch)
        if of_gpu is not None:
            torch.cuda.set_rng_state(of_gpu, device)
        cudnn.benchmark, cudnn.deterministic = flags

    return restore
