"""How a result came about: its command, software, warnings and timings."""

import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version

from typing_extensions import TypedDict

from recbole_dancer.notices import recorded_warnings


class Provenance(TypedDict):
    """The keys that every verb's result.json begins with."""

    command: str
    seconds: dict[str, float]
    versions: dict[str, str]
    warnings: list[str]


def versions() -> dict[str, str]:
    packages = ("recbole-dancer", "recbole", "torch", "numpy", "pandas", "scipy", "numba")
    return {"python": platform.python_version(), **{name: version(name) for name in packages}}


@contextmanager
def recording(command: str) -> Iterator[Provenance]:
    """Yield a record that is complete once the block ends.

    Its `seconds` then hold the total, unless the block has timed its own steps there.
    """
    started = time.perf_counter()
    with recorded_warnings() as warned:
        record = Provenance(command=command, seconds={}, versions=versions(), warnings=warned)
        yield record
    record["seconds"] = record["seconds"] or {"total": time.perf_counter() - started}
