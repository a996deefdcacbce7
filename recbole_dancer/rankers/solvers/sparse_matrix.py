"""A sparse matrix as the plain arrays that a saved model holds."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from recbole_dancer.arrays import Array

if TYPE_CHECKING:
    from scipy import sparse

_PARTS = ("data", "indices", "indptr")


def links_state(matrix: "sparse.csr_array", name: str) -> dict[str, Array]:
    arrays = {f"{name}.{part}": getattr(matrix, part) for part in _PARTS}
    return {**arrays, f"{name}.shape": np.array(matrix.shape)}


def links_in(state: Mapping[str, Array], name: str) -> "sparse.csr_array | None":
    from scipy import sparse

    if f"{name}.data" not in state:
        return None
    return sparse.csr_array(
        tuple(state[f"{name}.{part}"] for part in _PARTS), tuple(state[f"{name}.shape"])
    )
