"""Sources whose columns come with names and types: frames, Arrow's files and a database's rows."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import IO, Any

import pandas as pd
import pyarrow as pa

from recbole_dancer.errors import LogError
from recbole_dancer.io.columns.request import ColumnRequest
from recbole_dancer.io.formats.arrow_memory import reader_of_bytes, reader_of_file
from recbole_dancer.io.formats.cells import cells_to_text, period_starts, series_to_arrow, to_column
from recbole_dancer.io.formats.nested import (
    FieldPath,
    dotted,
    field_of_arrow,
    field_of_objects,
    paths_in_objects,
    paths_in_schema,
    usable_paths,
)
from recbole_dancer.io.table import OTHER, Column, NoRowsError, Table, as_one, check_size

FRAME_NAME = "The data frame"
BATCH = 50_000


def read_frame(frame: pd.DataFrame, wanted: ColumnRequest) -> Table:
    """Read a pandas frame, whose named index levels count as columns."""
    check_size(FRAME_NAME, len(frame))
    index = frame.index
    levels = [name for name in index.names if name is not None and name not in frame]
    if levels:
        level_columns = index.to_frame(index=False)[levels]
        frame = pd.concat([frame.reset_index(drop=True), level_columns], axis=1)

    def locate(row: int) -> str:
        return f"{FRAME_NAME}, index {index[row]}"

    paths: list[FieldPath] = []
    columns: dict[Any, pd.Series] = {}
    for name, series in frame.items():
        columns[name] = series
        paths += [(name,), *_paths_inside(series, name, wanted)]
    paths = usable_paths(paths, wanted)
    if len(frame) and list(frame.columns) == list(range(frame.shape[1])) and not wanted.named:
        paths = [(name,) for name in frame.columns]
        first_row = frame.head(1).astype(object).iloc[0]
        positions = wanted.without_header([str(cell) for cell in first_row], FRAME_NAME)
    else:
        positions = wanted.in_header([dotted(path) for path in paths], FRAME_NAME)

    table = {}
    for role, position in positions.items():
        path = paths[position]
        # A position also tells apart columns that share a name.
        series = frame.iloc[:, position] if wanted.positions else columns[path[0]]
        if len(path) == 1:
            values = series_to_arrow(series, role, locate)
        elif isinstance(series.dtype, pd.ArrowDtype):
            values = field_of_arrow(pa.array(series), path[1:])
        else:
            cells = field_of_objects(series.tolist(), path[1:])
            values = series_to_arrow(pd.Series(cells, dtype=object), role, locate)
        header = dotted(path) if isinstance(path[0], str) else None
        table[role] = to_column(values, role, locate, header)
    return table


def _paths_inside(series: pd.Series, name: Any, wanted: ColumnRequest) -> list[FieldPath]:
    if isinstance(series.dtype, pd.ArrowDtype):
        field = pa.field(str(name), series.dtype.pyarrow_dtype)
        return [(name, *path[1:]) for path in paths_in_schema([field], wanted) if len(path) > 1]
    if series.dtype == object:
        return list(paths_in_objects(series.to_numpy()[:BATCH], (name,)))
    return []


def to_arrow_table(frame: Any) -> pa.Table:
    """Return the rows of any frame that offers the Arrow stream interface."""
    if type(frame).__module__.startswith("polars.dataframe"):
        frame = frame.with_columns(_portable_column(series) for series in frame)
    try:
        return pa.table(frame)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise LogError(f"This {type(frame).__name__} is no table of rows: {error}") from None


def _portable_column(series: Any) -> Any:
    """Return a Polars column in a type that Arrow knows."""
    import polars

    def portable(kind: Any) -> Any:
        if isinstance(kind, polars.Struct):
            return polars.Struct({field.name: portable(field.dtype) for field in kind.fields})
        if isinstance(kind, polars.List):
            return polars.List(portable(kind.inner))
        if isinstance(kind, polars.Array):
            return polars.Array(portable(kind.inner), kind.size)
        return polars.String if str(kind) in ("Int128", "UInt128") else kind

    if series.dtype == polars.Object:  # Polars would hand over the objects' addresses.
        role = OTHER + series.name
        texts = cells_to_text(series.to_list(), role, lambda row: f"{FRAME_NAME}, row {row + 1}")
        return polars.Series(series.name, texts)
    kind = portable(series.dtype)
    return series if kind == series.dtype else series.cast(kind)


def read_arrow(table: pa.Table, wanted: ColumnRequest, source: str = FRAME_NAME) -> Table:
    return read_columns(table.schema, len(table), table.select, wanted, source)


def read_arrow_file(file: IO[bytes], wanted: ColumnRequest, source: str) -> Table:
    """Read Arrow's own file format, which is also called Feather."""
    rows = pa.ipc.open_file(reader_of_file(file)).read_all()
    return read_arrow(_validated(rows), wanted, source)


def read_arrow_stream(file: IO[bytes], wanted: ColumnRequest, source: str) -> Table:
    rows = pa.ipc.open_stream(reader_of_file(file)).read_all()
    return read_arrow(_validated(rows), wanted, source)


def read_orc(file: IO[bytes], wanted: ColumnRequest, source: str) -> Table:
    import pyarrow.orc  # It is slow to import, and most logs are text.

    orc = pyarrow.orc.ORCFile(reader_of_file(file))
    return read_columns(
        orc.schema, orc.nrows, lambda names: _validated(orc.read(names)), wanted, source
    )


def read_parquet(file: IO[bytes], wanted: ColumnRequest, source: str) -> Table:
    import pyarrow.parquet  # It is slow to import, and most logs are text.

    wide_integers: list[str] = []
    try:
        parquet = pyarrow.parquet.ParquetFile(reader_of_file(file), page_checksum_verification=True)
    except pa.ArrowNotImplementedError:
        parquet = pyarrow.parquet.ParquetFile(_without_arrow_schema(file))
        wide_integers = [
            field.name for field in parquet.schema_arrow if field.type == pa.binary(16)
        ]

    def read(names: list[str]) -> pa.Table:
        for name in names:
            if name in wide_integers and not wanted.others:
                raise LogError(
                    f"{source}: the column {name!r} holds 128-bit integers, which cannot be read "
                    "from Parquet. Store it as text."
                )
        rows = _validated(parquet.read(names))
        # Spark and Hive write instants as INT96, which Arrow takes for times without a zone.
        for column in parquet.schema:
            if column.physical_type == "INT96" and column.path in names:
                instants = rows[column.path].cast(pa.timestamp("us", "UTC"), safe=False)
                rows = rows.set_column(rows.column_names.index(column.path), column.path, instants)
        return rows

    return read_columns(parquet.schema_arrow, parquet.metadata.num_rows, read, wanted, source)


def _validated(rows: pa.Table) -> pa.Table:
    """Check rows from a file. Arrow trusts them, and damaged offsets could exhaust the memory."""
    rows.validate(full=True)
    return rows


def _without_arrow_schema(file: IO[bytes]) -> pa.NativeFile:
    """Return a copy of a Parquet file in which the optional Arrow schema is hidden.

    Polars lists its 128-bit integers there, and Arrow then refuses the file's other columns too.
    """
    file.seek(0)
    before, key, after = file.read().rpartition(b"ARROW:schema")
    return reader_of_bytes(before + key.lower() + after)


def read_columns(
    schema: pa.Schema,
    size: int,
    read: Callable[[list[str]], pa.Table],
    wanted: ColumnRequest,
    source: str,
) -> Table:
    """Read only the wanted columns of a source of `size` rows. `read` fetches them by name."""
    check_size(source, size)
    paths = usable_paths(list(paths_in_schema(schema, wanted)), wanted)
    positions = wanted.in_header([dotted(path) for path in paths], source)
    chosen = {role: paths[position] for role, position in positions.items()}
    names = list(dict.fromkeys(path[0] for path in chosen.values()))
    for name in names:
        if schema.names.count(name) > 1:
            raise LogError(f"{source} has several columns called {name!r}. Rename one.")
    rows = read(names)

    def locate(row: int) -> str:
        return f"{source}, row {row + 1}"

    table = {}
    for role, path in chosen.items():
        values = field_of_arrow(_values_of(rows, path[0]), path[1:])
        table[role] = to_column(values, role, locate, dotted(path))
    return table


def _values_of(rows: pa.Table, name: str) -> pa.ChunkedArray:
    """Until pandas has registered its types, Arrow gives periods as integers with a note."""
    notes = rows.schema.field(name).metadata or {}
    if notes.get(b"ARROW:extension:name") == b"pandas.period" and rows[name].type == pa.int64():
        return period_starts(rows[name], json.loads(notes[b"ARROW:extension:metadata"])["freq"])
    return rows[name]


def read_batches(
    batches: Iterable[Sequence[Sequence[Any]]],
    header: Sequence[str],
    places: dict[str, int],
    source: str,
) -> Table:
    """Read rows of Python values, as a database gives them. `places` has each role's column."""
    chunks: dict[str, list[pa.ChunkedArray]] = {role: [] for role in places}

    def locate(row: int) -> str:
        return f"{source}, row {row + 1}"

    size = 0
    for batch in batches:

        def locate_in_batch(row: int, first_row: int = size) -> str:
            return locate(first_row + row)

        size += len(batch)
        check_size(source, size)
        for role, place in places.items():
            cells = pd.Series([row[place] for row in batch], dtype=object)
            values = series_to_arrow(cells, role, locate_in_batch)
            chunks[role].append(to_column(values, role, locate_in_batch, None).values)
    if not size:
        raise NoRowsError(f"{source} gives no rows. Check the query.")
    return {
        role: Column(as_one(parts), role, locate, header=header[places[role]])
        for role, parts in chunks.items()
    }
