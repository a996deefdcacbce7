"""Writing results: whole or not at all, and never over an earlier one unasked."""

import json
import logging
import math
import os
import shutil
import tempfile
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from recbole_dancer.errors import OutputError
from recbole_dancer.user_classes import reference

if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger(__name__)

RESULT_FORMAT = 1
RESULT_FILE = "result.json"
JOURNAL_FOLDER = ".finished"
_STAGING, _REPLACED, _LOCK = ".partial-", ".replaced", ".lock"
# What a spreadsheet would run. An id such as -x1 or @name calls nothing, and stays as typed.
_FORMULA = r"\s*(=|[-+@].*[(|!])"


@contextmanager
def output_folder(
    out: str | Path | None, names: Collection[str], overwrite: bool = False, label: str = "run"
) -> Iterator[Path]:
    """Claim `out`, or a new folder under runs/, and yield a hidden folder in it to write to.

    On success its entries move up into `out`, result.json last, so that a folder which has one is
    complete. `names` are the entries that may be written; other files in `out` are left alone.
    """
    with _reporting_failures(out or "runs"):
        created = out is None or not Path(out).exists()
        folder = _new_run_folder(label) if out is None else Path(out)
        folder.mkdir(parents=True, exist_ok=True)
        try:
            with _exclusive(folder):
                earlier = [name for name in names if os.path.lexists(folder / name)]
                if earlier and not overwrite:
                    raise OutputError(
                        f"{folder} already holds {', '.join(earlier)}. Choose another --out, or "
                        "pass --overwrite."
                    )
                if RESULT_FILE in earlier and (other := _command_of(folder)) not in (None, label):
                    raise OutputError(
                        f"{folder} holds a result of `{other}`, whose other files would be left "
                        "stale. Choose another --out, or delete that folder."
                    )
                for stale in folder.glob(f"{_STAGING}*"):  # left by a run that was killed
                    shutil.rmtree(stale)
                with tempfile.TemporaryDirectory(prefix=_STAGING, dir=folder) as staging:
                    yield Path(staging)
                    _publish(Path(staging), folder, earlier)
            logger.info("Wrote %s", folder)
        finally:
            if created:
                with suppress(OSError):
                    folder.rmdir()  # succeeds only if nothing was written


@contextmanager
def whole_folder(folder: Path) -> Iterator[Path]:
    """Yield a folder to fill, which then takes the name `folder` in one step."""
    if folder.exists():
        raise OutputError(f"{folder} exists already. Choose another name.")
    with _reporting_failures(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=_STAGING, dir=folder.parent) as parent:
            staging = Path(parent) / folder.name
            staging.mkdir()
            yield staging
            staging.rename(folder)


def is_being_written(folder: Path) -> bool:
    """Whether a run is moving its files into this folder, or was killed as it did."""
    with suppress(OSError):
        return any((staging / _REPLACED).exists() for staging in folder.glob(f"{_STAGING}*"))
    return False


def write_result(folder: Path, summary: Mapping[str, object]) -> None:
    text = json.dumps(plain({"format": RESULT_FORMAT, **summary}), indent=2, ensure_ascii=False)
    (folder / RESULT_FILE).write_text(text + "\n", encoding="utf-8")


def write_csv(frame: "pd.DataFrame", target: Path | IO[str], header: bool = True) -> None:
    """Ids and titles go out as typed, unless a spreadsheet would run them as a formula."""
    frame = frame.copy(deep=False)
    for name in frame.columns.intersection(["user", "item", "title", "model"]):
        text = frame[name].astype("string")
        if (runs := text.str.match(_FORMULA, na=False)).any():
            logger.warning(
                "Put ' before %d %ss that read as spreadsheet formulas.", runs.sum(), name
            )
            frame[name] = text.mask(runs, "'" + text)
    if "timestamp" in frame:
        frame["timestamp"] = frame["timestamp"].convert_dtypes()  # no ".0" on whole seconds
    frame.to_csv(target, index=False, header=header, lineterminator="\n")


def as_yaml(settings: dict[str, Any]) -> str:
    import yaml

    return yaml.safe_dump(
        plain(settings), sort_keys=False, default_flow_style=None, allow_unicode=True
    )


def plain(value: Any) -> Any:
    """The same data in the types of JSON and YAML. A figure that is not finite becomes None."""
    if isinstance(value, type):
        return reference(value)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value if value is None or isinstance(value, int | float | str) else str(value)


def _command_of(folder: Path) -> str | None:
    with suppress(ValueError, KeyError, TypeError):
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
    entries = sorted(staging.iterdir(), key=lambda path: path.name == RESULT_FILE)
    for path in staging.rglob("*"):
        if path.is_file():
            with path.open("rb+") as file:
                os.fsync(file.fileno())  # a full disk may show only here
    (replaced := staging / _REPLACED).mkdir()
    for name in sorted(earlier, key=lambda name: name != RESULT_FILE):
        (folder / name).rename(replaced / name)
    for path in entries:
        path.rename(folder / path.name)


@contextmanager
def _reporting_failures(folder: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutputError(f"Cannot write to {folder}: {error}. No result was saved.") from error
