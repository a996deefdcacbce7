"""The tables of events, catalogue rows and explored lists, in SQLite or PostgreSQL.

A write of events or catalogue rows first updates the one row of `dancer_store`. That makes writers
take turns, so ids rise in the order of the commits, and a reader who follows them misses nothing.
A change to the tables needs a new FORMAT and a migration.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from time import time_ns
from typing import Any, NamedTuple, TypeAlias

import sqlalchemy as sql
from sqlalchemy import BigInteger, Column, DateTime, Double, Integer, Text, bindparam, func

from recbole_dancer.errors import SettingsError, public_address
from recbole_dancer.io.formats.connections import (
    create_database_engine,
    database_url,
    describe_database_error,
)
from recbole_dancer.io.formats.server_store import (
    STORE_EVENTS,
    STORE_IMPRESSIONS,
    STORE_ITEMS,
    STORE_PREFIX,
)
from recbole_dancer.notices import logger

Row: TypeAlias = dict[str, Any]

FORMAT = 1
# For this long after an explored list, a positive interaction with one of its items is a click.
CLICK_WINDOW = timedelta(minutes=30)
# A click may be dated this long before its list: a client's clock may be slow, or count seconds.
_CLOCK_SKEW = timedelta(seconds=5)

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_PAGE_ROWS = 10_000
# The supported databases, with the timeouts of their connections.
_TIMEOUTS_BY_BACKEND: dict[str, dict[str, int]] = {
    "sqlite": {"timeout": 3},
    "postgresql": {"connect_timeout": 3, "tcp_user_timeout": 10_000},
}


class StoreDown(Exception):
    """The store cannot be reached, or is too slow."""


class Cursor(NamedTuple):
    """A point in the store: the id of an event and that of a catalogue row. Ids start at 1."""

    events: int
    items: int


def to_datetime(unix_time: float) -> datetime:
    """Return a Unix time as a datetime in UTC."""
    return _EPOCH + timedelta(seconds=unix_time)


# The tables


class _UtcDateTime(sql.TypeDecorator[datetime]):
    """A time that is read back with its zone, even from SQLite, which keeps it in UTC without."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: sql.Dialect) -> datetime | None:
        if value is None:
            return None
        return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)


def _id_column() -> Column:
    """Return a primary key that the writer assigns. In SQLite, the type makes it the row id."""
    id_type = BigInteger().with_variant(Integer, "sqlite")
    return Column("id", id_type, primary_key=True, autoincrement=False)


_TABLES = sql.MetaData()
_STATE = sql.Table(
    STORE_PREFIX + "store",
    _TABLES,
    _id_column(),
    Column("format", Integer),
    Column("events", BigInteger),  # the last id that was given to an event
    Column("items", BigInteger),  # the last id that was given to a catalogue row
    Column("clock", BigInteger),  # the last time of receipt, in Unix microseconds
)
_EVENTS = sql.Table(
    STORE_EVENTS,
    _TABLES,
    _id_column(),
    Column("user", Text),
    Column("item", Text),
    Column("timestamp", _UtcDateTime),
    Column("event", Text),
    Column("rating", Double),
    Column("quantity", Double),
    Column("click", Integer),
    Column("position", Integer),
    Column("event_id", Text, unique=True),
    Column("received", _UtcDateTime),
)
_ITEMS = sql.Table(
    STORE_ITEMS,
    _TABLES,
    _id_column(),
    Column("row", sql.JSON),
    Column("received", _UtcDateTime),
)
_IMPRESSIONS = sql.Table(
    STORE_IMPRESSIONS,
    _TABLES,
    Column("user", Text),
    Column("item", Text),
    Column("timestamp", _UtcDateTime),
    Column("rank", Integer),
    Column("propensity", Double),
    Column("random", Integer),
    Column("clicked", Integer),
    sql.Index(STORE_PREFIX + "shown", "user", "item", "timestamp"),
)


# The statements that requests use, which are built once


def _reserve_ids_statement(counter: str) -> sql.Executable:
    """Build the update that takes `count` ids and microseconds, and returns the last of each.

    The store's clock moves up to `now` first, and never goes back.
    """
    count = bindparam("count", type_=BigInteger)
    now = bindparam("now", type_=BigInteger)
    later_clock = sql.case((_STATE.c.clock > now, _STATE.c.clock), else_=now)
    return (
        _STATE.update()
        .values({counter: _STATE.c[counter] + count, "clock": later_clock + count})
        .returning(_STATE.c[counter], _STATE.c.clock)
    )


def _mark_clicked_statement() -> sql.Executable:
    """Build the update that marks a user's last impression of an item from `start` to `end`."""
    user: sql.BindParameter[str] = bindparam("clicking_user")
    item: sql.BindParameter[str] = bindparam("clicked_item")
    candidates = _IMPRESSIONS.alias().c
    last_shown = (
        sql.select(func.max(candidates.timestamp))
        .where(candidates.user == user, candidates.item == item)
        .where(candidates.timestamp.between(bindparam("start"), bindparam("end")))
        .scalar_subquery()
    )
    shown = _IMPRESSIONS.c
    return (
        _IMPRESSIONS.update()
        .values(clicked=1)
        .where(shown.user == user, shown.item == item, shown.timestamp == last_shown)
    )


_SELECT_LATEST = sql.select(_STATE.c["events"], _STATE.c["items"])
_RESERVE_IDS = {counter: _reserve_ids_statement(counter) for counter in Cursor._fields}
_MARK_CLICKED = _mark_clicked_statement()


class Store:
    """The server's database. Any number of threads and processes may share it.

    Its methods block, and raise `StoreDown` if the database fails.
    """

    def __init__(self, address: str) -> None:
        self.name = public_address(address)
        url = database_url(address)
        backend = url.get_backend_name()
        if backend not in _TIMEOUTS_BY_BACKEND or url.database in (None, "", ":memory:"):
            raise SettingsError("--store takes a SQLite file, or postgresql://user@host/name.")
        self._sqlite_file = Path(str(url.database)) if backend == "sqlite" else None
        self._engine = create_database_engine(url, _TIMEOUTS_BY_BACKEND[backend])
        self._is_prepared = False

    def close(self) -> None:
        """Close the open connections."""
        self._engine.dispose()

    def prepare_if_reachable(self) -> None:
        """Create any missing tables. Only warn if PostgreSQL is down, as it may come up later."""
        try:
            self.prepare()
        except StoreDown as error:
            if self._sqlite_file:  # Waiting would not mend a wrong path.
                raise SettingsError(f"{self.name} cannot be the store: {error}.") from None
            logger.warning("The store is down, and events are refused until it is up: %s", error)

    def prepare(self) -> None:
        """Create any missing tables, and refuse a store that a later release made."""
        if self._is_prepared:
            return
        with self._transaction() as connection:
            if self._sqlite_file:  # Then readers and the writer do not wait for each other.
                connection.exec_driver_sql("pragma journal_mode = wal")
            _TABLES.create_all(connection)
            stored_format = connection.scalar(sql.select(_STATE.c.format))
            if stored_format is None:
                first_state = {"id": 1, "format": FORMAT, "events": 0, "items": 0, "clock": 0}
                connection.execute(_STATE.insert(), first_state)
            elif stored_format > FORMAT:
                raise SettingsError(
                    f"{self.name} has format {stored_format}, and this release reads up to "
                    f"{FORMAT}. Upgrade recbole-dancer."
                )
        self._is_prepared = True

    def add_events(self, events: list[Row], counted_pairs: Collection[tuple[str, str]]) -> int:
        """Store the events that repeat no earlier `event_id`, and return their number.

        One without a timestamp gets its time of receipt. One whose (user, item) is in
        `counted_pairs` also counts as a click on an explored list that showed the item just before.
        """
        with self._transaction() as connection:
            numbered = _assign_ids(connection, "events", events)
            new_events = [
                event | {"timestamp": event["timestamp"] or event["received"]}
                for event in _without_repeated_event_ids(connection, numbered)
            ]
            if new_events:
                connection.execute(_EVENTS.insert(), new_events)
            clicks = [
                event
                for event in new_events
                if event["click"] != 0 and (event["user"], event["item"]) in counted_pairs
            ]
            _mark_clicked_impressions(connection, clicks)
        return len(new_events)

    def add_items(self, rows: list[Row]) -> None:
        """Store catalogue rows, each as one JSON object."""
        with self._transaction() as connection:
            numbered = _assign_ids(connection, "items", [{"row": row} for row in rows])
            connection.execute(_ITEMS.insert(), numbered)

    def add_impressions(self, rows: list[Row]) -> None:
        """Store the positions of explored lists, as not clicked yet."""
        with self._transaction() as connection:
            connection.execute(_IMPRESSIONS.insert(), [row | {"clicked": 0} for row in rows])

    def latest(self) -> Cursor:
        """Return the last ids that have been given out."""
        with self._transaction() as connection:
            return Cursor(*connection.execute(_SELECT_LATEST).one())

    def covered_by_export(self, log_time: float | None, catalogue_time: float | None) -> Cursor:
        """Return the ids up to which a log and a catalogue that were read then cover the store.

        The log is taken to hold all that came before the first event which is dated or received
        at `log_time` or later. It may hold some of the rest, which `update` skips as copies.
        """
        latest = self.latest()
        log_end = to_datetime(log_time or 0) - _MICROSECOND
        is_after_log = (_EVENTS.c.timestamp >= log_end) | (_EVENTS.c.received >= log_end)
        is_before_catalogue = _ITEMS.c.received < to_datetime(catalogue_time or 0)
        with self._transaction() as connection:
            first_later_event = connection.scalar(
                sql.select(func.min(_EVENTS.c.id)).where(is_after_log)
            )
            last_covered_item = connection.scalar(
                sql.select(func.max(_ITEMS.c.id)).where(is_before_catalogue)
            )
        return Cursor(
            events=latest.events if first_later_event is None else first_later_event - 1,
            items=last_covered_item or 0,
        )

    def events_after(self, start: int, end: int) -> tuple[list[Row], int]:
        """Return the first page of the events with `start < id <= end`, and its last id."""
        return self._read_page(_EVENTS, start, end)

    def items_after(self, start: int, end: int) -> tuple[list[Row], int]:
        """Return the first page of the catalogue rows with `start < id <= end`, and its last id."""
        return self._read_page(_ITEMS, start, end)

    def _read_page(self, table: sql.Table, start: int, end: int) -> tuple[list[Row], int]:
        page_end = min(end, start + _PAGE_ROWS)
        query = table.select().where(table.c.id.between(start + 1, page_end)).order_by(table.c.id)
        with self._transaction() as connection:
            return [dict(row) for row in connection.execute(query).mappings()], page_end

    @contextmanager
    def _transaction(self) -> Iterator[sql.Connection]:
        """Open a transaction that commits at the end, and convert its errors to `StoreDown`."""
        if self._is_prepared and self._sqlite_file and not self._sqlite_file.exists():
            raise StoreDown("its file is gone")  # An open connection would go on writing to it.
        try:
            with self._engine.begin() as connection:
                yield connection
        except sql.exc.SQLAlchemyError as error:
            raise StoreDown(describe_database_error(error, self._engine.url)) from None


def _assign_ids(connection: sql.Connection, counter: str, rows: list[Row]) -> list[Row]:
    """Return the rows with the next ids of this counter, and times of receipt that strictly rise.

    From here until the commit, other writers wait.
    """
    parameters = {"count": len(rows), "now": time_ns() // 1000}
    last_id, last_microsecond = connection.execute(_RESERVE_IDS[counter], parameters).one()
    first_id = last_id - len(rows) + 1
    first_received = _EPOCH + (last_microsecond - len(rows) + 1) * _MICROSECOND
    return [
        row | {"id": first_id + offset, "received": first_received + offset * _MICROSECOND}
        for offset, row in enumerate(rows)
    ]


def _without_repeated_event_ids(connection: sql.Connection, events: list[Row]) -> list[Row]:
    """Drop each event whose `event_id` is in the store already, or earlier in this list."""
    event_ids = {event["event_id"] for event in events} - {None}
    if not event_ids:
        return events
    column = _EVENTS.c.event_id
    seen_ids = set(connection.scalars(sql.select(column).where(column.in_(event_ids))))
    new_events = []
    for event in events:
        if event["event_id"] is None or event["event_id"] not in seen_ids:
            new_events.append(event)
            seen_ids.add(event["event_id"])
    return new_events


def _mark_clicked_impressions(connection: sql.Connection, clicks: list[Row]) -> None:
    """Credit each click to the user's last impression of that item within `CLICK_WINDOW`."""
    windows = [
        {
            "clicking_user": click["user"],
            "clicked_item": click["item"],
            "start": click["timestamp"] - CLICK_WINDOW,
            "end": click["timestamp"] + _CLOCK_SKEW,
        }
        for click in clicks
    ]
    if windows:
        connection.execute(_MARK_CLICKED, windows)
