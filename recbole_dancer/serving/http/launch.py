"""Starting the server's processes, once what would stop them has been ruled out."""

import json
import os
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI
from threadpoolctl import threadpool_limits
from uvicorn.config import LOGGING_CONFIG

from recbole_dancer.errors import SettingsError
from recbole_dancer.notices import logger
from recbole_dancer.serving.http.guard import TOKEN_VARIABLE, is_loopback
from recbole_dancer.serving.http.live_model import LiveModel
from recbole_dancer.serving.http.routes import make_app
from recbole_dancer.serving.http.store import Store
from recbole_dancer.serving.loading import load_model

_HANDOVER = "RECBOLE_DANCER_WORKER"  # a worker is a new process, which reads its arguments here
_SHORTEST_TOKEN = 16
_LOGGER = {"handlers": ["default"], "level": "INFO", "propagate": False}


def launch(
    folder: Path,
    host: str,
    port: int,
    store: str | Path | None,
    workers: int,
    own_class: str | None,
) -> None:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if len(token) < _SHORTEST_TOKEN and (token or not is_loopback(host)):
        raise SettingsError(
            f"To listen on {host}{' with a token' * bool(token)}, set {TOKEN_VARIABLE} to a secret "
            f"of {_SHORTEST_TOKEN} characters or more. Clients send it as Authorization: Bearer."
        )
    folder = Path(os.path.abspath(folder.expanduser()))  # noqa: PTH100 (a link may be moved nightly)
    run_folder = folder.parent if folder.name == "model" else folder
    opened = Store(address := str(store or f"{run_folder}.store.db"))
    load_model(folder, own_class)
    opened.prepare_if_reachable()
    opened.close()
    logger.info("Events are stored in %s. The routes are described at /docs.", opened.name)
    logging: dict[str, Any] = {**LOGGING_CONFIG}
    logging["loggers"] = {**logging["loggers"], "recbole_dancer": _LOGGER}
    os.environ[_HANDOVER] = json.dumps([str(folder), address, own_class, token])
    try:
        uvicorn.run(
            f"{__name__}:worker_app", factory=True, host=host, port=port, workers=workers,
            log_config=logging, access_log=False, timeout_worker_healthcheck=60,
        )  # fmt: skip
    finally:
        del os.environ[_HANDOVER]


def worker_app() -> FastAPI:
    folder, address, own_class, token = json.loads(os.environ[_HANDOVER])
    threadpool_limits(1)  # for one list, the threads of BLAS would only spin in each other's way
    return make_app(LiveModel(Path(folder), Store(address), own_class), token)
