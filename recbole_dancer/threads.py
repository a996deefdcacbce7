"""The threads of the process's linear algebra, which a fit borrows."""

import functools
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from threadpoolctl import ThreadpoolController

PROCESS_LOCK = threading.RLock()  # fits borrow the process's settings, and so take turns
if hasattr(os, "register_at_fork"):  # a child must not inherit the lock from a thread that it lacks
    os.register_at_fork(after_in_child=PROCESS_LOCK._at_fork_reinit)  # type: ignore[attr-defined]


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Hold the process's linear algebra to so many threads, and then restore its own number."""
    with PROCESS_LOCK, _thread_pools().limit(limits=count, user_api="blas"):
        yield


@functools.cache
def _thread_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (it loads a BLAS of its own, which must be found too)

    return ThreadpoolController()
