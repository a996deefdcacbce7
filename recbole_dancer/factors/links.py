"""A sparse square matrix as the plain arrays that a saved model holds."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from recbole_dancer.arrays import Array

if TYPE_CHECKING:
    from scipy import sparse

_PARTS = ("data", "indices", "indptr")


def links_state(matrix: "sparse.csr_array", name: str) -> dict[str, Array]:
    return {f"{name}.{part}": getattr(matrix, part) for part in _PARTS}


def links_in(state: Mapping[str, Array], name: str) -> "sparse.csr_array | None":
    from scipy import sparse

    if f"{name}.data" not in state:
        return None
    size = len(state[f"{name}.indptr"]) - 1
    return sparse.csr_array(tuple(state[f"{name}.{part}"] for part in _PARTS), (size, size))
