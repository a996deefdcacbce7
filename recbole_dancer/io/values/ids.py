"""Parsing ids. An id is always text, whichever type the source stored it in."""

import re
import unicodedata
from collections.abc import Collection
from decimal import Decimal
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_dancer.arrays import Ints, Mask, Texts
from recbole_dancer.data.id_types import TEXT
from recbole_dancer.errors import SettingsError
from recbole_dancer.io.table import Column, matches
from recbole_dancer.notices import logger

UUID_BYTES = 16

# Programs that take ids for numbers rewrite them: pandas writes 7.0, and R writes 1e+05.
_REWRITTEN_INTEGER = re.compile(r"^(-?(0|[1-9]\d*)\.0+|[1-9](\.\d{1,4})?e\+0[5-9])$")
_FRACTION = r"^-?\d+\.\d*[1-9]\d*$"
# A number with an exponent, or a float too large to hold every integer.
_ROUNDED_NUMBER = r"^-?\d([.,]\d+)?[eE]\+\d+$|^-?(9\d{15}|\d{17,})\.0+$"
# An id without spaces or the marks of a number, which is not a long number that ends in 0.
_CLEAN_ID = re.compile(r"(?!\d{15,}0$)[^\s.,+]+")
_CONTROL_CHARACTER = re.compile(rb"[\x00-\x08\x0e-\x1f]")
# Fewer long ids than this could all end in zeros by chance.
_MIN_IDS_TO_SHOW_ROUNDING = 10
_DIGITS_LOST = (
    "has been rounded as a number, so that different ids may have become one. Export the "
    "column as text, or as 64-bit integers."
)
# fmt: off
_PLACEHOLDERS = {
    "na", "n/a", "nan", "null", "none", "nil", "-", "-1", "\\n", "?", "other", "unknown",
    "undefined", "anonymous", "anon", "guest", "missing", "not set",
}
# fmt: on


def as_id(value: object) -> str:
    """Return the id that a Python value stands for: 7, 7.0 and b"7" are all "7"."""
    if isinstance(value, str):
        return str(value).strip()
    if isinstance(value, bytes | bytearray | memoryview):
        text = bytes_as_text(bytes(value)) or bytes(value).decode(errors="backslashreplace")
        return text.strip()
    if isinstance(value, pa.Scalar):
        return as_id(value.as_py())
    if isinstance(value, np.ndarray) and value.ndim == 0:
        return as_id(value.item())
    is_lazy_frame = hasattr(type(value), "columns")
    if is_lazy_frame or isinstance(value, Collection):
        raise SettingsError(f"An id is a text or a number, and not a {type(value).__name__}.")
    if isinstance(value, float | np.floating | Decimal) and float(value).is_integer():
        is_rounded = not isinstance(value, Decimal) and value + 1 == value
        if is_rounded:
            raise SettingsError(f"The id {value} {_DIGITS_LOST}")
        return str(int(value))
    return str(value).strip()


def integer_spelling(text: str) -> str:
    """Return `7` for `7.0` and `100000` for `1e+05`. Return any other id as it is."""
    return str(int(Decimal(text))) if _REWRITTEN_INTEGER.match(text) else text


def is_placeholder(text: str) -> bool:
    """Say whether an id is a word for "no id", such as `null` or `(not set)`."""
    return text.casefold().strip("()<>[]#") in _PLACEHOLDERS


def bytes_as_text(value: bytes) -> str | None:
    """Return the UTF-8 text or the UUID that these bytes are, or None if they are neither.

    Polars, MySQL and Parquet files hold a UUID as 16 bytes, often with nothing to mark it as one.
    """
    try:
        text = value.decode()
    except UnicodeError:
        text = None
    if len(value) == UUID_BYTES and (text is None or _CONTROL_CHARACTER.search(value)):
        return str(UUID(bytes=value))
    return text


def encode_ids(column: Column) -> tuple[Ints, Texts]:
    """Return each row's index into the distinct ids, and those ids in order of first appearance.

    An empty cell has the index -1. Spaces around an id are removed. `7.0` is the id `7`, unless
    ids such as `7.1` show that the point is a part of them.
    """
    codes, ids = _encode_and_clean(column)
    if column.is_text and column.label in ("user", "item"):
        lookalikes = find_lookalikes(ids)
        if lookalikes:
            earlier, later = lookalikes
            logger.warning(
                "%s differs from %r only in case, width or a final period. They count as two "
                "%ss. If they are one, spell them alike.",
                column.describe_first(codes == later),
                ids[earlier],
                column.label,
            )
    return codes, ids


def find_lookalikes(texts: Texts) -> tuple[int, int] | None:
    """Return the indices of two texts that differ only in case, width or final periods."""
    if len(texts) < 2:
        return None
    lower_case = pc.utf8_lower(pc.utf8_normalize(pa.array(texts, pa.large_string()), "NFKD"))
    codes = pc.utf8_rtrim(lower_case, ".").dictionary_encode().indices.to_numpy()
    # Until a text repeats, each gets the next code, which equals its index.
    repeats = np.flatnonzero(codes != np.arange(len(codes)))
    if not len(repeats):
        return None
    return int(codes[repeats[0]]), int(repeats[0])


def _encode_and_clean(column: Column) -> tuple[Ints, Texts]:
    """Return each row's code and the ids, after merging the spellings that are one id.

    For speed, only the distinct values are cleaned.
    """
    encoded = pc.dictionary_encode(column.values, null_encoding="encode")
    codes = np.concatenate([chunk.indices.to_numpy() for chunk in encoded.chunks])
    distinct = encoded.chunks[-1].dictionary
    texts = _cast_to_text(distinct)
    ids = texts.to_numpy(zero_copy_only=False)
    composed = _composed_spellings(texts, ids)
    if composed:
        texts = pa.array([composed.get(text, text) for text in ids], pa.large_string())
    elif not pa.types.is_floating(distinct.type) and all(map(is_clean_id, ids)):
        return codes, ids

    texts = pa.chunked_array([pc.utf8_trim_whitespace(texts)])
    is_rounded = _are_rounded(texts, distinct)
    if is_rounded.any():
        column.refuse_any(is_rounded[codes], _DIGITS_LOST)
    texts = _with_integer_spellings(texts)
    empty_as_null = pc.if_else(pc.equal(texts, ""), None, texts)
    merged = pc.dictionary_encode(empty_as_null.combine_chunks())
    if len(merged.dictionary) < len(texts):
        codes = merged.indices.fill_null(-1).to_numpy()[codes]
    return codes, merged.dictionary.to_numpy(zero_copy_only=False)


def _composed_spellings(texts: pa.Array, ids: Texts) -> dict[str, str]:
    """Map each id with separate accents to the same id with composed ones, if both are present.

    `texts` and `ids` hold the same distinct ids, in Arrow and in NumPy.
    """
    if len(ids) < 2:
        return {}
    is_ascii = pc.string_is_ascii(texts).fill_null(True).to_numpy(zero_copy_only=False)
    accented = set(ids[~is_ascii])
    forms = {text: unicodedata.normalize("NFC", text) for text in accented}
    return {text: form for text, form in forms.items() if form != text and form in accented}


def is_clean_id(text: str | None) -> bool:
    """Say whether an id can stay as it is, being neither empty, padded nor a rewritten number."""
    return bool(text and _CLEAN_ID.fullmatch(text))


def _are_rounded(texts: pa.ChunkedArray, stored_values: pa.Array) -> Mask:
    """Mark the ids that lost digits when a program took them for numbers.

    `stored_values` are the same ids in the source's type.
    """
    has_exact_exponent = matches(texts, _REWRITTEN_INTEGER.pattern) & matches(texts, "e")
    is_rounded = matches(texts, _ROUNDED_NUMBER) & ~has_exact_exponent

    # A spreadsheet keeps 15 digits of a number, and writes zeros for the rest.
    is_long = matches(texts, r"^\d{16,}$")
    if is_long.sum() >= _MIN_IDS_TO_SHOW_ROUNDING:
        all_long_ids_end_in_zeros = (matches(texts, r"^\d{15}0+$") == is_long).all()
        if all_long_ids_end_in_zeros:
            is_rounded |= matches(texts, r"^\d{14}[1-9]0+$")

    if pa.types.is_floating(stored_values.type):
        numbers = stored_values.to_numpy(zero_copy_only=False)
        exact_integer_limit = 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
        is_rounded |= np.abs(numbers) >= exact_integer_limit
    return is_rounded


def _with_integer_spellings(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """Rewrite ids such as `7.0` as `7`, unless others such as `7.1` have a real fraction."""
    if not matches(texts, _REWRITTEN_INTEGER.pattern).any() or matches(texts, _FRACTION).any():
        return texts
    spellings = [None if text is None else integer_spelling(text) for text in texts.to_pylist()]
    return pa.chunked_array([spellings], pa.large_string())


def id_type_of(column: Column) -> str:
    """Return the type in which a data frame's column of ids is given back: integers or `TEXT`."""
    value_type = column.values.type
    if pa.types.is_integer(value_type):
        return np.dtype(value_type.to_pandas_dtype()).name
    if pa.types.is_floating(value_type):
        # One missing value turns a data frame's integers into floats.
        numbers = column.values.to_numpy()
        if np.array_equal(numbers, np.floor(numbers), equal_nan=True):
            return "int64"
    return TEXT


def with_text_ids(column: Column) -> Column:
    """Return the column with its ids as text. Floats such as 7.0 become `7`."""
    if not pa.types.is_floating(column.values.type):
        return column.with_values(column.values.cast(pa.large_string()))
    codes, ids = encode_ids(column)
    texts = pa.array(ids, pa.large_string()).take(pa.array(codes, mask=codes < 0))
    return column.with_values(pa.chunked_array([texts]))


def trimmed_texts(column: Column) -> Texts:
    """Return each cell as text without the spaces around it. A missing cell becomes ""."""
    texts = pc.utf8_trim_whitespace(_cast_to_text(column.values.combine_chunks()))
    return texts.fill_null("").to_numpy(zero_copy_only=False)


def _cast_to_text(values: pa.Array) -> pa.Array:
    """Return the values as text, with no decimal point in a float that is a whole number."""
    if not pa.types.is_floating(values.type):
        return values.cast(pa.large_string())
    # One missing value turns a data frame's integers into floats, so 7.0 was 7.
    texts = [
        "" if np.isnan(number) else np.format_float_positional(number, trim="-")
        for number in values.to_numpy(zero_copy_only=False)
    ]
    return pa.array(texts, pa.large_string())
