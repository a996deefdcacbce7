"""Judging a posted event in a model's terms, and turning stored events into a log.

An event's fate depends only on itself and on the terms, never on the events beside it. So the
server, which takes events one by one, and the nightly fit, which takes them all, count alike.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from recbole_dancer.data.event_store.event import Event, events_to_log
from recbole_dancer.data.log import Log
from recbole_dancer.io.readers.log import RawLog
from recbole_dancer.io.store.records import Label, StoredEvent
from recbole_dancer.io.values.event_types import (
    event_weight,
    is_negative,
    is_purchase,
    normalized_event_type,
)
from recbole_dancer.io.values.ids import is_placeholder

# For each label but POSITIVE, the reason under which its events are counted as left out.
_REASONS = {
    Label.NOT_CLICKED: "not_positive",
    Label.NEGATIVE: "not_positive",
    Label.RETURN: "quantity_not_positive",
    Label.OTHER_TYPE: "other_event",
    Label.PLACEHOLDER_USER: "placeholder_user",
    Label.PLACEHOLDER_ITEM: "placeholder_item",
    Label.CANCELLED: "cancelled",
}


@dataclass(frozen=True)
class EventTerms:
    """What a model's log and options say about the meaning of an event."""

    weights: Mapping[str, float] | None = None
    """The weights of --events, by event type."""
    types_in_log: Collection[str] = ()
    has_rating_scale: bool = False
    """Whether ratings are stars or the like, and not merely 1 for yes and less for no."""
    is_for_impressions: bool = False
    """Whether the model learns from non-clicks too."""
    real_placeholder_users: Collection[str] = ()
    """The ids, such as `null`, that look like placeholders and that the fit took for real."""
    real_placeholder_items: Collection[str] = ()

    def label(self, event: StoredEvent) -> Label:
        """Judge an event, whatever label it has already."""
        if is_placeholder(event.user) and event.user not in self.real_placeholder_users:
            return Label.PLACEHOLDER_USER
        if is_placeholder(event.item) and event.item not in self.real_placeholder_items:
            return Label.PLACEHOLDER_ITEM
        if event.rating is None:  # A rating stands even if the item was returned or not clicked.
            if event.is_clicked is False:
                return Label.NOT_CLICKED
            if event.quantity is not None and event.quantity <= 0:
                return Label.RETURN
        elif event.rating < 1 and not self.has_rating_scale:
            is_thumbs_down = event.rating < 0 and not self.is_for_impressions
            return Label.NEGATIVE if is_thumbs_down else Label.NOT_CLICKED
        return Label.POSITIVE if self._counts_type_of(event) else Label.OTHER_TYPE

    def label_on_reading(self, event: StoredEvent) -> Label:
        """Return a stored event's label. Only --events can overrule it, and only for its type."""
        if event.label is None:
            return self.label(event)
        if self.weights is not None and event.label in (Label.POSITIVE, Label.OTHER_TYPE):
            return Label.POSITIVE if self._counts_type_of(event) else Label.OTHER_TYPE
        return event.label

    def weight(self, event_type: str | None) -> float | None:
        """Return the weight of an event type, or None without --events. No type weighs 1."""
        if self.weights is None:
            return None
        return 1.0 if event_type is None else event_weight(event_type, self.weights)

    def blocks_item(self, event_type: str | None) -> bool:
        """Say whether --events gives this type the weight 0, as in dislike=0."""
        return self.weights is not None and self.weights.get(event_type or "") == 0

    def _counts_type_of(self, event: StoredEvent) -> bool:
        """Say whether an event of this type is a positive interaction."""
        event_type = event.event_type
        if event_type is None:
            return True
        if self.weights is not None:
            return event_weight(normalized_event_type(event_type), self.weights) > 0
        if is_negative(event_type):
            return False
        if self.types_in_log or self.is_for_impressions or event.rating is not None:
            return True
        # The log does not say what its rows are. They may be orders, and a view is no order.
        return is_purchase(event_type)


def to_raw_log(events: Sequence[StoredEvent], terms: EventTerms, timezone: str) -> RawLog:
    """Return stored events as a log for a model with these terms, and count those left out.

    Where an event has none, its rating is NaN and its quantity is 1. Without a scale of ratings,
    the log has none, except that a model of impressions gets the clicks in their place.
    """
    counted = []
    seen_only = []
    blocked = []
    left_out: Counter[str] = Counter()
    for event in events:
        label = terms.label_on_reading(event)
        if label is Label.POSITIVE or (label is Label.NOT_CLICKED and terms.is_for_impressions):
            counted.append(_to_model_event(event, label, terms))
            continue
        left_out[_REASONS[label]] += 1
        if label is Label.NEGATIVE:
            seen_only.append(Event(event.user, event.item, event.time))
        elif label is Label.OTHER_TYPE and terms.blocks_item(event.event_type):
            blocked.append(Event(event.user, event.item, event.time, weight=0.0))

    log = events_to_log(counted, timezone) if counted else _empty_log(timezone)
    if left_out:
        log = replace(log, left_out=dict(left_out))
    excluded_rows = [events_to_log(rows, timezone) for rows in (seen_only, blocked) if rows]
    return RawLog(log, excluded_rows)


def _to_model_event(event: StoredEvent, label: Label, terms: EventTerms) -> Event:
    """Return a positive interaction or a non-click with its weight, as the model takes it."""
    rating = None
    is_clicked = None
    if terms.has_rating_scale:
        rating = event.rating if label is Label.POSITIVE else 0.0
    elif terms.is_for_impressions:
        is_clicked = label is Label.POSITIVE
    quantity = event.quantity if event.quantity is not None and event.quantity > 0 else 1.0
    return Event(
        user=event.user,
        item=event.item,
        time=event.time,
        event_type=event.event_type,
        weight=terms.weight(event.event_type),
        quantity=quantity,
        rating=rating,
        is_clicked=is_clicked,
        position=event.position if terms.is_for_impressions else None,
    )


def _empty_log(timezone: str) -> Log:
    no_codes = np.zeros(0, np.int32)
    no_ids = np.zeros(0, object)
    return Log(no_codes, no_codes, no_ids, no_ids, time=np.zeros(0), timezone=timezone)
