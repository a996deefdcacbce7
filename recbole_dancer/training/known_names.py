"""The keys and models that RecBole has, so that a misspelt name is caught.

RecBole keeps no list of either. They are read from its files, since importing it takes seconds.
"""

import functools
import inspect
import re
import runpy
from collections.abc import Collection, Iterable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from recbole_dancer.errors import SettingsError, likely_meant, unknown_name
from recbole_dancer.models.contract import MODELS
from recbole_dancer.notices import logger
from recbole_dancer.settings import ALL_KEYS, TRAINING_KEYS

_KEY_READ_IN_CODE = re.compile(r"""config(?:_dict)?\[\s*["'](\w+)["']\s*\]""")
_KEY_SET_IN_YAML = re.compile(r"^(\w+) *:", re.MULTILINE)
# RecBole reads these in ways that the patterns above do not find.
_OTHER_RECBOLE_KEYS = {"config_files", "alias_of_user_id", "alias_of_item_id"}
# These belong to single models, although RecBole's shared code reads them too.
_COMMON_MODEL_KEYS = {"embedding_size", "loss_type", "reg_weight"}


def check_keys(keys: Iterable[str], model_keys: Iterable[str], *, strict: bool = True) -> None:
    """Raise `SettingsError` for a key that neither we, RecBole nor the models read.

    Unless `strict`, a key that resembles no known one only gets a warning, as the calling program
    may read it.
    """
    our_keys = {*ALL_KEYS, *model_keys, "model", "dataset"}
    for key in keys:
        if key in our_keys or key in recbole_keys():
            continue
        readers = [model.name for model in MODELS if key in model.description.config_keys]
        if strict and readers:
            raise SettingsError(
                f"{key} is a setting of {', '.join(readers)}, and no model of this run reads it."
            )
        known_keys = our_keys | recbole_keys()
        if strict or likely_meant(str(key), known_keys):
            raise unknown_name("setting", key, sorted(known_keys))
        logger.warning("Neither RecBole nor recbole_dancer reads the setting %r.", key)


def check_training_keys(keys: Collection[str], model_keys: Collection[str], within: str) -> None:
    """Raise `SettingsError` for a key that is unknown, or may not differ between models or trials.

    `within` names the setting that holds these keys, for the message.
    """
    check_keys(keys, model_keys)
    shared_keys = (ALL_KEYS - TRAINING_KEYS) | recbole_arguments("general", "dataset") | {"debias"}
    for key in keys:
        if key in shared_keys and key not in model_keys:
            raise SettingsError(f"{within}: {key} must be the same for all. Set it by itself.")


@functools.cache
def stock_models() -> dict[str, str]:
    """Return the module of each of RecBole's models, by the model's name in lower case."""
    return {
        path.stem: f"recbole.model.{path.parent.name}.{path.stem}"
        for path in _recbole_folder().glob("model/*_recommender/[!_]*.py")
    }


def stock_names() -> list[str]:
    """Return the names of RecBole's models, as it spells them."""
    return [path.stem for path in _recbole_folder().glob("properties/model/*.yaml")]


@functools.cache
def recbole_keys() -> frozenset[str]:
    """Return every key that RecBole's code reads or that its default configs set."""
    keys = _OTHER_RECBOLE_KEYS.union(*_keys_by_source_file().values())
    for path in _recbole_folder().glob("properties/**/*.yaml"):
        if not path.stem.endswith("url"):  # Those files list datasets to download.
            keys.update(_KEY_SET_IN_YAML.findall(path.read_text(encoding="utf-8")))
    return frozenset(keys)


@functools.cache
def recbole_arguments(*groups: str) -> frozenset[str]:
    """Return RecBole's keys of these groups: general, dataset, training or evaluation."""
    lists = runpy.run_path(str(_recbole_folder() / "utils" / "argument_list.py"))
    return frozenset(key for group in groups for key in lists[f"{group}_arguments"])


@functools.cache
def model_specific_keys() -> frozenset[str]:
    """Return RecBole's model hyperparameters, such as `n_layers`, which other models ignore.

    They are the keys that only its models' source files read, and `_COMMON_MODEL_KEYS`.
    """
    read_by_models: set[str] = set()
    read_elsewhere = set(recbole_arguments("general", "dataset", "training", "evaluation"))
    for path, keys in _keys_by_source_file().items():
        if path.parent.name.endswith("_recommender"):
            read_by_models |= keys
        else:
            read_elsewhere |= keys
    return frozenset((read_by_models - read_elsewhere) | _COMMON_MODEL_KEYS)


@functools.cache
def keys_in_source(model: type, skipping: tuple[str, ...] = ()) -> set[str]:
    """Return the keys that a class and its parents read as `config["key"]`.

    Parents from torch, and from the packages named in `skipping`, are not searched.
    """
    keys: set[str] = set()
    for cls in model.__mro__:
        package = cls.__module__.partition(".")[0]
        if package not in ("torch", *skipping):
            with suppress(OSError, TypeError):  # It is built in, or was defined at a prompt.
                keys.update(_KEY_READ_IN_CODE.findall(inspect.getsource(cls)))
    return keys


def _recbole_folder() -> Path:
    """Return the folder in which RecBole is installed, without importing it."""
    module = find_spec("recbole")
    assert module is not None and module.origin is not None
    return Path(module.origin).parent


@functools.cache
def _keys_by_source_file() -> dict[Path, set[str]]:
    """Return the config keys that each of RecBole's Python files reads."""
    return {
        path: set(_KEY_READ_IN_CODE.findall(path.read_text(encoding="utf-8")))
        for path in _recbole_folder().glob("**/*.py")
    }
