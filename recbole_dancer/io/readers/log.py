"""From a file or a data frame to a `Log`. docs/reference/input.md lists what is accepted."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.data.impressions import Impressions
from recbole_dancer.data.log import EventTypeCount, Log, is_binary
from recbole_dancer.data.splits import Part
from recbole_dancer.errors import LogError
from recbole_dancer.io.columns.headers import HEADERS, normalized_name
from recbole_dancer.io.columns.request import ColumnRequest
from recbole_dancer.io.options import NO_COLUMN, ReadOptions
from recbole_dancer.io.readers.row_checks import check_rows
from recbole_dancer.io.readers.unread_columns import check_unread_columns
from recbole_dancer.io.sources import Source, read_table, source_name
from recbole_dancer.io.table import Column, NoRowsError, Table, constant
from recbole_dancer.io.values.dates import order_shown_by
from recbole_dancer.io.values.event_types import EventTypes, parse_event_weights
from recbole_dancer.io.values.fields import (
    are_flags,
    to_clicks,
    to_propensities,
    to_quantities,
    to_ratings,
    to_releases,
    with_clock,
)
from recbole_dancer.io.values.ids import encode_ids
from recbole_dancer.io.values.numbers import to_numbers
from recbole_dancer.io.values.times import parse_event_times, refuse_unknown_unit
from recbole_dancer.notices import logger
from recbole_dancer.timezones import DEFAULT_TIMEZONE

T = TypeVar("T")
ANY_USER = "\0"
_DEFAULTS = ReadOptions()
_ROLES = (
    "rating",
    "time",
    "propensity",
    "birth",
    "event",
    "quantity",
    "click",
    "event_value",
    "rank",
    "random",
)


@dataclass(frozen=True)
class RawLog:
    """A log, and what reading it showed besides."""

    log: Log
    # Rows that no model sees, though their items are not new. A weight of 0 bars the item.
    set_aside: list[Log] = field(default_factory=list)
    kinds: dict[str, EventTypeCount] = field(default_factory=dict)  # of every row's event
    is_order_guessed: bool = False  # whether nothing said which column holds the users
    part: Ints | None = None  # per row, for ready-made splits
    shown: Impressions | None = None  # every impression, from before any was left out
    reading: dict[str, Any] = field(default_factory=dict)  # `ReadOptions.to_reuse`

    @property
    def has_ratings(self) -> bool:
        """Whether a model could learn ratings or labels. Plain clicks beside a test teach none."""
        rating = self.log.rating
        if rating is not None and self.log.is_impression_log and self.part is not None:
            return is_binary(rating) and bool((rating[self.part == Part.TRAIN] == 0).any())
        return rating is not None

    def without(self, rows: Mask, reason: str, had: Mask | None = None) -> "RawLog":
        """Leave these rows out, and count them. By default their users have had their items."""
        if not rows.any():
            return self
        log, had = self.log, rows if had is None else had
        left_out = {**log.left_out, reason: log.left_out.get(reason, 0) + int(rows.sum())}
        return replace(
            self,
            log=replace(log.take(~rows), left_out=left_out),
            set_aside=[*self.set_aside, replace(log.take(had).renumbered(), weight=None)],
            part=None if self.part is None else self.part[~rows],
        )


def read_log(
    source: Source,
    options: ReadOptions = _DEFAULTS,
    trust_values: bool = False,
    is_held_out: bool = False,
) -> Log:
    """Return every row that counts and has no empty field, in the source's order."""
    return read_raw_log(source, options, trust_values=trust_values, is_held_out=is_held_out).log


def read_raw_log(
    source: Source,
    options: ReadOptions,
    keep_unrated: bool = False,
    trust_values: bool = False,
    needs_users: bool = True,
    is_held_out: bool = False,
) -> RawLog:
    """Read a log, and count the rows that are left out. If `trust_values`, odd ids and times stay.

    Unless it `needs_users`, a table without them has ANY_USER in each row. If it `is_held_out`, no
    row is left out for an outlying time.
    """
    wanted = ColumnRequest.from_options(options, _ROLES, is_log=True)
    table = _read_rows(source, wanted, options, needs_users)
    if options.events is not None and "event" not in table:
        raise LogError(f"--events: {source_name(source)} has no event column. Use --event-column.")
    order = options.date_order or ("time" in table and order_shown_by(table["time"])) or None
    raw = _counted_rows(table, options, keep_unrated, trust_values, is_held_out=is_held_out)
    if not len(raw.log) and "not_clicked" in raw.log.left_out:
        raise LogError(f"Nothing in {source_name(source)} was clicked. Check its column of clicks.")
    if not len(raw.log):
        raise LogError(
            f"{source_name(source)} has no complete row ({', '.join(raw.log.left_out)}). Fill in "
            "the column at fault, or leave it unread, as with --click-column none."
        )
    return replace(raw, reading=replace(options, birth_column=None, date_order=order).to_reuse())


def read_batch(
    source: Source, options: ReadOptions, needs_users: bool, usual: tuple[str, ...]
) -> RawLog:
    """Read rows that continue a log. They may be few or none, and may lack times and kinds.

    Unless it `needs_users`, a table without them has ANY_USER in each row. The log had columns for
    the `usual` roles.
    """
    roles = tuple(role for role in _ROLES if role != "propensity")
    wanted = ColumnRequest.from_options(options, roles, is_log=True)
    wanted = replace(wanted, quiet=True, is_batch=True, usual=usual)
    try:
        table = _read_rows(source, wanted, options, needs_users)
    except NoRowsError:
        return RawLog(Log(*np.zeros((2, 0), np.int32), *np.zeros((2, 0), object)))
    return _counted_rows(table, options, keep_unrated=True, trust_values=True, is_batch=True)


def has_user_column(log: Log) -> bool:
    """Say whether the rows came with a column of users."""
    return log.user_ids[:1].tolist() != [ANY_USER]


def _read_rows(
    source: Source, wanted: ColumnRequest, options: ReadOptions, needs_users: bool
) -> Table:
    if not needs_users:
        wanted = replace(wanted, required=("item",), optional=("user", *wanted.optional))
    table = read_table(source, wanted, options.encoding)
    check_unread_columns(table, options)
    if "user" not in table:
        table["user"] = constant(ANY_USER, "user", "user", table["item"])
    return table


def _counted_rows(
    table: Table,
    options: ReadOptions,
    keep_unrated: bool,
    trust_values: bool,
    is_batch: bool = False,
    is_held_out: bool = False,
) -> RawLog:
    locate, is_guessed = table["user"].locate, not (table["user"].header or options.columns)
    unfit = {"repeated_header": blank_repeated_headers(table)} if len(table["user"]) > 1 else {}
    is_shown = (
        "rating" in table and normalized_name(table["rating"].header or "") in HEADERS["click"]
    )
    log = _convert(table, options)
    if is_shown and log.rating is not None:
        log = replace(log, is_impression_log=is_binary(log.rating[~np.isnan(log.rating)]))
    log, kinds = _with_events(log, table, options, is_batch)
    log = _with_places(_with_clicks(log, table, options, unfit, is_batch), table)
    if "stored" in table and log.time is not None:
        unfit["stored_copy"] = _also_elsewhere(
            log, table["stored"].values.fill_null(False).to_numpy()
        )
    if log.weight is not None:
        unfit["other_event"] = log.weight == 0
    if log.quantity is not None:  # a rating stands, return or not
        is_rated = np.False_ if log.rating is None else ~np.isnan(log.rating)
        log.quantity[(log.quantity <= 0) & is_rated] = 1
        unfit["quantity_not_positive"] = log.quantity <= 0
    if log.rating is not None and not keep_unrated:
        unfit["empty_rating"] = np.isnan(log.rating)
    if is_batch:  # Its rows may lack times, and the live model judges those that it has.
        screened = check_rows(replace(log, time=None), options, locate, unfit, trust_values)
    else:
        screened = check_rows(log, options, locate, unfit, trust_values, is_held_out)
        log = screened.log
    counts, aside = kinds.counts(log.time) if kinds and not is_batch else {}, screened.is_seen
    if kinds and options.events is not None:
        barring = [
            kind for kind, weight in parse_event_weights(options.events).items() if not weight
        ]
        aside |= kinds.among(barring) & (log.user >= 0) & (log.item >= 0)
    set_aside = [log.take(aside).renumbered()] if aside.any() else []
    if screened.left_out:
        log = replace(log.take(screened.is_kept).renumbered(), left_out=screened.left_out)
    return RawLog(log, set_aside, counts, is_guessed)


def _also_elsewhere(log: Log, is_stored: Mask) -> Mask:
    """Mark a store's events that another part of the log has too, to the second."""
    assert log.time is not None
    rows = np.flatnonzero(log.time >= np.floor(np.nanmin(log.time[is_stored], initial=np.inf)))
    columns = (log.user, log.item, log.time, log.weight, log.rating)
    events = [own[rows] for own in columns if own is not None]
    events[2] = np.floor(events[2])
    keys, is_copy = pd.MultiIndex.from_arrays(events), np.zeros(len(log), bool)
    is_copy[rows] = is_stored[rows] & keys.isin(keys[~is_stored[rows]])
    return is_copy


def read_pairs(source: str | Path | pd.DataFrame, options: ReadOptions = _DEFAULTS) -> Log:
    """Users, items and perhaps times to predict for, row for row. An empty time is NaN."""
    table = read_table(source, ColumnRequest.from_options(options, ("time",)), options.encoding)
    locate = table["user"].locate
    log = _convert(table, options)
    for role, codes in (("user", log.user), ("item", log.item)):
        if codes.min() < 0:
            raise LogError(
                f"{locate(int(codes.argmin()))}: the {role} is empty. Fill it in or remove the row."
            )
    return log


def blank_repeated_headers(table: Table) -> Mask:
    """Files that were joined end to end have a header for each."""
    user, item = table["user"], table["item"]
    if not (user.is_text and item.is_text and user.header and item.header):
        return np.zeros(len(user), bool)
    names = pa.array([own.header.strip() for own in table.values() if own.header])
    first, second = (
        pc.index_in(pc.utf8_trim(own.values, ' "\ufeff'), names).fill_null(-1).to_numpy()
        for own in (user, item)
    )
    places = [names.index(str(own.header).strip()).as_py() for own in (user, item)]
    rows = (first >= 0) & (second >= 0)
    user.refuse(
        rows & ((first != places[0]) | (second != places[1])),
        "begins a second header, with the columns in another order. Give the parts as two files.",
    )
    if rows.any():
        table |= {role: c.holding(pc.if_else(rows, None, c.values)) for role, c in table.items()}
    return rows


def _convert(table: Table, options: ReadOptions) -> Log:
    """All rows, with -1 or NaN in empty fields. The table is emptied as it goes, to save memory."""

    def convert(role: str, to_values: Callable[[Column], T]) -> T:
        values = to_values(table.pop(role))
        pa.default_memory_pool().release_unused()  # NumPy cannot reuse what Arrow holds on to
        return values

    if "clock" in table:
        is_chosen = bool(options.time_column or options.columns)
        table["time"] = with_clock(table["time"], table.pop("clock"), is_chosen)
    user, user_ids = convert("user", encode_ids)
    item, item_ids = convert("item", encode_ids)
    log = Log(user, item, user_ids, item_ids, timezone=options.timezone or DEFAULT_TIMEZONE)
    if "time" in table:
        log = replace(log, time=convert("time", lambda column: _to_times(column, options)))
    if "rating" in table and not np.isnan(rating := convert("rating", to_ratings)).all():
        log = replace(log, rating=rating)
    if "propensity" in table and not np.isnan(p := convert("propensity", to_propensities)).all():
        log = replace(log, propensity=p)
    if "quantity" in table:
        log = replace(log, quantity=convert("quantity", to_quantities))
    if "birth" in table:
        log = replace(log, release=convert("birth", lambda c: to_releases(c, log, options)))
    return log


def _to_times(column: Column, options: ReadOptions) -> Floats:
    seconds = parse_event_times(column, options.date_order, options.time_unit, options.timezone)
    if not (options.time_unit or pa.types.is_timestamp(column.values.type)):
        refuse_unknown_unit(column, seconds)
    return seconds


def _with_events(
    log: Log, table: Table, options: ReadOptions, is_batch: bool
) -> tuple[Log, EventTypes | None]:
    """Weigh each row by its kind. A column of yes and no is handed on as one of clicks."""
    if (column := table.pop("event", None)) is None:
        return log, None
    kinds = EventTypes.of(column)
    if "event_value" in table and _takes_ratings(log, options) and kinds.is_rating.any():
        values = table["event_value"]
        rated = values.holding(pc.if_else(kinds.is_rating, values.values, None))
        log = replace(log, rating=to_ratings(rated))
    if options.events is not None:
        weight = kinds.weights(named := parse_event_weights(options.events))
        if is_batch:
            return replace(log, weight=np.nan_to_num(weight, nan=1)), kinds
        kinds.check_named(named)
        return replace(log, weight=weight), kinds
    if kinds.names and are_flags(kinds.names):
        table.setdefault("click", column)
    else:
        kinds.refuse_negatives()
        if not is_batch:
            kinds.warn_if_several()
    return log, kinds


def _with_clicks(
    log: Log, table: Table, options: ReadOptions, unfit: dict[str, Mask], is_batch: bool
) -> Log:
    """Use a column of clicks as the log's labels of 0 and 1.

    If the log has ratings or wants none, its rows with no click and no rating go in `unfit`.
    """
    if "click" not in table:
        return log
    column = table.pop("click")
    is_vague = (
        normalized_name(column.header or "") in ("label", "reward") and not options.click_column
    )
    if is_vague and not are_flags(EventTypes.of(column).names or ["empty"]):
        logger.warning(
            "%r does not hold yes and no, and is not read. If it holds ratings, name it with "
            "--rating-column.", column.header,
        )  # fmt: skip
        return log
    clicks = to_clicks(column)
    if _takes_ratings(log, options) and (is_batch or clicks.any()):
        return replace(log, rating=clicks, is_impression_log=True)
    is_unrated = True if log.rating is None else np.isnan(log.rating)
    unfit["not_clicked"] = (clicks == 0) & is_unrated
    return log


def _with_places(log: Log, table: Table) -> Log:
    """Add where each impression stood, and which rows were drawn at random."""
    if "random" in table and are_flags(EventTypes.of(table["random"]).names or ["empty"]):
        log = replace(log, is_random=to_clicks(table["random"]))
    if (
        not ("rank" in table and log.is_impression_log)
        or normalized_name(table["rank"].header or "") == "place"
    ):
        return log  # in a log, that word may as well name a location
    if not np.isnan(place := to_numbers(table["rank"])).all():
        log = replace(log, position=place)
    return log


def _takes_ratings(log: Log, options: ReadOptions) -> bool:
    """Whether another column may supply the ratings: there are none, and they were not declined."""
    return log.rating is None and (options.rating_column or "").lower() != NO_COLUMN
