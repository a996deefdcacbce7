"""Turning a verb's keywords and config files into a data source and validated settings.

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
from recbole_dancer.settings import UserSettings
from recbole_dancer.training.known_names import check_keys
from recbole_dancer.training.model_defaults import ModelRef, check_model_name
from recbole_dancer.training.resolving import ESTIMATOR_KEYS

# These keys name something, so their text is never parsed as a number or a list.
_TEXT_KEYS = ("model", "dataset", "unbiased_sample", "promotions")


def read_request(
    keywords: dict[str, Any],
    config_files: Sequence[str | Path] = (),
    models: object = None,
    other_files: object = None,
) -> tuple[DataSource, UserSettings]:
    """Return the data source and the settings. Keywords override files, and later files earlier.

    `models` and `other_files` are the verb's other arguments, which are only checked here.
    """
    source, overrides = DataSource.from_keywords(keywords)
    user_settings = _parse_settings({**read_config_files(config_files), **overrides}, source)

    requested_models = _as_list(user_settings.get("model") if models is None else models)
    _check_model_names(requested_models, user_settings)
    class_files = [file_in_reference(model) for model in requested_models if isinstance(model, str)]
    data_files = [getattr(source, keyword) for keyword in FILE_KEYWORDS]
    for files in (other_files, class_files, user_settings.unbiased_sample, *data_files):
        for file in _as_list(files):
            if isinstance(file, str | Path):
                check_exists(file)
    for key in _TEXT_KEYS:
        if is_url(user_settings.get(key)):  # a saved config would keep its password
            raise SettingsError(
                f"{key} takes no URL. Export that table, or pass it as a data frame."
            )
    if source.dataset not in (None, DEFAULT_DATASET):
        name = str(source.dataset)
        check_dataset_folder(Path(str(user_settings.get("data_path") or "dataset"), name), name)

    # A user's code is imported last, once all else is known to be in order.
    estimators = {
        key: import_user_class(user_settings.get(key))
        for key in ESTIMATOR_KEYS
        if key in user_settings
    }
    return source, user_settings.updated(estimators)


def describe_model(model: ModelRef) -> ModelDescription:
    """Look a model up by its name or class. RecBole is imported only for one that is not ours."""
    found = MODELS.find(model) if isinstance(model, str) else model
    if isinstance(found, type) and issubclass(found, Model):
        return describe_model_class(found)
    from recbole_dancer.plugin.registration import register_and_describe

    return register_and_describe(model)


def _parse_settings(values: dict[str, Any], source: DataSource) -> UserSettings:
    """Validate a call's values. Text is first parsed as YAML, as RecBole parses it."""
    promotions = values.pop("promotions", None)
    if promotions is not None:
        values["promotions"] = _storable_promotions(
            promotions, source.with_settings(values).options
        )
    for key, value in values.items():
        if isinstance(value, PropensityEstimator):
            raise SettingsError(f"{key} takes the class. Its keywords go in propensity_settings.")
        if isinstance(value, str) and key not in _TEXT_KEYS:
            values[key] = parse_value(key, value)
    user_settings = UserSettings.parse(values)
    loss_named(user_settings.debias)
    return user_settings


def _storable_promotions(promotions: Any, options: ReadOptions) -> str | list[Any] | None:
    """Return `promotions` in a form that a config can hold: `auto`, a path, or a list of rows."""
    if isinstance(promotions, str | Path) and not is_url(promotions):
        if str(promotions).lower() == AUTO:
            return AUTO
        if str(promotions).lower() == "none":
            return None
        path = Path(promotions).expanduser()
        check_exists(path)
        return str(path.absolute())  # so that a later refit finds it from any folder
    rows = read_promotions(promotions, options).itertuples(index=False)
    return [[item, _iso_time(start), _iso_time(end)] for item, start, end in rows]


def _iso_time(seconds: float) -> str | None:
    """Return a Unix time in ISO 8601, or None for the infinite end of an open period."""
    return None if seconds == math.inf else pd.Timestamp(seconds, unit="s", tz="UTC").isoformat()


def _check_model_names(models: Sequence[object], user_settings: UserSettings) -> None:
    """Check each `NAME` or `NAME:LOSS`, and the settings' keys if all models are named so."""
    names = [model for model in models if isinstance(model, str) and ".py" not in model.lower()]
    for text in names:
        name, _, loss = text.partition(":")
        check_model_name(name)
        if loss:
            loss_named(loss)
    if len(names) == len(models):  # a user's class may read keys that we do not know
        _check_nested_keys(user_settings.to_config())


def _check_nested_keys(values: Mapping[str, Any]) -> None:
    """Refuse a key that no model reads, also within `search_space` and `model_settings`."""
    check_keys(values, {key for model in MODELS for key in model.description.config_keys})
    for nested in (values.get("search_space"), *_as_list(values.get("model_settings"))):
        if isinstance(nested, Mapping):
            _check_nested_keys(nested)


def _as_list(value: Any) -> list[Any]:
    """Return a mapping's values, a list's items, a single value in a list, or [] for None."""
    if isinstance(value, Mapping):
        return list(value.values())
    if isinstance(value, list | tuple):
        return list(value)
    return [] if value is None else [value]
