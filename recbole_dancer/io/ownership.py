"""Telling an earlier result of ours from a user's file of the same name."""

import json
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

RESULT_FILE = "result.json"
MODEL_FILES = ("model.json", "arrays.npz")

_OF_ONE_MODEL = ("fit", "update")
_LEFT_BY_FILE_BROWSERS = (".DS_Store", "Thumbs.db", "desktop.ini")


@dataclass(frozen=True)
class Outputs:
    """The entries of a verb's folder. They are ours if the result.json beside them is."""

    command: str
    names: Collection[str]
    # Entries that only some results have, each with a test of result.json.
    only_if: Mapping[str, Callable[[Any], object]] = field(default_factory=dict)

    @property
    def entries(self) -> list[str]:
        return [RESULT_FILE, *self.names, *self.only_if]

    @property
    def replaces(self) -> Collection[str]:
        """The verbs whose results it may overwrite. A nightly fit and updates take turns."""
        return _OF_ONE_MODEL if self.command in _OF_ONE_MODEL else [self.command]

    def is_ours(self, path: Path) -> bool:
        with suppress(OSError, ValueError, LookupError, TypeError):
            result = json.loads(path.with_name(RESULT_FILE).read_bytes())
            if "format" not in result or result["command"] not in self.replaces:
                return False
            if path.name in self.only_if and not self.only_if[path.name](result):
                return False
            inside = {each.name for each in path.iterdir()} if path.is_dir() else set()
            return inside <= {*MODEL_FILES, *_LEFT_BY_FILE_BROWSERS}
        return False


@dataclass(frozen=True)
class DataOutputs(Outputs):
    """Of a verb that writes data and no result.json, so that `recognises` has to tell."""

    recognises: Callable[[Path], bool] = lambda _: False

    @property
    def entries(self) -> list[str]:
        return list(self.names)

    def is_ours(self, path: Path) -> bool:
        return path.is_file() and self.recognises(path)
