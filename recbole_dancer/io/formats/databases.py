"""Reading a database, given by a URL or a SQLite file, with a query or the name of a table."""

import re
from collections.abc import Iterable
from datetime import time
from pathlib import Path
from uuid import UUID

import pandas as pd
import pyarrow as pa

from recbole_dancer.errors import public_address
from recbole_dancer.io.columns.matching import Positions, match_header
from recbole_dancer.io.columns.request import ColumnRequest
from recbole_dancer.io.formats.cells import series_to_arrow, to_column
from recbole_dancer.io.formats.connections import database_url
from recbole_dancer.io.formats.read_only import (
    Batch,
    Decoder,
    QueryResult,
    decode_cells,
    open_read_only,
)
from recbole_dancer.io.formats.server_store import STORE_PREFIX
from recbole_dancer.io.table import (
    Column,
    NoRowsError,
    Table,
    check_row_count,
    concatenate_values,
)
from recbole_dancer.io.values.ids import UUID_BYTES

_TABLE_NAME = re.compile(r"[^\s;(*]+")


def read_database(address: str | Path, request: ColumnRequest) -> Table:
    """Read the rows of the query. Without one, read the only table that is not a store's."""
    source = public_address(str(address))
    query = (request.query or "").strip()
    with open_read_only(database_url(address), source) as database:
        table_names = database.table_names()
        if not query:
            own_names = [name for name in table_names if not name.startswith(STORE_PREFIX)]
            table_names = own_names or table_names
        if not query or query.casefold() in map(str.casefold, table_names):
            name = request.choose_table(table_names, source, "table")
            query = f"select * from {database.quote(name)}"
        elif _TABLE_NAME.fullmatch(query):  # The table is in another schema, or it is mistyped.
            query = f"select * from {query}"
        result = database.select(query)
        return _to_table(result, match_header(request, result.header, source), source)


def _to_table(result: QueryResult, positions: Positions, source: str) -> Table:
    """Convert the columns at these positions from Python values to Arrow, a batch at a time."""

    def locate(row: int) -> str:
        return f"{source}, row {row + 1} of the query's result"

    parts_by_role: dict[str, list[pa.ChunkedArray]] = {role: [] for role in positions}
    n_rows = 0
    for raw_batch in result.batches:

        def locate_in_batch(row: int, first_row: int = n_rows) -> str:
            return locate(first_row + row)

        batch = _with_awkward_cells_as_text(raw_batch, positions.values())
        n_rows += len(batch)
        check_row_count(source, n_rows)
        for role, position in positions.items():
            cells = pd.Series([row[position] for row in batch], dtype=object)
            values = series_to_arrow(cells, role, locate_in_batch)
            parts_by_role[role].append(to_column(values, role, locate_in_batch, None).values)
    if not n_rows:
        raise NoRowsError(f"{source} gives no rows. Check the query.")
    return {
        role: Column(concatenate_values(parts), role, locate, header=result.header[positions[role]])
        for role, parts in parts_by_role.items()
    }


def _with_awkward_cells_as_text(batch: Batch, positions: Iterable[int]) -> Batch:
    """Return the rows with text for the UUIDs and times of day, which Arrow would misread.

    Only the columns at these positions are converted, each judged by its first filled cell.
    """
    decoders: list[Decoder | None] = [None] * len(batch[0])
    for position in positions:
        filled_cells = (row[position] for row in batch if row[position] is not None)
        if isinstance(next(filled_cells, None), UUID | time | bytes):
            decoders[position] = _uuid_or_time_as_text
    return decode_cells(batch, decoders)


def _uuid_or_time_as_text(cell: object) -> object:
    """Return a UUID or a time of day as text, and any other cell as it is."""
    if isinstance(cell, UUID | time):  # Arrow's times of day have no offset.
        return str(cell)
    if isinstance(cell, bytes) and len(cell) == UUID_BYTES and not _is_printable_text(cell):
        return str(UUID(bytes=cell))  # MySQL and SQLite have no type for a UUID.
    return cell


def _is_printable_text(content: bytes) -> bool:
    try:
        return content.decode().isprintable()
    except UnicodeDecodeError:
        return False
