"""The tables of events, catalogue rows and explored lists, in SQLite or PostgreSQL.

A write of events or catalogue rows first updates the one row of `dancer_store`. That puts writers
in turn, so ids rise in the order of the commits, and a reader who follows them misses nothing.
A change to the tables needs a new FORMAT and a migration.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from time import time_ns
from typing import Any, NamedTuple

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

FORMAT = 1
CLICK_WINDOW = timedelta(minutes=30)  # after an explored list, in which a pick counts as its click
_EPOCH, _TICK = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_PAGE = 10_000
_LIMITS: dict[str, dict[str, int]] = {
    "sqlite": {"timeout": 3},
    "postgresql": {"connect_timeout": 3, "tcp_user_timeout": 10_000},
}
Row = dict[str, Any]


class _Instant(sql.TypeDecorator[datetime]):
    """A time that is read back with its zone, even from SQLite, which keeps it in UTC without."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: sql.Dialect) -> datetime | None:
        if value is None:
            return None
        return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)


def _table(name: str, first: Column, **kinds: Any) -> sql.Table:
    columns = (Column(key, kind, unique=key == "event_id") for key, kind in kinds.items())
    return sql.Table(name, _TABLES, first, *columns)


def _id() -> Column:
    return Column(
        "id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False
    )


_TABLES = sql.MetaData()
_TIME = _Instant()
_STATE = _table(
    STORE_PREFIX + "store",
    _id(),
    format=Integer,
    events=BigInteger,
    items=BigInteger,
    clock=BigInteger,
)
_EVENTS = _table(
    STORE_EVENTS, _id(), user=Text, item=Text, timestamp=_TIME,
    event=Text, rating=Double, quantity=Double, click=Integer, position=Integer, event_id=Text,
    received=_TIME,
)  # fmt: skip
_ITEMS = _table(STORE_ITEMS, _id(), row=sql.JSON, received=_TIME)
_SHOWN = _table(
    STORE_IMPRESSIONS, Column("user", Text), item=Text, timestamp=_TIME, rank=Integer,
    propensity=Double, random=Integer, clicked=Integer,
)  # fmt: skip
sql.Index(STORE_PREFIX + "shown", _SHOWN.c.user, _SHOWN.c.item, _SHOWN.c.timestamp)


class StoreDown(Exception):
    """The store cannot be reached, or is too slow."""


class Position(NamedTuple):
    """The last ids that have been given out, or read."""

    events: int
    items: int


def moment_of(seconds: float) -> datetime:
    return _EPOCH + timedelta(seconds=seconds)


class Store:
    """Its methods block, and raise StoreDown. Any number of threads and processes may share it."""

    def __init__(self, address: str) -> None:
        self.name = public_address(address)
        url = database_url(address)
        kind = url.get_backend_name()
        if kind not in _LIMITS or url.database in (None, "", ":memory:"):
            raise SettingsError("--store takes a SQLite file, or postgresql://user@host/name.")
        self._file = Path(str(url.database)) if kind == "sqlite" else None
        self._engine = create_database_engine(url, _LIMITS[kind])
        self._is_prepared = False

    def close(self) -> None:
        self._engine.dispose()

    def prepare_if_reachable(self) -> None:
        try:
            self.prepare()
        except StoreDown as error:
            if self._file:  # waiting would not mend a wrong path
                raise SettingsError(f"{self.name} cannot be the store: {error}.") from None
            logger.warning("The store is down, and events are refused until it is up: %s", error)

    def prepare(self) -> None:
        """Make the tables if they are missing."""
        if self._is_prepared:
            return
        with self._transaction() as connection:
            if self._file:  # so that readers and the writer do not wait for each other
                connection.exec_driver_sql("pragma journal_mode = wal")
            _TABLES.create_all(connection)
            if (found := connection.scalar(sql.select(_STATE.c.format))) is None:
                start = {"id": 1, "format": FORMAT, "events": 0, "items": 0, "clock": 0}
                connection.execute(_STATE.insert(), start)
            elif found > FORMAT:
                raise SettingsError(
                    f"{self.name} has format {found}, and this release reads up to {FORMAT}. "
                    "Upgrade recbole-dancer."
                )
        self._is_prepared = True

    def add_events(self, events: list[Row], picks: Collection[tuple[str, str]]) -> int:
        """Store those with no `event_id` that came before, and return their number.

        `picks` are the users and items of those that count as a click on an explored list.
        """
        with self._transaction() as connection:
            stamped, keys = _stamped(connection, "events", events), _EVENTS.c.event_id
            seen = {own["event_id"] for own in events} - {None}
            seen = seen and set(connection.scalars(sql.select(keys).where(keys.in_(seen))))
            new = []
            for own in stamped:
                if own["event_id"] is None or own["event_id"] not in seen:
                    new.append(own | {"timestamp": own["timestamp"] or own["received"]})
                    seen.add(own["event_id"])
            if new:
                connection.execute(_EVENTS.insert(), new)
            clicks = [
                {"who": own["user"], "what": own["item"], "start": own["timestamp"] - CLICK_WINDOW,
                 "end": own["timestamp"] + _SKEW}
                for own in new if own["click"] != 0 and (own["user"], own["item"]) in picks
            ]  # fmt: skip
            if clicks:
                connection.execute(_MARK_CLICKED, clicks)
        return len(new)

    def add_items(self, rows: list[Row]) -> None:
        with self._transaction() as connection:
            stamped = _stamped(connection, "items", [{"row": row} for row in rows])
            connection.execute(_ITEMS.insert(), stamped)

    def add_impressions(self, rows: list[Row]) -> None:
        with self._transaction() as connection:
            connection.execute(_SHOWN.insert(), [row | {"clicked": 0} for row in rows])

    def latest(self) -> Position:
        with self._transaction() as connection:
            return Position(*connection.execute(_LATEST).one())

    def held_by(self, export_time: float | None, catalogue_time: float | None) -> Position:
        """Return the ids up to which a model's log and its catalogue cover the store.

        The log is taken to hold all that came before the first event which is dated or received
        at its export or later. It may hold some of the rest, which `update` skips as copies.
        """
        end, latest, events = moment_of(export_time or 0) - _TICK, self.latest(), _EVENTS.c
        is_late = (events.timestamp >= end) | (events.received >= end)
        is_early = _ITEMS.c.received < moment_of(catalogue_time or 0)
        with self._transaction() as connection:
            first = connection.scalar(sql.select(func.min(events.id)).where(is_late))
            items = connection.scalar(sql.select(func.max(_ITEMS.c.id)).where(is_early))
        return Position(latest.events if first is None else first - 1, items or 0)

    def events_after(self, start: int, end: int) -> tuple[list[Row], int]:
        """Return a page of events, and the id up to which there are no others."""
        return self._page(_EVENTS, start, end)

    def items_after(self, start: int, end: int) -> tuple[list[Row], int]:
        return self._page(_ITEMS, start, end)

    def _page(self, table: sql.Table, start: int, end: int) -> tuple[list[Row], int]:
        end = min(end, start + _PAGE)
        query = table.select().where(table.c.id.between(start + 1, end)).order_by(table.c.id)
        with self._transaction() as connection:
            return [dict(row) for row in connection.execute(query).mappings()], end

    @contextmanager
    def _transaction(self) -> Iterator[sql.Connection]:
        if self._is_prepared and self._file and not self._file.exists():
            raise StoreDown("its file is gone")  # an open connection would go on writing to it
        try:
            with self._engine.begin() as connection:
                yield connection
        except sql.exc.SQLAlchemyError as error:
            raise StoreDown(describe_database_error(error, self._engine.url)) from None


def _stamped(connection: sql.Connection, counter: str, rows: list[Row]) -> list[Row]:
    """Take the turn to write, and return the rows with their ids and their times of receipt."""
    count, now = len(rows), time_ns() // 1000
    last, clock = connection.execute(_ADVANCE[counter], {"count": count, "now": now}).one()
    return [
        row | {"id": last + n, "received": _EPOCH + (clock + n) * _TICK}
        for n, row in enumerate(rows, 1 - count)
    ]


_SKEW = timedelta(seconds=5)  # a client's clock may be slow, or count whole seconds
_LATEST = sql.select(_STATE.c.events, _STATE.c["items"])
_COUNT, _NOW = (bindparam(name, type_=BigInteger) for name in ("count", "now"))
_LATER_CLOCK = sql.case((_STATE.c.clock > _NOW, _STATE.c.clock), else_=_NOW)
_ADVANCE = {
    name: _STATE.update()
    .values({name: _STATE.c[name] + _COUNT, "clock": _LATER_CLOCK + _COUNT})
    .returning(_STATE.c[name], _STATE.c.clock)
    for name in Position._fields
}
_OTHER = _SHOWN.alias()
_MARK_CLICKED = (
    _SHOWN.update()
    .values(clicked=1)
    .where(_SHOWN.c.user == bindparam("who"), _SHOWN.c.item == bindparam("what"))
    .where(
        _SHOWN.c.timestamp
        == sql.select(func.max(_OTHER.c.timestamp))
        .where(_OTHER.c.user == bindparam("who"), _OTHER.c.item == bindparam("what"))
        .where(_OTHER.c.timestamp.between(bindparam("start"), bindparam("end")))
        .scalar_subquery()
    )
)
