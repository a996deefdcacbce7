"""Results in the types of JSON and YAML."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from recbole_dancer.io.output.folders import RESULT_FILE
from recbole_dancer.io.user_classes import class_reference

RESULT_FORMAT = 1


def write_result(folder: Path, summary: Mapping[str, object]) -> None:
    text = json.dumps(
        to_plain_data({"format": RESULT_FORMAT, **summary}), indent=2, ensure_ascii=False
    )
    (folder / RESULT_FILE).write_text(text + "\n", encoding="utf-8")


def as_yaml(settings: dict[str, Any]) -> str:
    import yaml

    return yaml.safe_dump(
        to_plain_data(settings), sort_keys=False, default_flow_style=None, allow_unicode=True
    )


def to_plain_data(value: Any) -> Any:
    """The same data in the types of JSON and YAML. A figure that is not finite becomes None."""
    if isinstance(value, type):
        return class_reference(value)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): to_plain_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain_data(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value if value is None or isinstance(value, int | float | str) else str(value)
