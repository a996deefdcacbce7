"""Values of any Python or Arrow type, as the few types that the reader works with.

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
from recbole_dancer.io.table import OTHER, Column, Locate
from recbole_dancer.io.values.ids import bytes_as_text

_NESTED = list | tuple | set | np.ndarray | Mapping
_TIME_ROLES = ("time", "clock", "birth", "start", "end")
_SURROGATE = re.compile("[\ud800-\udfff]")


def series_to_arrow(series: pd.Series, role: str, locate: Locate) -> pa.Array | pa.ChunkedArray:
    """Return the values in one Arrow type, which is text if no other holds them all exactly."""
    if isinstance(series.dtype, pd.CategoricalDtype) and series.cat.categories.dtype == object:
        series = series.astype(object)
    if series.dtype != object or _share_a_type(series.to_numpy()):
        with suppress(pa.ArrowException, OverflowError, TypeError, UnicodeError):
            return pa.array(series, from_pandas=True)
    cells = series.to_numpy(object, copy=True)
    cells[series.isna().to_numpy(bool)] = None
    return cells_to_text(cells.tolist(), role, locate)


def _share_a_type(cells: np.ndarray) -> bool:
    """Say whether Arrow can be left to convert these objects.

    It converts all to the type of the first, so a datetime after a date would lose its hour. It
    also drops the offset of a time of day, and takes a naive datetime after an aware one for UTC.
    """
    if len(cells) == 1 and not isinstance(cells[0], datetime.time):
        return True  # A server reads one event at a time, so this case must be quick.
    cells = cells[~pd.isna(cells)]
    types = set(map(type, cells))
    if all(issubclass(each, Number) for each in types):
        return True
    if all(issubclass(each, datetime.datetime) for each in types):
        return len({cell.tzinfo is None for cell in cells}) == 1
    if types == {datetime.time}:
        return all(cell.tzinfo is None for cell in cells)
    return len(types) == 1 or all(issubclass(each, datetime.timedelta) for each in types)


def cells_to_text(cells: Sequence[Any], role: str, locate: Locate, first_row: int = 0) -> pa.Array:
    """Return Python values as text. `first_row` is the row of the first, for messages."""
    texts = [
        cell if isinstance(cell, str) else _as_text(cell, role, locate, row)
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


def _as_text(cell: object, role: str, locate: Locate, row: int) -> str | None:
    """Only a feature may be a list or an object, which then holds several categories."""
    if not isinstance(cell, _NESTED):
        text = _scalar_text(cell)
        if text is None and cell is not None and not role.startswith(OTHER):
            raise _unreadable_bytes(role, locate(row))
        return text
    if role == "title":
        return " ".join(_leaves(cell))
    if role.startswith(OTHER):
        return "|".join(_leaves(cell))
    remedy = "Give one value in each cell, and a row to each item."
    if isinstance(cell, Mapping) and cell:
        remedy = f"Name one of its fields as the column, in the form COLUMN.{next(iter(cell))}."
    raise LogError(
        f"{locate(row)}: the {role} is a {type(cell).__name__}, {str(cell)[:40]}. {remedy}"
    )


def _scalar_text(cell: object) -> str | None:
    if cell is None:
        return None
    if isinstance(cell, pd.Period):
        return str(cell.start_time)
    if isinstance(cell, bytes | bytearray | memoryview):
        return bytes_as_text(bytes(cell))
    return str(cell)


def _leaves(cell: object, prefix: str = "") -> Iterator[str]:
    """`{"colour": ["red", "blue"]}` has the leaves `colour: red` and `colour: blue`."""
    if isinstance(cell, Mapping):
        for key, value in cell.items():
            yield from _leaves(value, f"{key}: ")
    elif isinstance(cell, _NESTED):
        for value in cell:
            yield from _leaves(value, prefix)
    elif (text := _scalar_text(cell)) is not None:
        yield prefix + text


def to_column(
    values: pa.Array | pa.ChunkedArray, role: str, locate: Locate, header: str | None
) -> Column:
    """Return Arrow values of any type as a column that the reader can work with."""
    if isinstance(values, pa.Array):
        values = pa.chunked_array([values])
    return Column(_simplified(_decoded(values), role, locate), role, locate, header=header)


def period_starts(ordinals: pa.ChunkedArray, frequency: str) -> pa.ChunkedArray:
    """Return the start of each pandas period, as a timestamp without a time zone."""
    numbers = ordinals.fill_null(pd.NaT.value).to_numpy()
    starts = pd.PeriodIndex.from_ordinals(numbers, freq=frequency).start_time
    return pa.chunked_array([pa.array(starts, from_pandas=True)])


def _decoded(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the values that a dictionary or an extension type stands for."""
    kind = values.type
    if pa.types.is_dictionary(kind):
        parts = []
        for chunk in values.chunks or [pa.array([], kind)]:
            distinct = _decoded(pa.chunked_array([chunk.dictionary]))
            parts += distinct.take(chunk.indices).chunks
        return pa.chunked_array(parts, distinct.type)
    if isinstance(kind, pa.BaseExtensionType):
        stored = pa.chunked_array([chunk.storage for chunk in values.chunks], kind.storage_type)
        if kind.extension_name == "pandas.period":
            return period_starts(stored, kind.freq)
        return _decoded(stored)
    # Polars uses these two types, for which Arrow has few functions.
    if kind == pa.string_view():
        return values.cast(pa.large_string())
    if kind == pa.binary_view():
        return values.cast(pa.large_binary())
    return values


def _simplified(values: pa.ChunkedArray, role: str, locate: Locate) -> pa.ChunkedArray:
    kind = values.type
    if pa.types.is_timestamp(kind) or pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return values
    if pa.types.is_duration(kind):
        durations = values.cast(pa.duration("us"), safe=False)
        if role in _TIME_ROLES:
            return durations
        seconds = durations.cast(pa.int64()).to_numpy() / 1e6
        return pa.chunked_array([pa.array(seconds, from_pandas=True)])
    if pa.types.is_time(kind) and role in _TIME_ROLES:
        return values.cast(pa.time64("us"), safe=False)
    if pa.types.is_boolean(kind) and not role.startswith(OTHER):
        return values.cast(pa.int8())
    if kind in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(kind):
        return _binary_as_text(values, role, locate)
    if pa.types.is_decimal(kind):
        return _from_decimals(values, role)
    if not pa.types.is_nested(kind):
        with suppress(pa.ArrowNotImplementedError):
            return values.cast(pa.large_string())
    return pa.chunked_array([cells_to_text(values.to_pylist(), role, locate)])


def _from_decimals(values: pa.ChunkedArray, role: str) -> pa.ChunkedArray:
    """Return ids and whole numbers as text, which keeps every digit, and others as floats."""
    with suppress(pa.ArrowInvalid):
        return values.cast(pa.decimal256(76, 0)).cast(pa.large_string())
    texts = values.cast(pa.large_string())  # Arrow's direct cast to floats can miss by a bit.
    return texts if role in ("user", "item") else texts.cast(pa.float64())


def _binary_as_text(values: pa.ChunkedArray, role: str, locate: Locate) -> pa.ChunkedArray:
    """Return the texts or UUIDs that these bytes are. Other bytes are no feature of an item."""
    encoded = values.cast(pa.large_binary()).combine_chunks().dictionary_encode()
    distinct = pa.array(map(bytes_as_text, encoded.dictionary.to_pylist()), pa.large_string())
    texts = distinct.take(encoded.indices)
    if texts.null_count > values.null_count and not role.startswith(OTHER):
        is_lost = texts.is_null().to_numpy(False) & values.is_valid().to_numpy()
        raise _unreadable_bytes(role, locate(int(is_lost.argmax())))
    return pa.chunked_array([texts])


def _unreadable_bytes(role: str, place: str) -> LogError:
    return LogError(
        f"{place}: the {role} holds bytes that are neither UTF-8 text nor a UUID. "
        "Store it as text or a number."
    )
