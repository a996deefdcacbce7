"""What other users took near the items of one user: next-item rules, and neighbours' votes.

Both read an `EventIndex` as of a time, and add to the rows of a (signals, items) array, in which
item i has the column `slot[i]`.

Where `is_bounded`, repeating an item gains a user next to nothing: only their latest few rows on
it start or end a rule, and they vote for it once. A model keeps the way of counting with which it
was fitted, as its weights depend on that.
"""

import numpy as np

from recbole_dancer.arrays import Array, Floats, Ints
from recbole_dancer.compiled import compiled
from recbole_dancer.data.event_store.pairs import is_among_latest

_LATELY = 20.0  # an item's rows, after which a rule counts a quarter in `next_lately`
_FEWEST_ROWS, _ROWS_FOR_A_RATE = 30, 5
# With fewer, the rules would miss that visitors often go back to an item.
_ROWS_PER_PAIR = 3


@compiled()
def rows_on(
    rows: Array,
    last_of_item: Ints,
    user: int,
    time: float,
    items: Ints,
    weights: Floats,
    most: int,
    is_bounded: bool,
) -> tuple[Ints, Ints]:
    """Return other users' latest rows on each of `items`, and where each item's rows start.

    An item gets up to `most` rows, and fewer the less its weight is.
    """
    places = np.empty(len(items) * most, np.uint32)
    starts = np.zeros(len(items) + 1, np.int64)
    size = 0
    for n, item in enumerate(items):
        place = last_of_item[item] if item < len(last_of_item) else 0
        end = size + min(max(int(most * weights[n]), _FEWEST_ROWS), most)
        while place and size < end:
            row = rows[place]
            is_of_others = row["time"] < time and row["user"] != user
            if is_of_others and (not row["repeat"] or _is_counted(rows, place, time, is_bounded)):
                places[size] = place
                size += 1
            place = row["earlier"]
        starts[n + 1] = size
    return places[:size], starts


@compiled(error_model="numpy")
def follow_rules(
    rows: Array,
    places: Ints,
    starts: Ints,
    time: float,
    weights: Floats,
    reach: int,
    visit: float,
    slot: Ints,
    out: Floats,
    is_bounded: bool,
) -> None:
    """Credit what was taken up to `reach` steps from the rows of `rows_on`, by 1 / steps.

    The rows of `out` are: after them; before them; just after the first item; after their latest
    rows; and after them within about `visit` seconds.
    """
    after, before, after_first, after_latest, in_visit = out[0], out[1], out[2], out[3], out[4]
    by_steps = 1 / np.arange(1, reach + 1)
    for n, weight in enumerate(weights):
        for older, place in enumerate(places[starts[n] : starts[n + 1]]):
            start = rows[place]
            lately = (_LATELY / (_LATELY + older)) ** 2
            other = start["after"]
            for share in by_steps:
                row = rows[other]
                if not other or row["time"] >= time:
                    break
                # Most rows have no repeat. Testing that first halves the time of this loop.
                if not row["repeat"] or _is_counted(rows, other, time, is_bounded):
                    item = slot[row["item"]]
                    credit = weight * share
                    after[item] += credit
                    if not n:
                        after_first[item] += share**2
                    after_latest[item] += credit * lately
                    in_visit[item] += credit * visit / (visit + row["time"] - start["time"])
                other = row["after"]
            other = start["before"]
            for share in by_steps:
                if not other:
                    break
                row = rows[other]
                if not row["repeat"] or _is_counted(rows, other, time, is_bounded):
                    before[slot[row["item"]]] += weight * share
                other = row["before"]


@compiled()
def follow_unexposed_rules(
    rows: Array,
    places: Ints,
    starts: Ints,
    time: float,
    weights: Floats,
    reach: int,
    out: Floats,
    is_bounded: bool,
) -> None:
    """As the first row of `follow_rules`, each step over the root of its item's rate back then."""
    for n, weight in enumerate(weights):
        for place in places[starts[n] : starts[n + 1]]:
            other = rows[place]["after"]
            for steps in range(1, reach + 1):
                if not other or rows[other]["time"] >= time:
                    break
                if _is_counted(rows, other, time, is_bounded):
                    gap = _mean_gap_before(rows, other)
                    out[rows[other]["item"]] += weight / steps * np.sqrt(gap)
                other = rows[other]["after"]


@compiled()
def _mean_gap_before(rows: Array, place: int) -> float:
    """Return the mean time between the last few rows on an item, up to the one at this place."""
    earlier = place
    n_gaps = 0
    while n_gaps < _ROWS_FOR_A_RATE and rows[earlier]["earlier"]:
        earlier = rows[earlier]["earlier"]
        n_gaps += 1
    return (rows[place]["time"] - rows[earlier]["time"]) / max(n_gaps, 1)


@compiled(error_model="numpy")
def poll_neighbours(
    rows: Array,
    last_of_user: Ints,
    places: Ints,
    starts: Ints,
    time: float,
    weights: Floats,
    n_neighbours: int,
    n_votes: int,
    fading: float,
    slot: Ints,
    out: Floats,
    is_bounded: bool,
) -> None:
    """Let the users who have most weight among the rows of `rows_on` vote for their latest items.

    A vote is that weight over the root of the number of the voter's rows that were read. In the
    second row of `out`, one that is `fading` seconds old counts a quarter.
    """
    users, shared = _overlaps(rows, places, starts, weights)
    votes = np.empty(n_votes, np.uint32)
    for n in np.argsort(-shared, kind="mergesort")[:n_neighbours]:
        place = last_of_user[users[n]]
        size = 0
        while place and size < n_votes:
            if rows[place]["time"] < time:
                votes[size] = place
                size += 1
            place = rows[place]["before"]
        vote = shared[n] / np.sqrt(size)
        for place in votes[:size]:
            row = rows[place]
            item = slot[row["item"]]
            if not (is_bounded and row["repeat"]) or is_among_latest(rows, place, time, 1):
                out[0, item] += vote
                out[1, item] += vote * (fading / (fading + time - row["time"])) ** 2


@compiled(inline="always")
def _is_counted(rows: Array, place: int, time: float, is_bounded: bool) -> bool:
    """Say whether this row may start or end a rule."""
    return not is_bounded or is_among_latest(rows, place, time, _ROWS_PER_PAIR)


@compiled()
def _overlaps(rows: Array, places: Ints, starts: Ints, weights: Floats) -> tuple[Ints, Floats]:
    """Return these rows' users in order of appearance, and the weight of each one's items."""
    users, shared = np.empty(len(places), np.int32), np.zeros(len(places))
    slot_of, last_item = {np.int32(0): -1}, np.full(len(places), -1)
    for n, weight in enumerate(weights):
        for place in places[starts[n] : starts[n + 1]]:
            slot = slot_of.setdefault(rows[place]["user"], len(slot_of) - 1)
            users[slot] = rows[place]["user"]
            if last_item[slot] != n:
                shared[slot], last_item[slot] = shared[slot] + weight, n
    return users[: len(slot_of) - 1], shared[: len(slot_of) - 1]
