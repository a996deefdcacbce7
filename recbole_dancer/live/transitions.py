"""What other users took near the items of one user: next-item rules, and neighbours' votes.

Each kernel reads an `EventIndex` as of a time, and adds to rows of a (signals, items) array.
"""

import numpy as np

from recbole_dancer.arrays import Array, Floats, Ints
from recbole_dancer.compiled import compiled

RULES = ("next", "previous", "next_to_last", "next_lately", "next_in_visit", "next_unexposed")
NEIGHBOURS = ("neighbours", "neighbours_lately")
_LATELY = 20.0  # an item's rows, after which a rule counts half in `next_lately`
_FEWEST_ROWS = 30


@compiled()
def follow_rules(
    rows: Array, last_of_item: Ints, user: int, time: float, items: Ints, weights: Floats,
    most_rows: int, reach: int, visit: float, out: Floats,
) -> None:  # fmt: skip
    """Credit what others took up to `reach` steps after and before each of `items`, by 1 / steps.

    `items` are the user's, latest first. An item's latest rows are read, fewer the less its weight.
    `visit` is the time within which two events belong together. `out` has a row for each of RULES.
    """
    for back, source in enumerate(items):
        place, n_read = last_of_item[source] if source < len(last_of_item) else 0, 0
        limit = max(most_rows * weights[back], min(_FEWEST_ROWS, most_rows))
        while place and n_read < limit:
            row = rows[place]
            place = row["earlier"]
            if row["time"] >= time or row["user"] == user:
                continue
            lately, n_read = _LATELY / (_LATELY + n_read), n_read + 1
            other = row["after"]
            for steps in range(1, reach + 1):
                if not other or rows[other]["time"] >= time:
                    break
                later = rows[other]
                item, credit = later["item"], weights[back] / steps
                out[0, item] += credit
                out[2, item] += (back == 0) / steps**2
                out[3, item] += credit * lately**2
                out[4, item] += credit * visit / (visit + later["time"] - row["time"])
                lull = later["time"] - rows[later["earlier"]]["time"] if later["earlier"] else 0.0
                out[5, item] += credit * np.sqrt(lull)
                other = later["after"]
            other = row["before"]
            for steps in range(1, reach + 1):
                if not other:
                    break
                out[1, rows[other]["item"]] += weights[back] / steps
                other = rows[other]["before"]


@compiled()
def poll_neighbours(
    rows: Array, last_of_user: Ints, last_of_item: Ints, user: int, time: float, items: Ints,
    weights: Floats, most_rows: int, n_neighbours: int, n_votes: int, half_life: float, out: Floats,
) -> None:  # fmt: skip
    """Let the users who share most of `items` vote for their own latest `n_votes` items.

    A vote is the shared weight over the root of the voter's number of votes. `out` has a row for
    each of NEIGHBOURS; in the second, votes decay with their age.
    """
    slot_of, others, shared, last_shared = {np.int32(0): 0}, [np.int32(0)], [0.0], [-1]
    for back, source in enumerate(items):
        place, n_read = last_of_item[source] if source < len(last_of_item) else 0, 0
        limit = max(most_rows * weights[back], min(_FEWEST_ROWS, most_rows))
        while place and n_read < limit:
            row = rows[place]
            place = row["earlier"]
            if row["time"] >= time or row["user"] == user:
                continue
            n_read += 1
            slot = slot_of.setdefault(row["user"], len(others))
            if slot == len(others):
                others.append(row["user"])
                shared.append(0.0)
                last_shared.append(-1)
            if last_shared[slot] != back:
                shared[slot], last_shared[slot] = shared[slot] + weights[back], back

    votes = np.empty(n_votes, np.int32)
    for slot in np.argsort(-np.array(shared), kind="mergesort")[: min(n_neighbours, len(others) - 1)]:
        place, size = last_of_user[others[slot]], 0
        while place and size < n_votes:
            if rows[place]["time"] < time:
                votes[size], size = place, size + 1
            place = rows[place]["before"]
        vote = shared[slot] / np.sqrt(size)
        for place in votes[:size]:
            out[0, rows[place]["item"]] += vote
            out[1, rows[place]["item"]] += vote / (1 + (time - rows[place]["time"]) / half_life) ** 2
