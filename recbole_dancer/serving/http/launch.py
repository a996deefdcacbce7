"""Starting the server's processes, after checking the token, the model and the store."""

import json
import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import uvicorn
from fastapi import FastAPI
from threadpoolctl import threadpool_limits
from uvicorn.config import LOGGING_CONFIG

from recbole_dancer.advice import inherit_caller, is_command_line
from recbole_dancer.errors import SettingsError
from recbole_dancer.io.store.database import Store, StoreDown
from recbole_dancer.io.store.records import CHALLENGER, CHAMPION
from recbole_dancer.notices import logger
from recbole_dancer.serving.http.access_log import ACCESS_LOGGER
from recbole_dancer.serving.http.app import make_app
from recbole_dancer.serving.http.arms import named_folder, user_class_by_arm
from recbole_dancer.serving.http.assignment import DEFAULT_SHARE
from recbole_dancer.serving.http.challenger import check_challenger
from recbole_dancer.serving.http.counters import SHARED_FOLDER_VARIABLE
from recbole_dancer.serving.http.guard import TOKEN_VARIABLE, is_loopback
from recbole_dancer.serving.http.retention import Retention
from recbole_dancer.serving.http.worker import Worker
from recbole_dancer.serving.loading import load_model

# A worker is a new process, which reads its arguments from this environment variable.
_WORKER_VARIABLE = "RECBOLE_DANCER_WORKER"
_MIN_TOKEN_LENGTH = 16
_WORKER_HEALTH_CHECK_SECONDS = 60


class _WorkerArguments(NamedTuple):
    folders: dict[str, str]  # by arm
    share: float
    store_address: str
    user_class: str | None
    token: str
    keep: str | None
    is_command_line: bool
    metrics_folder: str | None = None  # Only several workers need one.


def launch(
    folder: Path,
    *,
    challenger: Path | None,
    share: float | None,
    host: str,
    port: int,
    store: str | Path | None,
    workers: int,
    user_class: str | None,
    keep: str | None,
) -> None:
    """Serve the model in this folder until the process is stopped. See `api.serve`."""
    token = _read_token(host)
    share = _checked_share(share, has_challenger=challenger is not None)
    folders = {CHAMPION: _absolute(folder)}
    if challenger is not None:
        folders[CHALLENGER] = _absolute(challenger)
    store_address = str(store or f"{named_folder(folders[CHAMPION])}.store.db")

    # A mistake is reported here, once, and not by every worker.
    Retention.from_option(keep)
    database = Store(store_address)
    _check_models_and_store(folders, user_class, database)
    logger.info("Events are stored in %s. The routes are described at /docs.", database.name)
    logger.info(
        "Loading the model. The server is ready when /health answers. Its very first start also "
        "compiles code, which can take a minute."
    )
    if challenger is not None:
        logger.info("The challenger in %s gets %g%% of the users.", challenger, 100 * share)

    paths = {arm: str(path) for arm, path in folders.items()}
    arguments = _WorkerArguments(
        paths, share, store_address, user_class, token, keep, is_command_line()
    )
    with ExitStack() as running:
        if workers > 1:
            metrics_folder = running.enter_context(TemporaryDirectory(prefix="dancer-metrics-"))
            running.enter_context(_environment_variable(SHARED_FOLDER_VARIABLE, metrics_folder))
            arguments = arguments._replace(metrics_folder=metrics_folder)
            running.callback(_compact_after_workers, database)
        running.enter_context(_environment_variable(_WORKER_VARIABLE, json.dumps(arguments)))
        uvicorn.run(
            f"{__name__}:worker_app",
            factory=True,
            host=host,
            port=port,
            workers=workers,
            log_config=_logging_config(),
            access_log=False,  # Its lines would hold users' ids.
            proxy_headers=False,  # Nothing here reads a client's address.
            timeout_worker_healthcheck=_WORKER_HEALTH_CHECK_SECONDS,
        )


def worker_app() -> FastAPI:
    """Build one worker's application, from the arguments that `launch` left in the environment."""
    arguments = _WorkerArguments(*json.loads(os.environ[_WORKER_VARIABLE]))
    inherit_caller(arguments.is_command_line)
    is_one_of_several = arguments.metrics_folder is not None
    if is_one_of_several:
        threading.Thread(target=_stop_when_parent_ends, daemon=True).start()
    threadpool_limits(1)  # For one list, the threads of BLAS would only spin in each other's way.
    worker = Worker(
        {arm: Path(folder) for arm, folder in arguments.folders.items()},
        Store(arguments.store_address),
        arguments.user_class,
        Retention.from_option(arguments.keep),
        arguments.share,
        arguments.metrics_folder,
    )
    return make_app(worker, arguments.token)


def _stop_when_parent_ends() -> None:
    """Wait for the parent process to end, and then stop this worker cleanly.

    A parent that is killed cannot stop its workers, which would keep the port from its successor.
    """
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    signal.raise_signal(signal.SIGTERM)


def _compact_after_workers(store: Store) -> None:
    """Compact the store, since workers that stop together may each find its file still in use."""
    with suppress(StoreDown), closing(store):
        store.compact()


@contextmanager
def _environment_variable(name: str, value: str) -> Iterator[None]:
    """Set a variable for the processes that start within this block."""
    previous = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if previous is None:
            del os.environ[name]
        else:
            os.environ[name] = previous


def _absolute(folder: Path) -> Path:
    """Return an absolute path that keeps its links, as one may point at a new model every night."""
    return Path(os.path.abspath(folder.expanduser()))  # noqa: PTH100


def _checked_share(share: float | None, has_challenger: bool) -> float:
    """Return the share of users who get the challenger, or raise SettingsError."""
    if share is None:
        return DEFAULT_SHARE
    if not has_challenger:
        raise SettingsError("--share needs --challenger, with the folder of the second model.")
    if not 0 < share < 1:
        raise SettingsError(f"--share is {share:g}. It must be above 0 and below 1, such as 0.1.")
    return share


def _check_models_and_store(folders: dict[str, Path], user_class: str | None, store: Store) -> None:
    """Load each model once, prepare the store, and check that a challenger can stand in."""
    classes = user_class_by_arm(folders, user_class)
    models = {arm: load_model(folder, classes[arm]) for arm, folder in folders.items()}
    _prepare_if_reachable(store)
    if CHALLENGER in models:
        check_challenger(models[CHAMPION], models[CHALLENGER], store)


def _prepare_if_reachable(store: Store) -> None:
    """Create or migrate the store. Only warn if PostgreSQL is down, as it may come up later."""
    try:
        with closing(store):
            store.prepare()
    except StoreDown as error:
        if store.sqlite_file:  # Waiting would not mend a wrong path.
            raise SettingsError(f"{store.name} cannot be the store: {error}.") from None
        logger.warning("The store cannot be reached yet: %s", error)


def _read_token(host: str) -> str:
    """Return the token in the environment. It may be empty only for a server on loopback."""
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    can_do_without = not token and is_loopback(host)
    if len(token) < _MIN_TOKEN_LENGTH and not can_do_without:
        problem = "The token is too short" if token else f"Listening on {host} needs a token"
        raise SettingsError(
            f"{problem}. Set {TOKEN_VARIABLE} to a secret of {_MIN_TOKEN_LENGTH} characters or "
            "more. Clients send it as Authorization: Bearer."
        )
    return token


def _logging_config() -> dict[str, Any]:
    """Return Uvicorn's logging configuration, with this package's messages and access log."""
    package_logger = {"handlers": ["default"], "level": "INFO", "propagate": False}
    access_logger = {**package_logger, "handlers": ["access"]}
    access_format = {"format": "%(asctime)s %(message)s", "datefmt": "%Y-%m-%dT%H:%M:%S%z"}
    # Under the command line, sys.stdout is stderr.
    access_handler = {**LOGGING_CONFIG["handlers"]["access"], "stream": "ext://sys.__stdout__"}
    return {
        **LOGGING_CONFIG,
        "handlers": {**LOGGING_CONFIG["handlers"], "access": access_handler},
        "formatters": {**LOGGING_CONFIG["formatters"], "access": access_format},
        "loggers": {
            **LOGGING_CONFIG["loggers"],
            "recbole_dancer": package_logger,
            ACCESS_LOGGER: access_logger,
        },
    }
