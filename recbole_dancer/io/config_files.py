"""Settings from YAML files and from `--key=value`."""

import ast
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from recbole_dancer.errors import SettingsError


class _Loader(yaml.SafeLoader):
    """It takes 1e-3 for a number, as RecBole does. YAML 1.1 would take it for text."""


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?\d[\d_]*(\.\d*)?[eE][-+]?\d+$"), "-+0123456789"
)


def read_config_files(paths: Sequence[str | Path]) -> dict[str, Any]:
    """Later files override earlier ones, as in RecBole."""
    merged: dict[str, Any] = {}
    for path in [paths] if isinstance(paths, str | Path) else paths:
        try:
            values = yaml.load(Path(path).read_bytes(), _Loader) or {}
        except (OSError, yaml.YAMLError) as error:
            raise SettingsError(f"Cannot read the config file {path}: {error}") from error
        if not isinstance(values, dict):
            raise SettingsError(f"The config file {path} must hold lines of `key: value`.")
        merged.update(values)
    return merged


def parse_value(key: str, text: str) -> Any:
    """The value of `--key=text`: a Python or YAML literal, else the text. Nothing is evaluated."""
    if key.endswith("_num_interval"):  # "[5,inf]" is RecBole's interval syntax, not a list
        return None if text in ("None", "~", "null") else text
    try:
        return ast.literal_eval(text.strip())
    except (ValueError, SyntaxError, TypeError):
        pass
    if text.startswith(("[", "{")) or text.lower() in ("true", "false", "null", "~"):
        try:
            return yaml.load(text, _Loader)
        except yaml.YAMLError:
            pass
    return text
