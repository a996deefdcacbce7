"""Where a study's runs execute: here, in local processes, or on a Dask cluster."""

import os
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from importlib.metadata import PackageNotFoundError, version
from typing import Any, TypeVar

import cloudpickle
import psutil
from joblib import Parallel, cpu_count, delayed
from joblib.externals.loky import process_executor

from recbole_dancer.errors import SettingsError, needing_extra
from recbole_dancer.garbage_collection import collect_less_often
from recbole_dancer.notices import logger

Shared = TypeVar("Shared")
Task = TypeVar("Task")
Outcome = TypeVar("Outcome")

KILLED = "Its process died, most likely for lack of memory."

_PACKAGE = "recbole-dancer"
_CONNECT_SECONDS = 10
_WATCH_SECONDS = 0.5  # between two checks that a worker's parent is alive
_MAX_LEAK_BYTES = 1 << 30


class Workers:
    """Runs tasks in `processes` local processes; with one, in this process."""

    def __init__(self, processes: int = 1) -> None:
        self.processes = processes

    def map(
        self, function: Callable[[Shared, Task], Outcome], shared: Shared, tasks: Sequence[Task]
    ) -> Iterator[tuple[int, Outcome]]:
        """Yield each task's position with `function(shared, task)`, as the tasks finish."""
        if self.processes == 1 or not tasks:
            return ((position, function(shared, task)) for position, task in enumerate(tasks))
        parallel = Parallel(
            min(self.processes, max(2, cpu_count())),  # each holds a copy of the log
            return_as="generator_unordered",
            batch_size=1,
            initializer=_start_worker,
            initargs=(os.getpid(),),
        )
        packed = cloudpickle.dumps((function, shared))
        calls = (
            delayed(_run_pickled)(packed, position, cloudpickle.dumps(task))
            for position, task in enumerate(tasks)
        )
        return map(cloudpickle.loads, parallel(calls))

    def map_surviving(
        self, function: Callable[[Shared, Task], Outcome], shared: Shared, tasks: Sequence[Task]
    ) -> Iterator[tuple[int, Outcome | None]]:
        """Yield as `map` does, but survive the death of a worker process.

        The remaining tasks then run one by one, and one that kills its process yields None.
        """
        waiting = dict(enumerate(tasks))
        try:
            for position, outcome in self.map(function, shared, tasks):
                del waiting[position]
                yield position, outcome
        except BrokenProcessPool:
            for position, task in waiting.items():
                try:
                    yield position, self.gather(function, shared, [task])[0]
                except BrokenProcessPool:
                    yield position, None

    def gather(
        self, function: Callable[[Shared, Task], Outcome], shared: Shared, tasks: Sequence[Task]
    ) -> list[Outcome]:
        """Run the tasks, and return their outcomes in order."""
        outcomes = dict(self.map(function, shared, tasks))
        return [outcomes[position] for position in range(len(tasks))]


class ClusterWorkers(Workers):
    """Runs tasks on a Dask cluster. All data passes through the scheduler, so no disk is shared."""

    def __init__(self, client: Any, address: str) -> None:
        self._client = client
        self._address = address

    def map(
        self, function: Callable[[Shared, Task], Outcome], shared: Shared, tasks: Sequence[Task]
    ) -> Iterator[tuple[int, Outcome]]:
        """Yield each task's position with `function(shared, task)`, as the cluster finishes it."""
        from distributed import KilledWorker, as_completed

        # Unlike scattered data, a task's result can be made again if its worker dies.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            packed = self._client.submit(bytes, cloudpickle.dumps((function, shared)))
        futures = [
            self._client.submit(_run_pickled, packed, position, cloudpickle.dumps(task), pure=False)
            for position, task in enumerate(tasks)
        ]
        try:
            for future in as_completed(futures, loop=self._client.loop):
                outcome = cloudpickle.loads(future.result())
                future.release()  # The cluster keeps a result until its future is released.
                yield outcome
        except KilledWorker as error:  # one death is retried; this task killed several workers
            raise BrokenProcessPool(str(error)) from error
        except CancelledError as error:
            raise SettingsError(
                f"The Dask scheduler at {self._address} went away. Restart it and run this again."
            ) from error
        finally:
            for future in futures:
                future.release()


@contextmanager
def open_workers(scheduler: str | None, processes: int) -> Iterator[Workers]:
    """Yield the workers of the Dask scheduler at this address, or local ones if it is None."""
    if scheduler is None:
        yield Workers(processes)
        return
    with needing_extra("dask", "--scheduler"):
        from distributed import Client
    try:
        client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SettingsError(
            f"No Dask scheduler answers at {scheduler} ({error}). Give --scheduler the address "
            "that `dask scheduler` printed, as in tcp://HOST:8786."
        ) from error
    with client:
        if not client.nthreads():
            logger.warning("The scheduler at %s has no workers yet; waiting for one.", scheduler)
        _check_versions(client.run(version, _PACKAGE, on_error="return"))
        yield ClusterWorkers(client, scheduler)


def _check_versions(by_worker: dict[str, str | Exception]) -> None:
    """Raise `SettingsError` unless every Dask worker has this release of the package.

    Tasks travel as references to its code. `by_worker` holds each worker's version or its error.
    """
    for worker, found in by_worker.items():
        # Any other error is from a worker that has just died, which Dask copes with.
        if isinstance(found, str | PackageNotFoundError) and found != version(_PACKAGE):
            installed = f"{_PACKAGE} {found}" if isinstance(found, str) else f"no {_PACKAGE}"
            raise SettingsError(
                f"The Dask worker at {worker} has {installed}. Install {version(_PACKAGE)} there."
            )


def _start_worker(main_pid: int) -> None:
    """Set up a local worker process, so that it ends even if the main process is killed."""
    sys.stdout = sys.stderr  # Standard output belongs to the main process.
    parent_pid = os.getppid()
    collect_less_often()
    # Importing torch passes loky's own bound, and it would replace the worker as leaking.
    process_executor._MAX_MEMORY_LEAK_SIZE = _MAX_LEAK_BYTES

    def exit_with_parent() -> None:
        while os.getppid() == parent_pid and psutil.pid_exists(main_pid):
            time.sleep(_WATCH_SECONDS)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()


def _run_pickled(packed: bytes, position: int, task: bytes) -> bytes:
    """Run one pickled task, and return its position and outcome, pickled.

    `packed` holds the function and its shared argument. cloudpickle can carry a user's class too.
    """
    function, shared = cloudpickle.loads(packed)
    return cloudpickle.dumps((position, function(shared, cloudpickle.loads(task))))
