"""What the store holds, as typed values. Times are Unix seconds, in whole microseconds."""

import secrets
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from typing import Any, NamedTuple, TypeAlias

from recbole_dancer.io.removals import ItemStatus, Removals
from recbole_dancer.io.values.ids import integer_spelling

# The two arms of an A/B test. Without a test, every list is the champion's.
CHAMPION = "champion"
CHALLENGER = "challenger"


class Label(StrEnum):
    """What an event was judged to be when it was posted. Only a cancellation changes it."""

    POSITIVE = "positive"
    """An interaction. A model's threshold and weights apply to it, as to a row of any log."""
    NOT_CLICKED = "not_clicked"
    NEGATIVE = "negative"
    """A thumbs-down, on a log that has no scale of ratings."""
    RETURN = "return"
    """Its quantity is 0 or less."""
    OTHER_TYPE = "other_type"
    """Its event type did not count. It does for a later model whose --events names it."""
    PLACEHOLDER_USER = "placeholder_user"
    PLACEHOLDER_ITEM = "placeholder_item"
    CANCELLED = "cancelled"
    """The client took it back. No later fit or evaluation counts it."""


class StoredEvent(NamedTuple):
    """A validated event. The store fills in `id`, `received` and a missing `time`."""

    user: str
    item: str
    time: float | None = None
    event_type: str | None = None
    rating: float | None = None
    quantity: float | None = None
    is_clicked: bool | None = None
    position: int | None = None
    value: float | None = None
    """What the event was worth, such as its revenue."""
    event_id: str | None = None
    """The client's name for the event, under which it is stored only once."""
    list_id: str | None = None
    """The list that led to the event."""
    label: Label | None = None
    """It is None for an event of format 1, which is judged when it is read."""
    id: int = 0
    received: float = 0.0


class LoggedList(NamedTuple):
    """A list as it was served. The item at index `n` had the position `n + 1`."""

    list_id: str
    user: str | None
    """It is None for a visitor without an id."""
    time: float
    model_version: str | None
    """It is None for a list of format 1."""
    items: Sequence[str]
    arm: str = CHAMPION
    share: float | None = None
    """The share of users who were assigned to the challenger, if there was one."""
    is_cold_start: bool = False
    propensities: Sequence[float] | None = None
    """Only a list that explored without a seed has these, and `is_random`."""
    is_random: Sequence[bool] | None = None
    is_clicked: Sequence[bool] | None = None
    """Only a list of format 1 has these: the clicks that were marked as they came."""
    model: str | None = None
    """The model's name, such as DancerRank. It is None for a list of format 1."""
    test: str | None = None
    """The name of the A/B test that assigned the user to `arm`, if any did."""


class CatalogueRow(NamedTuple):
    """A new or changed item. A column that `fields` lacks stays as it is."""

    fields: dict[str, Any]
    received: float


class Erasure(NamedTuple):
    """The user with this `hash_user` is erased, with all their rows up to `received`."""

    user_hash: str
    received: float


class Withdrawal(NamedTuple):
    """An item is withdrawn from all lists, or restored to them."""

    item: str
    is_withdrawn: bool
    received: float


Change: TypeAlias = CatalogueRow | Erasure | Withdrawal


class Position(NamedTuple):
    """A point in the history of one store."""

    identity: str
    """The random name that the store got when it was made. It is empty in format 1."""
    events: int
    """The id of the last event. Ids start at 1."""
    changes: int
    """The id of the last change."""
    clock: int
    """When the last of either was received, in Unix microseconds. It strictly rises."""

    @property
    def time(self) -> float:
        return self.clock / 1e6

    def is_of_store(self, later: "Position") -> bool:
        """Say whether a later position is of the same store. One of format 1 is taken to be."""
        return self.identity in ("", later.identity)


class StoreState(NamedTuple):
    """How far a store has come, and what has been pruned from it."""

    position: Position
    erasure_key: str
    lists_pruned_before: float | None = None
    events_pruned_before: float | None = None


def to_microseconds(unix_time: float) -> int:
    return round(unix_time * 1e6)


def new_list_id(unix_time: float) -> str:
    """Return a unique id for a list. Ids rise with time, so that their index grows at its end."""
    return f"{to_microseconds(unix_time):013x}{secrets.token_hex(6)}"


def without_cancelled(events: Iterable[StoredEvent]) -> Iterator[StoredEvent]:
    return (event for event in events if event.label is not Label.CANCELLED)


def to_removals(changes: Iterable[Change], erasure_key: str) -> Removals:
    """Return the erasures and withdrawals among a store's changes, which are in order."""
    erasure_times = {}
    statuses = {}
    for change in changes:
        if isinstance(change, Erasure):
            erasure_times[change.user_hash] = change.received
        elif isinstance(change, Withdrawal):
            status = ItemStatus(change.received, change.is_withdrawn)
            statuses[integer_spelling(change.item)] = status
    return Removals({erasure_key: erasure_times} if erasure_times else {}, statuses)


def merged_catalogue_rows(rows: Iterable[CatalogueRow]) -> list[dict[str, Any]]:
    """Return one dict for each item, with the last value that the rows give for each column."""
    fields_by_item: dict[str, dict[str, Any]] = {}
    for row in rows:
        fields = fields_by_item.setdefault(row.fields["item"], {})
        # The latest keys go last, so that they win if two keys stand for one column.
        for key in row.fields:
            fields.pop(key, None)
        fields.update(row.fields)
    return list(fields_by_item.values())
