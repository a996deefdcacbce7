"""The command and the settings that rerun a comparison, from any folder."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from typing_extensions import TypedDict

from recbole_dancer.errors import public_address
from recbole_dancer.experiments.experiment import Experiment
from recbole_dancer.io.data_source import DEFAULT_DATASET, FILE_KEYWORDS, DataSource
from recbole_dancer.io.formats.connections import database_url, is_url
from recbole_dancer.io.options import ReadOptions
from recbole_dancer.io.sources import STANDARD_INPUT, source_parts
from recbole_dancer.io.user_classes import class_reference, file_in_reference
from recbole_dancer.io.values.event_types import parse_event_weights
from recbole_dancer.settings import TRACKING_KEYS, UserSettings
from recbole_dancer.training.resolving import ESTIMATOR_KEYS
from recbole_dancer.workflows.compare.lineup import ModelRequest

RERUN_CONFIG_FILE = "compare.yaml"


class Rerun(TypedDict):
    """The command and the settings that rerun a comparison."""

    arguments: list[str]
    config: dict[str, Any]
    config_file: str  # beside result.json; it holds `config`
    steps: list[str]  # to take first, for input that a command cannot name


def describe_rerun(
    experiment: Experiment,
    source: DataSource,
    requests: Sequence[ModelRequest],
    user_settings: UserSettings,
    seed: int,
) -> Rerun:
    """Return the command-line arguments and the config that rerun a comparison.

    They hold what the user asked for, and not what was derived from it: stating a derived setting
    would switch off the rule that chose it, and so change the run.
    """
    steps: list[str] = []
    config = {**user_settings.without(TRACKING_KEYS).to_config(), "seed": seed}
    if "repeatable" in experiment.user_settings:
        config["repeatable"] = experiment.user_settings.repeatable

    arguments: list[str] = []
    dataset = experiment.source.get("dataset")
    if dataset:
        arguments += _option_arguments("dataset", dataset)
        if dataset != DEFAULT_DATASET or "data_path" in user_settings:
            config["data_path"] = _absolute_path(user_settings.get("data_path") or "dataset")
    for keyword in FILE_KEYWORDS:
        files = getattr(source, keyword)
        if files is not None:
            for address in _paths_or_urls(files, keyword, steps):
                arguments += _option_arguments(keyword, address)
    if user_settings.unbiased_sample is not None:
        samples = _paths_or_urls(user_settings.unbiased_sample, "unbiased_sample", steps)
        config["unbiased_sample"] = samples[0] if len(samples) == 1 else samples
    arguments += _reading_arguments(source.options)
    if requests:
        arguments += ["--models", *(request.argument for request in requests)]

    classes = [request.description.user_class for request in requests]
    classes += [user_settings.get(key) for key in ESTIMATOR_KEYS]
    for cls in dict.fromkeys(classes):
        if isinstance(cls, type) and not file_in_reference(class_reference(cls)):
            name = cls.__name__
            steps.append(f"Put the class {name} in a file, and write FILE.py:{name} for its name.")
    return {
        "arguments": arguments,
        "config": config,
        "config_file": RERUN_CONFIG_FILE,
        "steps": steps,
    }


def _paths_or_urls(source: object, keyword: str, steps: list[str]) -> list[str]:
    """Return the path or URL by which a command can name each part of a source.

    If the user must first do something, such as save a frame to a file, that is appended to
    `steps`.
    """
    parts = source_parts(source)
    addresses = []
    for number, part in enumerate(parts, 1):
        if isinstance(part, str) and is_url(part):
            address = _public_url(part)
            if "***" in address:
                steps.append(f"Replace *** in {address}: a report holds no password or URL option.")
        elif isinstance(part, str | Path) and _can_be_read_again(part):
            address = _absolute_path(part)
        else:
            address = f"{keyword}.csv" if len(parts) == 1 else f"{keyword}-{number}.csv"
            steps.append(f"Save the rows that were passed in memory or by a pipe as {address}.")
        addresses.append(address)
    return addresses


def _can_be_read_again(path: str | Path) -> bool:
    """Say whether a path is a file or a folder, and not a pipe or standard input."""
    file = Path(path).expanduser()
    return str(path) != STANDARD_INPUT and (file.is_file() or file.is_dir())


def _public_url(address: str) -> str:
    """Return a database URL without its secrets, and with an absolute path if it is a file."""
    url = database_url(address)
    if not url.host and url.database and Path(url.database).is_file():  # SQLite or DuckDB
        address = address.replace(f"///{url.database}", f"///{_absolute_path(url.database)}", 1)
    return public_address(address)


def _absolute_path(path: object) -> str:
    return str(Path(str(path)).expanduser().absolute())


def _reading_arguments(options: ReadOptions) -> list[str]:
    """Return the command-line arguments for the options with which the files were read."""
    arguments = []
    for field in fields(options):
        value = getattr(options, field.name)
        if value is None:
            continue
        if field.name == "events":
            weights = parse_event_weights(value).items()
            value = ",".join(f"{name}={str(weight).removesuffix('.0')}" for name, weight in weights)
        arguments += _option_arguments(field.name, str(value))
    return arguments


def _option_arguments(name: str, value: str) -> list[str]:
    """Return the command-line arguments that give a keyword this value."""
    flag = "--" + name.replace("_", "-")
    # On its own, a value that starts with a hyphen could be taken for another option.
    return [f"{flag}={value}"] if value.startswith("-") else [flag, value]
