"""Writing results and settings as JSON and YAML."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from recbole_dancer.io.output.folders import RESULT_FILE
from recbole_dancer.io.user_classes import class_reference

RESULT_FORMAT = 1


def write_result(folder: Path, summary: Mapping[str, object]) -> None:
    """Write the summary to the folder's result.json, with the number of its format."""
    contents = to_plain_data({"format": RESULT_FORMAT, **summary})
    text = json.dumps(contents, indent=2, ensure_ascii=False)
    (folder / RESULT_FILE).write_text(text + "\n", encoding="utf-8")


def as_yaml(settings: dict[str, Any]) -> str:
    """Return the settings, in their order, as the text of a config file."""
    import yaml

    return yaml.safe_dump(
        to_plain_data(settings), sort_keys=False, default_flow_style=None, allow_unicode=True
    )


def to_plain_data(value: Any) -> Any:
    """Return the same data in the types of JSON and YAML.

    A float that is not finite becomes None, a class its reference, and an unknown object its text.
    """
    if isinstance(value, type):
        return class_reference(value)
    if hasattr(value, "tolist"):  # NumPy's arrays and scalars have it.
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): to_plain_data(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain_data(entry) for entry in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if value is None or isinstance(value, int | float | str):
        return value
    return str(value)
