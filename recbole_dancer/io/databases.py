"""A database as a source: a URL or a SQLite file, with a query or the name of a table."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recbole_dancer.errors import LogError, SettingsError, needing_extra, without_passwords
from recbole_dancer.io.columns import Wanted
from recbole_dancer.io.containers import chosen_table
from recbole_dancer.io.records import BATCH, read_batches
from recbole_dancer.io.table import Table

if TYPE_CHECKING:
    from sqlalchemy import URL, Connection, Engine

SQLITE_FILES = (".db", ".sqlite", ".sqlite3")
STORE_PREFIX = "dancer_"  # of the tables in which the server keeps what it is sent
STORE_EVENTS = STORE_PREFIX + "events"
# The column of that table for each role in a log.
EVENT_COLUMNS = {
    **{role: role for role in ("user", "item", "event", "rating", "quantity", "click")},
    **{"time": "timestamp", "rank": "position"},
}
_URL_FORM = "Write a database's URL as postgresql://user@host/name."
_URL = re.compile(r"[a-zA-Z][\w+]+://")


def is_url(source: object) -> bool:
    return isinstance(source, str) and bool(_URL.match(source))


def url_of(address: str | Path) -> "URL":
    """Return the URL of a database that is given by its URL or by a SQLite file's name."""
    with needing_extra("sql", "A database"):
        from sqlalchemy import URL, exc, make_url

    if not is_url(address):
        if re.search(r"(?i)\b(host|dbname|password)=", str(address)):
            raise SettingsError(_URL_FORM)
        return URL.create("sqlite", database=str(Path(address).expanduser()))
    # Either would be taken for a part of the host's name, which messages show.
    if re.match(r"[^/]*//[^/:]*:[^@]*(\s.*@|@[^/]*@)", str(address)):
        raise SettingsError("In a database's password, write @ as %40 and a space as %20.")
    try:
        return make_url(re.sub("^postgres:", "postgresql:", str(address)))
    except (exc.ArgumentError, ValueError):
        raise SettingsError(_URL_FORM) from None


def engine_for(url: "URL", **options: Any) -> "Engine":
    from sqlalchemy import create_engine, exc

    try:
        return create_engine(url, hide_parameters=True, **options)
    except exc.NoSuchModuleError:
        raise SettingsError(
            f"{url.drivername}:// is no database that SQLAlchemy knows. Install its dialect, or "
            "download the log and name the file."
        ) from None
    except (ValueError, exc.ArgumentError):
        raise SettingsError(f"{_URL_FORM} Check the options after its ?.") from None
    except ModuleNotFoundError as error:
        raise SettingsError(f"This database needs its driver: install {error.name}.") from None


def cause_of(error: Exception) -> str:
    """Return the first line of what the database said."""
    return without_passwords(str(getattr(error, "orig", error)).strip().partition("\n")[0])


def read_database(address: str | Path, wanted: Wanted) -> Table:
    """Read the rows of the query. Without one, read the only table, or a store's events."""
    url, source = url_of(address), without_passwords(str(address))
    from sqlalchemy import inspect

    with _read_only(url, source) as connection:
        inspector, query = inspect(connection), (wanted.query or "").strip()
        tables = inspector.get_table_names() + inspector.get_view_names()
        is_store = STORE_EVENTS in tables and all(own.startswith(STORE_PREFIX) for own in tables)
        is_for_others = not query or (wanted.has_other_parts and STORE_PREFIX not in query)
        if query == STORE_EVENTS or (is_store and wanted.is_log and is_for_others):
            return _read_stored_events(connection, wanted, source)
        if not query or query.casefold() in map(str.casefold, tables):
            name = chosen_table(tables, wanted, source, "table")
            query = f"select * from {connection.dialect.identifier_preparer.quote(name)}"
        elif len(query.split()) == 1:  # a table of another schema, or a slip
            query = f"select * from {query}"
        rows = connection.exec_driver_sql(query)
        header = list(rows.keys())
        return read_batches(
            rows.partitions(BATCH), header, wanted.in_header(header, source), source
        )


def _read_stored_events(connection: "Connection", wanted: Wanted, source: str) -> Table:
    """Read them under the store's own headers, whatever those of the log's other parts are."""
    rows = connection.exec_driver_sql(f"select * from {STORE_EVENTS} order by id")
    header, roles = list(rows.keys()), wanted.required + wanted.optional
    places = {role: header.index(name) for role, name in EVENT_COLUMNS.items() if role in roles}
    table = read_batches(rows.partitions(BATCH), header, places, source)
    return {role: replace(column, is_optional=True) for role, column in table.items()}


@contextmanager
def _read_only(url: "URL", source: str) -> Iterator["Connection"]:
    """Yield a connection that never commits. SQLite and PostgreSQL also refuse its writes."""
    from sqlalchemy import NullPool, exc

    is_sqlite = url.get_backend_name() == "sqlite"
    if is_sqlite and not Path(url.database or "").is_file():  # which connecting would create
        raise LogError(f"{source} does not exist. Check the path.")
    try:
        with engine_for(url, poolclass=NullPool).connect() as connection:
            connection.execution_options(postgresql_readonly=True)
            if is_sqlite:
                connection.exec_driver_sql("pragma query_only = on")
            yield connection.execution_options(stream_results=True, no_parameters=True)
    except exc.SQLAlchemyError as error:
        raise LogError(f"{source} cannot be read: {cause_of(error)}") from None
