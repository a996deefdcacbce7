"""What other users chose around one user's items: sequential rules, and neighbours' votes.

The kernels walk the linked `rows` of an `EventIndex`, and read only rows before a given time. Row 0
stands for "no row". They add to a (scores, items) array `out`, in which item i has the column
`column_of_item[i]`.

Repeating an item gains a user next to nothing: only their latest `max_repeats` rows on it start or
end a rule, or vote for it.
"""

import numpy as np

from recbole_dancer.arrays import Array, Floats, Ints
from recbole_dancer.compiled import compiled
from recbole_dancer.data.event_store.pairs import is_among_latest

# The rows that `add_rule_scores` and `add_neighbour_votes` fill, in order.
RULE_SCORES = ("next", "previous", "next_after_last", "next_lately", "next_in_session")
NEIGHBOUR_SCORES = ("neighbours", "neighbours_lately")

_QUARTER_WEIGHT_ROWS = 20.0  # With so many newer rows on its item, a rule counts 1/4 as "lately".
_MIN_ROWS_PER_ITEM = 30
_GAPS_FOR_A_RATE = 5


@compiled()
def latest_rows_of_items(
    rows: Array,
    last_of_item: Ints,
    user: int,
    time: float,
    items: Ints,
    weights: Floats,
    max_rows: int,
    max_repeats: float,
) -> tuple[Ints, Ints]:
    """Find the latest rows before `time` in which users other than `user` chose each of `items`.

    Return `(row_ids, starts)`: the rows of `items[n]` are `row_ids[starts[n] : starts[n + 1]]`,
    newest first. An item gets up to `max_rows` rows, and fewer if its weight is below 1.
    """
    row_ids = np.empty(len(items) * max_rows, np.uint32)
    starts = np.zeros(len(items) + 1, np.int64)
    n_found = 0
    for n, item in enumerate(items):
        row_id = last_of_item[item] if item < len(last_of_item) else 0
        end = n_found + min(max(int(max_rows * weights[n]), _MIN_ROWS_PER_ITEM), max_rows)
        while row_id and n_found < end:
            row = rows[row_id]
            is_usable = row["time"] < time and row["user"] != user
            if is_usable and (
                not row["next_of_pair"] or is_among_latest(rows, row_id, time, max_repeats)
            ):
                row_ids[n_found] = row_id
                n_found += 1
            row_id = row["previous_of_item"]
        starts[n + 1] = n_found
    return row_ids[:n_found], starts


@compiled(error_model="numpy")
def add_rule_scores(
    rows: Array,
    row_ids: Ints,
    starts: Ints,
    time: float,
    weights: Floats,
    max_steps: int,
    session_seconds: float,
    column_of_item: Ints,
    out: Floats,
    max_repeats: float,
) -> None:
    """Credit the items that other users chose within `max_steps` of the user's items.

    `row_ids` and `starts` come from `latest_rows_of_items`, and `weights` has one entry for each of
    the user's items, latest first. A rule adds weight / steps. The five rows of `out` count:

    0. what came after the item;
    1. what came before it;
    2. what came after the user's last item alone, by 1 / steps**2;
    3. as 0, but mostly from the item's newest rows;
    4. as 0, but a rule whose two rows are `session_seconds` apart counts half.
    """
    next_scores = out[0]
    previous_scores = out[1]
    next_after_last = out[2]
    next_lately = out[3]
    next_in_session = out[4]
    step_discounts = 1 / np.arange(1, max_steps + 1)
    for n, weight in enumerate(weights):
        for n_newer_rows, origin_id in enumerate(row_ids[starts[n] : starts[n + 1]]):
            origin = rows[origin_id]
            recency = (_QUARTER_WEIGHT_ROWS / (_QUARTER_WEIGHT_ROWS + n_newer_rows)) ** 2

            row_id = origin["next_of_user"]
            for discount in step_discounts:
                row = rows[row_id]
                if not row_id or row["time"] >= time:
                    break
                # Most rows have no repeat. Testing that first halves the time of this loop.
                if not row["next_of_pair"] or is_among_latest(rows, row_id, time, max_repeats):
                    column = column_of_item[row["item"]]
                    credit = weight * discount
                    next_scores[column] += credit
                    if n == 0:
                        next_after_last[column] += discount**2
                    next_lately[column] += credit * recency
                    stretched_session = session_seconds + row["time"] - origin["time"]
                    next_in_session[column] += credit * session_seconds / stretched_session
                row_id = row["next_of_user"]

            row_id = origin["previous_of_user"]
            for discount in step_discounts:
                if not row_id:
                    break
                row = rows[row_id]
                if not row["next_of_pair"] or is_among_latest(rows, row_id, time, max_repeats):
                    previous_scores[column_of_item[row["item"]]] += weight * discount
                row_id = row["previous_of_user"]


@compiled()
def add_debiased_rule_scores(
    rows: Array,
    row_ids: Ints,
    starts: Ints,
    time: float,
    weights: Floats,
    max_steps: int,
    out: Floats,
    max_repeats: float,
) -> None:
    """Credit the items that other users chose after the user's items, with exposure taken out.

    `row_ids` and `starts` come from `latest_rows_of_items`, and `out` is (items,). A rule adds
    weight / steps, divided by the root of the rate at which its item was chosen at that time.
    """
    for n, weight in enumerate(weights):
        for origin_id in row_ids[starts[n] : starts[n + 1]]:
            row_id = rows[origin_id]["next_of_user"]
            for steps in range(1, max_steps + 1):
                if not row_id or rows[row_id]["time"] >= time:
                    break
                if is_among_latest(rows, row_id, time, max_repeats):
                    mean_gap = _mean_gap_before(rows, row_id)
                    out[rows[row_id]["item"]] += weight / steps * np.sqrt(mean_gap)
                row_id = rows[row_id]["next_of_user"]


@compiled()
def _mean_gap_before(rows: Array, row_id: int) -> float:
    """Return the mean time between the last few rows of an item, up to and including this row."""
    earliest_id = row_id
    n_gaps = 0
    while n_gaps < _GAPS_FOR_A_RATE and rows[earliest_id]["previous_of_item"]:
        earliest_id = rows[earliest_id]["previous_of_item"]
        n_gaps += 1
    return (rows[row_id]["time"] - rows[earliest_id]["time"]) / max(n_gaps, 1)


@compiled(error_model="numpy")
def add_neighbour_votes(
    rows: Array,
    last_of_user: Ints,
    row_ids: Ints,
    starts: Ints,
    time: float,
    weights: Floats,
    n_neighbours: int,
    max_votes: int,
    fading_seconds: float,
    column_of_item: Ints,
    out: Floats,
    max_repeats: float,
) -> None:
    """Let the users who overlap most with the user's items vote for their own latest items.

    `row_ids` and `starts` come from `latest_rows_of_items`. A neighbour votes with their latest
    `max_votes` rows, and a vote is their overlap over the root of the number of those rows. Row 0
    of `out` sums the votes. In row 1, a vote that is `fading_seconds` old counts a quarter.
    """
    users, overlaps = _user_overlaps(rows, row_ids, starts, weights)
    voting_rows = np.empty(max_votes, np.uint32)
    for neighbour in np.argsort(-overlaps, kind="mergesort")[:n_neighbours]:
        row_id = last_of_user[users[neighbour]]
        n_votes = 0
        while row_id and n_votes < max_votes:
            if rows[row_id]["time"] < time:
                voting_rows[n_votes] = row_id
                n_votes += 1
            row_id = rows[row_id]["previous_of_user"]

        vote = overlaps[neighbour] / np.sqrt(n_votes)
        for row_id in voting_rows[:n_votes]:
            row = rows[row_id]
            column = column_of_item[row["item"]]
            if not row["next_of_pair"] or is_among_latest(rows, row_id, time, max_repeats):
                out[0, column] += vote
                recency = (fading_seconds / (fading_seconds + time - row["time"])) ** 2
                out[1, column] += vote * recency


@compiled()
def _user_overlaps(
    rows: Array, row_ids: Ints, starts: Ints, weights: Floats
) -> tuple[Ints, Floats]:
    """Return the distinct users of these rows, and the summed weight of the items that each has.

    The rows `row_ids[starts[n] : starts[n + 1]]` are those of the item with weight `weights[n]`.
    """
    users = np.empty(len(row_ids), np.int32)
    overlaps = np.zeros(len(row_ids))
    last_item_counted = np.full(len(row_ids), -1)
    index_of_user = {np.int32(0): -1}  # The dummy entry tells Numba the types.
    for n, weight in enumerate(weights):
        for row_id in row_ids[starts[n] : starts[n + 1]]:
            user = rows[row_id]["user"]
            index = index_of_user.setdefault(user, len(index_of_user) - 1)
            users[index] = user
            if last_item_counted[index] != n:
                overlaps[index] += weight
                last_item_counted[index] = n
    n_users = len(index_of_user) - 1
    return users[:n_users], overlaps[:n_users]
