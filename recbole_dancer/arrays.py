"""Names for the array types that cross module boundaries, and a few general array helpers."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# NumPy's stubs lose track of number types through arithmetic, so these two only document them.
Floats: TypeAlias = NDArray[Any]
Ints: TypeAlias = NDArray[Any]
Mask: TypeAlias = NDArray[np.bool_]
Texts: TypeAlias = NDArray[np.object_]
Array: TypeAlias = NDArray[Any]

_PAIRS_AT_ONCE = 4096


def stable_argsort(keys: Ints) -> Ints:
    """Return `np.argsort(keys, kind="stable")` for keys below 2**31, but far faster.

    Each key is packed with its index into one 64-bit integer, so that a plain sort does the job.
    """
    packed = keys.astype(np.int64) << 32
    packed |= np.arange(len(keys), dtype=np.int32)
    packed.sort()
    packed &= 0xFFFFFFFF  # Only the indices remain.
    return packed


def pad_to_width(values: Array, width: int, fill: float = 0) -> Array:
    """Return the array with its last axis padded to this width, or as it is if it is that wide."""
    if values.shape[-1] >= width:
        return values
    padded = np.full((*values.shape[:-1], width), fill, values.dtype)
    padded[..., : values.shape[-1]] = values
    return padded


def distinct_latest_first(history: Ints) -> Ints:
    """Return each distinct item of a history that lies oldest first, starting with the latest."""
    latest_first = history[::-1].tolist()
    return np.array(list(dict.fromkeys(latest_first)), int)


def dot_products(left: Floats, left_rows: Ints, right: Floats, right_rows: Ints) -> Floats:
    """Return the dot product of each pair of a row of one matrix and a row of another."""
    products = np.empty(len(left_rows), np.result_type(left, right))
    for start in range(0, len(products), _PAIRS_AT_ONCE):
        block = slice(start, start + _PAIRS_AT_ONCE)
        vectors = (left.take(left_rows[block], axis=0), right.take(right_rows[block], axis=0))
        products[block] = np.einsum("ij,ij->i", *vectors)
    return products


def index_or_unknown(indices: Any, size: int) -> Any:
    """Replace each index that is past the end of a table of this size with 0, the unknown id.

    Users and items that were added after a fit have such indices. This also works on tensors.
    """
    return indices * (indices < size)
