"""Slips of the pen, refused before the seconds that importing torch takes.

The full checks still follow, so these pass over whatever they cannot judge.
"""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from recbole_dancer.config.settings import Settings
from recbole_dancer.debiasing.losses import loss_named
from recbole_dancer.io.atomic import check_dataset_folder
from recbole_dancer.io.config_files import read_config_files
from recbole_dancer.io.data_source import DEFAULT_DATASET, FILE_KEYWORDS, DataSource
from recbole_dancer.io.sources import check_exists
from recbole_dancer.models.contract import MODELS
from recbole_dancer.plugin.known_names import check_keys
from recbole_dancer.plugin.recbole_values import check_recbole_values
from recbole_dancer.plugin.stock_models import check_model_name
from recbole_dancer.user_classes import file_of


def refuse_slips(
    keywords: dict[str, Any],
    config_files: Sequence[str | Path],
    models: object = None,
    other_files: object = None,
) -> None:
    """A misspelt model, loss or key, a count past its limit, or a missing file."""
    if "torch" in sys.modules:  # no time is left to save
        return
    source, given = DataSource.among(keywords)
    files = _each(config_files)
    # A pipe or a generator can be read only once.
    is_whole = all(isinstance(file, str | Path) and not Path(file).is_fifo() for file in files)
    given = {**read_config_files(files if is_whole else ()), **given}
    asked = _each(models or given.get("model"))
    texts = [own for own in asked if isinstance(own, str)]
    names = [own for own in texts if ".py" not in own.lower()]
    for name in names:
        check_model_name(name.partition(":")[0])
    if len(names) == len(asked) and is_whole:  # a user's class has keys of its own
        _check_nested_keys(given)
        for loss in (given.get("debias"), *(name.partition(":")[2] for name in names)):
            if loss and isinstance(loss, str):
                loss_named(loss)
    counts = {key: value for key, value in given.items() if type(value) is int}
    Settings.among(counts)
    check_recbole_values(counts)
    classes = [file_of(own) for own in texts]
    data = (getattr(source, key) for key in FILE_KEYWORDS)
    for group in (other_files, classes, given.get("unbiased_sample"), *data):
        for file in _each(group):
            if isinstance(file, str | Path):
                check_exists(Path(file).expanduser())
    if source.dataset not in (None, DEFAULT_DATASET) and is_whole:
        name = str(source.dataset)
        check_dataset_folder(Path(str(given.get("data_path", "dataset")), name), name)


def _check_nested_keys(given: object) -> None:
    if isinstance(given, Mapping):
        own_keys = {field.name for model in MODELS for field in fields(model.Settings)}
        check_keys(given, own_keys, strict=True)
        for inner in (given.get("search_space"), *_each(given.get("model_settings"))):
            _check_nested_keys(inner)


def _each(given: Any) -> Sequence[Any]:
    if isinstance(given, Mapping):
        return list(given.values())
    return given if isinstance(given, list | tuple) else [given] * (given is not None)
