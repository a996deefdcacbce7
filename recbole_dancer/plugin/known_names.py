"""Which keys, models and metrics exist, so that a misspelt one is caught."""

import functools
import importlib
import inspect
import logging
import pkgutil
import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import recbole
from recbole.evaluator import metrics_dict

from recbole_dancer.catalog import OWN_MODELS
from recbole_dancer.errors import SettingsError, unknown_name
from recbole_dancer.metrics.names import display_name
from recbole_dancer.settings import Settings

logger = logging.getLogger(__name__)

_FAMILIES = ("general", "context_aware", "sequential", "knowledge_aware", "exlib")
_READ_IN_CODE = re.compile(r"""config(?:_dict)?\[\s*["'](\w+)["']\s*\]""")
_SET_IN_YAML = re.compile(r"^(\w+) *:", re.MULTILINE)
_SUB_KEYS = {
    "eval_args": ("split", "order", "group_by", "mode"),
    "train_neg_sample_args": ("distribution", "sample_num", "alpha", "dynamic", "candidate_num"),
}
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


def check_keys(given: Mapping[str, Any], model_class: type, *, strict: bool) -> None:
    """Refuse a misspelt key. Unless `strict`, one like no known key may be the caller's own."""
    known = recbole_keys() | set(Settings.model_fields)
    if not model_class.__module__.startswith(("recbole.", "recbole_dancer.")):
        known |= _keys_read_by(model_class)
    for key, value in given.items():
        if key not in known:
            if strict or get_close_matches(str(key), known, cutoff=0.85):
                raise unknown_name("setting", key, sorted(known))
            logger.warning("Neither RecBole nor recbole_dancer reads the setting %r.", key)
        if key in _SUB_KEYS and isinstance(value, dict):
            for sub_key in value.keys() - set(_SUB_KEYS[key]):
                raise unknown_name(f"{key} key", sub_key, _SUB_KEYS[key])


def _keys_read_by(model_class: type) -> set[str]:
    try:
        return set(_READ_IN_CODE.findall(inspect.getsource(model_class)))
    except (OSError, TypeError):  # defined at a prompt
        return set()


def check_metrics(names: Iterable[str]) -> None:
    for name in names:
        if str(name).lower() not in metrics_dict:
            raise unknown_name("metric", name, map(display_name, metrics_dict))


@functools.cache
def _stock_models() -> dict[str, str]:
    """From each lower-case name to its module, without importing any."""
    folders = {
        f"recbole.model.{f}_recommender": _ROOT / f"model/{f}_recommender" for f in _FAMILIES
    }
    return {
        module.name: f"{package}.{module.name}"
        for package, folder in folders.items()
        for module in pkgutil.iter_modules([str(folder)])
    }


def only_ranks(name: str) -> bool:
    """Of RecBole's models, only the context-aware ones can predict a rating."""
    return name not in OWN_MODELS and "context_aware" not in _stock_models()[name.lower()]


def model_name(name: str) -> str:
    """The model's name as RecBole spells it."""
    for own in OWN_MODELS:
        if own.lower() == name.lower():
            return own
    if name.lower() not in _stock_models():
        stock = [path.stem for path in _ROOT.glob("properties/model/*.yaml")]
        raise unknown_name("model", name, [*stock, *OWN_MODELS])
    try:
        module = importlib.import_module(_stock_models()[name.lower()])
    except ModuleNotFoundError as error:
        raise SettingsError(f"{name} needs the package {error.name}; install it.") from error
    classes = inspect.getmembers(module, inspect.isclass)  # Random's module imports `random`
    return next(key for key, _ in classes if key.lower() == name.lower())
