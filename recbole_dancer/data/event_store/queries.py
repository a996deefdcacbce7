"""Who asks for a list and when, with what they did before."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from recbole_dancer.arrays import Array, Floats, Ints, Mask, distinct_latest_first, index_or_unknown
from recbole_dancer.data.event_store.records import NO_EVENTS
from recbole_dancer.data.events import Events
from recbole_dancer.data.periods import Binning

SESSION_GAP = 1800.0  # After this many seconds without an event, a user's session is over.


@dataclass(frozen=True)
class UserHistory:
    """What one user did before they asked for a list."""

    user: int
    """Their index in the store, or 0 for a visitor without an id."""
    time: float
    events: Array
    """Event records, oldest first."""

    def latest_items(self) -> Ints:
        """Return the distinct items, latest first."""
        return distinct_latest_first(self.events["item"])


@dataclass(frozen=True)
class QueryEvents:
    """The histories of several queries, as event records that lie query by query, oldest first."""

    query: Ints
    """The query index of each event."""
    events: Array

    @classmethod
    def from_histories(cls, histories: Sequence[Array]) -> "QueryEvents":
        """Join one array of event records for each query."""
        sizes = [len(history) for history in histories]
        if not any(sizes):
            return NO_HISTORY
        return cls(np.repeat(np.arange(len(histories)), sizes), np.concatenate(histories))

    def __len__(self) -> int:
        return len(self.query)

    def where(self, is_kept: Mask) -> "QueryEvents":
        """Return only the marked events."""
        return QueryEvents(self.query[is_kept], self.events[is_kept])

    def of_queries(self, queries: Ints) -> "QueryEvents":
        """Return the events of these queries, which are numbered anew in the order given."""
        if not len(self):
            return self
        starts = self.query.searchsorted(queries)
        sizes = self.query.searchsorted(queries, "right") - starts
        new_query = np.repeat(np.arange(len(queries)), sizes)
        new_starts = sizes.cumsum() - sizes
        rows = np.arange(len(new_query)) + (starts - new_starts)[new_query]
        return QueryEvents(new_query, self.events.take(rows))

    def before(self, query_times: Floats) -> "QueryEvents":
        """Return the events before their query's time. An undated event is dated just before it."""
        limits = query_times[self.query]
        events = self.events.copy()
        is_undated = np.isnan(events["time"])
        events["time"][is_undated] = np.nextafter(limits[is_undated], -np.inf)
        return QueryEvents(self.query, events).where(events["time"] < limits)

    def merged_with(self, other: "QueryEvents") -> "QueryEvents":
        """Merge in the other events by time, skipping any whose item and time are here already."""
        held = set(self._keys())
        other = other.where(np.array([key not in held for key in other._keys()], bool))
        query = np.concatenate([self.query, other.query])
        events = np.concatenate([self.events, other.events])
        order = np.lexsort((events["time"], query))
        return QueryEvents(query[order], events[order])

    def _keys(self) -> Iterator[tuple[int, int, float]]:
        """Yield each event's query, item and time."""
        columns = (self.query, self.events["item"], self.events["time"])
        return zip(*(column.tolist() for column in columns), strict=True)


NO_HISTORY = QueryEvents(np.zeros(0, int), NO_EVENTS)


@dataclass(frozen=True, kw_only=True)
class Queries:
    """Users who each ask for a list, at a time of their own.

    A caller sets `history` to any events that they pass. Before a model scores the queries,
    `EventStore.with_histories` adds the stored events and settles `is_real_time`.
    """

    users: Ints
    """Each user's index in the store, or 0 for one who is unknown."""
    times: Floats
    is_real_time: Mask
    """Whether each user is waiting for the list. If not, it is a batch list for the days ahead."""
    infers_real_time: bool = False
    """Whether the caller left it to the users' recent events to decide `is_real_time`."""
    is_dated: bool = True
    """Whether the caller named the times. Otherwise the queries are for now."""
    history: QueryEvents = NO_HISTORY

    user_first_seen: Floats
    """The first time of each user that the fit knew, with infinity for user 0."""
    item_births: Floats
    """The birth of each item that the fit knew."""
    binning: Binning

    # Only an evaluation sets these.
    log_rows: Ints | None = None
    """For a sequence model, the `Log.row` whose predecessors each query reads."""
    is_known: Mask | None = None
    """Whether the model can score each user. By default it can if it was trained on them."""
    candidates: Mask | None = None
    """The (queries, items) scores that are needed. A model may leave out the others."""

    def __len__(self) -> int:
        return len(self.users)

    @property
    def fitted_users(self) -> Ints:
        """Each user's index in the model's own arrays, which is 0 if they came after the fit."""
        return index_or_unknown(self.users, len(self.user_first_seen))

    @property
    def n_fitted_items(self) -> int:
        return len(self.item_births)

    @property
    def shared_time(self) -> float:
        """The time of queries that are all asked at once."""
        return float(self.times[0])

    def take(self, selection: Ints | Mask | slice) -> "Queries":
        """Return some of the queries, numbered anew."""
        indices = np.arange(len(self))[selection]
        if len(indices) == len(self) and (len(self) < 2 or (np.diff(indices) == 1).all()):
            return self
        history = self.history.of_queries(indices)
        return replace(
            self,
            users=self.users[selection],
            times=self.times[selection],
            is_real_time=self.is_real_time[selection],
            history=history,
            log_rows=None if self.log_rows is None else self.log_rows[selection],
            is_known=None if self.is_known is None else self.is_known[selection],
            candidates=None if self.candidates is None else self.candidates[selection],
        )

    def period_bins(self, query: Ints | int, items: Ints | slice = slice(None)) -> Ints:
        """Return the bin of each item, for the query with each index. The two broadcast."""
        first_seen = self._first_seen[query]
        return self.binning.bin_of(self.times[query], self.item_births[items], first_seen)

    def bins_apart_from_items(self) -> Ints:
        """Return a number for each query. Among equal ones, only items' ageing changes any bin."""
        return self.binning.bin_of(self.times, -np.inf, self._first_seen)

    @cached_property
    def _first_seen(self) -> Floats:
        """The time of each user's first event, in the fit or in their history."""
        first_seen = self.user_first_seen[self.fitted_users]
        np.fmin.at(first_seen, self.history.query, self.history.events["time"])
        return first_seen

    def user_histories(self) -> Iterator[UserHistory]:
        """Yield the history of each query in turn."""
        starts = self.history.query.searchsorted(np.arange(len(self) + 1))
        for query, user in enumerate(self.users.tolist()):
            events = self.history.events[starts[query] : starts[query + 1]]
            yield UserHistory(user, float(self.times[query]), events)

    def history_as_events(self, n_items: int) -> Events:
        """Return the histories on the first `n_items` items, with the query index as the user."""
        history = self.history.where(self.history.events["item"] < n_items)
        return Events(
            user=history.query,
            item=history.events["item"],
            time=history.events["time"],
            n_users=len(self),
            n_items=n_items,
            weight=history.events["weight"],
            quantity=history.events["quantity"],
        )
