"""The `model/` folder: model.json and arrays.npz. Nothing in it is a pickle.

docs/reference/outputs.md describes it. A change needs a new `FORMAT`, and a migration from the old.
"""

import hashlib
import io
import json
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from recbole_dancer.arrays import Array
from recbole_dancer.data.event_store.records import from_stored_records, to_stored_records
from recbole_dancer.data.event_store.summary import ColdStartScores, SeenItems
from recbole_dancer.data.features import Features
from recbole_dancer.data.periods import AXES, Binning
from recbole_dancer.errors import ModelFileError, SettingsError
from recbole_dancer.io.output.folders import current_path
from recbole_dancer.io.removals import Removals
from recbole_dancer.io.store.contents import StoreContents
from recbole_dancer.models.facts import LogFacts
from recbole_dancer.models.migrations import is_checksum_optional, migrate_model, migrate_state
from recbole_dancer.models.profile import LogProfile
from recbole_dancer.models.updates import SavedUpdates

FORMAT = 5

# These are keys of `SavedModel.details`.
USER_CLASS = "user_class"  # The class that the caller must pass to `load`.
SETTINGS = "settings"  # The settings that train the model again.
READING = "reading"  # The reading options, which say which rows count and how much.
ID_TYPES = "id_types"  # The fields of the log's `IdTypes`. Without them, all ids come back as text.
TRAINED_SHARE = "trained_share"  # The share of the log's rows on which it was trained.
REPEATS = "repeats"  # Its lists were evaluated with items that the user had seen.
ITEM_TO_ITEM = "item_to_item"  # It is a RecBole model whose state is that of an `ItemToItem`.
HAS_FORECAST = "has_forecast"  # Its state is that of a `WithForecast` around the named model.
IS_UNFAITHFUL = "is_unfaithful"  # A user's class kept what it learned where no file reaches.
IS_SQUASHED = "is_squashed"  # It is a ranker that was scored on labels.
IS_OF_IMPRESSIONS = "is_of_impressions"  # Its ratings are probabilities of a click.
STORE_POSITION = "store_position"  # The `Position` up to which it has read a server's store.
RANKER = "ranker"  # The name of the model that was saved beside it, to make lists.
LISTS_UNTIL = "lists_until"  # It holds that store's lists from before this time, as impressions.

_MANIFEST_FILE = "model.json"
_ARRAYS_FILE = "arrays.npz"
_STATE_PREFIX = "model."
_UPDATES_PREFIX = "updates."
_VERSION_DIGITS = 12

# A read may fail because another process is replacing the folder.
_MAX_TRIES = 3  # while the folder does not change
_SECONDS_BETWEEN_TRIES = 0.02
_MAX_SECONDS_OF_TRIES = 10.0


@dataclass(frozen=True)
class SavedModel:
    """A model as plain data, to which a class gives meaning."""

    name: str
    state: dict[str, Array]
    details: dict[str, Any] = field(default_factory=dict)
    """Values that JSON can hold."""
    is_verified: bool = True
    """It is false if the files had no checksum, and so may be damaged."""
    updates: SavedUpdates | None = None
    removals: Removals = field(default_factory=Removals)
    version: str | None = None
    """Names the fit. A model gets it when it is first saved, and no update or erasure alters it."""


def write_model(
    folder: Path, facts: LogFacts, saved: SavedModel, edition: str | None = None
) -> None:
    """Write model.json and arrays.npz into this folder.

    If this replaces a model with the same one under more removals, `edition` is its `read_edition`.
    """
    manifest = {
        "format": FORMAT,
        "model": saved.name,
        "details": saved.details,
        "log": _facts_to_json(facts),
    }
    manifest["version"] = saved.version or _new_version(manifest)
    if edition is not None:
        manifest["edition"] = edition
    if saved.removals:
        manifest["removals"] = vars(saved.removals)
    arrays: dict[str, Any] = _facts_to_arrays(facts) | _with_prefix(_STATE_PREFIX, saved.state)
    if saved.updates:
        manifest["updates"] = _updates_to_json(saved.updates)
        arrays |= _with_prefix(_UPDATES_PREFIX, _updates_to_arrays(saved.updates))

    folder.mkdir(exist_ok=True)
    with (folder / _ARRAYS_FILE).open("w+b") as file:
        np.savez(file, **arrays)
        manifest["checksum"] = _checksum(manifest, file)
    (folder / _MANIFEST_FILE).write_text(json.dumps(manifest), encoding="utf-8")


def read_model(folder: Path) -> tuple[LogFacts, SavedModel]:
    """Read a model from its `model/` folder, or from the run's folder that holds that.

    While another process overwrites the folder, this returns either the old model or the new.
    """
    deadline = time.monotonic() + _MAX_SECONDS_OF_TRIES
    tries_left = _MAX_TRIES
    while True:
        change_times = _change_times(folder)
        try:
            inner = current_path(folder / "model")
            return _read_once(inner if inner.is_dir() else current_path(folder))
        except ModelFileError:
            has_changed = _change_times(folder) != change_times
            tries_left = _MAX_TRIES if has_changed else tries_left - 1
            if not tries_left or time.monotonic() > deadline:
                raise
        time.sleep(_SECONDS_BETWEEN_TRIES)


def details_of_store(contents: StoreContents) -> dict[str, Any]:
    """Return the details that say how far a model holds a store."""
    details: dict[str, Any] = {STORE_POSITION: list(contents.position)}
    if contents.lists_until is not None:
        details[LISTS_UNTIL] = contents.lists_until
    return details


def read_removals(folder: Path) -> Removals:
    """Return the erasures and withdrawals of the model in this `model/`, without its arrays."""
    path = folder / _MANIFEST_FILE
    try:
        return _restore_removals(_read_manifest(path))
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise damaged_file_error(path, error) from error


def read_edition(folder: Path) -> str | None:
    """Return a text that changes with the saved model, except when a server removes from it.

    It is None if the model cannot be read, or has no checksum.
    """
    manifest = _manifest_if_readable(folder)
    return manifest.get("edition") or manifest.get("checksum")


def is_revised_edition(folder: Path, edition: str) -> bool:
    """Say whether the folder has the model of this `read_edition`, with more removals."""
    return _manifest_if_readable(folder).get("edition") == edition


def _manifest_if_readable(folder: Path) -> dict[str, Any]:
    """Return the model.json of a model or of the run that holds it, or else an empty dict."""
    inner = folder / "model"
    with suppress(ModelFileError, OSError, ValueError, LookupError, TypeError):
        return _read_manifest((inner if inner.is_dir() else folder) / _MANIFEST_FILE)
    return {}


def user_class_for(saved: SavedModel, passed: object) -> type | None:
    """Return the class that the caller passed, if the model needs it, and else None.

    Raises:
        SettingsError: If the model needs another class than that, or none.
    """
    needed = saved.details.get(USER_CLASS)
    if needed is None and passed is not None:
        raise SettingsError(f"This {saved.name} is not of a class of your own. Leave model unset.")
    if needed is None:
        return None
    if isinstance(passed, type) and saved.name in (passed.__name__, vars(passed).get("name")):
        return passed
    raise SettingsError(
        f"This model was saved from your class {needed}. Pass that class: --model "
        f"FILE.py:{saved.name}, or load(folder, model={saved.name})."
    )


def damaged_file_error(path: Path, cause: Exception) -> ModelFileError:
    """Return the error for a saved file that could not be made sense of."""
    reason = f"it lacks {cause}" if isinstance(cause, KeyError) else cause
    return ModelFileError(f"{path} is damaged or cut short ({reason}). Copy it again, or rerun.")


def unfaithful_model_error(name: str) -> ModelFileError:
    """Return the error for a user's model whose saved arrays do not reproduce its scores."""
    return ModelFileError(
        f"The saved {name} scores otherwise than the one that was trained, so it gives no answers. "
        "Keep all that it learns in parameters or buffers, or list it in other_parameter_name."
    )


def _change_times(folder: Path) -> list[int]:
    """Return the ctimes of the folder and its parent, which change as a model is replaced."""
    times = []
    for path in (folder, folder.parent):
        with suppress(OSError):
            times.append(path.stat().st_ctime_ns)
    return times


def _read_once(folder: Path) -> tuple[LogFacts, SavedModel]:
    """Read the two files in this folder, or raise `ModelFileError` with the one at fault."""
    path = current_path(folder / _MANIFEST_FILE)
    try:
        manifest = _read_manifest(path)
        version = manifest.get("version") or _new_version(manifest)
        path = current_path(folder / _ARRAYS_FILE)
        checksum = manifest.pop("checksum", None)
        arrays = _read_arrays(path, manifest, checksum)
        migrate_model(manifest, arrays)

        name = manifest["model"]
        saved = SavedModel(
            name,
            migrate_state(name, _without_prefix(_STATE_PREFIX, arrays)),
            manifest["details"],
            is_verified=checksum is not None,
            updates=_restore_updates(manifest, _without_prefix(_UPDATES_PREFIX, arrays)),
            removals=_restore_removals(manifest),
            version=version,
        )
        return _restore_facts(manifest["log"], arrays), saved
    except ModelFileError:
        raise
    except Exception as error:  # A damaged archive can fail in almost any way.
        raise damaged_file_error(path, error) from error


def _read_manifest(path: Path) -> dict[str, Any]:
    """Return the contents of model.json, if it has a format that this release can read."""
    if not path.is_file():
        sibling = path.parent.parent / "model"
        if (sibling / path.name).is_file():
            raise ModelFileError(f"{path} does not exist. Did you mean {sibling}?")
        problem = "holds no saved model" if path.parent.is_dir() else "does not exist"
        raise ModelFileError(
            f"{path.parent} {problem}. Name a folder that fit, run or compare wrote with --out."
        )
    manifest = json.loads(path.read_bytes())
    if manifest["format"] not in range(1, FORMAT + 1):
        raise ModelFileError(
            f"{path} has format {manifest['format']}, and this release reads up to "
            f"{FORMAT}. Upgrade recbole-dancer."
        )
    for key in ("model", "details", "log"):
        if key not in manifest:
            raise KeyError(key)
    return manifest


def _read_arrays(path: Path, manifest: dict[str, Any], checksum: str | None) -> dict[str, Array]:
    """Return the contents of arrays.npz, if it and the manifest match the checksum."""
    with path.open("rb") as file:
        can_skip_check = checksum is None and is_checksum_optional(manifest["format"])
        if not can_skip_check and checksum != _checksum(manifest, file):
            raise ValueError("it and model.json do not match their checksum")
        file.seek(0)
        with np.load(file, allow_pickle=False) as archive:
            return dict(archive)


def _checksum(manifest: dict[str, Any], arrays_file: io.BufferedIOBase) -> str:
    """Return the SHA-256 of arrays.npz followed by the rest of model.json."""
    arrays_file.seek(0)
    digest = hashlib.file_digest(arrays_file, "sha256")
    digest.update(json.dumps(manifest).encode())
    return digest.hexdigest()


def _new_version(manifest: dict[str, Any]) -> str:
    """Return a short hash of a manifest, which has the settings and the time of the fit."""
    return hashlib.sha256(json.dumps(manifest).encode()).hexdigest()[:_VERSION_DIGITS]


def _restore_removals(manifest: Mapping[str, Any]) -> Removals:
    return Removals.from_dict(manifest["removals"]) if "removals" in manifest else Removals()


def _with_prefix(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {prefix + name: array for name, array in arrays.items()}


def _without_prefix(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Return the arrays whose names have this prefix, under the rest of their names."""
    return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}


# The layout of the facts and the updates on disk


def _facts_to_json(facts: LogFacts) -> dict[str, Any]:
    """Return the facts that model.json holds, by their stored names."""
    return {
        "user_ids": facts.user_ids,
        "item_ids": facts.item_ids,
        "scale": facts.scale,
        "last_time": facts.last_time,
        "set_aside": facts.seen.in_excluded_rows,
        "catalogue": facts.catalogue.to_dict() if facts.catalogue else None,
        "barred": facts.seen.barred,
        "user_features": facts.user_features.to_dict() if facts.user_features else None,
        "profile": vars(facts.profile),
        "established_after": facts.established_after,
        "period": {"name": facts.binning.axis.name, **vars(facts.binning.axis)},
    }


def _facts_to_arrays(facts: LogFacts) -> dict[str, Array]:
    """Return the facts that arrays.npz holds, by their stored names."""
    return {
        "age_edges": facts.binning.edges,
        "user_first_seen": facts.user_first_seen,
        "birth": facts.birth,
        "user_trained": facts.seen.is_trained,
        "item_trained": facts.item_trained,
        "history_starts": facts.seen.starts,
        "history": facts.seen.items,
        "fallback": facts.cold_start.latest,
        "tie_order": facts.tie_order,
        "earlier_fallbacks": facts.cold_start.earlier,
        "fallback_dates": facts.cold_start.dates,
        "unconfirmed": facts.unconfirmed,
    }


def _restore_facts(log: Mapping[str, Any], arrays: Mapping[str, Array]) -> LogFacts:
    """Rebuild the facts from their parts in model.json and in arrays.npz."""
    n_users = len(arrays["user_trained"]) - 1
    n_items = len(arrays["birth"]) - 1
    if len(log["user_ids"]) != n_users or len(log["item_ids"]) != n_items:
        raise ValueError("it belongs to another model.json")
    period = log["period"]
    axis = AXES[period["name"]](period["timezone"], period["log_start"])
    return LogFacts(
        user_ids=log["user_ids"],
        item_ids=log["item_ids"],
        scale=log["scale"],
        last_time=log["last_time"],
        binning=Binning(axis, arrays["age_edges"]),
        user_first_seen=arrays["user_first_seen"],
        birth=arrays["birth"],
        item_trained=arrays["item_trained"],
        tie_order=arrays["tie_order"],
        unconfirmed=arrays["unconfirmed"],
        established_after=log["established_after"],
        seen=SeenItems(
            is_trained=arrays["user_trained"],
            starts=arrays["history_starts"],
            items=arrays["history"],
            in_excluded_rows=log["set_aside"],
            barred=log["barred"],
        ),
        cold_start=ColdStartScores(
            arrays["fallback"], arrays["earlier_fallbacks"], arrays["fallback_dates"]
        ),
        catalogue=Features.from_dict(log["catalogue"]) if log["catalogue"] else None,
        user_features=Features.from_dict(log["user_features"]) if log["user_features"] else None,
        profile=LogProfile.from_dict(log["profile"]),
    )


def _updates_to_json(updates: SavedUpdates) -> dict[str, Any]:
    return {
        "user_ids": updates.user_ids,
        "item_ids": updates.item_ids,
        "now": updates.now,
        "has_later_catalogue": updates.has_later_catalogue,
    }


def _updates_to_arrays(updates: SavedUpdates) -> dict[str, Array]:
    return {
        "rows": to_stored_records(updates.appended_events),
        "aside": to_stored_records(updates.excluded_events),
        "birth": updates.item_births,
    }


def _restore_updates(
    manifest: Mapping[str, Any], arrays: Mapping[str, Array]
) -> SavedUpdates | None:
    """Rebuild the updates from model.json and their arrays, or return None if there are none."""
    if not arrays:
        return None
    described = manifest["updates"]
    return SavedUpdates(
        user_ids=described["user_ids"],
        item_ids=described["item_ids"],
        now=described["now"],
        has_later_catalogue=described["has_later_catalogue"],
        appended_events=from_stored_records(arrays["rows"]),
        excluded_events=from_stored_records(arrays["aside"]),
        item_births=arrays["birth"],
    )
