"""Settings from YAML files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from recbole_dancer.errors import SettingsError


def read_config_files(paths: Sequence[str | Path]) -> dict[str, Any]:
    """Later files override earlier ones, as in RecBole."""
    merged: dict[str, Any] = {}
    for path in [paths] if isinstance(paths, str | Path) else paths:
        try:
            values = yaml.load(Path(path).read_bytes(), yaml.FullLoader) or {}
        except (OSError, yaml.YAMLError) as error:
            raise SettingsError(f"Cannot read the config file {path}: {error}") from error
        if not isinstance(values, dict):
            raise SettingsError(f"The config file {path} must hold lines of `key: value`.")
        merged.update(values)
    return merged
