"""Reading a `--log` that has a store among its parts.

The user's own parts go through the reader for users' files. The store never does: its events were
judged when they were posted, so nothing in it can get a fit refused.
"""

import time as wall_clock
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats
from recbole_dancer.data.log import EventTypeCount, Log, concatenate
from recbole_dancer.data.time_policy import CLOCK_SKEW, credible_period
from recbole_dancer.durations import DAY
from recbole_dancer.errors import LogError, public_address
from recbole_dancer.io.formats.server_store import STORE_EVENTS, STORE_IMPRESSIONS, STORE_PREFIX
from recbole_dancer.io.options import NO_COLUMN, ReadOptions
from recbole_dancer.io.readers.log import RawLog, read_raw_log
from recbole_dancer.io.removals import Removals
from recbole_dancer.io.sources import Source, accepts_query, source_parts
from recbole_dancer.io.store.contents import StoreContents
from recbole_dancer.io.store.labels import EventTerms
from recbole_dancer.io.store.logs import (
    end_of_closed_lists,
    events_as_log,
    join_raw_logs,
    learns_from_lists,
    lists_as_log,
    without_postdated_erased,
)
from recbole_dancer.io.store.records import (
    CatalogueRow,
    Label,
    Position,
    StoredEvent,
    to_removals,
    without_cancelled,
)
from recbole_dancer.io.table import check_row_count
from recbole_dancer.io.values.event_types import is_negative, parse_event_weights
from recbole_dancer.notices import logger
from recbole_dancer.timezones import DEFAULT_TIMEZONE
from recbole_dancer.wording import format_count

if TYPE_CHECKING:
    from recbole_dancer.io.store.snapshot import StoreSnapshot

STORED = "stored_"  # In a fit, this precedes the reason why a store's row is left out.
_DEFAULT_OPTIONS = ReadOptions()


class SourceParts(NamedTuple):
    """A source, as the user's own parts and the store."""

    exported: list[Any]
    store: str | Path | None


# Which part is the store


def split_source(
    source: Source, query: str | None, is_query_inherited: bool = False
) -> SourceParts:
    """Separate the store from a source's other parts.

    A database that has the user's tables beside the store's may be meant as either. It stands for
    their tables if it is the only part, or the first that can take a query, or is named again
    later. So `shop.db shop.db` is the orders, and then the store.
    """
    parts = source_parts(source)
    query = (query or "").strip()
    asks_for_store = query in (STORE_EVENTS, STORE_IMPRESSIONS)
    is_query_for_only_part = bool(query) and len(parts) == 1 and not is_query_inherited
    if (STORE_PREFIX in query or is_query_for_only_part) and not asks_for_store:
        return SourceParts(parts, None)  # The user's query selects the rows.

    databases = {index: _describe(part) for index, part in enumerate(parts) if accepts_query(part)}
    stores = []
    for index, database in databases.items():
        if database is None:
            continue
        if asks_for_store or not database.has_other_tables:
            is_store = True
        else:
            is_named_again = database in [databases[later] for later in databases if later > index]
            takes_query = bool(query) and index == min(databases)
            is_store = len(parts) > 1 and not (is_named_again or takes_query)
        if is_store:
            stores.append(index)
    if len(stores) > 1:
        names = " and ".join(public_address(str(parts[index])) for index in stores[:2])
        raise LogError(f"{names} are both stores, and a model follows one. Name one store, once.")
    if not stores:
        for index in filter(databases.get, databases):
            logger.info(
                "%s also holds a server's store. To read that too, name the database twice.",
                public_address(str(parts[index])),
            )
        return SourceParts(parts, None)
    return SourceParts(parts[: stores[0]] + parts[stores[0] + 1 :], parts[stores[0]])


class _DatabaseWithStore(NamedTuple):
    identity: str
    has_other_tables: bool


def _describe(part: str | Path) -> _DatabaseWithStore | None:
    """Describe a database that holds a store. Return None for any other part."""
    try:
        from recbole_dancer.io.store.reading import is_store
    except ModuleNotFoundError:
        return None  # If the part is a database, the reader will name the missing extra.
    if not is_store(part):
        return None
    with _open(part) as snapshot:
        has_other_tables = any(not name.startswith(STORE_PREFIX) for name in snapshot.table_names())
        return _DatabaseWithStore(snapshot.state.position.identity, has_other_tables)


def _open(address: str | Path) -> AbstractContextManager["StoreSnapshot"]:
    from recbole_dancer.io.store.reading import read_store

    return read_store(address)


# For `update`


def read_later_rows(
    address: str | Path,
    terms: EventTerms,
    timezone: str,
    position: Position | None,
    lists_since: float | None,
    removals: Removals,
) -> RawLog:
    """Return what a model lacks of a store, with the store's contents in the result's `store`.

    The model has read it up to `position`, if that is a position in this store, and has taken its
    lists up to `lists_since`. `removals` are the model's.
    """
    with _open(address) as snapshot:
        last_read = 0
        if position is not None and position.is_of_store(snapshot.state.position):
            last_read = snapshot.last_event_received_by(position.time)
        events = without_postdated_erased(snapshot.events(last_read), removals)
        return _read_rows(snapshot, events, terms, timezone, lists_since)


def read_closed_lists(
    snapshot: "StoreSnapshot", terms: EventTerms, start: float | None, end: float
) -> Log:
    """Return the lists that were served from `start` and before `end`, as impressions."""
    last_earlier_event = 0 if start is None else snapshot.last_event_received_by(start)
    events = list(without_cancelled(snapshot.events(last_earlier_event)))
    return lists_as_log(snapshot.lists(start), events, terms, end)


def _read_rows(
    snapshot: "StoreSnapshot",
    events: Iterable[StoredEvent],
    terms: EventTerms,
    timezone: str,
    lists_since: float | None,
) -> RawLog:
    """Return these events of a snapshot, with any lists that the model learns from."""
    n_left_out_by_type: Counter[str] = Counter()

    def tallied_events() -> Iterator[StoredEvent]:
        for event in events:
            if event.event_type and terms.label_on_reading(event) is Label.OTHER_TYPE:
                n_left_out_by_type[event.event_type] += 1
            yield event

    raw = events_as_log(tallied_events(), terms, timezone)
    # --events omits types on purpose, but hardly all that the store has.
    if terms.weights is None or not (len(raw.log) or learns_from_lists(terms)):
        _warn_of_types_left_out(n_left_out_by_type, terms)
    lists_until = None
    if learns_from_lists(terms):
        lists_until = max(end_of_closed_lists(wall_clock.time()), lists_since or -np.inf)
        impressions = read_closed_lists(snapshot, terms, lists_since, lists_until)
        raw = join_raw_logs([raw, RawLog(replace(impressions, timezone=timezone))])
    changes = snapshot.changes()
    contents = StoreContents(
        position=snapshot.state.position,
        lists_until=lists_until,
        catalogue_rows=[change for change in changes if isinstance(change, CatalogueRow)],
        removals=to_removals(changes, snapshot.state.erasure_key),
    )
    return replace(raw, store=contents)


def _warn_of_types_left_out(n_left_out_by_type: Counter[str], terms: EventTerms) -> None:
    """Name the commonest type that is left out, of those that do not look meant to be."""
    for event_type, n_events in n_left_out_by_type.most_common():
        if not is_negative(event_type) and not terms.blocks_item(event_type):
            logger.warning(
                "The model does not count the store's events of the type %r (%s). If it should, "
                "fit with --events, and name every type that counts.",
                event_type,
                f"{n_events:,}",
            )
            return


# For a fit


def read_whole_log(
    source: Source,
    options: ReadOptions = _DEFAULT_OPTIONS,
    *,
    keep_unrated: bool = False,
    trust_values: bool = False,
    impressions_need_users: bool = True,
    is_held_out: bool = False,
    learns_from_non_clicks: bool | None = None,
) -> RawLog:
    """Read a log as `read_raw_log` does, and add all the rows of any store among its parts.

    `learns_from_non_clicks` says whether the model takes the store's logged lists as impressions.
    By default it does if the log is one of impressions, and it always does if the query says so.
    """
    parts = split_source(source, options.query)
    if options.query == STORE_IMPRESSIONS:
        learns_from_non_clicks = True
    exported = None
    if parts.exported:
        exported = read_raw_log(
            source if parts.store is None else parts.exported,
            options,
            keep_unrated=keep_unrated,
            trust_values=trust_values,
            impressions_need_users=impressions_need_users,
            is_held_out=is_held_out,
            has_store=parts.store is not None,
        )
    if parts.store is None:
        assert exported is not None
        return exported

    with _open(parts.store) as snapshot:
        if exported is None:
            raw = _read_store_alone(snapshot, options, learns_from_non_clicks)
        else:
            raw = _read_store_beside(exported, snapshot, options, learns_from_non_clicks)
    if raw.log.rating is not None and not keep_unrated:
        raw = raw.without(np.isnan(raw.log.rating), STORED + "empty_rating")
    name = public_address(str(parts.store))
    reads_lists = raw.store is not None and raw.store.lists_until is not None
    if reads_lists and exported is None and raw.log.is_positive.all():
        raise LogError(
            f"{name} has no impressions yet. A user's list counts once it has had half an hour to "
            "be clicked."
        )
    if not len(raw.log):
        raise LogError(f"{name} has no event that counts. Add your own log to --log.")
    check_row_count(name, len(raw.log))
    n_stored = len(raw.log) - len(raw.log.exported)
    message = f"The store {name} adds {format_count(n_stored, 'row')} to the log."
    if n_copies := raw.log.left_out.get(STORED + "copy"):
        message += f" The log already had {n_copies:,} of its events."
    logger.info("%s", message)
    return replace(raw, log=raw.log.renumbered())


def _read_store_beside(
    exported: RawLog,
    snapshot: "StoreSnapshot",
    options: ReadOptions,
    learns_from_non_clicks: bool | None,
) -> RawLog:
    """Return the user's own log followed by the store's rows, which get that log's columns."""
    exported_log = exported.log
    terms = EventTerms(
        weights=_event_weights(options),
        types_in_log=exported.event_types,
        has_rating_scale=exported_log.rating is not None and not exported_log.is_impression_log,
        is_for_impressions=exported_log.is_impression_log and learns_from_non_clicks is not False,
    )
    # The user's impressions may be the same lists, with other times, so theirs stand up to its end.
    lists_since = None if exported_log.time is None else float(exported_log.time.max())
    stored = _read_credible_rows(snapshot, terms, options, exported_log, lists_since)

    stored = replace(stored, log=_with_columns_of(exported_log, stored.log))
    stored = without_copies_of(exported_log, stored)
    log = concatenate([exported_log, stored.log])
    is_stored = np.arange(len(log)) >= len(exported_log)
    return replace(
        exported,
        log=replace(log, is_stored=is_stored, id_types=exported_log.id_types),
        excluded_rows=exported.excluded_rows + stored.excluded_rows,
        store=stored.store,
    )


def _read_store_alone(
    snapshot: "StoreSnapshot", options: ReadOptions, learns_from_non_clicks: bool | None
) -> RawLog:
    """Return a store's rows as a whole log, with the columns that any of its events fills."""
    outline = _outline(without_cancelled(snapshot.events()))
    if learns_from_non_clicks is None:
        learns_from_non_clicks = outline.has_non_clicks and not outline.has_ratings
    reads_ratings = (options.rating_column or "").lower() != NO_COLUMN
    terms = EventTerms(
        weights=_event_weights(options),
        types_in_log=outline.event_types,
        has_rating_scale=outline.has_ratings and reads_ratings,
        is_for_impressions=learns_from_non_clicks,
    )
    raw = _read_credible_rows(snapshot, terms, options, exported_log=None, lists_since=None)
    log = replace(raw.log, is_stored=np.ones(len(raw.log), bool))
    if not outline.has_quantities:
        log = replace(log, quantity=None)
    if log.propensity is not None:
        log = replace(log, propensity=np.nan_to_num(log.propensity, nan=1))
    read_options = replace(options, birth_column=None).for_later_logs()
    return replace(raw, log=log, event_types=outline.event_types, read_options=read_options)


def _read_credible_rows(
    snapshot: "StoreSnapshot",
    terms: EventTerms,
    options: ReadOptions,
    exported_log: Log | None,
    lists_since: float | None,
) -> RawLog:
    """Return all of a store's rows, without the times that only a wrong clock can have given.

    The time of receipt is beyond doubt. So an event that is dated after it takes that time, and
    only one that is dated long before it can be an outlier.
    """
    backdated_times: list[float] = []

    def dated_events() -> Iterator[StoredEvent]:
        for event in snapshot.events():
            assert event.time is not None
            if event.time < event.received - DAY:
                backdated_times.append(event.time)
            is_ahead = event.time > event.received + CLOCK_SKEW
            yield event._replace(time=event.received) if is_ahead else event

    events = snapshot.events() if options.keep_stray_times else dated_events()
    raw = _read_rows(snapshot, events, terms, options.timezone or DEFAULT_TIMEZONE, lists_since)
    if backdated_times and len(raw.log):
        whole = raw.log
        if exported_log is not None and exported_log.time is not None:
            whole = concatenate([exported_log, raw.log])
        start = credible_period(whole.time_or_zero, whole.user, wall_clock.time()).start
        times = raw.log.time_or_zero
        raw = raw.without((times < start) & np.isin(times, backdated_times), "stray_time")
    left_out = {STORED + reason: n_rows for reason, n_rows in raw.log.left_out.items()}
    return replace(raw, log=replace(raw.log, left_out=left_out))


def _event_weights(options: ReadOptions) -> dict[str, float] | None:
    return None if options.events is None else parse_event_weights(options.events)


class _Outline(NamedTuple):
    """Which of the optional fields a store's events fill."""

    event_types: dict[str, EventTypeCount]
    has_ratings: bool
    has_quantities: bool
    has_non_clicks: bool


def _outline(events: Iterable[StoredEvent]) -> _Outline:
    """Return which fields any of the events fills. Types that did not count are not named."""
    n_rows_by_type: Counter[str] = Counter()
    first_times: dict[str, float] = {}
    last_times: dict[str, float] = {}
    has_ratings = False
    has_quantities = False
    has_non_clicks = False
    for event in events:
        has_ratings |= event.rating is not None and event.label in (Label.POSITIVE, None)
        has_quantities |= event.quantity is not None
        has_non_clicks |= event.is_clicked is False
        if event.event_type is not None and event.label is not Label.OTHER_TYPE:
            n_rows_by_type[event.event_type] += 1
            first_times.setdefault(event.event_type, event.received)
            last_times[event.event_type] = event.received
    event_types = {
        name: EventTypeCount(n_rows, first_times[name], last_times[name])
        for name, n_rows in n_rows_by_type.items()
    }
    return _Outline(event_types, has_ratings, has_quantities, has_non_clicks)


def _with_columns_of(exported_log: Log, stored: Log) -> Log:
    """Return the store's rows with just the columns that the user's own log has, and weights."""

    def filled(name: str, default: float) -> Floats | None:
        values = getattr(stored, name)
        if getattr(exported_log, name) is None:
            return None
        if values is None:
            return np.full(len(stored), default)
        return np.where(np.isnan(values), default, values)

    # Nothing says how likely a posted event was, so it gets the mean weight of the other rows.
    usual_propensity = 1.0
    if exported_log.propensity is not None and not exported_log.is_impression_log:
        usual_propensity = 1 / np.nanmean(1 / exported_log.propensity)
    return replace(
        stored,
        time=filled("time", np.nan),
        rating=filled("rating", 1 if exported_log.is_impression_log else np.nan),
        quantity=filled("quantity", 1),
        propensity=filled("propensity", usual_propensity),
        position=filled("position", np.nan),
        is_random=filled("is_random", 0),
    )


def without_copies_of(exported_log: Log, stored: RawLog) -> RawLog:
    """Leave out the store's rows that the user's own log has too, to the second."""
    if exported_log.time is None or stored.log.time is None or not len(stored.log):
        return stored
    compared = [
        name
        for name in ("weight", "rating")
        if getattr(exported_log, name) is not None and getattr(stored.log, name) is not None
    ]

    def keys(log: Log) -> pd.MultiIndex:
        fields = [log.user_ids[log.user], log.item_ids[log.item], np.floor(log.time_or_zero)]
        return pd.MultiIndex.from_arrays(fields + [getattr(log, name) for name in compared])

    overlap = exported_log.take(exported_log.time >= np.floor(stored.log.time.min()))
    if not len(overlap):
        return stored
    is_copy = keys(stored.log).isin(keys(overlap))
    return stored.without(is_copy, STORED + "copy", is_seen=np.zeros(len(is_copy), bool))
