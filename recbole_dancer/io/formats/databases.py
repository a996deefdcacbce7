"""A database as a source: a URL or a SQLite file, with a query or the name of a table."""

import re
from collections.abc import Collection
from dataclasses import replace
from datetime import time
from pathlib import Path
from uuid import UUID

from recbole_dancer.errors import public_address
from recbole_dancer.io.columns.request import ColumnRequest
from recbole_dancer.io.formats.connections import database_url
from recbole_dancer.io.formats.containers import chosen_table
from recbole_dancer.io.formats.frames import read_batches
from recbole_dancer.io.formats.read_only import (
    Batch,
    Database,
    Decoder,
    Rows,
    decoded,
    open_read_only,
)
from recbole_dancer.io.formats.server_store import EVENT_COLUMNS, STORE_EVENTS, STORE_PREFIX
from recbole_dancer.io.table import Table

SQLITE_FILES = (".db", ".sqlite", ".sqlite3")
_TABLE_NAME = re.compile(r"[^\s;(*]+")
_UUID_BYTES = 16


def read_database(address: str | Path, wanted: ColumnRequest) -> Table:
    """Read the rows of the query. Without one, read the only table, or a store's events."""
    source = public_address(str(address))
    query = (wanted.query or "").strip()
    with open_read_only(database_url(address), source) as database:
        tables = database.table_names()
        if _means_stored_events(query, tables, wanted):
            return _read_stored_events(database, wanted, source)
        if not query or query.casefold() in map(str.casefold, tables):
            name = chosen_table(tables, wanted, source, "table")
            query = f"select * from {database.quote(name)}"
        elif _TABLE_NAME.fullmatch(query):  # It is in another schema, or it is mistyped.
            query = f"select * from {query}"
        rows = database.select(query)
        return _read_rows(rows, wanted.in_header(rows.header, source), source)


def _means_stored_events(query: str, tables: list[str], wanted: ColumnRequest) -> bool:
    if query == STORE_EVENTS:
        return True
    is_store = STORE_EVENTS in tables and all(name.startswith(STORE_PREFIX) for name in tables)
    is_query_for_other_parts = wanted.has_other_parts and STORE_PREFIX not in query
    return is_store and wanted.is_log and (not query or is_query_for_other_parts)


def _read_stored_events(database: Database, wanted: ColumnRequest, source: str) -> Table:
    """Read the events under the store's headers, whatever those of the log's other parts are."""
    rows = database.select(f"select * from {STORE_EVENTS} order by id")
    roles = wanted.required + wanted.optional
    positions = {
        role: rows.header.index(name) for role, name in EVENT_COLUMNS.items() if role in roles
    }
    table = _read_rows(rows, positions, source)
    return {role: replace(column, is_optional=True) for role, column in table.items()}


def _read_rows(rows: Rows, positions: dict[str, int], source: str) -> Table:
    batches = (_with_plain_cells(batch, positions.values()) for batch in rows.batches)
    return read_batches(batches, rows.header, positions, source)


def _with_plain_cells(batch: Batch, positions: Collection[int]) -> Batch:
    """Return the rows with text for those cells at these positions that Arrow would misread."""
    decoders: list[Decoder | None] = [None] * len(batch[0])
    for position in positions:
        filled_cells = (row[position] for row in batch if row[position] is not None)
        if isinstance(next(filled_cells, None), UUID | time | bytes):
            decoders[position] = _plain_cell
    return decoded(batch, decoders)


def _plain_cell(cell: object) -> object:
    if isinstance(cell, UUID | time):  # Arrow's times of day have no offset.
        return str(cell)
    if isinstance(cell, bytes) and len(cell) == _UUID_BYTES and not _is_text(cell):
        return str(UUID(bytes=cell))  # MySQL and SQLite have no type for a UUID.
    return cell


def _is_text(content: bytes) -> bool:
    try:
        return content.decode().isprintable()
    except UnicodeDecodeError:
        return False
