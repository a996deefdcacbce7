"""Finished tasks, kept on disk so that an interrupted study resumes where it stopped."""

import hashlib
import json
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from recbole_dancer.arrays import Array
from recbole_dancer.data.split_log import SplitLog
from recbole_dancer.files.output import plain
from recbole_dancer.progress import progress_bar
from recbole_dancer.training.workers import Shared, Task, Workers

logger = logging.getLogger(__name__)

FOLDER = ".finished"


def fingerprint(data: SplitLog, *more: Array) -> str:
    """Changes with any row, birth, split or further array, and with no file name."""
    log, digest = data.log, hashlib.sha256()
    columns = (log.user, log.item, log.rating, log.time, log.propensity)
    for values in (*columns, data.timeline.birth, data.split.part, *more):
        digest.update(b"-" if values is None else np.ascontiguousarray(values).tobytes())
    return digest.hexdigest()


class Journal:
    """Runs each task once for a given `study`, which is all that its outcome otherwise rests on."""

    def __init__(self, workers: Workers, folder: Path | None = None, study: Any = None) -> None:
        """Without a folder, nothing is kept."""
        self._workers, self._folder, self._study = workers, folder, study
        if folder is not None:
            logger.info("If this is interrupted, repeat it with --out %s.", folder.parent)

    def run(
        self,
        label: str,
        function: Callable[[Shared, Task], Any],
        shared: Shared,
        tasks: Sequence[Task],
    ) -> list[Any]:
        """`function(shared, task)` as plain data, in order. A task is known by its `repr`."""
        paths = [self._path(label, task) for task in tasks]
        outcomes = {n: _read(path) for n, path in enumerate(paths)}
        missing = [n for n, outcome in outcomes.items() if outcome is None]
        resumed = len(tasks) - len(missing)
        logger.info(
            "%s: %d to do%s.", label, len(missing), f", {resumed} done before" * (resumed > 0)
        )
        with progress_bar(label, len(missing), "task") as bar:
            for position, outcome in self._workers.map(
                function, shared, [tasks[n] for n in missing]
            ):
                n = missing[position]
                outcomes[n] = plain(outcome)
                _write(paths[n], outcomes[n])
                bar.update()
        return list(outcomes.values())

    def _path(self, label: str, task: Any) -> Path | None:
        if self._folder is None:
            return None
        key = json.dumps(plain([self._study, label, repr(task)]), sort_keys=True)
        return self._folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"


def _read(path: Path | None) -> Any:
    if path is None or not path.exists():
        return None
    try:
        return json.loads(path.read_bytes())
    except ValueError:
        logger.warning("%s is damaged, so its task runs again.", path)
        return None


def _write(path: Path | None, outcome: Any) -> None:
    if path is not None:
        path.parent.mkdir(exist_ok=True)
        partial = path.with_suffix(".partial")
        partial.write_text(json.dumps(outcome), encoding="utf-8")
        partial.replace(path)
