"""Finished tasks, kept on disk so that an interrupted study resumes where it stopped."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from recbole_dancer.experiments.tuning.workers import Outcome, Shared, Task, Workers
from recbole_dancer.io.output.folders import CACHE_FOLDER
from recbole_dancer.io.output.serialization import to_plain_data
from recbole_dancer.notices import logger


class ResultCache:
    """Runs each task once for a given `study`, which is all that its outcome otherwise rests on."""

    def __init__(self, workers: Workers, out: Path | None = None, study: Any = None) -> None:
        """Without an output folder, nothing is kept."""
        self._workers, self._study = workers, study
        self._folder = None if out is None else out / CACHE_FOLDER
        if out is not None:
            logger.info("If this is interrupted, repeat it with --out %s.", out)

    def run(
        self,
        label: str,
        function: Callable[[Shared, Task], Outcome],
        shared: Shared,
        tasks: Sequence[Task],
        kind: type[Outcome],
        worth_keeping: Callable[[Outcome], bool] = lambda _: True,
    ) -> Iterator[tuple[int, Outcome | None]]:
        """As `Workers.map_surviving`. A task is known by its `repr`, and read back as a `kind`."""
        paths = [self._path(label, task) for task in tasks]
        done = {n: outcome for n, path in enumerate(paths) if (outcome := _read(path, kind))}
        if done:
            logger.info("%s: %d of %d were done before.", label, len(done), len(tasks))
        yield from done.items()
        missing = [n for n in range(len(tasks)) if n not in done]
        left = [tasks[n] for n in missing]
        for position, outcome in self._workers.map_surviving(function, shared, left):
            if outcome is not None and worth_keeping(outcome):
                _write(paths[missing[position]], outcome)
            yield missing[position], outcome

    def _path(self, label: str, task: Any) -> Path | None:
        if self._folder is None:
            return None
        key = json.dumps(to_plain_data([self._study, label, repr(task)]), sort_keys=True)
        return self._folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"


def _read(path: Path | None, kind: type[Outcome]) -> Outcome | None:
    if path is None or not path.exists():
        return None
    try:
        return TypeAdapter(kind).validate_python(json.loads(path.read_bytes()))
    except ValueError:
        logger.info("%s is damaged, so its task runs again.", path)
        return None


def _write(path: Path | None, outcome: Any) -> None:
    def as_json(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else asdict(value)

    if path is not None:
        with suppress(TypeError):  # settings that hold a Python object are not kept
            text, partial = json.dumps(outcome, default=as_json), path.with_suffix(".partial")
            path.parent.mkdir(exist_ok=True)
            partial.write_text(text, encoding="utf-8")
            partial.replace(path)
