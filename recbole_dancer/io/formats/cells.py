"""Converting values of any Python or Arrow type to the few types that the reader works with.

Those are text, integers, floats and timestamps. A column that gives times may also hold durations
or times of day.
"""

import datetime
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from recbole_dancer.errors import LogError
from recbole_dancer.io.table import EXTRA_PREFIX, Column, Locate
from recbole_dancer.io.values.ids import bytes_as_text

_NESTED_TYPES = list | tuple | set | np.ndarray | Mapping
_TIME_ROLES = ("time", "clock", "birth", "start", "end")
_WIDEST_INTEGER = pa.decimal256(76, 0)
_SURROGATE = re.compile("[\ud800-\udfff]")


def series_to_arrow(series: pd.Series, role: str, locate: Locate) -> pa.Array | pa.ChunkedArray:
    """Return the values in one Arrow type, which is text if no other holds them all exactly."""
    if isinstance(series.dtype, pd.CategoricalDtype) and series.cat.categories.dtype == object:
        series = series.astype(object)
    if series.dtype != object or _is_safe_for_arrow(series.to_numpy()):
        with suppress(pa.ArrowException, OverflowError, TypeError, UnicodeError):
            return pa.array(series, from_pandas=True)
    cells = series.to_numpy(object, copy=True)
    cells[series.isna().to_numpy(bool)] = None
    return cells_to_text(cells.tolist(), role, locate)


def _is_safe_for_arrow(cells: np.ndarray) -> bool:
    """Say whether Arrow would convert these Python objects without changing any.

    It converts all to the type of the first, so a datetime after a date would lose its hour. It
    also drops the offset of a time of day, and takes a naive datetime after an aware one for UTC.
    """
    if len(cells) == 1 and not isinstance(cells[0], datetime.time):
        return True  # A server reads one event at a time, so this case must be quick.
    cells = cells[~pd.isna(cells)]
    types = set(map(type, cells))
    if all(issubclass(cell_type, Number) for cell_type in types):
        return True
    if all(issubclass(cell_type, datetime.datetime) for cell_type in types):
        return len({cell.tzinfo is None for cell in cells}) == 1
    if types == {datetime.time}:
        return all(cell.tzinfo is None for cell in cells)
    return len(types) == 1 or all(issubclass(cell_type, datetime.timedelta) for cell_type in types)


def cells_to_text(cells: Sequence[Any], role: str, locate: Locate, first_row: int = 0) -> pa.Array:
    """Return Python values as Arrow text. Messages count the cells' rows from `first_row`."""
    texts = [
        cell if isinstance(cell, str) else _cell_to_text(cell, role, locate, row)
        for row, cell in enumerate(cells, first_row)
    ]
    try:
        return pa.array(texts, pa.large_string())
    except UnicodeError:
        row = next(row for row, text in enumerate(texts) if _SURROGATE.search(text or ""))
        raise LogError(
            f"{locate(first_row + row)}: the {role} {str(texts[row])[-60:]!r} holds half of a "
            "character, as when a text is cut in the middle of an emoji. Remove that half."
        ) from None


def _cell_to_text(cell: object, role: str, locate: Locate, row: int) -> str | None:
    """Return one cell as text, or None if it is missing.

    Only a title or a feature may be a list or an object. Its values are then joined into one text.
    """
    if not isinstance(cell, _NESTED_TYPES):
        text = _scalar_to_text(cell)
        if text is None and cell is not None and not role.startswith(EXTRA_PREFIX):
            raise _unreadable_bytes_error(role, locate(row))
        return text
    if role == "title":
        return " ".join(_leaf_texts(cell))
    if role.startswith(EXTRA_PREFIX):
        return "|".join(_leaf_texts(cell))
    remedy = "Give one value in each cell, and a row to each item."
    if isinstance(cell, Mapping) and cell:
        remedy = f"Name one of its fields as the column, in the form COLUMN.{next(iter(cell))}."
    raise LogError(
        f"{locate(row)}: the {role} is a {type(cell).__name__}, {str(cell)[:40]}. {remedy}"
    )


def _scalar_to_text(cell: object) -> str | None:
    """Return one value as text. None gives None, and so do bytes that are no text or UUID."""
    if cell is None:
        return None
    if isinstance(cell, pd.Period):
        return str(cell.start_time)
    if isinstance(cell, bytes | bytearray | memoryview):
        return bytes_as_text(bytes(cell))
    return str(cell)


def _leaf_texts(cell: object, prefix: str = "") -> Iterator[str]:
    """Yield the values inside nested lists and objects as text, each after its nearest key.

    `{"colour": ["red", "blue"]}` gives `colour: red` and `colour: blue`.
    """
    if isinstance(cell, Mapping):
        for key, value in cell.items():
            yield from _leaf_texts(value, f"{key}: ")
    elif isinstance(cell, _NESTED_TYPES):
        for value in cell:
            yield from _leaf_texts(value, prefix)
    else:
        text = _scalar_to_text(cell)
        if text is not None:
            yield prefix + text


def to_column(
    values: pa.Array | pa.ChunkedArray, role: str, locate: Locate, header: str | None
) -> Column:
    """Return Arrow values of any type as a column that the reader can work with."""
    if isinstance(values, pa.Array):
        values = pa.chunked_array([values])
    values = _to_supported_type(_unwrap_encodings(values), role, locate)
    return Column(values, role, locate, header=header)


def period_starts(ordinals: pa.ChunkedArray, frequency: str) -> pa.ChunkedArray:
    """Return the start of each pandas period, as a timestamp without a time zone."""
    numbers = ordinals.fill_null(pd.NaT.value).to_numpy()
    starts = pd.PeriodIndex.from_ordinals(numbers, freq=frequency).start_time
    return pa.chunked_array([pa.array(starts, from_pandas=True)])


def _unwrap_encodings(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the plain values that a dictionary, an extension type or a view stands for."""
    value_type = values.type
    if pa.types.is_dictionary(value_type):
        parts = []
        for chunk in values.chunks or [pa.array([], value_type)]:
            distinct = _unwrap_encodings(pa.chunked_array([chunk.dictionary]))
            parts += distinct.take(chunk.indices).chunks
        return pa.chunked_array(parts, distinct.type)
    if isinstance(value_type, pa.BaseExtensionType):
        stored = pa.chunked_array(
            [chunk.storage for chunk in values.chunks], value_type.storage_type
        )
        if value_type.extension_name == "pandas.period":
            return period_starts(stored, value_type.freq)
        return _unwrap_encodings(stored)
    # Polars uses these two types, for which Arrow has few functions.
    if value_type == pa.string_view():
        return values.cast(pa.large_string())
    if value_type == pa.binary_view():
        return values.cast(pa.large_binary())
    return values


def _to_supported_type(values: pa.ChunkedArray, role: str, locate: Locate) -> pa.ChunkedArray:
    """Return plain Arrow values as text, numbers or times, as suits a column with this role."""
    value_type = values.type
    if (
        pa.types.is_timestamp(value_type)
        or pa.types.is_integer(value_type)
        or pa.types.is_floating(value_type)
    ):
        return values
    if pa.types.is_duration(value_type):
        durations = values.cast(pa.duration("us"), safe=False)
        if role in _TIME_ROLES:
            return durations
        seconds = durations.cast(pa.int64()).to_numpy() / 1e6
        return pa.chunked_array([pa.array(seconds, from_pandas=True)])
    if pa.types.is_time(value_type) and role in _TIME_ROLES:
        return values.cast(pa.time64("us"), safe=False)
    if pa.types.is_boolean(value_type) and not role.startswith(EXTRA_PREFIX):
        return values.cast(pa.int8())
    if value_type in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(value_type):
        return _binary_as_text(values, role, locate)
    if pa.types.is_decimal(value_type):
        return _convert_decimals(values, role)
    if not pa.types.is_nested(value_type):
        with suppress(pa.ArrowNotImplementedError):
            return values.cast(pa.large_string())
    return pa.chunked_array([cells_to_text(values.to_pylist(), role, locate)])


def _convert_decimals(values: pa.ChunkedArray, role: str) -> pa.ChunkedArray:
    """Return decimals as floats, but ids and whole numbers as text, which keeps every digit."""
    with suppress(pa.ArrowInvalid):
        return values.cast(_WIDEST_INTEGER).cast(pa.large_string())
    texts = values.cast(pa.large_string())  # Arrow's direct cast to floats can miss by a bit.
    return texts if role in ("user", "item") else texts.cast(pa.float64())


def _binary_as_text(values: pa.ChunkedArray, role: str, locate: Locate) -> pa.ChunkedArray:
    """Return bytes as the texts or UUIDs that they are.

    Other bytes, such as a photo, count as missing in a feature and are refused in any other role.
    """
    encoded = values.cast(pa.large_binary()).combine_chunks().dictionary_encode()
    distinct = pa.array(map(bytes_as_text, encoded.dictionary.to_pylist()), pa.large_string())
    texts = distinct.take(encoded.indices)
    if texts.null_count > values.null_count and not role.startswith(EXTRA_PREFIX):
        is_lost = texts.is_null().to_numpy(zero_copy_only=False) & values.is_valid().to_numpy()
        raise _unreadable_bytes_error(role, locate(int(is_lost.argmax())))
    return pa.chunked_array([texts])


def _unreadable_bytes_error(role: str, location: str) -> LogError:
    return LogError(
        f"{location}: the {role} holds bytes that are neither UTF-8 text nor a UUID. "
        "Store it as text or a number."
    )
