"""Ids as text, and each row's position among them."""

import logging

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_dancer.arrays import Ints, Texts
from recbole_dancer.files.table import Column, matches

logger = logging.getLogger(__name__)


def encode_ids(column: Column) -> tuple[Ints, Texts]:
    """Positions in order of first appearance, -1 for an empty cell, and the ids.

    Spaces around an id are no part of it. Nothing else is changed: `007` is not `7`.
    """
    encoded = pc.dictionary_encode(column.values, null_encoding="encode")
    codes = np.concatenate([chunk.indices.to_numpy() for chunk in encoded.chunks])
    texts = pc.utf8_trim_whitespace(_as_text(encoded.chunks[-1].dictionary))
    merged = pc.dictionary_encode(pc.if_else(pc.equal(texts, ""), None, texts))
    if len(merged.dictionary) < len(texts):
        codes = merged.indices.fill_null(-1).to_numpy()[codes]
    _warn_if_rewritten(column, codes, pa.chunked_array([merged.dictionary]))
    return codes, merged.dictionary.to_numpy(zero_copy_only=False)


def as_texts(column: Column) -> Texts:
    """Each cell, less the spaces around it."""
    texts = pc.utf8_trim_whitespace(_as_text(column.values.combine_chunks()))
    return texts.fill_null("").to_numpy(zero_copy_only=False)


def as_id(value: object) -> str:
    """The id 7, or 7.0, is the id "7", as in a file."""
    is_whole = isinstance(value, float | np.floating) and value % 1 == 0
    return str(int(value) if is_whole else value).strip()  # type: ignore[call-overload]


def _warn_if_rewritten(column: Column, codes: Ints, ids: pa.ChunkedArray) -> None:
    """Exports that take ids for numbers leave `7.0` or `1.23E+11`."""
    rewritten = matches(ids, r"^\d(\.\d+)?[eE]\+\d+$") | matches(ids, r"^\d+\.0$").all()
    if rewritten.any():
        logger.warning(
            "%s looks rewritten as a number. It is kept as text, so it will not match the "
            "original; export the column as text.",
            column.describe_first(rewritten[codes] & (codes >= 0)),
        )


def _as_text(values: pa.Array) -> pa.Array:
    if not pa.types.is_floating(values.type):
        return values.cast(pa.large_string())
    # One missing value turns a data frame's whole numbers into floats; 7.0 was 7.
    numbers = values.to_numpy(zero_copy_only=False)
    texts = ["" if np.isnan(x) else np.format_float_positional(x, trim="-") for x in numbers]
    return pa.array(texts, pa.large_string())
