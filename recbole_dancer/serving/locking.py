"""A lock that any number of queries share, and that an update holds alone."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class SharedLock:
    """A waiting writer goes before later readers. Neither side may take it twice."""

    def __init__(self) -> None:
        self._turn, self._idle, self._readers = threading.Lock(), threading.Condition(), 0

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return SharedLock, ()  # a copy starts unlocked

    @contextmanager
    def reading(self) -> Iterator[None]:
        with self._turn, self._idle:
            self._readers += 1
        try:
            yield
        finally:
            with self._idle:
                self._readers -= 1
                self._idle.notify()

    @contextmanager
    def writing(self) -> Iterator[None]:
        with self._turn:
            with self._idle:
                self._idle.wait_for(lambda: not self._readers)
            yield
