"""Kernels run whatever has happened to their cache, on any Numba that may be installed."""

import importlib.util
import sys
from configparser import ConfigParser
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement

KERNEL = """
from recbole_dancer.compiled import compiled

@compiled()
def sum_of_squares(values):
    total = 0.0
    for value in values:
        total += value * value
    return total
"""


def zeroed_in_the_middle(content):
    third = len(content) // 3
    return content[:third] + bytes(third) + content[2 * third :]


DAMAGES = {
    "emptied": lambda content: b"",
    "cut": lambda content: content[: len(content) // 2],
    "zeroed": zeroed_in_the_middle,
}


def newly_imported_kernel(monkeypatch):
    spec = importlib.util.spec_from_file_location("kernel", Path("kernel.py").absolute())
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, "kernel", module)
    spec.loader.exec_module(module)
    return module.sum_of_squares


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("ending", ["nbi", "nbc"], ids=["index", "code"])
def test_a_damaged_cache_is_compiled_again_and_repaired(ending, damage, monkeypatch):
    Path("kernel.py").write_text(KERNEL)
    values = np.array([3.0, 4.0])
    kernel = newly_imported_kernel(monkeypatch)
    kernel(values)
    (cached,) = Path(kernel.stats.cache_path).glob(f"*.{ending}")
    cached.write_bytes(DAMAGES[damage](cached.read_bytes()))

    kernel = newly_imported_kernel(monkeypatch)
    assert kernel(values) == 25
    assert not kernel.stats.cache_hits

    kernel = newly_imported_kernel(monkeypatch)
    assert kernel(values) == 25
    assert kernel.stats.cache_hits


def test_the_beta_of_numba_that_accepts_any_numpy_cannot_be_installed():
    setup = ConfigParser()
    setup.read(Path(__file__).parents[1] / "setup.cfg")
    requirements = map(Requirement, setup["options"]["install_requires"].strip().splitlines())
    (numba,) = (requirement for requirement in requirements if requirement.name == "numba")
    assert not numba.specifier.contains("0.63.0b1", prereleases=True)
