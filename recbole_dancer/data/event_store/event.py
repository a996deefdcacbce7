"""One event as a typed value, under the user's own ids."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from recbole_dancer.arrays import Floats, Ints, Texts
from recbole_dancer.data.log import Log


class Event(NamedTuple):
    """An event whose values have been validated. `io/readers/events.py` makes these."""

    user: str
    item: str
    time: float | None = None
    """Unix seconds. An event without a time happens when it is appended."""
    event_type: str | None = None
    weight: float | None = None
    """The weight of the event's type, if the model's log had weights."""
    quantity: float | None = None
    rating: float | None = None
    is_clicked: bool | None = None
    """For an impression, whether the user clicked the item."""
    position: float | None = None
    """For an impression, where the item stood in its list."""


def events_to_log(events: Sequence[Event], timezone: str) -> Log:
    """Return one or more events as a log. If any is an impression, the clicks are its ratings."""
    users, items, times, _, weights, quantities, ratings, clicks, positions = zip(
        *events, strict=True
    )
    user, user_ids = _encode(users)
    item, item_ids = _encode(items)
    labels = _column(clicks)
    return Log(
        user=user,
        item=item,
        user_ids=user_ids,
        item_ids=item_ids,
        rating=_column(ratings) if labels is None else labels,
        time=_column(times),
        timezone=timezone,
        weight=_column(weights),
        quantity=_column(quantities),
        is_impression_log=labels is not None,
        position=_column(positions),
    )


def _encode(ids: Sequence[str]) -> tuple[Ints, Texts]:
    """Return each entry's index among the distinct ids, and those in order of appearance."""
    indices: dict[str, int] = {}
    codes = [indices.setdefault(name, len(indices)) for name in ids]
    return np.array(codes, np.int32), np.array(list(indices), object)


def _column(values: Sequence[float | None]) -> Floats | None:
    """Return the values as floats with NaN for None, or None if there is no value at all."""
    if values.count(None) == len(values):
        return None
    return np.array(values, float)
