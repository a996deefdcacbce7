"""Numba kernels whose cache only saves time: they also run where it cannot be read or written."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numba import njit
from numba.core.caching import FunctionCache

# Numba tests a signed index for being negative at each use, which slows an inner loop.
unsigned = np.uint32


class _OptionalCache(FunctionCache):
    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with suppress(OSError):
            return super().load_overload(sig, target_context)
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)


def compiled(**options: Any) -> Callable[[Any], Any]:
    """Return a decorator like `njit(cache=True, nogil=True, **options)`."""

    def decorate(function: Any) -> Any:
        dispatcher: Any = njit(nogil=True, **options)(function)
        with suppress(RuntimeError):  # Numba found no folder that it may write to
            dispatcher._cache = _OptionalCache(function)
        return dispatcher

    return decorate
