"""Typed events give exactly what the log reader gives, or are left to it."""

import logging
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from recbole_dancer.data.event_store.event import Event, events_to_log
from recbole_dancer.io.options import ReadOptions
from recbole_dancer.io.readers.events import EventParser
from recbole_dancer.io.readers.log import read_batch

NOW = 1_700_000_000
OPTIONS = [
    ReadOptions(timezone="UTC"),
    ReadOptions(timezone="Asia/Tokyo", events="view=2,purchase=5,dislike=0"),
    ReadOptions(timezone="UTC", time_unit="ms", rating_column="none"),
    ReadOptions(timezone="UTC", date_order="dmy", usual_columns={"user": "customer"}),
]
ODD_IDS = ["A", " a", "7.0", "1e+05", "", "é", "e\u0301", "user", "item", "null", 7.0, True, None]
ODD_NUMBERS = [0, -1, np.nan, np.inf, "3", "x", True, None, 2**70]
ODD_TIMES = [NOW * 1000, 2021030410, 20210304, 44_000, "03/04/2021", "2021", "", str(NOW), None]
# For each key, the usual values and the odd ones.
VALUES = {
    "user": (st.sampled_from(["a", "b", 7, 12]), ODD_IDS),
    "item": (st.sampled_from(["a", "b", "7"]), ODD_IDS),
    "timestamp": (
        st.floats(NOW, NOW + 1e6)
        | st.integers(NOW, NOW + 10**6)
        | st.datetimes(datetime(2020, 1, 1), datetime(2030, 1, 1), timezones=st.just(UTC))
        | st.sampled_from(["2024-03-04", "2024-03-04T10:30:00", "2024-03-04T10:30:00.5+01:00"]),
        [*ODD_TIMES, datetime(2024, 3, 4)],
    ),
    "event": (st.sampled_from(["view", "Purchase"]), ["dislike", "RemoveFromCart", "yes", "", 1]),
    "quantity": (st.sampled_from([1, 2.5]), ODD_NUMBERS),
    "rating": (st.sampled_from([0, 1, 4.5]), ODD_NUMBERS),
    "click": (st.sampled_from([True, False, 0, 1]), ["yes", 2, None]),
    "position": (st.integers(1, 5), ODD_NUMBERS),
}


@st.composite
def batches(draw):
    """Draw a few records of usual values, of which one value may be odd."""
    keys = ["user", "item", *draw(st.sets(st.sampled_from(list(VALUES)[2:]), max_size=3))]
    record = st.fixed_dictionaries({key: VALUES[key][0] for key in sorted(keys)})
    records = draw(st.lists(record, min_size=1, max_size=3))
    if draw(st.booleans()):
        key = draw(st.sampled_from(sorted(keys)))
        records[-1][key] = draw(st.sampled_from(VALUES[key][1]))
    return records


@settings(max_examples=600, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(records=batches(), options=st.sampled_from(OPTIONS))
def test_a_plain_batch_is_what_the_reader_makes_of_it(records, options, caplog):
    events = EventParser(options).parse(records)
    if events is None:
        return
    caplog.clear()
    with caplog.at_level(logging.INFO):
        read = read_batch(pd.DataFrame(records, dtype=object), options, True, ("time", "event"))
    assert not caplog.records
    assert not read.excluded_rows
    typed = events_to_log(events, options.timezone)
    # An update never changes the types in which a model returns its ids.
    np.testing.assert_equal(vars(replace(typed, id_types=read.log.id_types)), vars(read.log))


@pytest.mark.parametrize(
    "time", [NOW, float(NOW), datetime.fromtimestamp(NOW, UTC), "2023-11-14T22:13:20Z"]
)
def test_an_ordinary_event_is_plain(time):
    record = {"user": 7, "item": "a", "timestamp": time, "event": "Purchase", "quantity": 2}
    assert EventParser(OPTIONS[1]).parse([record]) == [Event("7", "a", NOW, "purchase", 2.5, 2)]


def test_an_ordinary_impression_is_plain():
    record = {"user": "u", "item": "a", "click": False, "position": 3}
    assert EventParser(OPTIONS[0]).parse([record]) == [
        Event("u", "a", is_clicked=False, position=3)
    ]
