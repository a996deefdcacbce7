"""Sources whose columns come with names: data frames, Parquet, Delta, rows and JSON."""

import json
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, TextIO, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from recbole_dancer.errors import LogError, needing_extra
from recbole_dancer.io.columns import OTHER, Wanted
from recbole_dancer.io.table import Column, NoRows, Table, as_one, check_size

Locate: TypeAlias = Callable[[int], str]

FRAME = "The data frame"
BATCH = 50_000
_NESTED = list | tuple | set | np.ndarray | dict
# Numbers stay as they were written, so that a long id loses no digit.
_JSON = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)


def read_frame(frame: pd.DataFrame, wanted: Wanted) -> Table:
    check_size(FRAME, len(frame))
    index = frame.index
    if levels := [name for name in index.names if name is not None and name not in frame]:
        frame = pd.concat(
            [frame.reset_index(drop=True), index.to_frame(index=False)[levels]], axis=1
        )
    if len(frame) and list(frame.columns) == list(range(frame.shape[1])) and not wanted.named:
        positions = wanted.without_header(
            [str(v) for v in frame.head(1).astype(object).iloc[0]], FRAME
        )
    else:
        positions = wanted.in_header([str(name) for name in frame.columns], FRAME)

    def locate(row: int) -> str:
        return f"{FRAME}, index {index[row]}"

    names, series = zip(*frame.items(), strict=True)
    return {
        role: _column(_to_arrow(series[i], role, locate), role, locate, names[i])
        for role, i in positions.items()
    }


def _to_arrow(series: pd.Series, role: str, locate: Locate) -> pa.Array | pa.ChunkedArray:
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # a mix of types, or objects such as UUIDs
        texts = [_as_text(cell, role, locate, row) for row, cell in enumerate(series)]
        return pa.array(pd.Series(texts, dtype=object).mask(series.isna().to_numpy()), pa.string())


def _as_text(cell: object, role: str, locate: Locate, row: int) -> str | None:
    """Only a feature may be a list or an object, which then holds several categories."""
    if not isinstance(cell, _NESTED):
        return None if cell is None else str(cell)
    if not (role.startswith(OTHER) or role == "title"):
        raise LogError(
            f"{locate(row)}: the {role} is a {type(cell).__name__}, {str(cell)[:40]}. "
            "Give one value in each cell, and a row to each item."
        )
    return (" " if role == "title" else "|").join(_leaves(cell))


def _leaves(cell: object, prefix: str = "") -> Iterator[str]:
    """`{"colour": ["red", "blue"]}` has the leaves `colour: red` and `colour: blue`."""
    if isinstance(cell, dict):
        for key, value in cell.items():
            yield from _leaves(value, f"{key}: ")
    elif isinstance(cell, _NESTED):
        for value in cell:
            yield from _leaves(value, prefix)
    elif cell is not None:
        yield f"{prefix}{cell}"


def read_arrow(table: pa.Table, wanted: Wanted) -> Table:
    return _read_named(table.column_names, len(table), table.select, wanted, FRAME)


def read_parquet(file: IO[bytes], wanted: Wanted, source: str) -> Table:
    import pyarrow.parquet  # slow to import, and most logs are text

    parquet = pyarrow.parquet.ParquetFile(file)
    header, size = parquet.schema_arrow.names, parquet.metadata.num_rows
    return _read_named(header, size, parquet.read, wanted, source)


def read_delta(folder: Path, wanted: Wanted) -> Table:
    """Read a Delta table's current rows, in an order that is the same each time."""
    with needing_extra("delta", "A Delta table"):
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError

    def read(names: list[str]) -> pa.Table:
        needs = table.protocol()
        if needs.min_reader_version != 2 and {*(needs.reader_features or ())} <= {"timestampNtz"}:
            files = table.to_pyarrow_dataset()  # which lists the latest first
            parts = [own.to_table(files.schema, names) for own in files.get_fragments()][::-1]
            return pa.concat_tables([files.schema.empty_table().select(names), *parts])
        # Only this reader heeds deletion vectors and renamed columns, and it keeps no order.
        rows = pa.table(table.scan(names))
        texts = [
            own.with_type(pa.large_string()) if own.type == pa.string_view() else own
            for own in rows.schema
        ]
        flat = [(own.name, "ascending") for own in texts if not pa.types.is_nested(own.type)]
        return rows.cast(pa.schema(texts)).sort_by(flat)

    try:
        table = DeltaTable(folder)
        header = [own.name for own in table.schema().fields]
        return _read_named(header, table.count(), read, wanted, str(folder))
    except DeltaError as error:
        raise LogError(f"{folder} cannot be read as a Delta table: {error}") from None


def _read_named(
    header: list[str], size: int, read: Callable[[list[str]], pa.Table], wanted: Wanted, source: str
) -> Table:
    """Read only the wanted columns of a source that gives Arrow tables."""
    check_size(source, size)
    names = {role: header[i] for role, i in wanted.in_header(header, source).items()}
    table = read(list(names.values()))
    return {
        role: _column(table[name], role, lambda row: f"{source}, row {row + 1}", name)
        for role, name in names.items()
    }


def read_batches(
    batches: Iterable[Sequence[Sequence[Any]]], header: Sequence[str], places: dict[str, int],
    source: str,
) -> Table:  # fmt: skip
    """Read rows of Python values, as a database gives them. `places` has each role's column."""
    chunks: dict[str, list[pa.ChunkedArray]] = {role: [] for role in places}
    size = 0
    for batch in batches:

        def locate(row: int, start: int = size) -> str:
            return f"{source}, row {start + row + 1}"

        check_size(source, size := size + len(batch))
        for role, place in places.items():
            cells = pd.Series([row[place] for row in batch], dtype=object)
            chunks[role].append(_column(_to_arrow(cells, role, locate), role, locate, None).values)
    if not size:
        raise NoRows(f"{source} gives no rows. Check the query.")
    return {
        role: Column(as_one(parts), role, partial(locate, start=0), header=header[places[role]])
        for role, parts in chunks.items()
    }


def _column(values: pa.Array | pa.ChunkedArray, role: str, locate: Locate, name: object) -> Column:
    header = name if isinstance(name, str) else None
    if isinstance(values, pa.Array):
        values = pa.chunked_array([values])
    if pa.types.is_dictionary(values.type):
        if values.type.value_type == pa.string_view():  # as Polars has; Arrow cannot decode it
            values = values.cast(pa.dictionary(values.type.index_type, pa.large_string()))
        values = values.cast(values.type.value_type)
    if pa.types.is_decimal(values.type):
        with suppress(pa.ArrowInvalid):  # or as text they would end in a point and zeros
            values = values.cast(pa.decimal256(76, 0))
    kind = values.type
    if pa.types.is_timestamp(kind) or pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return Column(values, role, locate, header=header)
    if pa.types.is_nested(kind):
        texts = [_as_text(cell, role, locate, row) for row, cell in enumerate(values.to_pylist())]
        values = pa.chunked_array([texts], pa.string())
    if pa.types.is_boolean(kind) and not role.startswith(OTHER):
        return Column(values.cast(pa.int8()), role, locate, header=header)
    try:
        return Column(values.cast(pa.large_string()), role, locate, header=header)
    except pa.ArrowException:
        raise LogError(
            f"{locate(0)}: the {role} is a {kind}. Store it as text or a number."
        ) from None


def read_json_lines(file: TextIO, wanted: Wanted, source: str) -> Table:
    lines = array("q")
    records = _json_records(file, lines, source)
    head = list(islice(records, BATCH))
    if not head:
        raise NoRows(f"{source} is empty. It needs one JSON object on each line.")
    header = list(dict.fromkeys(chain.from_iterable(head)))
    keys = {role: header[i] for role, i in wanted.in_header(header, source).items()}
    chunks: dict[str, list[pa.Array]] = {role: [] for role in keys}

    def locate(row: int) -> str:
        return f"{source}, line {lines[row]}"

    for batch in chain([head], iter(lambda: list(islice(records, BATCH)), [])):
        check_size(source, len(lines))
        for role, key in keys.items():
            cells = enumerate((record.get(key) for record in batch), len(lines) - len(batch))
            texts = [c if isinstance(c, str) else _as_text(c, role, locate, n) for n, c in cells]
            chunks[role].append(pa.array(texts, pa.string()))
    return {
        role: Column(pa.chunked_array(parts), role, locate, header=keys[role])
        for role, parts in chunks.items()
    }


def _json_records(file: TextIO, lines: "array[int]", source: str) -> Iterator[dict[str, Any]]:
    """The objects, whose line numbers are appended to `lines`."""
    for number, line in enumerate(file, start=1):
        if line.isspace():
            continue
        try:
            record = _JSON.decode(line)
        except json.JSONDecodeError:
            record = None
        if not isinstance(record, dict):
            raise LogError(
                f"{source}, line {number}: {line.strip()[:60]!r} is not a JSON object. "
                'Write one on each line, as in {"user": "7", "item": "12"}.'
            )
        lines.append(number)
        yield record
