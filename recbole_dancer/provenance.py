"""How a result came about: its command, software, warnings and timings."""

import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version

from typing_extensions import TypedDict  # Before Python 3.12, pydantic can check only this one.

from recbole_dancer.notices import recorded_warnings

_PACKAGES = ("recbole-dancer", "recbole", "torch", "numpy", "pandas", "scipy", "numba")


class Provenance(TypedDict):
    """The keys that every verb's result.json begins with."""

    command: str
    seconds: dict[str, float]
    versions: dict[str, str]
    warnings: list[str]


def versions() -> dict[str, str]:
    """Return the versions of Python and of the packages that can change a figure."""
    return {"python": platform.python_version(), **{name: version(name) for name in _PACKAGES}}


def step_seconds(
    *, load: float = 0.0, propensity: float = 0.0, fit: float = 0.0, evaluate: float = 0.0
) -> dict[str, float]:
    """Return the documented `seconds` of result.json. A step that a verb does not take has 0."""
    return {"load": load, "propensity": propensity, "fit": fit, "evaluate": evaluate}


@contextmanager
def recording(command: str) -> Iterator[Provenance]:
    """Yield the provenance of the work in this block, which is complete once the block ends.

    Its `seconds` then hold the `total`, unless the block has put other timings there.
    """
    started = time.perf_counter()
    with recorded_warnings() as warnings:
        provenance = Provenance(command=command, seconds={}, versions=versions(), warnings=warnings)
        yield provenance
    if not provenance["seconds"]:
        provenance["seconds"] = {"total": time.perf_counter() - started}
