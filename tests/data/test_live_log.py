"""The index, the counts and the transitions, beside twins that read every row for every query."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recbole_dancer.data.event_store.fitted import FittedEvents
from recbole_dancer.data.event_store.records import to_records
from recbole_dancer.data.event_store.store import EventStore
from recbole_dancer.data.events import Events
from recbole_dancer.rankers.solvers.transitions import (
    add_neighbour_votes,
    add_rule_scores,
    latest_rows_of_items,
)

USERS, ITEMS, HALF_LIVES = 40, 30, [20.0, 300.0, np.inf]
SEEDS = st.integers(0, 1000)


def events_of(rows):
    return Events(rows.user.to_numpy(), rows["item"].to_numpy(), rows.time.to_numpy(), USERS, ITEMS)


def grown(seed, moves=False, n_later=900, n_users=USERS):
    """Return rows, one to a second, and a log that got the later ones shuffled and in batches."""
    rng, n = np.random.default_rng(seed), 200 + n_later
    rows = pd.DataFrame({"user": rng.integers(1, n_users, n), "item": rng.integers(1, ITEMS, n)})
    rows["time"] = np.arange(n, dtype=float)
    live = EventStore.from_fitted(
        FittedEvents.with_counts(events_of(rows[:200]), HALF_LIVES, moves)
    )
    later = rng.permutation(to_records(events_of(rows[200:]), 1))
    for batch in np.split(later, np.sort(rng.integers(n_later, size=5))):
        live.insert(batch)
        live.prepare_for(rng.uniform(200, n))
    return rows, live


@given(SEEDS, st.booleans(), st.integers(200, 1100))
def test_counts_are_those_of_the_earlier_rows_alone(seed, moves, time):
    rows, live = grown(seed, moves)
    pairs = rows[rows.time < time].drop_duplicates(["user", "item"], keep=["first", "last"][moves])
    for own, half_life in zip(live.counts(time), HALF_LIVES, strict=True):
        expected = np.bincount(pairs["item"], 2 ** ((pairs.time - time) / half_life), ITEMS)
        assert own == pytest.approx(expected, abs=1e-4)


def test_a_pause_erases_no_count():
    rows, live = grown(0)
    assert live.counts(1e9)[0].sum() > 0.5 * live.counts(len(rows))[0].sum()


@given(SEEDS, st.integers(200, 1100))
def test_a_users_rows_come_in_order_of_time(seed, time):
    rows, live = grown(seed)
    line, own = live.index.events_before(np.array([7, 3]), time)
    for n, user in enumerate([7, 3]):
        expected = rows[(rows.user == user) & (rows.time < time)]
        assert own["item"][line == n].tolist() == expected["item"].tolist()


@given(SEEDS, st.integers(200, 500), st.booleans())
def test_rules_and_neighbours_equal_their_definitions(seed, time, is_bounded):
    rows, live = grown(seed, n_later=300, n_users=6)
    index = live.index
    in_rules = 3.0 if is_bounded else np.inf
    in_votes = 1.0 if is_bounded else np.inf
    items = np.array([4, 9, 2])
    weights = np.array([1, 0.7, 0.49])
    slot = np.arange(ITEMS)
    out = np.zeros((7, ITEMS), np.float32)
    found = latest_rows_of_items(
        index.events, index.last_of_item, 1, float(time), items, weights, 300, in_rules
    )
    query = *found, float(time), weights
    add_rule_scores(index.events, *query, 3, 60.0, slot, out[:5], in_rules)
    add_neighbour_votes(
        index.events, index.last_of_user, *query, USERS, 5, 50.0, slot, out[5:], in_votes
    )

    after, before, votes = np.zeros((3, ITEMS))
    weight_of = dict(zip(items, weights, strict=True))
    for _, history in rows[(rows.time < time) & (rows.user != 1)].groupby("user")["item"]:
        history = history.tolist()
        is_counted = [
            not is_bounded or history[place:].count(item) <= 3 for place, item in enumerate(history)
        ]
        for first, item in enumerate(history):
            for steps, other in enumerate(history[first + 1 : first + 4], 1):
                if is_counted[first] and is_counted[first + steps]:
                    after[other] += weight_of.get(item, 0) / steps
                    before[item] += weight_of.get(other, 0) / steps
        shared = sum(weight_of.get(item, 0) for item in set(history))
        latest = history[-5:]
        np.add.at(votes, list(set(latest)) if is_bounded else latest, shared / np.sqrt(len(latest)))
    np.testing.assert_allclose(out[[0, 1, 5]], [after, before, votes], rtol=1e-4)
