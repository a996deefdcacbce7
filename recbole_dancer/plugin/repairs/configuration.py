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
from recbole_dancer.plugin.patching import wrap

SOURCE_STAMP = "source_stamp"


def apply() -> None:
    Config._convert_config_dict = _parse_without_eval
    Config._merge_external_config_dict = _code_outranks_argv
    # Each call adds one more resolver to PyYAML's shared loader, which slows every later parse.
    Config._build_yaml_loader = staticmethod(
        functools.cache(functools.partial(Config._build_yaml_loader, None))
    )
    Config._build_yaml_loader()  # so that our own reading takes 1e-3 for a number too
    Config._update_internal_config_dict = _add_defaults_file
    wrap(Config, "_load_internal_config_dict", _leave_values_unscaled)
    wrap(Config, "__init__", _finish)
    dataset_arguments.append(SOURCE_STAMP)  # what a saved dataset must match to be reused


def _parse_without_eval(_: Config, values: dict[str, Any]) -> dict[str, Any]:
    return {
        key: parse_value(key, value) if isinstance(value, str) else copy.deepcopy(value)
        for key, value in values.items()
    }


@functools.cache
def _read_defaults_file(path: str) -> dict[str, Any]:
    return yaml.load(Path(path).read_bytes(), Config._build_yaml_loader()) or {}


def _add_defaults_file(config: Config, path: str) -> dict[str, Any]:
    """Parsed once: parsing RecBole's defaults takes longer than fitting a small model."""
    values = copy.deepcopy(_read_defaults_file(path))
    config.internal_config_dict.update(values)
    return values


def _code_outranks_argv(config: Config) -> None:
    config.external_config_dict = {
        **config.file_config_dict,
        **config.cmd_config_dict,
        **config.variable_config_dict,
    }


def _leave_values_unscaled(original: Callable[..., None], config: Config, *args: Any) -> None:
    original(config, *args)
    config.internal_config_dict["normalize_all"] = None  # ml-100k's own config turns it on


def _finish(original: Callable[..., None], config: Config, *args: Any, **kwargs: Any) -> None:
    original(config, *args, **kwargs)
    asked_for = Path(config.external_config_dict.get("data_path", "")) / config["dataset"]
    if "data_path" in config.external_config_dict and asked_for.is_dir():
        config["data_path"] = str(asked_for)  # ignored for ml-100k
    files = sorted(Path(config["data_path"]).glob(f"{config['dataset']}.*"))
    config[SOURCE_STAMP] = [(f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in files]
    if not config["use_gpu"]:
        config["device"] = torch.device("cpu")
    _keep_ratings_from_negative_sampling(config)
    if getattr(config, "seeds_process", True):
        init_seed(config["seed"], config["reproducibility"])


def _keep_ratings_from_negative_sampling(config: Config) -> None:
    if (
        config["LABEL_FIELD"] == config["RATING_FIELD"]
        and config["threshold"] is None
        and config["MODEL_INPUT_TYPE"] == InputType.POINTWISE
        and config["train_neg_sample_args"]["distribution"] != "none"
    ):
        if "train_neg_sample_args" in config.external_config_dict:
            raise SettingsError(
                "Negative sampling would overwrite the ratings with 0 and 1. Set "
                "train_neg_sample_args to ~, or give LABEL_FIELD another name."
            )
        config["train_neg_sample_args"] = None
        config._set_train_neg_sample_args()
