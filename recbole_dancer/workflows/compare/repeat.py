"""The command and the settings that repeat a comparison, from any folder."""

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
from recbole_dancer.workflows.compare.lineup import Request

REPEAT_FILE = "compare.yaml"


class Repeat(TypedDict):
    """The command and the settings that repeat a comparison."""

    arguments: list[str]
    config: dict[str, Any]
    config_file: str  # beside result.json; it holds `config`
    steps: list[str]  # to take first, for input that a command cannot name


def describe_repeat(
    experiment: Experiment,
    source: DataSource,
    asked: Sequence[Request],
    user_settings: UserSettings,
    seed: int,
) -> Repeat:
    """Repeat what the user asked for, and not what was derived from it.

    A derived setting would change the run, since a setting that is given switches off the rule
    that chose it. `steps` has what the user must do first, for input that no command can name.
    """
    steps: list[str] = []
    config = {**user_settings.without(TRACKING_KEYS).to_config(), "seed": seed}
    if "repeatable" in experiment.user_settings:
        config["repeatable"] = experiment.user_settings.repeatable

    arguments: list[str] = []
    if dataset := experiment.source.get("dataset"):
        arguments += _option("dataset", dataset)
        if dataset != DEFAULT_DATASET or "data_path" in user_settings:
            config["data_path"] = _absolute(user_settings.get("data_path") or "dataset")
    for keyword in FILE_KEYWORDS:
        if getattr(source, keyword) is not None:
            for address in _addresses(getattr(source, keyword), keyword, steps):
                arguments += _option(keyword, address)
    if user_settings.unbiased_sample is not None:
        samples = _addresses(user_settings.unbiased_sample, "unbiased_sample", steps)
        config["unbiased_sample"] = samples[0] if len(samples) == 1 else samples
    arguments += _reading_options(source.options)
    if asked:
        arguments += ["--models", *(request.argument for request in asked)]

    classes = [request.spec.user_class for request in asked]
    classes += [user_settings.get(key) for key in ESTIMATOR_KEYS]
    for cls in dict.fromkeys(classes):
        if isinstance(cls, type) and not file_in_reference(class_reference(cls)):
            name = cls.__name__
            steps.append(f"Put the class {name} in a file, and write FILE.py:{name} for its name.")
    return {"arguments": arguments, "config": config, "config_file": REPEAT_FILE, "steps": steps}


def _addresses(source: object, keyword: str, steps: list[str]) -> list[str]:
    """Return how a command names each part of a source, and add any step that this needs."""
    parts = source_parts(source)
    addresses = []
    for number, part in enumerate(parts, 1):
        if isinstance(part, str) and is_url(part):
            address = _public_url(part)
            if "***" in address:
                steps.append(f"Replace *** in {address}: a report holds no password or URL option.")
        elif isinstance(part, str | Path) and _can_be_read_again(part):
            address = _absolute(part)
        else:
            address = f"{keyword}.csv" if len(parts) == 1 else f"{keyword}-{number}.csv"
            steps.append(f"Save the rows that were passed in memory or by a pipe as {address}.")
        addresses.append(address)
    return addresses


def _can_be_read_again(path: str | Path) -> bool:
    file = Path(path).expanduser()
    return str(path) != STANDARD_INPUT and (file.is_file() or file.is_dir())


def _public_url(address: str) -> str:
    url = database_url(address)
    if not url.host and url.database and Path(url.database).is_file():  # SQLite or DuckDB
        address = address.replace(f"///{url.database}", f"///{_absolute(url.database)}", 1)
    return public_address(address)


def _absolute(path: object) -> str:
    return str(Path(str(path)).expanduser().absolute())


def _reading_options(options: ReadOptions) -> list[str]:
    words = []
    for field in fields(options):
        value = getattr(options, field.name)
        if value is None:
            continue
        if field.name == "events":
            weights = parse_event_weights(value).items()
            value = ",".join(f"{kind}={str(weight).removesuffix('.0')}" for kind, weight in weights)
        words += _option(field.name, str(value))
    return words


def _option(name: str, value: str) -> list[str]:
    flag = "--" + name.replace("_", "-")
    # On its own, a value that starts with a hyphen could be taken for another option.
    return [f"{flag}={value}"] if value.startswith("-") else [flag, value]
