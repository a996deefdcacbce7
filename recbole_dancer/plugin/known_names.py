"""Which keys and metrics exist, so that a misspelt one is caught. Keys need no torch."""

import functools
import inspect
import logging
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import recbole

from recbole_dancer.config.settings import Settings
from recbole_dancer.errors import SettingsError, likely_meant, unknown_name
from recbole_dancer.evaluation.names import display_name
from recbole_dancer.io.options import ROW_KEYS

logger = logging.getLogger(__name__)

_READ_IN_CODE = re.compile(r"""config(?:_dict)?\[\s*["'](\w+)["']\s*\]""")
_SET_IN_YAML = re.compile(r"^(\w+) *:", re.MULTILINE)
_SUB_KEYS = {
    "eval_args": ("split", "order", "group_by", "mode"),
    "train_neg_sample_args": ("distribution", "sample_num", "alpha", "dynamic", "candidate_num"),
}
_OF_THE_TEST = (
    *("task", "eval_args", "metrics", "topk", "valid_metric", "repeatable", "existing_items_only"),
    *("age_unit", "age_bins", "birth_field", "propensity_period", "eval_propensity_model"),
    *("propensity_folds", "propensity_calibration", "propensity_reg_weight", "exposure_power"),
    *("test_is_random", "train_on_valid", "unbiased_sample", "reference_date", "reweight_items"),
    *ROW_KEYS,
    *("windows", "horizon", "seed", "seeds", "model_settings", "debias"),
)
_ROOT = Path(recbole.__file__).parent


@functools.cache
def recbole_keys() -> frozenset[str]:
    """RecBole keeps no list of its keys, so they are read off its defaults and its source."""
    keys = {"config_files", "alias_of_user_id", "alias_of_item_id"}
    for pattern, files in ((_READ_IN_CODE, "**/*.py"), (_SET_IN_YAML, "properties/**/*.yaml")):
        for path in _ROOT.glob(files):
            if not path.stem.endswith("url"):
                keys.update(pattern.findall(path.read_text(encoding="utf-8")))
    return frozenset(keys)


def data_and_machine_keys() -> set[str]:
    """Those of RecBole's that say nothing of a model, its training or its evaluation."""
    from recbole.utils import dataset_arguments, general_arguments

    return {*dataset_arguments, *general_arguments} - Settings.model_fields.keys()


def check_keys(given: Mapping[str, Any], own_keys: Iterable[str], *, strict: bool) -> None:
    """Refuse a misspelt key. Unless `strict`, one like no known key may be the caller's own."""
    known = recbole_keys() | set(Settings.model_fields) | set(own_keys)
    for key, value in given.items():
        if key not in known:
            if strict or likely_meant(str(key), known):
                raise unknown_name("setting", key, sorted(known))
            logger.warning("Neither RecBole nor recbole_dancer reads the setting %r.", key)
        if key in _SUB_KEYS and isinstance(value, dict):
            for sub_key in value.keys() - set(_SUB_KEYS[key]):
                raise unknown_name(f"{key} key", sub_key, _SUB_KEYS[key])


def check_training_keys(given: Mapping[str, Any], own_keys: Iterable[str], within: str) -> None:
    """For settings that differ between models or trials, which must share the rows and the test."""
    check_keys(dict.fromkeys(given), own_keys, strict=True)
    for key in given.keys() & {*data_and_machine_keys(), *_OF_THE_TEST} - set(own_keys):
        raise SettingsError(f"{within}: {key} must be the same for all. Set it by itself.")


@functools.cache
def keys_of_some_models() -> frozenset[str]:
    """Those that only RecBole's model classes read, and so not its trainers, loaders or layers."""
    from recbole.utils import (
        dataset_arguments,
        evaluation_arguments,
        general_arguments,
        training_arguments,
    )

    read: dict[bool, set[str]] = {True: set(), False: set()}
    for path in _ROOT.glob("**/*.py"):
        is_model = path.parent.name.endswith("_recommender")
        read[is_model].update(_READ_IN_CODE.findall(path.read_text(encoding="utf-8")))
    of_a_run = {*dataset_arguments, *general_arguments, *training_arguments, *evaluation_arguments}
    return frozenset(
        (read[True] - read[False] - of_a_run) | {"embedding_size", "loss_type", "reg_weight"}
    )


@functools.cache
def keys_in_source(model: type, skipping: tuple[str, ...] = ()) -> set[str]:
    """As config["key"], in a class or its parents, but for those of some packages."""
    keys: set[str] = set()
    for each in model.__mro__:
        if each.__module__.partition(".")[0] not in ("torch", *skipping):
            with suppress(OSError, TypeError):  # built in, or defined at a prompt
                keys.update(_READ_IN_CODE.findall(inspect.getsource(each)))
    return keys


def keys_read_by(model: type) -> set[str]:
    """By a user's class, or by its parents of theirs."""
    return keys_in_source(model, skipping=("recbole", "recbole_dancer"))


def check_metrics(names: Iterable[str]) -> None:
    from recbole.evaluator import metrics_dict

    for name in names:
        if str(name).lower() not in metrics_dict:
            raise unknown_name("metric", name, map(display_name, metrics_dict))
