"""RecBole draws from the process's own generators. A run borrows them, and gives them back."""

import functools
import os
import random
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch.backends import cudnn

PROCESS_LOCK = threading.RLock()  # so runs in several threads take turns
_FIRST_PROCESS = os.getpid()

if hasattr(os, "register_at_fork"):  # a child must not inherit the lock from a thread that it lacks
    os.register_at_fork(after_in_child=PROCESS_LOCK._at_fork_reinit)  # type: ignore[attr-defined]


class PrivateState:
    """One run's generators, cuDNN flags and thread limit. They hold only within `active`."""

    def __init__(
        self,
        seed: int,
        reproducible: bool,
        device: torch.device,
        threads: int,
        in_torch: bool = True,
    ) -> None:
        """Unless the work is `in_torch`, its threads would only spin in the way of NumPy's."""
        self._device, self._threads, self._in_torch = device, threads, in_torch
        self._resume: Callable[[], None] = functools.partial(_seed, seed, reproducible, device)

    @contextmanager
    def active(self) -> Iterator[None]:
        with PROCESS_LOCK, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="recbole[.]")  # its uses of old APIs
            give_back, threads = _snapshot(self._device), torch.get_num_threads()
            try:
                self._resume()
                # A forked child would wait forever for OpenMP threads that only its parent has.
                is_parallel = self._in_torch and os.getpid() == _FIRST_PROCESS
                torch.set_num_threads(self._threads if is_parallel else 1)
                with _thread_pools().limit(limits=self._threads, user_api="blas"):
                    yield
            finally:
                self._resume = _snapshot(self._device)
                give_back()
                torch.set_num_threads(threads)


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


@functools.cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
