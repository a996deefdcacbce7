"""A verb's keywords as a source and settings, checked as far as that takes no time.

A misspelt name or a missing file is refused here, before the seconds that importing torch takes.
"""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from recbole_dancer.dancer.losses import loss_named
from recbole_dancer.dancer.propensity.estimator import PropensityEstimator
from recbole_dancer.errors import SettingsError
from recbole_dancer.io.atomic import check_dataset_folder
from recbole_dancer.io.config_files import parse_value, read_config_files
from recbole_dancer.io.data_source import DEFAULT_DATASET, FILE_KEYWORDS, DataSource
from recbole_dancer.io.formats.connections import is_url
from recbole_dancer.io.loading.promotions import AUTO
from recbole_dancer.io.options import ReadOptions
from recbole_dancer.io.readers.promotions import read_promotions
from recbole_dancer.io.sources import check_exists
from recbole_dancer.io.user_classes import file_in_reference, import_user_class
from recbole_dancer.models.contract import MODELS, Model, describe_model_class
from recbole_dancer.models.description import ModelDescription
from recbole_dancer.settings import Settings
from recbole_dancer.training.known_names import check_keys
from recbole_dancer.training.spec import ModelRef, check_model_name

_NAMES = (
    "model",
    "dataset",
    "unbiased_sample",
    "promotions",
)  # which stay text, whatever they hold
ESTIMATOR_KEYS = ("propensity_model", "eval_propensity_model")


def read_request(
    keywords: dict[str, Any],
    config_files: Sequence[str | Path] = (),
    models: object = None,
    other_files: object = None,
) -> tuple[DataSource, dict[str, Any]]:
    """Return the data and the settings. Keywords override files, and later files earlier ones."""
    source, overrides = DataSource.from_keywords(keywords)
    given = {**read_config_files(config_files), **overrides}
    if (promotions := given.pop("promotions", None)) is not None:
        given["promotions"] = _as_plain_promotions(promotions, source.with_settings(given).options)
    for key, value in given.items():
        if isinstance(value, str) and key not in _NAMES:
            given[key] = parse_value(key, value)  # as RecBole does
        if isinstance(value, PropensityEstimator):
            raise SettingsError(f"{key} takes the class. Its keywords go in propensity_settings.")
    loss_named(Settings.of(given).debias)
    asked = _each(given.get("model") if models is None else models)
    texts = [own for own in asked if isinstance(own, str)]
    names = [own.partition(":") for own in texts if ".py" not in own.lower()]
    for name, _, loss in names:
        check_model_name(name)
        loss_named(loss or "naive")
    if len(names) == len(asked):  # a user's class has keys of its own
        _check_nested_keys(given)
    data = (getattr(source, key) for key in FILE_KEYWORDS)
    for group in (
        other_files,
        [*map(file_in_reference, texts)],
        given.get("unbiased_sample"),
        *data,
    ):
        for file in _each(group):
            if isinstance(file, str | Path):
                check_exists(file)
    for key in filter(
        lambda key: is_url(given.get(key)), _NAMES
    ):  # a config would keep its password
        raise SettingsError(f"{key} takes no URL. Export that table, or pass it as a data frame.")
    if source.dataset not in (None, DEFAULT_DATASET):
        name = str(source.dataset)
        check_dataset_folder(Path(str(given.get("data_path", "dataset")), name), name)
    return source, given | {
        key: import_user_class(given[key]) for key in given.keys() & ESTIMATOR_KEYS
    }


def spec_of(model: ModelRef) -> ModelDescription:
    """Look a model up by name or class. RecBole is imported only for one that is not ours."""
    found = MODELS.find(model) if isinstance(model, str) else model
    if isinstance(found, type) and issubclass(found, Model):
        return describe_model_class(found)
    from recbole_dancer.plugin.registration import register_and_describe

    return register_and_describe(model)


def _as_plain_promotions(given: Any, options: ReadOptions) -> str | list[Any] | None:
    """Return a value that a config can hold. A frame becomes its rows, with times in ISO 8601."""
    if isinstance(given, str | Path) and not is_url(given):
        if str(given).lower() in (AUTO, "none"):
            return AUTO if str(given).lower() == AUTO else None
        check_exists(path := Path(given).expanduser())
        return str(path.absolute())  # so that a refresh finds it from any folder
    promotions = read_promotions(given, options).itertuples(index=False)
    return [[item, _as_iso_time(start), _as_iso_time(end)] for item, start, end in promotions]


def _as_iso_time(seconds: float) -> str | None:
    return None if seconds == math.inf else pd.Timestamp(seconds, unit="s", tz="UTC").isoformat()


def _check_nested_keys(given: Mapping[str, Any]) -> None:
    check_keys(given, {key for model in MODELS for key in model.description.config_keys})
    for inner in (given.get("search_space"), *_each(given.get("model_settings"))):
        if isinstance(inner, Mapping):
            _check_nested_keys(inner)


def _each(given: Any) -> Sequence[Any]:
    if isinstance(given, Mapping):
        return list(given.values())
    return given if isinstance(given, list | tuple) else [given] * (given is not None)
