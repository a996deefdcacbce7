"""Converting a store's lists and events to the columns of a `ServedLog`."""

import sys
import time
import zlib
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from recbole_dancer.data.served import PostedEvents, ServedLists, ServedLog, ShownItems
from recbole_dancer.errors import needing_extra
from recbole_dancer.io.store.records import Label, LoggedList, StoredEvent, without_cancelled
from recbole_dancer.io.values.event_types import is_negative
from recbole_dancer.notices import logger

_MAX_LISTS = 2_000_000  # With ten items and an event each, they take about 3 GB to judge.
_EVENTS_AS_LARGE_AS_A_LIST = 4


def read_served_log(address: str | Path, max_lists: int = _MAX_LISTS) -> ServedLog:
    """Read the lists of the store at this path or URL, and the events since the first of them.

    Cancelled events are skipped. If there are too many rows, a half of the users is read, or a
    quarter, and so on, with a warning.
    """
    with needing_extra("serve", "Reading a store"):
        from recbole_dancer.io.store.reading import read_store

    with read_store(address) as snapshot:
        lists = snapshot.lists()
        first_lists = list(islice(lists, 1))
        first_time = first_lists[0].time if first_lists else time.time()
        last_skipped = snapshot.last_event_received_by(first_time)
        n_events = snapshot.state.position.events - last_skipped
        size = max(snapshot.count_lists(), n_events / _EVENTS_AS_LARGE_AS_A_LIST)
        share = 1.0
        while size * share > max_lists:
            share /= 2
        if share < 1:
            logger.warning(
                "The store is large, so all figures are for one in %d of its users, and for no "
                "anonymous visitors.",
                1 / share,
            )

        sampled_lists = (
            logged for logged in chain(first_lists, lists) if _is_sampled(logged.user, share)
        )
        events = without_cancelled(snapshot.events(after=last_skipped))
        sampled_events = (event for event in events if _is_sampled(event.user, share))
        return replace(to_served_log(sampled_lists, sampled_events), sampled_share=share)


def to_served_log(lists: Iterable[LoggedList], events: Iterable[StoredEvent]) -> ServedLog:
    """Return the records as columns, in the same order. The lists are read to their end first."""
    served_lists, shown = _list_columns(lists)
    marked = np.flatnonzero(shown.is_marked_clicked)
    marked_users = served_lists.user[shown.list_index[marked]]
    marked_pairs = set(zip(marked_users, shown.item[marked], strict=True))
    return ServedLog(served_lists, shown, _event_columns(events, marked_pairs))


def may_be_click(event: StoredEvent) -> bool:
    """Say whether a labelled event shows interest in its item.

    One that the model does not learn from does so too if it names its list, or says that it is a
    click. Examples are a view under `--events purchase`, and a guest's click.
    """
    if event.label == Label.POSITIVE:
        return True
    if event.label not in (Label.OTHER_TYPE, Label.PLACEHOLDER_USER) or event.is_clicked is False:
        return False
    is_said_to_be_click = event.list_id is not None or event.is_clicked is True
    return is_said_to_be_click and not is_negative(event.event_type or "")


def _is_sampled(user: str | None, share: float) -> bool:
    """Say whether a user is among this share of all users. It is the same users every time."""
    if share == 1:
        return True
    return user is not None and zlib.crc32(user.encode(errors="surrogatepass")) < share * 2**32


def _list_columns(lists: Iterable[LoggedList]) -> tuple[ServedLists, ShownItems]:
    """Return the columns of the lists, and those of their items."""
    by_list: dict[str, list[Any]] = defaultdict(list)
    items: list[str] = []
    propensities = array("d")
    is_random = array("b")
    is_marked_clicked = array("b")
    for logged in lists:
        length = len(logged.items)
        by_list["length"].append(length)
        for name in ("list_id", "time", "share"):
            by_list[name].append(getattr(logged, name))
        for name in ("user", "model", "model_version", "arm", "test"):
            by_list[name].append(_interned(getattr(logged, name)))
        items.extend(map(sys.intern, logged.items))
        propensities.extend(logged.propensities or [1.0] * length)
        is_random.extend(logged.is_random or [False] * length)
        is_marked_clicked.extend(logged.is_clicked or [False] * length)

    lengths = np.array(by_list["length"], int)
    list_index = np.repeat(np.arange(len(lengths)), lengths)
    first_row_of_list = np.cumsum(lengths) - lengths
    served_lists = ServedLists(
        list_id=np.array(by_list["list_id"], object),
        user=np.array(by_list["user"], object),
        time=np.array(by_list["time"], float),
        model=np.array(by_list["model"], object),
        model_version=np.array(by_list["model_version"], object),
        arm=np.array(by_list["arm"], object),
        test=np.array(by_list["test"], object),
        share=np.array(by_list["share"], float),
    )
    shown = ShownItems(
        list_index=list_index,
        item=np.array(items, object),
        position=np.arange(len(items)) - first_row_of_list[list_index] + 1,
        propensity=np.array(propensities, float),
        is_random=np.array(is_random, bool),
        is_marked_clicked=np.array(is_marked_clicked, bool),
    )
    return served_lists, shown


def _event_columns(
    events: Iterable[StoredEvent], marked_pairs: Collection[tuple[str, str]]
) -> PostedEvents:
    """Return the columns of the events.

    One without a label is older than labels. It may be a click only if its user and item are among
    the `marked_pairs`, whose clicks the store marked at the time.
    """
    columns: dict[str, list[Any]] = defaultdict(list)
    for event in events:
        for name in ("time", "received", "position", "value", "list_id"):
            columns[name].append(getattr(event, name))
        for name in ("user", "item", "event_type"):
            columns[name].append(_interned(getattr(event, name)))
        if event.label is None:
            is_marked = (event.user, event.item) in marked_pairs
            columns["is_positive"].append(is_marked and event.is_clicked is not False)
        else:
            columns["is_positive"].append(may_be_click(event))
    return PostedEvents(
        user=np.array(columns["user"], object),
        item=np.array(columns["item"], object),
        time=np.array(columns["time"], float),
        received=np.array(columns["received"], float),
        event_type=np.array(columns["event_type"], object),
        is_positive=np.array(columns["is_positive"], bool),
        list_id=np.array(columns["list_id"], object),
        position=np.array(columns["position"], float),
        value=np.array(columns["value"], float),
    )


def _interned(text: str | None) -> str | None:
    """Return the one shared copy of a text, since a store repeats each id many times."""
    return None if text is None else sys.intern(text)
