"""Typed state becomes a flat dict of arrays, and comes back as it was."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import sparse

from recbole_dancer.arrays import Array, Floats
from recbole_dancer.data.state import SparseMatrix, flatten, restore, stored_as


@dataclass
class Embeddings:
    items: Floats = stored_as("item_factors")
    is_weighted: bool = False


@dataclass
class State:
    embeddings: Embeddings = stored_as("")
    earlier: Embeddings | None
    weights: dict[str, float] = stored_as("weight")
    similarities: dict[str, SparseMatrix]
    tags: SparseMatrix | None
    n_items: int


def make_state():
    return State(
        embeddings=Embeddings(np.eye(2), is_weighted=True),
        earlier=None,
        weights={"again.recent": 0.5},
        similarities={"cosine": sparse.csr_array(np.eye(2))},
        tags=None,
        n_items=2,
    )


def test_arrays_are_keyed_by_their_stored_names():
    sparse_parts = {
        f"similarities.cosine.{part}" for part in ("data", "indices", "indptr", "shape")
    }
    plain = {"item_factors", "is_weighted", "weight.again.recent", "n_items"}
    assert flatten(make_state()).keys() == plain | sparse_parts


def test_a_state_comes_back_with_its_types_and_without_a_copy():
    state = make_state()
    restored = restore(State, flatten(state))
    assert restored.embeddings.items is state.embeddings.items
    assert restored.embeddings.is_weighted is True
    assert restored.earlier is None
    assert restored.tags is None
    assert restored.weights == state.weights
    assert type(restored.n_items) is int
    np.testing.assert_array_equal(restored.similarities["cosine"].toarray(), np.eye(2))


def test_a_missing_array_takes_the_default_or_is_named():
    assert restore(Embeddings, {"item_factors": np.eye(2)}).is_weighted is False
    with pytest.raises(KeyError, match="item_factors"):
        restore(Embeddings, {})


def test_a_plain_dict_of_arrays_is_a_state_too():
    state = {"means": np.ones(2), "a.b": np.zeros(1)}
    assert restore(dict[str, Array], flatten(state)).keys() == state.keys()


def test_several_dataclasses_can_be_inlined():
    @dataclass
    class Counts:
        counts: Floats

    @dataclass
    class Both:
        embeddings: Embeddings = stored_as("")
        counts: Counts = stored_as("")

    both = Both(Embeddings(np.eye(2)), Counts(np.ones(2)))
    assert flatten(both).keys() == {"item_factors", "is_weighted", "counts"}
