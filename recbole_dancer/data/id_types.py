"""Giving ids back in the types of the caller's data frame. Inside the package, all ids are text."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

TEXT = "text"

_USER_COLUMNS = ("user",)
_ITEM_COLUMNS = ("item", "source", "because")
_COLUMNS_WITH_GAPS = ("because",)
# An integer that Python writes back as the same text, unlike "007", "+7" or "-0". The bound on its
# length is that of 128 bits.
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,38}")


@dataclass(frozen=True)
class IdTypes:
    """The types that a log's user ids and item ids had in the caller's data frame.

    Each is the name of a NumPy integer type or `TEXT`. It is None if the ids came from no frame,
    and then they stay text too.
    """

    user: str | None = None
    item: str | None = None

    @classmethod
    def common_to(cls, parts: Sequence["IdTypes"]) -> "IdTypes":
        """Return the types for a log that joins these parts."""
        return cls(
            user=common_id_type(part.user for part in parts),
            item=common_id_type(part.item for part in parts),
        )

    def filled_from(self, fallback: "IdTypes") -> "IdTypes":
        """Return these types, with the fallback's for ids that came from no frame."""
        return IdTypes(self.user or fallback.user, self.item or fallback.item)

    def restore(self, columns: Mapping[str, Any] | pd.DataFrame) -> dict[str, Any]:
        """Return a table's columns, with those that hold ids converted from text to these types."""
        restored = dict(columns)
        for id_type, names in ((self.user, _USER_COLUMNS), (self.item, _ITEM_COLUMNS)):
            if id_type is None or id_type == TEXT:
                continue
            for name in restored.keys() & names:
                is_nullable = name in _COLUMNS_WITH_GAPS
                restored[name] = _to_integers(restored[name], np.dtype(id_type), is_nullable)
        return restored


def common_id_type(id_types: Iterable[str | None]) -> str | None:
    """Return the type for ids that are joined from several parts. Only frames have a say."""
    frame_types = {id_type for id_type in id_types if id_type is not None}
    if not frame_types:
        return None
    if TEXT in frame_types:
        return TEXT
    common = np.result_type(*frame_types)
    return common.name if common.kind in "iu" else "int64"  # NumPy joins uint64 and int8 as floats.


def _to_integers(ids: Any, dtype: np.dtype, is_nullable: bool) -> Any:
    """Convert a column of ids from text to integers of this type, losing and changing none.

    If an id is too large for the type, the column is int64. If it is too large for that, or is no
    plain integer, the column holds objects: Python's integers, and text for each of the others.
    """
    codes, texts = pd.factorize(np.asarray(ids, object))  # A gap has the code -1.
    values = [int(text) if _PLAIN_INTEGER.fullmatch(text) else text for text in texts]
    holding_type = _type_that_holds(values, dtype)
    if holding_type is None:
        return np.array([*values, None], object)[codes]
    integers = np.array([*values, 0], holding_type)[codes]
    return pd.arrays.IntegerArray(integers, codes < 0) if is_nullable else integers


def _type_that_holds(values: list[int | str], dtype: np.dtype) -> np.dtype | None:
    """Return `dtype`, or else int64, if all the values are integers that fit it. Else None."""
    integers = [value for value in values if isinstance(value, int)]
    if len(integers) < len(values):
        return None
    # Blocks of uint64 and of int64 would be concatenated as floats, which lose digits.
    candidates = [dtype] if dtype == np.uint64 else [dtype, np.dtype(np.int64)]
    for candidate in candidates:
        limits = np.iinfo(candidate)
        if limits.min <= min(integers, default=0) and max(integers, default=0) <= limits.max:
            return candidate
    return None
