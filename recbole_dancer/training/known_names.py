"""Which keys and models RecBole has, so that a misspelt one is caught.

RecBole keeps no list of either. They are read off its files, since importing it takes seconds.
"""

import functools
import inspect
import re
import runpy
from collections.abc import Collection, Iterable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from recbole_dancer.errors import SettingsError, likely_meant, unknown_name
from recbole_dancer.notices import logger
from recbole_dancer.settings import ALL_KEYS, TRAINING_KEYS

_READ_IN_CODE = re.compile(r"""config(?:_dict)?\[\s*["'](\w+)["']\s*\]""")
_SET_IN_YAML = re.compile(r"^(\w+) *:", re.MULTILINE)


def recbole_folder() -> Path:
    found: Any = find_spec("recbole")
    return Path(found.origin).parent


@functools.cache
def stock_models() -> dict[str, str]:
    """Return the module of each of RecBole's models, by the model's name in lower case."""
    return {
        path.stem: f"recbole.model.{path.parent.name}.{path.stem}"
        for path in recbole_folder().glob("model/*_recommender/[!_]*.py")
    }


def stock_names() -> list[str]:
    return [path.stem for path in recbole_folder().glob("properties/model/*.yaml")]


@functools.cache
def recbole_keys() -> frozenset[str]:
    keys = {"config_files", "alias_of_user_id", "alias_of_item_id"}
    keys.update(*_keys_by_file().values())
    for path in recbole_folder().glob("properties/**/*.yaml"):
        if not path.stem.endswith("url"):
            keys.update(_SET_IN_YAML.findall(path.read_text(encoding="utf-8")))
    return frozenset(keys)


@functools.cache
def recbole_arguments(*groups: str) -> frozenset[str]:
    """Return RecBole's keys of these groups: general, dataset, training or evaluation."""
    lists = runpy.run_path(str(recbole_folder() / "utils" / "argument_list.py"))
    return frozenset(key for group in groups for key in lists[f"{group}_arguments"])


@functools.cache
def keys_of_some_models() -> frozenset[str]:
    """Return the keys that RecBole's models read, and its trainers, loaders and layers do not."""
    read: dict[bool, set[str]] = {True: set(), False: set()}
    for path, keys in _keys_by_file().items():
        read[path.parent.name.endswith("_recommender")] |= keys
    of_a_run = recbole_arguments("general", "dataset", "training", "evaluation")
    usual = {"embedding_size", "loss_type", "reg_weight"}
    return frozenset((read[True] - read[False] - of_a_run) | usual)


@functools.cache
def keys_in_source(model: type, skipping: tuple[str, ...] = ()) -> set[str]:
    """Return the keys read as config["key"] by a class or its parents outside these packages."""
    keys: set[str] = set()
    for each in model.__mro__:
        if each.__module__.partition(".")[0] not in ("torch", *skipping):
            with suppress(OSError, TypeError):  # built in, or defined at a prompt
                keys.update(_READ_IN_CODE.findall(inspect.getsource(each)))
    return keys


def check_keys(given: Iterable[str], own_keys: Iterable[str], *, strict: bool = True) -> None:
    """Refuse a misspelt key. Unless `strict`, one like no known key may be the caller's own."""
    known = {*ALL_KEYS, *own_keys, "model", "dataset"}
    for key in given:
        if key not in known and key not in recbole_keys():
            if strict or likely_meant(str(key), known | recbole_keys()):
                raise unknown_name("setting", key, sorted(known | recbole_keys()))
            logger.warning("Neither RecBole nor recbole_dancer reads the setting %r.", key)


def check_training_keys(given: Collection[str], own_keys: Collection[str], within: str) -> None:
    """Refuse keys that may not differ between models or trials, which share the rows and test."""
    check_keys(given, own_keys)
    shared = (ALL_KEYS - TRAINING_KEYS) | recbole_arguments("general", "dataset")
    for key in {*given} & {*shared, "debias"} - {*own_keys}:
        raise SettingsError(f"{within}: {key} must be the same for all. Set it by itself.")


@functools.cache
def _keys_by_file() -> dict[Path, set[str]]:
    return {
        path: set(_READ_IN_CODE.findall(path.read_text(encoding="utf-8")))
        for path in recbole_folder().glob("**/*.py")
    }
