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
    # A release may add keys. Processors differ in the last digits of single precision.
    assert {path: found.get(path, "missing") for path in pinned} == pytest.approx(
        pinned, rel=1e-3, abs=1e-4
    )
