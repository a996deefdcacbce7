"""Reading a store's lists and events as columns."""

import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from recbole_dancer.data.crediting import credit_clicks
from recbole_dancer.io.store.database import Store
from recbole_dancer.io.store.labels import EventTerms
from recbole_dancer.io.store.reading import read_store
from recbole_dancer.io.store.records import CHALLENGER, Label, LoggedList, StoredEvent
from recbole_dancer.io.store.served import may_be_click, read_served_log
from recbole_dancer.io.store.sources import read_closed_lists


def test_lists_and_events_come_back_as_columns(store):
    explored = {"propensities": [1, 0.25], "is_random": [False, True]}
    in_test = {"arm": CHALLENGER, "share": 0.1, "test": "t", "model": "EASE"}
    with closing(Store(store)) as database:
        database.prepare()
        database.add_lists(
            [
                LoggedList("1", None, 100.0, "v1", ["a"]),
                LoggedList("2", "u", 101.0, "v2", ["b", "c"], **explored, **in_test),
            ]
        )
        click = StoredEvent("u", "c", value=2.5, list_id="2", label=Label.POSITIVE)
        database.add_events([[click]])
    served = read_served_log(store)
    assert served.lists.test.tolist() == [None, "t"]
    assert served.lists.model.tolist() == [None, "EASE"]
    assert served.impressions.position.tolist() == [1, 1, 2]
    assert served.impressions.propensity.tolist() == [1, 1, 0.25]
    assert served.events.value.tolist() == [2.5]
    assert credit_clicks(served).is_clicked.tolist() == [False, False, True]


def test_a_cancelled_order_brings_neither_a_click_nor_its_value(store):
    with closing(Store(store)) as database:
        database.prepare()
        database.add_lists([LoggedList("1", "u", 100.0, "v1", ["a", "b"])])
        orders = [
            StoredEvent("u", item, value=value, event_id=item, list_id="1", label=Label.POSITIVE)
            for item, value in (("a", 30.0), ("b", 2.5))
        ]
        database.add_events([orders])
        assert database.cancel_event("a")
    served = read_served_log(store)
    assert served.events.value.tolist() == [2.5]
    assert credit_clicks(served).is_clicked.tolist() == [False, True]


@pytest.mark.parametrize("is_clicked", [None, True])
def test_for_a_model_of_impressions_a_cancelled_click_was_never_posted(is_clicked, store):
    click = StoredEvent("u", "a", is_clicked=is_clicked, event_id="e", list_id="1")
    with closing(Store(store)) as database:
        database.prepare()
        database.add_lists([LoggedList("1", "u", 100.0, "v1", ["a", "b"])])
        database.add_events([[click._replace(label=Label.POSITIVE)]])
        database.cancel_event("e")
        with database.snapshot() as snapshot:
            terms = EventTerms(is_for_impressions=True)
            impressions = read_closed_lists(snapshot, terms, None, time.time())
    assert impressions.item_ids[impressions.item].tolist() == ["a", "b"]
    assert not impressions.is_positive.any()


def test_of_a_large_store_some_users_are_read_whole(store):
    users = [f"u{n}" for n in range(400)]
    with closing(Store(store)) as database:
        database.prepare()
        database.add_events([[StoredEvent(user, "before any list") for user in users]])
        now = time.time()
        visits = enumerate([None, *users, *users])
        database.add_lists([LoggedList(str(n), user, now, "v1", ["a"]) for n, user in visits])
        database.add_events([[StoredEvent(user, "a") for user in users]])
    served = read_served_log(store, max_lists=250)
    assert served.sampled_share == 1 / 4
    assert 80 < len(served.events) < 120
    assert sorted(served.lists.user) == sorted([*served.events.user] * 2)


def test_a_store_of_the_first_format_keeps_its_clicks():
    path = Path(__file__).parents[1] / "stored" / "store-1" / "store.db"
    with read_store(path) as snapshot:
        assert snapshot.count_lists() == len(list(snapshot.lists()))
        marks = np.concatenate([logged.is_clicked for logged in snapshot.lists()])
    assert marks.any()
    assert (credit_clicks(read_served_log(path)).training_labels == marks).all()


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"label": Label.POSITIVE}, True),
        ({"label": Label.OTHER_TYPE, "event_type": "view"}, False),
        ({"label": Label.OTHER_TYPE, "event_type": "view", "list_id": "1"}, True),
        ({"label": Label.OTHER_TYPE, "event_type": "dislike", "list_id": "1"}, False),
        ({"label": Label.NOT_CLICKED, "list_id": "1"}, False),
    ],
)
def test_which_events_may_be_clicks(fields, expected):
    assert may_be_click(StoredEvent("u", "a", **fields)) is expected
