"""Writing the store, in SQLite or PostgreSQL."""

import secrets
import sqlite3
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from time import time_ns
from typing import Any, NamedTuple

import sqlalchemy as sql
from sqlalchemy import bindparam
from sqlalchemy.dialects import postgresql

from recbole_dancer.errors import SettingsError, public_address
from recbole_dancer.io.formats.connections import (
    create_database_engine,
    database_url,
    describe_database_error,
)
from recbole_dancer.io.removals import hash_user
from recbole_dancer.io.store.format_1 import migrate_from_format_1
from recbole_dancer.io.store.reading import begin_snapshot, read_format
from recbole_dancer.io.store.records import Label, LoggedList, Position, StoredEvent, StoreState
from recbole_dancer.io.store.snapshot import SELECT_STATE, StoreSnapshot, to_state
from recbole_dancer.io.store.tables import (
    CATALOGUE_ROWS,
    ERASURES,
    EVENT_COLUMNS,
    EVENTS,
    FORMAT,
    LISTS,
    STATE,
    TABLES,
    WITHDRAWALS,
)

_CONNECT_ARGUMENTS_BY_BACKEND: dict[str, dict[str, Any]] = {
    # With this isolation level, the driver leaves it to us to begin each transaction.
    "sqlite": {"timeout": 3, "isolation_level": None},
    # PgBouncer may give each transaction another session, which lacks our prepared statements.
    "postgresql": {"connect_timeout": 3, "tcp_user_timeout": 10_000, "prepare_threshold": None},
}
# These last for one transaction, for the same reason. A writer that freezes is cut off before
# those that wait for it give up. A commit reaches the disk, whatever the database's default is.
_SET_UP_WRITE = """select
    set_config('idle_in_transaction_session_timeout', '3s', true),
    set_config('lock_timeout', '4s', true),
    set_config('statement_timeout', '30s', true),
    set_config('synchronous_commit',
        replace(current_setting('synchronous_commit'), 'off', 'on'), true)"""
_SET_UP_MIGRATION = """select
    set_config('idle_in_transaction_session_timeout', '60s', true),
    set_config('lock_timeout', '0', true),
    set_config('statement_timeout', '0', true)"""
# Before the tables exist, there is no row to lock. The number is "dancer" in ASCII.
_LOCK_FOR_CREATION = f"select pg_advisory_xact_lock({int.from_bytes(b'dancer')})"
_MAX_PARAMETERS = 900  # Before version 3.32, SQLite takes 999 in one statement.
_PROBE_BYTES = 1 << 18  # A smaller write could still fit on a disk that is full for events.
_PRUNED_ROWS = 2000  # in one transaction, so that other writers wait only briefly

_LOCK_STATE = SELECT_STATE.with_for_update()
_UPDATE_STATE = STATE.update()
_INSERT_EVENTS = EVENTS.insert()
_SELECT_BY_EVENT_ID = sql.select(*EVENT_COLUMNS).where(
    EVENTS.c.event_id.in_(bindparam("event_ids", expanding=True))
)
# A batch of lists is sent again if its commit got no answer.
_INSERT_NEW_LISTS = {
    "sqlite": LISTS.insert().prefix_with("or ignore"),
    "postgresql": postgresql.insert(LISTS).on_conflict_do_nothing(),
}


class StoreDown(Exception):
    """The store cannot be reached or written, or is too slow. The message is the cause."""


class EventConflict(Exception):
    """An event has the `event_id` of another, and differs from it."""


class EventCommit(NamedTuple):
    """What one call of `Store.add_events` did."""

    before: Position
    after: Position
    outcomes: list[list[StoredEvent] | EventConflict]
    """For each batch, its new events as they were stored, or why none of it was stored."""

    @property
    def events(self) -> list[StoredEvent]:
        """All that was stored between the two positions."""
        return [event for new in self.outcomes if isinstance(new, list) for event in new]


class Store:
    """The server's database. Any number of threads and processes may share it.

    Its methods block, and raise `StoreDown` if the database fails. Call `prepare` first.
    """

    def __init__(self, address: str | Path) -> None:
        self.name = public_address(str(address))
        url = database_url(address)
        backend = url.get_backend_name()
        if backend not in _CONNECT_ARGUMENTS_BY_BACKEND or url.database in (None, "", ":memory:"):
            raise SettingsError("--store takes a SQLite file, or postgresql://user@host/name.")
        self.sqlite_file = Path(str(url.database)).absolute() if backend == "sqlite" else None
        self._inode: int | None = None
        self._clock_watch: _SqliteClockWatch | None = None
        connect_arguments = _CONNECT_ARGUMENTS_BY_BACKEND[backend]
        if self.sqlite_file:
            self._engine = create_database_engine(url, connect_arguments)
            sql.event.listen(self._engine, "connect", _set_up_sqlite)
        else:
            # Under a stricter level, a writer that had waited for the lock would fail.
            level = "READ COMMITTED"
            self._engine = create_database_engine(url, connect_arguments, isolation_level=level)

    def close(self) -> None:
        """Close the open connections."""
        if self._clock_watch:
            self._clock_watch.close()
            self._clock_watch = None
        self._engine.dispose()

    def prepare(self) -> None:
        """Create the tables, or migrate those of an earlier format. Refuse a later format."""
        with self._connected() as connection:
            if self.sqlite_file:  # Then readers and the writer do not wait for each other.
                connection.exec_driver_sql("pragma journal_mode = wal")
                self._inode = self.sqlite_file.stat().st_ino
            if read_format(connection, self.name) == FORMAT:
                return
        with self._writing() as connection:
            if not self.sqlite_file:
                connection.exec_driver_sql(_SET_UP_MIGRATION)
                connection.exec_driver_sql(_LOCK_FOR_CREATION)
            stored_format = read_format(connection, self.name)  # Another may have come first.
            if stored_format is None:
                _create_tables(connection)
            elif stored_format == 1:
                migrate_from_format_1(connection)

    # Reading

    def state(self) -> StoreState:
        with self._connected() as connection:
            return to_state(connection.execute(SELECT_STATE).one())

    def peek_clock(self) -> int | None:
        """Return a SQLite store's clock within microseconds, or None if that would take longer.

        Only one thread at a time may call this.
        """
        assert self.sqlite_file
        try:
            self._clock_watch = self._clock_watch or _SqliteClockWatch(self.sqlite_file)
            return self._clock_watch.read()
        except sqlite3.Error:
            return None

    @contextmanager
    def snapshot(self) -> Iterator[StoreSnapshot]:
        with self._connected() as connection:
            begin_snapshot(connection)
            yield StoreSnapshot(connection)

    # Appending

    def add_events(self, batches: Sequence[Sequence[StoredEvent]]) -> EventCommit:
        """Store several requests' events in one commit, each batch whole or not at all.

        An event that repeats an earlier one, with the same `event_id`, is skipped.
        """
        with self._writing() as connection:
            before = _lock_state(connection).position
            events_by_id = _stored_under_same_ids(connection, batches)
            last_id = before.events
            clock = _present_clock(before)
            outcomes: list[list[StoredEvent] | EventConflict] = []
            for batch in batches:
                try:
                    new_events = _without_repeats(batch, events_by_id)
                except EventConflict as conflict:
                    outcomes.append(conflict)
                    continue
                stored = [
                    _as_stored(event, last_id + number, (clock + number) / 1e6)
                    for number, event in enumerate(new_events, 1)
                ]
                last_id += len(stored)
                clock += len(stored)
                events_by_id |= {event.event_id: event for event in stored if event.event_id}
                outcomes.append(stored)

            if last_id == before.events:
                return EventCommit(before, before, outcomes)
            commit = EventCommit(before, before._replace(events=last_id, clock=clock), outcomes)
            connection.execute(_INSERT_EVENTS, [event._asdict() for event in commit.events])
            connection.execute(_UPDATE_STATE, {"events": last_id, "clock": clock})
            return commit

    def add_catalogue_rows(self, rows: Sequence[dict[str, Any]]) -> None:
        with self._writing() as connection:
            position = _lock_state(connection).position
            _add_changes(connection, position, CATALOGUE_ROWS, [{"row": row} for row in rows])

    def set_withdrawn(self, items: Collection[str], is_withdrawn: bool) -> None:
        """Record that these items are withdrawn, or that they are restored."""
        rows = [{"item": item, "withdrawn": is_withdrawn} for item in items]
        with self._writing() as connection:
            _add_changes(connection, _lock_state(connection).position, WITHDRAWALS, rows)

    def add_lists(self, lists: Sequence[LoggedList]) -> None:
        """Store served lists, except those whose user has been erased since they were served."""
        with self._writing() as connection:
            state = _lock_state(connection)
            kept = _without_erased_users(connection, lists, state.erasure_key)
            if kept:
                insert = _INSERT_NEW_LISTS[connection.dialect.name]
                connection.execute(insert, [logged._asdict() for logged in kept])

    def check_writable(self) -> None:
        """Raise `StoreDown` unless a batch of events could be stored. Nothing is changed."""
        bulky_event = StoredEvent(user="", item="-" * _PROBE_BYTES, id=0)
        with self._writing() as connection:
            _lock_state(connection)
            connection.execute(_INSERT_EVENTS, bulky_event._asdict())
            connection.execute(EVENTS.delete().where(EVENTS.c.id == 0))

    # Removing

    def cancel_event(self, event_id: str) -> bool:
        """Label the event with this `event_id` as cancelled, and say whether there is one.

        Its row stays, so that a late retry of the event is still known to be a repeat.
        """
        cancellation = EVENTS.update().where(EVENTS.c.event_id == event_id)
        with self._writing() as connection:
            _lock_state(connection)
            return connection.execute(cancellation.values(label=Label.CANCELLED)).rowcount > 0

    def erase_users(self, users: Collection[str]) -> int:
        """Delete these users' events and lists, record the erasures, and count the deleted rows."""
        n_deleted = 0
        with self._writing() as connection:
            state = _lock_state(connection)
            for some_users in _in_groups(list(users)):
                for table in (EVENTS, LISTS):
                    deletion = table.delete().where(table.c.user.in_(some_users))
                    n_deleted += connection.execute(deletion).rowcount
            rows = [{"user_hash": hash_user(state.erasure_key, user)} for user in users]
            _add_changes(connection, state.position, ERASURES, rows)
            connection.execute(_UPDATE_STATE, {"needs_vacuum": True})
        return n_deleted

    def delete_rows_until(self, end_by_user: Mapping[str, float]) -> None:
        """Delete each user's events and lists up to their time, for an erasure made elsewhere.

        An event that had arrived by then goes too, even if a client's clock dated it later.
        """
        end: sql.BindParameter[float] = bindparam("end")
        is_early_by_table = {
            EVENTS: (EVENTS.c.time <= end) | (EVENTS.c.received <= end),
            LISTS: LISTS.c.time <= end,
        }
        for some_users in _in_groups(list(end_by_user)):
            ends = [{"erased": user, "end": end_by_user[user]} for user in some_users]
            with self._writing() as connection:
                _lock_state(connection)
                for table, is_early in is_early_by_table.items():
                    is_erased = (table.c.user == bindparam("erased")) & is_early
                    connection.execute(table.delete().where(is_erased), ends)
                connection.execute(_UPDATE_STATE, {"needs_vacuum": True})

    def prune_lists(self, before: float) -> int:
        """Delete some of the lists that were served before this time, and return how many.

        Call it until it returns 0.
        """
        old = sql.select(LISTS.c.list_id).where(LISTS.c.time < before).order_by(LISTS.c.time)
        return self._prune(LISTS.c.list_id, old, STATE.c.lists_pruned_before, before)

    def prune_events(self, before: float, last_id: int) -> int:
        """Delete some of the events up to `last_id` that are dated before this time.

        It returns how many. Call it until that is 0.
        """
        is_old = (EVENTS.c.time < before) & (EVENTS.c.id <= last_id)
        old = sql.select(EVENTS.c.id).where(is_old).order_by(EVENTS.c.id)
        return self._prune(EVENTS.c.id, old, STATE.c.events_pruned_before, before)

    def compact(self) -> None:
        """Make a SQLite file whole without its write-ahead log, with no trace of erased users.

        After an erasure this rewrites the file, because SQLite can leave stale copies of a row in
        the unused parts of its pages.
        """
        if not self.sqlite_file:
            return
        with self._connected() as connection:
            needs_vacuum, last_change = connection.execute(
                sql.select(STATE.c.needs_vacuum, STATE.c.changes)
            ).one()
            if needs_vacuum:
                connection.exec_driver_sql("vacuum")
                unless_erased_since = STATE.c.changes == last_change
                connection.execute(
                    _UPDATE_STATE.where(unless_erased_since), {"needs_vacuum": False}
                )
            connection.exec_driver_sql("pragma wal_checkpoint(truncate)")

    def _prune(self, key: sql.Column, old_keys: sql.Select, mark: sql.Column, before: float) -> int:
        """Delete the first rows that `old_keys` selects, and note `before` in `mark`."""
        with self._connected() as connection:  # The search may be long, so it takes no lock.
            keys = connection.scalars(old_keys.limit(_PRUNED_ROWS)).all()
        if not keys:
            return 0
        with self._writing() as connection:
            _lock_state(connection)
            for some_keys in _in_groups(keys):
                connection.execute(key.table.delete().where(key.in_(some_keys)))
            is_earlier = mark.is_(None) | (mark < before)
            connection.execute(_UPDATE_STATE.where(is_earlier).values({mark: before}))
        return len(keys)

    # Transactions

    @contextmanager
    def _writing(self) -> Iterator[sql.Connection]:
        """Open a transaction that commits at the end."""
        with self._connected() as connection:
            connection.exec_driver_sql("begin immediate" if self.sqlite_file else _SET_UP_WRITE)
            yield connection
            connection.commit()

    @contextmanager
    def _connected(self) -> Iterator[sql.Connection]:
        """Lend a connection, and convert its errors to `StoreDown`."""
        self._check_same_file()
        try:
            with self._engine.connect() as connection:
                yield connection
        except sql.exc.SQLAlchemyError as error:
            raise StoreDown(describe_database_error(error, self._engine.url)) from None

    def _check_same_file(self) -> None:
        """Raise if the SQLite file is gone or replaced. An open connection would not notice."""
        if self.sqlite_file is None or self._inode is None:
            return
        try:
            inode = self.sqlite_file.stat().st_ino
        except OSError:
            raise StoreDown("its file is gone") from None
        if inode != self._inode:
            raise StoreDown("its file was replaced while it was open, so restart the server")


class _SqliteClockWatch:
    """Follows a SQLite store's clock, which it reads only if some process has committed since.

    SQLite knows that from the memory which its processes share. It never waits for a lock.
    """

    def __init__(self, file: Path) -> None:
        self._connection = sqlite3.connect(
            f"{file.as_uri()}?mode=rw", uri=True, timeout=0, check_same_thread=False
        )
        self._data_version: int | None = None
        self._clock: int | None = None

    def read(self) -> int | None:
        [(data_version,)] = self._connection.execute("pragma data_version")
        if data_version != self._data_version:
            rows = self._connection.execute("select clock from dancer_store").fetchall()
            self._clock = rows[0][0] if rows else None
            self._data_version = data_version
        return self._clock

    def close(self) -> None:
        self._connection.close()


def _set_up_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    """Have each commit reach the disk, and deleted rows be overwritten."""
    connection.execute("pragma synchronous = full")
    connection.execute("pragma secure_delete = on")


def _create_tables(connection: sql.Connection) -> None:
    TABLES.create_all(connection)
    position = Position(identity=secrets.token_hex(), events=0, changes=0, clock=0)
    first_state = {"id": 1, "format": FORMAT, "erasure_key": secrets.token_hex()}
    connection.execute(STATE.insert(), first_state | position._asdict())


def _lock_state(connection: sql.Connection) -> StoreState:
    """Return the store's state. From here until the commit, other writers wait."""
    return to_state(connection.execute(_LOCK_STATE).one())


def _present_clock(position: Position) -> int:
    """Return the present in Unix microseconds, or the store's clock if that is ahead."""
    return max(position.clock, time_ns() // 1000)


def _add_changes(
    connection: sql.Connection, position: Position, table: sql.Table, rows: list[dict[str, Any]]
) -> None:
    """Insert rows into a table of changes, with the ids and times that follow `position`."""
    if not rows:
        return
    clock = _present_clock(position)
    numbered = [
        row | {"id": position.changes + number, "received": (clock + number) / 1e6}
        for number, row in enumerate(rows, 1)
    ]
    connection.execute(table.insert(), numbered)
    new_state = {"changes": position.changes + len(rows), "clock": clock + len(rows)}
    connection.execute(_UPDATE_STATE, new_state)


def _as_stored(event: StoredEvent, stored_id: int, received: float) -> StoredEvent:
    """Return the event with its id and time of receipt, which also dates it if it has no time."""
    time = received if event.time is None else event.time
    return event._replace(id=stored_id, received=received, time=time)


def _stored_under_same_ids(
    connection: sql.Connection, batches: Sequence[Sequence[StoredEvent]]
) -> dict[str, StoredEvent]:
    """Return the stored events that have the `event_id` of one of these, by that id."""
    event_ids = [event.event_id for batch in batches for event in batch if event.event_id]
    return {
        row.event_id: StoredEvent(*row)
        for some_ids in _in_groups(event_ids)
        for row in connection.execute(_SELECT_BY_EVENT_ID, {"event_ids": some_ids})
    }


def _without_repeats(
    batch: Sequence[StoredEvent], stored_by_id: dict[str, StoredEvent]
) -> list[StoredEvent]:
    """Drop each event that repeats a stored or an earlier one. Raise if it only shares its id."""
    new_events = []
    new_by_id: dict[str, StoredEvent] = {}
    for event in batch:
        if event.event_id is None:
            new_events.append(event)
            continue
        earlier = stored_by_id.get(event.event_id) or new_by_id.get(event.event_id)
        if earlier is None:
            new_events.append(event)
            new_by_id[event.event_id] = event
        elif not _is_repeat(event, earlier):
            raise EventConflict(
                f"The event_id {event.event_id!r} already belongs to a different event, so none of "
                "these events was stored. Give each event an id of its own."
            )
    return new_events


def _is_repeat(event: StoredEvent, earlier: StoredEvent) -> bool:
    """Say whether an event says the same as an earlier one. Without a time, any time matches."""
    time = earlier.time if event.time is None else event.time
    as_earlier = event._replace(
        time=time, label=earlier.label, id=earlier.id, received=earlier.received
    )
    return as_earlier == earlier


def _without_erased_users(
    connection: sql.Connection, lists: Sequence[LoggedList], erasure_key: str
) -> Sequence[LoggedList]:
    """Drop the lists that were served to a user before that user was erased."""
    first_time = min((logged.time for logged in lists), default=0.0)
    recent = sql.select(ERASURES.c.user_hash, ERASURES.c.received)
    recent = recent.where(ERASURES.c.received >= first_time).order_by(ERASURES.c.id)
    erased_at = {row.user_hash: row.received for row in connection.execute(recent)}
    if not erased_at:
        return lists
    return [
        logged
        for logged in lists
        if logged.user is None
        or logged.time > erased_at.get(hash_user(erasure_key, logged.user), 0)
    ]


def _in_groups(values: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """Yield the values in groups that are small enough to be one statement's parameters."""
    for start in range(0, len(values), _MAX_PARAMETERS):
        yield values[start : start + _MAX_PARAMETERS]
