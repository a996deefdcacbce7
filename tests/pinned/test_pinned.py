"""No change moves a figure, a list or a key of result.json by accident."""

import json

import pytest

from tests.pinned.cases import FOLDER, NAMES, outcome


def leaves(value, path=""):
    if isinstance(value, dict | list) and value:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, f"{path}/{key}")
    else:
        yield path, repr(value) if isinstance(value, dict | list) else value


@pytest.mark.parametrize("name", NAMES)
def test_the_outcome_is_the_pinned_one(name, ratings):
    pinned = dict(leaves(json.loads((FOLDER / f"{name}.json").read_bytes())))
    found = dict(leaves(outcome(name, ratings)))
    # A release may add keys, so only the pinned ones are compared.
    moved = {
        path: (value, found.get(path, "missing"))
        for path, value in pinned.items()
        if found.get(path, "missing") != near(value)
    }
    assert moved == {}


def near(value):
    """Processors differ in the last digits of single precision."""
    return pytest.approx(value, rel=1e-3, abs=1e-4) if isinstance(value, float) else value
