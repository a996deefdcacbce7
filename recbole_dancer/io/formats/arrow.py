"""Reading the columnar formats that Arrow knows: its tables and files, Parquet and ORC."""

import json
from collections.abc import Callable
from typing import IO

import pyarrow as pa

from recbole_dancer.errors import LogError
from recbole_dancer.io.columns.matching import match_header
from recbole_dancer.io.columns.request import ColumnRequest
from recbole_dancer.io.formats.arrow_memory import reader_of_bytes, reader_of_file
from recbole_dancer.io.formats.cells import period_starts, to_column
from recbole_dancer.io.formats.nested import (
    dotted_name,
    extract_arrow_field,
    paths_in_schema,
    usable_paths,
)
from recbole_dancer.io.table import Table, check_row_count

_INT128_AS_BYTES = pa.binary(16)


def read_columns(
    schema: pa.Schema,
    n_rows: int,
    fetch: Callable[[list[str]], pa.Table],
    request: ColumnRequest,
    source: str,
) -> Table:
    """Read only the requested columns of a columnar source. `fetch` loads columns by name."""
    check_row_count(source, n_rows)
    paths = usable_paths(list(paths_in_schema(schema, request)), request)
    positions = match_header(request, [dotted_name(path) for path in paths], source)
    path_by_role = {role: paths[position] for role, position in positions.items()}
    names = list(dict.fromkeys(path[0] for path in path_by_role.values()))
    for name in names:
        if schema.names.count(name) > 1:
            raise LogError(f"{source} has several columns called {name!r}. Rename one.")
    rows = fetch(names)

    def locate(row: int) -> str:
        return f"{source}, row {row + 1}"

    table = {}
    for role, path in path_by_role.items():
        values = extract_arrow_field(_column_values(rows, path[0]), path[1:])
        table[role] = to_column(values, role, locate, dotted_name(path))
    return table


def _column_values(rows: pa.Table, name: str) -> pa.ChunkedArray:
    """Return a column's values, with pandas periods as the times at which they start.

    Until pandas has registered its types, Arrow gives periods as integers with metadata.
    """
    metadata = rows.schema.field(name).metadata or {}
    holds_periods = metadata.get(b"ARROW:extension:name") == b"pandas.period"
    if holds_periods and rows[name].type == pa.int64():
        frequency = json.loads(metadata[b"ARROW:extension:metadata"])["freq"]
        return period_starts(rows[name], frequency)
    return rows[name]


def read_arrow_table(rows: pa.Table, request: ColumnRequest, source: str) -> Table:
    return read_columns(rows.schema, len(rows), rows.select, request, source)


def read_arrow_file(file: IO[bytes], request: ColumnRequest, source: str) -> Table:
    """Read Arrow's own file format, which is also called Feather."""
    rows = pa.ipc.open_file(reader_of_file(file)).read_all()
    return read_arrow_table(_validated(rows), request, source)


def read_arrow_stream(file: IO[bytes], request: ColumnRequest, source: str) -> Table:
    """Read a file in Arrow's streaming format."""
    rows = pa.ipc.open_stream(reader_of_file(file)).read_all()
    return read_arrow_table(_validated(rows), request, source)


def read_orc(file: IO[bytes], request: ColumnRequest, source: str) -> Table:
    """Read the requested columns of an ORC file."""
    import pyarrow.orc  # It is slow to import, and most logs are text.

    orc = pyarrow.orc.ORCFile(reader_of_file(file))
    return read_columns(
        orc.schema, orc.nrows, lambda names: _validated(orc.read(names)), request, source
    )


def read_parquet(file: IO[bytes], request: ColumnRequest, source: str) -> Table:
    """Read the requested columns of a Parquet file, checking its pages' checksums."""
    import pyarrow.parquet  # It is slow to import, and most logs are text.

    int128_columns: list[str] = []
    try:
        parquet = pyarrow.parquet.ParquetFile(reader_of_file(file), page_checksum_verification=True)
    except pa.ArrowNotImplementedError:
        parquet = pyarrow.parquet.ParquetFile(_without_arrow_schema(file))
        int128_columns = [
            field.name for field in parquet.schema_arrow if field.type == _INT128_AS_BYTES
        ]

    def fetch(names: list[str]) -> pa.Table:
        """Load these columns. Refuse 128-bit integers, unless the file is one of features."""
        for name in names:
            if name in int128_columns and not request.reads_extra_columns:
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

    return read_columns(parquet.schema_arrow, parquet.metadata.num_rows, fetch, request, source)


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
    return reader_of_bytes(
        before + key.lower() + after
    )  # Arrow does not know the key in lower case.
