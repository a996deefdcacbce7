"""Reading settings from YAML files, and from `--key=value` on the command line."""

import ast
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from recbole_dancer.errors import SettingsError


class _Loader(yaml.SafeLoader):
    """A loader that takes 1e-3 for a number, as RecBole does. YAML 1.1 takes it for text."""


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?\d[\d_]*(\.\d*)?[eE][-+]?\d+$"), "-+0123456789"
)


def read_config_files(paths: str | Path | Sequence[str | Path]) -> dict[str, Any]:
    """Return the settings in these YAML files. Later files override earlier ones, as in RecBole."""
    if isinstance(paths, str | Path):
        paths = [paths]
    merged: dict[str, Any] = {}
    for path in split_file_names(paths):
        try:
            values = yaml.load(Path(path).read_bytes(), _Loader) or {}
        except (OSError, yaml.YAMLError) as error:
            raise SettingsError(f"Cannot read the config file {path}: {error}") from error
        if not isinstance(values, dict):
            raise SettingsError(f"The config file {path} must hold lines of `key: value`.")
        merged.update(values)
    return merged


def split_file_names(paths: Sequence[str | Path]) -> list[str | Path]:
    """Return the paths, with "a.yaml b.yaml" as two, as RecBole's script reads it.

    A file whose name has a space stays whole, and so does a missing one, for the error.
    """
    files: list[str | Path] = []
    for path in paths:
        names = str(path).split()
        is_several = not Path(path).exists() and any(Path(name).is_file() for name in names)
        files += names if is_several else [path]
    return files


def parse_value(key: str, text: str) -> Any:
    """Return the value of `--key=text` as a Python or YAML literal, or else as the text itself.

    Unlike in RecBole, no code is evaluated.
    """
    if key.endswith("_num_interval"):  # "[5,inf]" is RecBole's syntax for an interval, not a list.
        return None if text in ("None", "~", "null") else text
    with suppress(ValueError, SyntaxError, TypeError):
        return ast.literal_eval(text.strip())
    if text.startswith(("[", "{")) or text.lower() in ("true", "false", "null", "~"):
        with suppress(yaml.YAMLError):
            return yaml.load(text, _Loader)
    return text
