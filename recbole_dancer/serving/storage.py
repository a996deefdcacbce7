"""The `model/` folder: model.json and arrays.npz. Nothing in it is a pickle.

docs/outputs.md describes the format. A change to it needs a new FORMAT and a way to read the old.
"""

import json
import zipfile
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from recbole_dancer.errors import ModelFileError
from recbole_dancer.serving.facts import LogFacts
from recbole_dancer.serving.scorers import Scorer

FORMAT = 1
_MODEL_PREFIX = "model."


def write_model(folder: Path, facts: LogFacts, scorer: Scorer) -> None:
    values = {field.name: getattr(facts, field.name) for field in fields(facts)}
    arrays: dict[str, Any] = {k: v for k, v in values.items() if isinstance(v, np.ndarray)}
    description = {
        "format": FORMAT,
        "model": scorer.model,
        "details": scorer.details,
        "log": {key: value for key, value in values.items() if key not in arrays},
    }
    arrays.update({_MODEL_PREFIX + name: array for name, array in scorer.arrays.items()})
    folder.mkdir(exist_ok=True)
    np.savez(folder / "arrays.npz", **arrays)
    (folder / "model.json").write_text(json.dumps(description), encoding="utf-8")


def read_model(folder: Path) -> tuple[LogFacts, Scorer]:
    """The scorer comes back as plain data; its `model` says which class gives it meaning."""
    path = folder / "model.json"
    if not path.is_file():
        raise ModelFileError(f"{path} does not exist. Name the model/ folder that a run wrote.")
    try:
        description = json.loads(path.read_bytes())
        if description["format"] != FORMAT:
            raise ModelFileError(
                f"{path} has format {description['format']}, and this release reads up to "
                f"{FORMAT}. Upgrade recbole-dancer."
            )
        model, details, log = (description[key] for key in ("model", "details", "log"))
        path = folder / "arrays.npz"
        with np.load(path, allow_pickle=False) as archive:
            arrays = dict(archive)
        own = {
            k.removeprefix(_MODEL_PREFIX): v
            for k, v in arrays.items()
            if k.startswith(_MODEL_PREFIX)
        }
        facts = LogFacts(
            **log, **{k: v for k, v in arrays.items() if not k.startswith(_MODEL_PREFIX)}
        )
        if (len(facts.user_ids) + 1, len(facts.item_ids) + 1) != (
            len(facts.user_trained),
            len(facts.birth),
        ):
            raise ValueError("it belongs to another model.json")
    except ModelFileError:
        raise
    except (OSError, ValueError, EOFError, KeyError, TypeError, zipfile.BadZipFile) as error:
        raise ModelFileError(
            f"{path} is damaged or cut short ({error}). Copy the folder again, or rerun."
        ) from error
    return facts, Scorer(model, own, details)
