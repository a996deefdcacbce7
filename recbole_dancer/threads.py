"""Temporary limits on the number of threads that the process's linear algebra uses."""

import functools
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from threadpoolctl import ThreadpoolController

# A fit changes process-wide settings for a while, so concurrent fits take turns under this lock.
PROCESS_LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):
    # A forked child must not inherit a lock that is held by a thread which it does not have.
    os.register_at_fork(after_in_child=PROCESS_LOCK._at_fork_reinit)  # type: ignore[attr-defined]


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Limit BLAS to `count` threads inside the block, and restore the earlier limit afterwards."""
    with PROCESS_LOCK, _thread_pools().limit(limits=count, user_api="blas"):
        yield


@functools.cache
def _thread_pools() -> ThreadpoolController:
    """Return a controller of NumPy's and SciPy's thread pools. Finding them is slow."""
    import scipy.linalg  # noqa: F401  (It loads a second BLAS, which must be found too.)

    return ThreadpoolController()
