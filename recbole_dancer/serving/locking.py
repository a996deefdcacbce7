"""A lock that any number of queries share, and that an update holds alone."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class ReadWriteLock:
    """A lock for many readers or one writer. A waiting writer goes before later readers.

    It is not reentrant: a thread that holds it, in either way, must not take it again.
    """

    def __init__(self) -> None:
        self._entrance = threading.Lock()  # A reader passes through it, and a writer keeps it.
        self._reader_left = threading.Condition()
        self._n_readers = 0

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Make a pickled or deep copy start unlocked."""
        return ReadWriteLock, ()

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Hold the lock together with any other readers."""
        with self._entrance, self._reader_left:
            self._n_readers += 1
        try:
            yield
        finally:
            with self._reader_left:
                self._n_readers -= 1
                self._reader_left.notify()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Hold the lock alone, once the present readers have left."""
        with self._entrance:
            with self._reader_left:
                self._reader_left.wait_for(lambda: self._n_readers == 0)
            yield
