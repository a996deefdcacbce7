"""The `model/` folder: model.json and arrays.npz. Nothing in it is a pickle.

docs/reference/outputs.md describes it. A change needs a new FORMAT and a way to read the old.
"""

import hashlib
import json
import time
from contextlib import suppress
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np

from recbole_dancer.arrays import Array
from recbole_dancer.data.features import Features
from recbole_dancer.errors import ModelFileError, SettingsError
from recbole_dancer.io.output.folders import current_path
from recbole_dancer.models.facts import LogFacts
from recbole_dancer.models.profile import LogProfile

FORMAT = 4
_MODEL_PREFIX, _UPDATES_PREFIX = "model.", "updates."
_FEATURES = ("catalogue", "user_features")
_TRIES, _PAUSE = 3, 0.02  # seconds; another process may be replacing the folder
_PATIENCE = 10.0  # seconds, for as long as it does
# Keys of `details`.
USER_CLASS = "user_class"  # the class that the caller must pass to `load`
SETTINGS = "settings"  # those that train it again
READING = "reading"  # the options that say which rows count, and how much
TRAINED_SHARE = "trained_share"  # of the log's rows
HAD_USER_FEATURES = "had_user_features"  # format 2 did not keep them
REPEATS = "repeats"  # its lists were evaluated with items that the user has had
ITEM_TO_ITEM = "item_to_item"  # a stock model whose state is that of an `ItemToItem`
IS_UNFAITHFUL = "is_unfaithful"  # a user's class that kept what it learned where no file reaches
IS_SQUASHED = "is_squashed"  # a ranker that was scored on labels
IS_OF_IMPRESSIONS = "is_of_impressions"  # its ratings are chances of a click
RANKER = "ranker"  # the name of the model that was saved beside it, to make lists


@dataclass(frozen=True)
class SavedModel:
    """Plain data, to which a class gives meaning."""

    name: str
    state: dict[str, Array]
    details: dict[str, Any] = field(default_factory=dict)  # as JSON
    is_checked: bool = True  # format 1 has no checksum
    updates: tuple[dict[str, Any], dict[str, Array]] | None = None  # as JSON, and as arrays


def write_model(folder: Path, facts: LogFacts, saved: SavedModel) -> None:
    values = {fact.name: getattr(facts, fact.name) for fact in fields(facts)}
    values |= {key: values[key] and values[key].as_plain() for key in _FEATURES}
    values["profile"] = facts.profile and vars(facts.profile)
    arrays: dict[str, Any] = {k: v for k, v in values.items() if isinstance(v, np.ndarray)}
    description = {
        "format": FORMAT,
        "model": saved.name,
        "details": saved.details,
        "log": {key: value for key, value in values.items() if key not in arrays},
    }
    arrays.update({_MODEL_PREFIX + name: array for name, array in saved.state.items()})
    if saved.updates:
        description["updates"] = saved.updates[0]
        arrays.update({_UPDATES_PREFIX + name: own for name, own in saved.updates[1].items()})
    folder.mkdir(exist_ok=True)
    with (folder / "arrays.npz").open("w+b") as file:
        np.savez(file, **arrays)
        description["checksum"] = _checksum(description, file)
    (folder / "model.json").write_text(json.dumps(description), encoding="utf-8")


def read_model(folder: Path) -> tuple[LogFacts, SavedModel]:
    """From `model/`, or the run folder that holds it. During an overwrite, one whole model."""
    deadline, tries = time.monotonic() + _PATIENCE, _TRIES
    while True:
        before = _stamps(folder)
        try:
            inner = current_path(folder / "model")
            return _read_once(inner if inner.is_dir() else current_path(folder))
        except ModelFileError:
            tries = _TRIES if _stamps(folder) != before else tries - 1
            if not tries or time.monotonic() > deadline:
                raise
        time.sleep(_PAUSE)


def _stamps(folder: Path) -> list[int]:
    """They change when a model is moved in or out."""
    stamps = []
    for path in (folder, folder.parent):
        with suppress(OSError):
            stamps.append(path.stat().st_ctime_ns)
    return stamps


def _read_once(folder: Path) -> tuple[LogFacts, SavedModel]:
    path = folder / "model.json"
    if not path.is_file():
        beside = folder.parent / "model"
        if (beside / path.name).is_file():
            raise ModelFileError(f"{path} does not exist. Did you mean {beside}?")
        raise ModelFileError(f"{path} does not exist. Name the model/ folder that a run wrote.")
    try:
        description = json.loads(path.read_bytes())
        if description["format"] not in range(1, FORMAT + 1):
            raise ModelFileError(
                f"{path} has format {description['format']}, and this release reads up to "
                f"{FORMAT}. Upgrade recbole-dancer."
            )
        model, details, log = (description[key] for key in ("model", "details", "log"))
        stated = description.pop("checksum", None)
        path = folder / "arrays.npz"
        with path.open("rb") as file:
            if (description["format"], stated) != (1, None) and stated != _checksum(
                description, file
            ):
                raise ValueError("it and model.json do not match their checksum")
            file.seek(0)
            with np.load(file, allow_pickle=False) as archive:
                arrays = dict(archive)
        own, added = (
            {k.removeprefix(prefix): arrays.pop(k) for k in [*arrays] if k.startswith(prefix)}
            for prefix in (_MODEL_PREFIX, _UPDATES_PREFIX)
        )
        updates = (description["updates"], added) if added else None
        log |= {key: Features.from_dict(log[key]) for key in _FEATURES if log.get(key)}
        if log.get("profile"):
            log["profile"] = LogProfile.restored(log["profile"])
        facts = LogFacts(**log, **arrays)
        sizes = len(facts.user_trained) - 1, len(facts.birth) - 1
        if (len(facts.user_ids), len(facts.item_ids)) != sizes:
            raise ValueError("it belongs to another model.json")
    except ModelFileError:
        raise
    except Exception as error:  # a damaged archive can fail in almost any way
        raise damaged(path, error) from error
    return facts, SavedModel(model, own, details, stated is not None, updates)


def damaged(path: Path, error: Exception) -> ModelFileError:
    cause = f"it lacks {error}" if isinstance(error, KeyError) else error
    return ModelFileError(f"{path} is damaged or cut short ({cause}). Copy it again, or rerun.")


def unfaithful(name: str) -> ModelFileError:
    return ModelFileError(
        f"The saved {name} scores otherwise than the one that was trained, so it gives no answers. "
        "Keep all that it learns in parameters or buffers, or list it in other_parameter_name."
    )


def _checksum(description: dict[str, Any], arrays: Any) -> str:
    """SHA-256 of arrays.npz, then of the rest of model.json."""
    arrays.seek(0)
    digest = hashlib.file_digest(arrays, "sha256")
    digest.update(json.dumps(description).encode())
    return digest.hexdigest()


def class_of(saved: SavedModel, given: object) -> type | None:
    """The caller's class, for a model that was saved from a user's own."""
    needed = saved.details.get(USER_CLASS)
    if needed is None and given is not None:
        raise SettingsError(f"This {saved.name} is not of a class of your own. Leave model unset.")
    if needed is None:
        return None
    if not isinstance(given, type) or saved.name not in (given.__name__, vars(given).get("name")):
        raise SettingsError(
            f"This model was saved from your class {needed}. Pass that class: --model "
            f"FILE.py:{saved.name}, or load(folder, model={saved.name})."
        )
    return given
