"""What a model has taken in since its fit: rows, users, items and a catalogue.

Every query is answered as of its own time, from the rows before it. So the order in which rows
came does not matter. `time_policy.CurrentTime` decides how far later rows move "now".
"""

import time as wall_clock
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.recfunctions import require_fields
from typing_extensions import TypedDict

from recbole_dancer.arrays import Array, Floats, Ints, Mask, index_or_unknown, pad_to_width
from recbole_dancer.data.event_store.state import with_popularity
from recbole_dancer.data.event_store.visits import EVENT, NO_ROWS, ROW, VISIT, Visits, as_rows
from recbole_dancer.data.events import Events
from recbole_dancer.data.features import Features, IndexedFeatures
from recbole_dancer.data.log import Log
from recbole_dancer.data.time_policy import CurrentTime
from recbole_dancer.io.readers.log import RawLog
from recbole_dancer.io.values.times import format_date
from recbole_dancer.models.abilities import AcceptsCatalogue, AnnotatesEvents
from recbole_dancer.models.confirmations import Confirmations
from recbole_dancer.models.contract import Model
from recbole_dancer.models.facts import LogFacts
from recbole_dancer.models.ids import Ids
from recbole_dancer.models.lists import Request
from recbole_dancer.notices import logger

if TYPE_CHECKING:
    from recbole_dancer.data.event_store.log import LiveLog


class UpdateCounts(TypedDict):
    """What one update has added to a model."""

    rows: int
    users: int
    items: int
    left_out: dict[str, int]  # rows, by reason


class Updates:
    """It is not safe for threads by itself. Its `facts` and its `model` are the current ones."""

    def __init__(self, facts: LogFacts, model: Model) -> None:
        self.facts, self.model = replace(facts, birth=facts.birth.copy()), model
        self._fitted = model
        self.users, self.items = Ids(facts.user_ids), Ids(facts.item_ids)
        self.fit_end = facts.last_time or 0.0
        self._present = CurrentTime(self.fit_end)
        self.n_rows, self._has_later_catalogue = 0, False
        self._aside: dict[int, dict[bytes, Array]] = {}  # by user; a weight of 0 bars the item
        self.confirmations = Confirmations(facts, self.items, self.is_live)

    @cached_property
    def live(self) -> "LiveLog":
        from recbole_dancer.data.event_store.log import LiveLog

        if self.is_live:
            return LiveLog.of(with_popularity(self.model.state))
        return LiveLog.empty(len(self.facts.birth), self.fit_end)

    @property
    def now(self) -> float:
        """The time of the last event that is no outlier."""
        return self._present.time

    @property
    def is_empty(self) -> bool:
        return not (self.n_rows or self._aside or self._has_later_catalogue)

    @property
    def is_live(self) -> bool:
        return self.model.is_live and self._learns_from_clicks

    @property
    def follows_users(self) -> bool:
        """Whether a user's added rows change their scores."""
        return self._learns_from_clicks and self.model.reads_histories

    @property
    def _learns_from_clicks(self) -> bool:
        """A history has no ratings, so only lists of clicks can follow from one."""
        return self.facts.scale is None or self.model.description.needs_labels

    def knows_users(self, users: Ints, time: float = np.inf) -> Mask:
        """Mark those who have rows of the fit, or added ones before this time that it can use."""
        trained = self.facts.user_trained
        known = trained[index_or_unknown(users, len(trained))]
        if self.n_rows and self.follows_users and len(new := np.flatnonzero(~known)):
            known[new[self.live.index.of_users(users[new], time)[0]]] = True
        return known

    def knows_items(self, items: Ints) -> Mask:
        known = self.facts.item_trained[items]
        return known | (self._first_rows[items] < np.inf) if self.n_rows and self.is_live else known

    def take_in(self, raw: RawLog, catalogue: Features | None) -> UpdateCounts:
        n_users, n_items, n_ahead = len(self.users), len(self.items), self.n_ahead
        if not self.n_rows:
            self.add(NO_ROWS)  # so that no interrupt can come while half of an update compiles
        rows = self.number(raw.log)
        added = self.add(rows if self.is_live else self._unless_fitted(rows))
        for log in raw.set_aside:
            self.set_aside(self.number(log))
        if catalogue:
            self.describe(catalogue)
        if len(self.items) > n_items:
            new_items = np.arange(n_items, len(self.items)) + 1
            self.confirmations.warn_of_barred(new_items, self.after_now, "the new items")
        if self.n_ahead > n_ahead:
            logger.warning(
                "%d of the rows are dated in the future or long after the others, up to %s. They "
                "change no other user's list until their time comes. Check their dates, and that "
                "the model's timezone is the one in which they are written.",
                self.n_ahead,
                format_date(self.live.added_times[-1]),
            )
        held = {"already_held": len(raw.log) - added} if added < len(raw.log) else {}
        return {
            "rows": added,
            "users": len(self.users) - n_users,
            "items": len(self.items) - n_items,
            "left_out": raw.log.left_out | held,
        }

    def number(self, log: Log) -> Array:
        """Return a log as rows for `add`. Any new id gets its position, but does not exist yet."""
        user, item = self.users.number(log.user_ids), self.items.number(log.item_ids)
        self._widen()
        rows = rows_of(log, user, item)
        if isinstance(self.model, AnnotatesEvents):
            rows = self.model.annotate_events(rows, log.position)
        rows["ticket"] = self.n_rows + 1 + np.arange(len(log))
        if self.facts.last_time is None:
            rows["time"] = 1e-9 * rows["ticket"]  # in order, and none a duplicate
            return rows
        if (is_undated := np.isnan(rows["time"])).any():
            # If the log is ahead of the machine's clock, these rows must still follow it.
            start = max(wall_clock.time(), self.now)
            rows["time"][is_undated] = start + 1e-6 * np.arange(1, is_undated.sum() + 1)
        # Rows of one instant go by what they hold, and not by when they came.
        of_user, of_item = _hashes(log.user_ids)[log.user], _hashes(log.item_ids)[log.item]
        amounts = rows["weight"].view(np.uint32) ^ rows["quantity"].view(np.uint32) >> 7
        rows["ticket"] = (of_user ^ amounts) * np.uint32(2654435761) ^ of_item | 1
        return rows

    def add(self, rows: Array) -> int:
        """Take in rows from `number`, and return how many of them it did not hold already."""
        np.minimum.at(self.facts.birth, rows["item"], self._birth_after(rows["time"]))
        on_clock = rows.copy()
        on_clock["time"] = self.live.clock.to_clock_time(rows["time"])
        added = self._add_to_live_log(on_clock)
        self._present.note(added["time"], added["user"])
        self._present.advance(self.live.count_before, self.live.start.usual_gap, wall_clock.time())
        self.live.settle(self.after_now)
        return len(added)

    def set_aside(self, rows: Array) -> None:
        for row in rows:
            self._aside.setdefault(int(row["user"]), {})[row.tobytes()] = row

    def describe(self, catalogue: Features) -> None:
        """Take a later catalogue. If the model reads it, a new item exists from its release."""
        self.facts, self._has_later_catalogue = replace(self.facts, catalogue=catalogue), True
        self.confirmations.use_catalogue(catalogue)
        if not self.model.description.feature_sources:
            return
        ids = self.items.fitted + catalogue.ids_missing_from(self.items.fitted)
        described, positions = IndexedFeatures(catalogue, ids), np.r_[0, self.items.number(ids)]
        self._widen()
        release = described.release * (self.facts.last_time is not None)
        is_dated = np.isfinite(release) & ~self.facts.item_trained[positions]
        birth, is_new = self.facts.birth, np.isinf(self.facts.birth[positions])
        birth[positions[is_new & (positions > 0)]] = self.now
        birth[positions[is_dated]] = np.minimum(release, self._first_rows[positions])[is_dated]
        places = np.zeros(len(birth), int)
        places[positions] = np.arange(len(positions))
        if isinstance(self._fitted, AcceptsCatalogue):
            self.model = self._fitted.with_catalogue(described, places)

    @property
    def has_news(self) -> bool:
        """Whether it has taken in anything that changes the scores as of `now`."""
        return self.n_rows > self.n_ahead or self._has_later_catalogue

    @property
    def after_now(self) -> float:
        """The time of a query that names none, which sees every row but the outliers."""
        return float(np.nextafter(self.now, np.inf))

    def times_for(self, users: Ints, time: float) -> Floats:
        """Return `time` for each user, or just after their last event if their clock is ahead."""
        if not self.n_ahead:
            return np.full(len(users), time)
        last_events = self._present.waiting_until(users, wall_clock.time())
        return np.maximum(time, np.nextafter(last_events, np.inf))

    def is_live_at(self, time: float) -> bool:
        """Say whether the model scores this time from the live log, and not as it was fitted."""
        return self.is_live and time > self.fit_end

    def visits(self, users: Ints, time: float, histories: list[Array], request: Request) -> Visits:
        """Return what these users did before this time, each with their history.

        The rows of the fit are among them only if the model scores from the live log.
        """
        line, rows, is_live = np.zeros(0, int), NO_ROWS, self.is_live_at(time)
        if is_live or self.n_rows:
            line, rows = self.live.index.of_users(users, time)
        if not is_live:
            line, rows = line[rows["ticket"] > 0], rows[rows["ticket"] > 0]
        if any(map(len, histories)):
            line, rows = _merged(line, rows, histories)
        is_request = np.full(len(users), bool(request.on_request))
        if request.on_request is None:
            is_request |= is_live and request.is_dated and self.live.is_fed_at(time)
            is_request[line[rows["time"] > time - VISIT]] = True
        return Visits(users, time, line, rows, is_request)

    def unlistable(self, user: int, time: float, is_dated: bool, repeats: bool) -> list[Any]:
        """Return the items that added rows keep from a user, besides those of their `visits`.

        A query without a date heeds all such rows, even one that is dated far ahead.
        """
        aside = self._aside.get(user, {}).values()
        rows = [row for row in aside if not is_dated or row["time"] < time]
        items = [row["item"] for row in rows if not (repeats and row["weight"])]
        if not (is_dated or repeats) and self.n_ahead:
            own = self.live.index.of_users(np.array([user]), np.inf)[1]
            items += own["item"][(own["time"] >= time) & (own["weight"] > 0)].tolist()
        return items

    @property
    def n_ahead(self) -> int:
        """How many rows are dated past `now`."""
        return self._present.n_waiting

    def saved(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Return all that `restore` needs, as JSON and as arrays."""
        aside = np.array([row for rows in self._aside.values() for row in rows.values()], ROW)
        added = self.live.added_rows if self.n_rows else NO_ROWS
        described = {
            "user_ids": self.users.added,
            "item_ids": self.items.added,
            "now": self.now,
            "has_later_catalogue": self._has_later_catalogue,
        }
        rows = {"rows": require_fields(added, EVENT), "aside": require_fields(aside, EVENT)}
        return described, {**rows, "birth": self.facts.birth}

    def restore(self, described: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
        self.users.number(described["user_ids"])
        self.items.number(described["item_ids"])
        self._widen()
        if described["has_later_catalogue"] and self.facts.catalogue:
            self.describe(self.facts.catalogue)
        added = self._add_to_live_log(require_fields(arrays["rows"], ROW))
        self.set_aside(require_fields(arrays["aside"], ROW))
        self.facts = replace(self.facts, birth=arrays["birth"])
        self._present = CurrentTime(described["now"])
        self._present.note(added["time"], added["user"])
        self.live.settle(self.after_now)

    def _add_to_live_log(self, rows: Array) -> Array:
        """Return the rows that were not held already."""
        added = self.live.add(rows)
        self.n_rows += len(added)
        if self.is_live:
            self.confirmations.add(self.live.index, added)
        return added

    def _unless_fitted(self, rows: Array) -> Array:
        """Drop the rows of the fit's own period on items that it knows their users to have had."""
        facts, is_new = self.facts, np.ones(len(rows), bool)
        is_early = (rows["time"] <= self.fit_end) & (rows["user"] < len(facts.user_trained))
        for n in np.flatnonzero(is_early):
            is_new[n] = rows["item"][n] not in facts.items_of(rows["user"][n])
        return rows[is_new]

    def _widen(self) -> None:
        """Give every item its entry in the facts. One that is new does not exist yet."""
        facts, width = self.facts, len(self.items) + 1
        if width == len(facts.birth):
            return
        new_ids = [self.items[position] for position in range(len(facts.birth), width)]
        ties = np.arange(len(facts.birth)) if facts.tie_order is None else facts.tie_order
        self.facts = replace(
            facts,
            birth=pad_to_width(facts.birth, width, np.inf),
            item_trained=pad_to_width(facts.item_trained, width),
            fallback=pad_to_width(facts.fallback, width),
            tie_order=np.r_[ties, 2**32 + _hashes(new_ids).astype(np.int64)],
        )
        self.confirmations.watch_new_items(len(facts.birth))
        if self.is_live:
            self.live.widen(width)

    @property
    def _first_rows(self) -> Floats:
        return self._birth_after(pad_to_width(self.live.first_seen, len(self.facts.birth), np.inf))

    @staticmethod
    def _birth_after(time: Floats) -> Floats:
        """An item is born just after its first row, so that no query of that instant sees it."""
        return np.nextafter(time, np.inf)


def rows_of(log: Log, user: Ints, item: Ints) -> Array:
    """`user` and `item` are the positions of the log's ids. A row without a time has NaN."""
    time = np.full(len(log), np.nan) if log.time is None else log.time
    weight = (
        log.rating if log.is_impression_log else log.weight
    )  # so an item that was passed over has 0
    return as_rows(Events(user[log.user], item[log.item], time, 0, 0, weight, log.quantity), 1)


def _hashes(ids: Iterable[str]) -> Ints:
    return np.array([zlib.crc32(own.encode(errors="replace")) for own in ids], np.uint32)


def _merged(line: Ints, rows: Array, histories: list[Array]) -> tuple[Ints, Array]:
    """Put each user's history among their rows by time, less what those hold already."""
    given = np.repeat(np.arange(len(histories)), [len(own) for own in histories])
    held = set(zip(line.tolist(), rows["item"].tolist(), rows["time"].tolist(), strict=True))
    new = np.concatenate(histories)
    keys = zip(given.tolist(), new["item"].tolist(), new["time"].tolist(), strict=True)
    is_new = np.array([key not in held for key in keys])
    line, rows = np.r_[line, given[is_new]], np.concatenate([rows, new[is_new]])
    order = np.lexsort((rows["time"], line))
    return line[order], rows[order]
