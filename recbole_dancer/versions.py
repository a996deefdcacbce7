"""The software behind a result, read without importing it."""

import platform
from importlib.metadata import version


def versions() -> dict[str, str]:
    packages = ("recbole-dancer", "recbole", "torch", "numpy", "pandas", "scipy", "numba")
    return {"python": platform.python_version(), **{name: version(name) for name in packages}}
