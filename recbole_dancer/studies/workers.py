"""Where a study's runs execute: here, in local processes, or on a Dask cluster."""

import logging
import pickle
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from joblib import Parallel, delayed

from recbole_dancer.errors import SettingsError

logger = logging.getLogger(__name__)

Shared = TypeVar("Shared")
Task = TypeVar("Task")
Outcome = TypeVar("Outcome")

_CONNECT_SECONDS = 10
# RecBole seeds global generators, so two runs in one process must not overlap.
_ONE_AT_A_TIME = threading.RLock()


class Workers:
    """Runs tasks in `processes` local processes; with one, in this process."""

    def __init__(self, processes: int = 1) -> None:
        self.processes = processes

    def map(
        self, function: Callable[[Shared, Task], Outcome], shared: Shared, tasks: Sequence[Task]
    ) -> Iterator[tuple[int, Outcome]]:
        """Each task's position and `function(shared, task)`, as they finish."""
        parallel = Parallel(
            self.processes,
            return_as="generator_unordered",
            batch_size=1,
            max_nbytes=None,  # no temporary files
        )
        return parallel(delayed(_numbered)(function, shared, *task) for task in enumerate(tasks))

    def gather(
        self, function: Callable[[Shared, Task], Outcome], shared: Shared, tasks: Sequence[Task]
    ) -> list[Outcome]:
        """The outcomes in the order of the tasks."""
        outcomes = dict(self.map(function, shared, tasks))
        return [outcomes[position] for position in range(len(tasks))]


class ClusterWorkers(Workers):
    """Data goes out and results come back through the scheduler, so no disk is shared."""

    def __init__(self, client: Any) -> None:
        self._client = client

    def map(
        self, function: Callable[[Shared, Task], Outcome], shared: Shared, tasks: Sequence[Task]
    ) -> Iterator[tuple[int, Outcome]]:
        from distributed import as_completed

        # Unlike scattered data, a task's result can be made again if its worker dies.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            packed = self._client.submit(bytes, pickle.dumps((function, shared)))
        futures = [
            self._client.submit(_unpacked, packed, position, pickle.dumps(task), pure=False)
            for position, task in enumerate(tasks)
        ]
        for future in as_completed(futures):
            yield pickle.loads(future.result())


@contextmanager
def open_workers(scheduler: str | None, processes: int) -> Iterator[Workers]:
    if scheduler is None:
        yield Workers(processes)
        return
    try:
        from distributed import Client
    except ImportError:
        raise SettingsError("--scheduler needs Dask. Install this package's dask extra.") from None
    try:
        client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SettingsError(f"No Dask scheduler answers at {scheduler}: {error}") from error
    with client:
        if not client.nthreads():
            logger.warning("The scheduler at %s has no workers yet; waiting for one.", scheduler)
        yield ClusterWorkers(client)


def _numbered(
    function: Callable[..., Outcome], shared: Any, position: int, task: Any
) -> tuple[int, Outcome]:
    with _ONE_AT_A_TIME:
        return position, function(shared, task)


def _unpacked(packed: bytes, position: int, task: bytes) -> bytes:
    with _ONE_AT_A_TIME:
        function, shared = pickle.loads(packed)
        return pickle.dumps((position, function(shared, pickle.loads(task))))
