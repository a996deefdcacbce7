"""Names for the array types that cross module boundaries."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# NumPy's stubs lose track of number types through arithmetic, so these two only document them.
Floats: TypeAlias = NDArray[Any]
Ints: TypeAlias = NDArray[Any]
Mask: TypeAlias = NDArray[np.bool_]
Texts: TypeAlias = NDArray[np.object_]
Array: TypeAlias = NDArray[Any]


def stable_argsort(keys: Ints) -> Ints:
    """A stable argsort of keys below 2**31. Sorting them with their places is far faster."""
    places = keys.astype(np.int64) << 32
    places |= np.arange(len(keys), dtype=np.int32)
    places.sort()
    places &= 0xFFFFFFFF
    return places


def pad_to_width(values: Array, width: int, fill: float = 0) -> Array:
    """Return the array with its last axis padded to this width, or as it is if it is that wide."""
    if values.shape[-1] >= width:
        return values
    wide = np.full((*values.shape[:-1], width), fill, values.dtype)
    wide[..., : values.shape[-1]] = values
    return wide


def index_or_unknown(positions: Any, size: int) -> Any:
    """Return the positions, with 0 for any that a table of this size lacks, as a later id's."""
    return positions * (positions < size)
