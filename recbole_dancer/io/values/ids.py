"""Ids as text, and each row's position among them."""

import re
import unicodedata
from collections.abc import Collection
from decimal import Decimal
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_dancer.arrays import Ints, Texts
from recbole_dancer.errors import SettingsError
from recbole_dancer.io.table import Column, matches
from recbole_dancer.notices import logger

# How programs that take ids for numbers write them: pandas as 7.0, and R as 1e+05.
_WHOLE_NUMBER = re.compile(r"^(-?(0|[1-9]\d*)\.0+|[1-9](\.\d{1,4})?e\+0[5-9])$")
_FRACTION = r"^-?\d+\.\d*[1-9]\d*$"
_ROUNDED = r"^-?\d([.,]\d+)?[eE]\+\d+$|^-?(9\d{15}|\d{17,})\.0+$"
_PLAIN = re.compile(r"(?!\d{15,}0$)[^\s.,+]+")
_CONTROL_CHARACTER = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_ENOUGH_IDS = 10
_DIGITS_LOST = (
    "has been rounded as a number, so that different ids may have become one. Export the "
    "column as text, or as 64-bit integers."
)


def encode_ids(column: Column) -> tuple[Ints, Texts]:
    """Return positions in order of first appearance, -1 for an empty cell, and the ids.

    `7.0` is the id `7`, unless ids such as `7.1` show that the point is a part of them.
    """
    codes, ids = _encoded(column)
    if column.is_text and column.label in ("user", "item"):
        pair = lookalikes(ids)
        if pair:
            logger.warning(
                "%s differs from %r only in case, width or a final period. They count as two "
                "%ss. If they are one, spell them alike.",
                column.describe_first(codes == pair[1]),
                ids[pair[0]],
                column.label,
            )
    return codes, ids


def lookalikes(texts: Texts) -> tuple[int, int] | None:
    """Return the positions of two distinct texts that a reader would take for the same."""
    if len(texts) < 2:
        return None
    lower_case = pc.utf8_lower(pc.utf8_normalize(pa.array(texts, pa.large_string()), "NFKD"))
    codes = pc.utf8_rtrim(lower_case, ".").dictionary_encode().indices.to_numpy()
    repeats = np.flatnonzero(codes != np.arange(len(codes)))
    return (int(codes[repeats[0]]), int(repeats[0])) if len(repeats) else None


def _encoded(column: Column) -> tuple[Ints, Texts]:
    encoded = pc.dictionary_encode(column.values, null_encoding="encode")
    codes = np.concatenate([chunk.indices.to_numpy() for chunk in encoded.chunks])
    distinct = encoded.chunks[-1].dictionary
    texts = _as_text(distinct)
    ids = texts.to_numpy(zero_copy_only=False)
    composed = _composed_spellings(texts, ids)
    if composed:
        texts = pa.array([composed.get(text, text) for text in ids], pa.large_string())
    elif not pa.types.is_floating(distinct.type) and _are_plain(ids):
        return codes, ids
    texts = _as_written(pa.chunked_array([pc.utf8_trim_whitespace(texts)]), distinct, column, codes)
    merged = pc.dictionary_encode(pc.if_else(pc.equal(texts, ""), None, texts).combine_chunks())
    if len(merged.dictionary) < len(texts):
        codes = merged.indices.fill_null(-1).to_numpy()[codes]
    return codes, merged.dictionary.to_numpy(zero_copy_only=False)


def _composed_spellings(texts: pa.Array, ids: Texts) -> dict[str, str]:
    """Map each id with separate accents to the same id with composed ones, if both are present."""
    if len(ids) < 2:
        return {}
    is_ascii = pc.string_is_ascii(texts).fill_null(True).to_numpy(zero_copy_only=False)
    accented = set(ids[~is_ascii])
    forms = {text: unicodedata.normalize("NFC", text) for text in accented}
    return {text: form for text, form in forms.items() if form != text and form in accented}


def _are_plain(ids: Texts) -> bool:
    """Say whether none is empty, padded or like a rounded number, so that all can stay."""
    return all(own and _PLAIN.fullmatch(own) for own in ids)


def _as_written(
    texts: pa.ChunkedArray, distinct: pa.Array, column: Column, codes: Ints
) -> pa.ChunkedArray:
    """Undo what a program did that took the ids for numbers, or refuse them if digits are lost."""
    rewritten = matches(texts, _WHOLE_NUMBER.pattern)
    rounded = matches(texts, _ROUNDED) & ~(rewritten & matches(texts, "e"))
    if (long := matches(texts, r"^\d{16,}$")).sum() >= _ENOUGH_IDS:  # a spreadsheet keeps 15 digits
        is_cut = (matches(texts, r"^\d{15}0+$") == long).all()
        rounded |= matches(texts, r"^\d{14}[1-9]0+$") & is_cut
    if pa.types.is_floating(distinct.type):
        numbers = distinct.to_numpy(zero_copy_only=False)
        rounded |= np.abs(numbers) >= 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
    if rounded.any():
        column.refuse(rounded[codes], _DIGITS_LOST)
    if rewritten.any() and not matches(texts, _FRACTION).any():
        plain = [text and integer_spelling(text) for text in texts.to_pylist()]
        return pa.chunked_array([plain], pa.large_string())
    return texts


def integer_spelling(text: str) -> str:
    """Return `7` for `7.0`, and any id that is no whole number as it is."""
    return str(int(Decimal(text))) if _WHOLE_NUMBER.match(text) else text


def as_id_text(column: Column) -> Column:
    """Return the ids as text, so that parts which store them in different types can be joined."""
    if not pa.types.is_floating(column.values.type):
        return column.holding(column.values.cast(pa.large_string()))
    codes, ids = encode_ids(column)
    texts = pa.array(ids, pa.large_string()).take(pa.array(codes, mask=codes < 0))
    return column.holding(pa.chunked_array([texts]))


def as_texts(column: Column) -> Texts:
    """Return each cell, less the spaces around it."""
    texts = pc.utf8_trim_whitespace(_as_text(column.values.combine_chunks()))
    return texts.fill_null("").to_numpy(zero_copy_only=False)


def bytes_as_text(value: bytes) -> str | None:
    """Return the UTF-8 text or the UUID that these bytes are, or None if they are neither.

    Polars, MySQL and Parquet files hold a UUID as 16 bytes, often with nothing to mark it as one.
    """
    try:
        text = value.decode()
    except UnicodeError:
        text = None
    if len(value) == 16 and (text is None or _CONTROL_CHARACTER.search(value)):
        return str(UUID(bytes=value))
    return text


def as_id(value: object) -> str:
    """Return the id that a Python value stands for: 7, 7.0 and b"7" are all "7"."""
    if isinstance(value, str):
        return str(value).strip()
    if isinstance(value, bytes | bytearray | memoryview):
        text = bytes_as_text(bytes(value)) or bytes(value).decode(errors="backslashreplace")
        return text.strip()
    if isinstance(value, pa.Scalar):
        return as_id(value.as_py())
    if isinstance(value, np.ndarray) and not value.ndim:
        return as_id(value.item())
    is_lazy_frame = hasattr(type(value), "columns")
    if is_lazy_frame or isinstance(value, Collection):
        raise SettingsError(f"An id is a text or a number, and not a {type(value).__name__}.")
    if isinstance(value, float | np.floating | Decimal) and float(value).is_integer():
        if not isinstance(value, Decimal) and value + 1 == value:
            raise SettingsError(f"The id {value} {_DIGITS_LOST}")
        return str(int(value))
    return str(value).strip()


def _as_text(values: pa.Array) -> pa.Array:
    if not pa.types.is_floating(values.type):
        return values.cast(pa.large_string())
    # One missing value turns a data frame's whole numbers into floats; 7.0 was 7.
    numbers = values.to_numpy(zero_copy_only=False)
    texts = ["" if np.isnan(x) else np.format_float_positional(x, trim="-") for x in numbers]
    return pa.array(texts, pa.large_string())


_PLACEHOLDERS = {"na", "n/a", "nan", "null", "none", "nil", "-", "-1", "\\n", "?", "other"}
_PLACEHOLDERS |= {"unknown", "undefined", "anonymous", "anon", "guest", "missing", "not set"}


def is_placeholder(name: str) -> bool:
    return name.casefold().strip("()<>[]#") in _PLACEHOLDERS
