"""The work of a fit grows in proportion to one user's history."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd

import recbole_dancer
from recbole_dancer.data.event_store.index import EventIndex
from tests.planted import make_shop

# Without compilation, each step of a kernel is a line of Python, which can be counted.
COUNT_STEPS = """
import sys
import numpy as np
from recbole_dancer.data.events import Events
from recbole_dancer.data.event_store.store import EventStore
from recbole_dancer.data.event_store.fitted import FittedEvents
from recbole_dancer.data.event_store.records import to_records

def steps_to_add(items, times):
    weight = np.array([4.0])
    fitted = Events(np.array([1]), np.array([1]), np.zeros(1), 3, 2, weight)
    live = EventStore.from_fitted(FittedEvents.with_counts(fitted, [np.inf], False))
    rows = to_records(Events(np.full(len(items), 2), items, times, 3, 0), 1)
    steps = []
    def trace(*_):
        steps.append(1)
        return trace
    sys.settrace(trace)
    live.insert(rows)
    sys.settrace(None)
    return len(steps)

for size in (200, 400):
    rising = np.arange(1, size + 1)
    distinct_items = steps_to_add(rising, rising * 1.0)
    one_item = steps_to_add(np.ones(size, int), rising * 1.0)
    one_instant = steps_to_add(rising, np.ones(size))
    print(distinct_items, one_item, one_instant)
"""


def test_adding_a_users_rows_takes_steps_in_proportion_to_their_number():
    environment = {**os.environ, "NUMBA_DISABLE_JIT": "1"}
    printed = subprocess.check_output([sys.executable, "-c", COUNT_STEPS], env=environment)
    short, long = np.loadtxt(printed.splitlines())
    assert (long / short < 2.1).all()


def test_the_replay_reads_a_history_in_proportion_to_its_length(monkeypatch):
    n_rows_read = []
    events_before = EventIndex.events_before

    def counted(index, users, time):
        owners, rows = events_before(index, users, time)
        n_rows_read[-1] += len(rows)
        return owners, rows

    monkeypatch.setattr(EventIndex, "events_before", counted)
    shop = make_shop(rows=1000)
    for size in (1500, 3000):
        times = np.linspace(shop.timestamp.min(), shop.timestamp.max(), size).astype(int)
        items = [f"rare{number}" for number in range(size)]
        heavy = pd.DataFrame({"user": "heavy", "item": items, "timestamp": times})
        n_rows_read.append(0)
        recbole_dancer.fit("DancerRank", log=pd.concat([shop, heavy]))
    assert n_rows_read[1] / n_rows_read[0] < 2.2
