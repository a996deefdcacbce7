"""Writing results: whole or not at all, and never over an earlier one unasked."""

import errno
import json
import os
import shutil
import time
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from recbole_dancer.errors import OutputError
from recbole_dancer.notices import logger

CACHE_FOLDER = ".finished"
_STAGING, _LOCK = ".recbole-dancer-partial-", ".recbole-dancer.lock"
# The folder of the earlier result's entries, until and after all of them have moved there.
_REPLACING, _REPLACED = ".replacing", ".replaced"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_PAUSES = (0.01, 0.05, 0.2, 0.5, 1.0, 2.0)  # seconds


RESULT_FILE = "result.json"
MODEL_FILES = ("model.json", "arrays.npz")

_OF_ONE_MODEL = ("fit", "update")
_LEFT_BY_FILE_BROWSERS = (".DS_Store", "Thumbs.db", "desktop.ini")


@dataclass(frozen=True)
class OutputFiles:
    """The entries of a verb's folder. They are ours if the result.json beside them is."""

    command: str
    names: Collection[str]
    # Entries that only some results have, each with a test of result.json.
    only_if: Mapping[str, Callable[[Any], object]] = field(default_factory=dict)

    @property
    def entries(self) -> list[str]:
        return [RESULT_FILE, *self.names, *self.only_if]

    @property
    def replaces(self) -> Collection[str]:
        """The verbs whose results it may overwrite. A nightly fit and updates take turns."""
        return _OF_ONE_MODEL if self.command in _OF_ONE_MODEL else [self.command]

    def is_ours(self, path: Path) -> bool:
        with suppress(OSError, ValueError, LookupError, TypeError):
            result = json.loads(path.with_name(RESULT_FILE).read_bytes())
            if "format" not in result or result["command"] not in self.replaces:
                return False
            if path.name in self.only_if and not self.only_if[path.name](result):
                return False
            inside = {each.name for each in path.iterdir()} if path.is_dir() else set()
            return inside <= {*MODEL_FILES, *_LEFT_BY_FILE_BROWSERS}
        return False


@dataclass(frozen=True)
class DataOutputFiles(OutputFiles):
    """Of a verb that writes data and no result.json, so that `recognises` has to tell."""

    recognises: Callable[[Path], bool] = lambda _: False

    @property
    def entries(self) -> list[str]:
        return list(self.names)

    def is_ours(self, path: Path) -> bool:
        return path.is_file() and self.recognises(path)


@contextmanager
def output_folder(
    out: str | Path | None, outputs: OutputFiles, overwrite: bool = False
) -> Iterator[Path]:
    """Claim `out`, or a new folder under runs/, and yield a hidden folder in it to write to.

    On success its entries move up into `out`, result.json last, so that a folder which has one is
    complete. Other files in `out` are left alone.
    """
    with _reporting_failures(out or "runs"):
        created = out is None or not Path(out).exists()
        folder = _new_run_folder(outputs.command) if out is None else Path(out)
        folder.mkdir(parents=True, exist_ok=True)
        try:
            with _exclusive(folder):
                for stale in folder.glob(f"{_STAGING}*"):  # left by a run that was killed
                    _settle(stale, folder)
                _replaceable(folder, outputs, overwrite)
                staging = _new_staging(folder)
                try:
                    yield staging
                    _publish(staging, folder, _replaceable(folder, outputs, overwrite))
                finally:
                    _settle(staging, folder)
            logger.info("Wrote %s", folder)
        finally:
            if created:
                with suppress(OSError):
                    folder.rmdir()  # succeeds only if nothing was written


def _replaceable(folder: Path, outputs: OutputFiles, overwrite: bool) -> list[str]:
    if all((folder / name).is_file() for name in MODEL_FILES):
        raise OutputError(
            f"{folder} is a model, and --out names the folder that gets one. For live/model, "
            "pass --out live."
        )
    earlier = [name for name in outputs.entries if os.path.lexists(folder / name)]
    if earlier and not overwrite:
        raise OutputError(
            f"{folder} already holds {', '.join(earlier)}. Choose another --out, or pass "
            "--overwrite if that is an earlier result."
        )
    if RESULT_FILE in earlier and (other := _command_of(folder)) not in (None, *outputs.replaces):
        raise OutputError(
            f"{folder} holds a result of `{other}`, whose other files would be left stale. Choose "
            "another --out, or delete that folder."
        )
    if foreign := [name for name in earlier if not outputs.is_ours(folder / name)]:
        raise OutputError(
            f"{folder} holds {', '.join(foreign)}, which is not as `{outputs.command}` wrote it. "
            "--overwrite replaces only an earlier result. Move that away, or choose another --out."
        )
    return earlier


def clear_cache(folder: Path) -> None:
    for path in folder.glob(f"{CACHE_FOLDER}/{'[0-9a-f]' * 32}.*"):
        path.unlink()
    with suppress(OSError):
        (folder / CACHE_FOLDER).rmdir()


@contextmanager
def staged_folder(folder: Path) -> Iterator[Path]:
    """Yield a folder to fill, which then takes the name `folder` in one step."""
    if folder.exists():
        raise OutputError(f"{folder} exists already. Choose another name.")
    with _reporting_failures(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        staging = _new_staging(folder.parent)
        try:
            yield staging
            _rename(staging, folder)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


@contextmanager
def staged_file(path: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a path to write to, whose file then takes the name `path` in one step."""
    if path.exists() and not overwrite:
        raise OutputError(f"{path} exists already. Choose another --out, or pass --overwrite.")
    with _reporting_failures(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        staged = path.with_name(f"{_STAGING}{uuid.uuid4().hex[:8]}")
        try:
            yield staged
            staged.replace(path)
        finally:
            staged.unlink(missing_ok=True)


def current_path(path: Path) -> Path:
    """Return where an entry of a result is, while an overwrite moves it or after one was killed.

    This moves nothing, so it also serves a reader who may not write there.
    """
    if not os.path.lexists(path):
        with suppress(OSError):
            for staging in path.parent.glob(f"{_STAGING}*"):
                if (source := _rightful_entries(staging)) and (source / path.name).exists():
                    return source / path.name
    return path


def _command_of(folder: Path) -> str | None:
    with suppress(OSError, ValueError, KeyError, TypeError):
        return json.loads((folder / RESULT_FILE).read_bytes())["command"]
    return None


def _new_run_folder(label: str) -> Path:
    Path("runs").mkdir(exist_ok=True)
    stem, number = f"{time.strftime('%Y%m%d-%H%M%S')}-{label}", 1
    while True:
        folder = Path("runs") / (stem if number == 1 else f"{stem}-{number}")
        with suppress(FileExistsError):
            folder.mkdir()
            return folder
        number += 1


@contextmanager
def _exclusive(folder: Path) -> Iterator[None]:
    """The system releases this lock if its holder is killed."""
    try:
        lock = FileLock(folder / _LOCK).acquire(blocking=False)
    except Timeout:
        raise OutputError(f"Another run is writing to {folder}. Choose another --out.") from None
    with lock:
        try:
            yield
        finally:
            with suppress(OSError):
                (folder / _LOCK).unlink()


def _publish(staging: Path, folder: Path, earlier: list[str]) -> None:
    for path in staging.rglob("*"):
        if path.is_file():
            with path.open("rb+") as file:
                os.fsync(file.fileno())  # a full disk may show only here
    (replacing := staging / _REPLACING).mkdir()
    for name in sorted(earlier, key=lambda name: name != RESULT_FILE):
        _rename(folder / name, replacing / name)
    _rename(replacing, staging / _REPLACED)
    _move_in(staging, folder)


def _settle(staging: Path, folder: Path) -> None:
    """Leave the earlier result or the new one whole, wherever `_publish` stopped."""
    if source := _rightful_entries(staging):
        _move_in(source, folder)
    shutil.rmtree(staging)


def _rightful_entries(staging: Path) -> Path | None:
    """Return the folder whose entries belong in the output folder, if `_publish` has begun."""
    if (staging / _REPLACING).exists():
        return staging / _REPLACING
    return staging if (staging / _REPLACED).exists() else None


def _new_staging(parent: Path) -> Path:
    """Unlike `mkdtemp`'s, this folder has the usual permissions, which Windows hands on."""
    (staging := parent / f"{_STAGING}{uuid.uuid4().hex[:8]}").mkdir()
    return staging


def _rename(source: Path, target: Path) -> None:
    """Windows refuses for as long as a reader or a virus scanner has a file in it open."""
    for pause in _PAUSES:
        with suppress(PermissionError):
            source.rename(target)
            return
        time.sleep(pause)
    source.rename(target)


def _move_in(source: Path, folder: Path) -> None:
    for path in sorted(source.iterdir(), key=lambda path: path.name == RESULT_FILE):
        if path.name == _REPLACED:
            continue
        if os.path.lexists(target := folder / path.name):
            raise OutputError(
                f"A run was stopped as it wrote to {folder}, and {target} is in the way of "
                "finishing that. Move it away, or choose another --out."
            )
        _rename(path, target)


@contextmanager
def _reporting_failures(folder: str | Path) -> Iterator[None]:
    """Of writing there. The work in between may fail for causes of its own."""
    try:
        yield
    except OSError as error:
        place, own = Path(str(error.filename)).absolute(), Path(folder).absolute()
        is_here = _STAGING in str(place) or place in (own, *own.parents, own / _LOCK)
        is_full = error.errno in _NO_ROOM and error.filename is None  # a write names no file
        if not (is_here or is_full or CACHE_FOLDER in place.parts):
            raise
        raise OutputError(f"Cannot write to {folder}: {error}. No result was saved.") from error
