"""Repairs to how RecBole reads its settings."""

import copy
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import yaml
from recbole.config import Config
from recbole.utils import InputType, dataset_arguments, init_seed

from recbole_dancer.errors import SettingsError
from recbole_dancer.io.config_files import parse_value
from recbole_dancer.plugin.config_keys import SOURCE_STAMP
from recbole_dancer.plugin.patching import wrap
from recbole_dancer.settings import as_integer_if_whole


def apply() -> None:
    """Install the repairs to RecBole's `Config`."""
    Config._convert_config_dict = _parse_without_eval
    Config._merge_external_config_dict = _merge_with_code_over_argv
    _build_yaml_loader_once()
    Config._update_internal_config_dict = _add_defaults_file
    wrap(Config, "_load_internal_config_dict", _leave_values_unscaled)
    wrap(Config, "_load_internal_config_dict", _make_whole_numbers_integers)
    wrap(Config, "__init__", _init_and_repair)
    dataset_arguments.append(SOURCE_STAMP)  # A cached dataset must match these keys to be reused.


def _build_yaml_loader_once() -> None:
    """Cache RecBole's YAML loader, as each build adds a resolver that slows every later parse."""
    build_loader = functools.partial(Config._build_yaml_loader, None)
    Config._build_yaml_loader = staticmethod(functools.cache(build_loader))
    Config._build_yaml_loader()  # Our own reading of YAML then takes 1e-3 for a number too.


def _parse_without_eval(config: Config, values: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of the settings with their strings parsed. RecBole would `eval` them."""
    return {
        key: parse_value(key, value) if isinstance(value, str) else copy.deepcopy(value)
        for key, value in values.items()
    }


@functools.cache
def _read_defaults_file(path: str) -> dict[str, Any]:
    """Parse one of RecBole's YAML files once. That takes longer than fitting a small model."""
    return yaml.load(Path(path).read_bytes(), Config._build_yaml_loader()) or {}


def _add_defaults_file(config: Config, path: str) -> dict[str, Any]:
    """Add the values in one of RecBole's YAML files to the config's defaults, and return them."""
    values = copy.deepcopy(_read_defaults_file(path))
    config.internal_config_dict.update(values)
    return values


def _merge_with_code_over_argv(config: Config) -> None:
    """Merge the user's settings so that `config_dict` overrides `sys.argv`, and both the files."""
    config.external_config_dict = {
        **config.file_config_dict,
        **config.cmd_config_dict,
        **config.variable_config_dict,
    }


def _leave_values_unscaled(original: Callable[..., None], config: Config, *args: Any) -> None:
    """Load RecBole's defaults, but for the `normalize_all` by which it rescales ml-100k."""
    original(config, *args)
    config.internal_config_dict["normalize_all"] = None


def _make_whole_numbers_integers(original: Callable[..., None], config: Config, *args: Any) -> None:
    """Load RecBole's defaults, and where one is an integer, read a user's 16.0 as 16."""
    original(config, *args)
    user_values = config.external_config_dict
    for key, value in user_values.items():
        if type(config.internal_config_dict.get(key)) is int:
            user_values[key] = as_integer_if_whole(value)


def _init_and_repair(
    original: Callable[..., None], config: Config, *args: Any, **kwargs: Any
) -> None:
    """Build a config, and then apply the settings that RecBole ignores."""
    original(config, *args, **kwargs)
    _use_given_data_path(config)
    config[SOURCE_STAMP] = _source_stamp(config)
    if not config["use_gpu"]:
        config["device"] = torch.device("cpu")
    _keep_ratings_from_negative_sampling(config)
    if getattr(config, "seeds_process", True):
        init_seed(config["seed"], config["reproducibility"])


def _use_given_data_path(config: Config) -> None:
    """Read the dataset from the user's `data_path`, which RecBole ignores for ml-100k."""
    if "data_path" in config.external_config_dict:
        folder = Path(config.external_config_dict["data_path"]) / config["dataset"]
        if folder.is_dir():
            config["data_path"] = str(folder)


def _source_stamp(config: Config) -> list[tuple[str, int, int]]:
    """Return the name, size and modification time of each of the dataset's files."""
    paths = sorted(Path(config["data_path"]).glob(f"{config['dataset']}.*"))
    return [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in paths]


def _keep_ratings_from_negative_sampling(config: Config) -> None:
    """Turn off negative sampling that would overwrite the ratings, or refuse it if asked for."""
    would_overwrite_ratings = (
        config["LABEL_FIELD"] == config["RATING_FIELD"]
        and config["threshold"] is None
        and config["MODEL_INPUT_TYPE"] == InputType.POINTWISE
        and config["train_neg_sample_args"]["distribution"] != "none"
    )
    if not would_overwrite_ratings:
        return
    if "train_neg_sample_args" in config.external_config_dict:
        raise SettingsError(
            "Negative sampling would overwrite the ratings with 0 and 1. Set "
            "train_neg_sample_args to ~, or give LABEL_FIELD another name."
        )
    config["train_neg_sample_args"] = None
    config._set_train_neg_sample_args()
