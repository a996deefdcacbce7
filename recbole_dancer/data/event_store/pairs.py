"""The rows of an `EventIndex` that repeat a (user, item) pair.

Counts, rules and votes use these to limit what one user can do for an item by repeating it.
"""

import numpy as np

from recbole_dancer.arrays import Array
from recbole_dancer.compiled import compiled

# A summary of the rows of one (user, item) pair.
PAIR_SUMMARY = np.dtype(
    [("latest_time", "f8"), ("highest_weight", "f4"), ("total_weight", "f4"), ("n_rows", "i4")]
)


@compiled()
def link_repeats_of_fit(rows: Array, size: int, n_items: int) -> None:
    """Link each row to its pair's next one. The rows must lie user by user, in order of time."""
    last_of_item = np.zeros(n_items, np.uint32)
    for place in range(1, size):
        row = rows[place]
        previous = last_of_item[row["item"]]
        if previous and rows[previous]["user"] == row["user"]:
            rows[previous]["repeat"] = place
        last_of_item[row["item"]] = place


@compiled()
def link_repeat(rows: Array, place: int) -> None:
    """Link a new row among those of its pair, once it is linked to its user's and its item's."""
    row = rows[place]
    previous = previous_row_of_pair(rows, place)
    if previous:
        row["repeat"] = rows[previous]["repeat"]
        rows[previous]["repeat"] = place
        return
    later = row["after"]
    while later and rows[later]["item"] != row["item"]:
        later = rows[later]["after"]
    row["repeat"] = later


@compiled(inline="always")
def is_among_latest(rows: Array, place: int, time: float, n_rows: int) -> bool:
    """Say whether this row is one of its pair's last `n_rows` before this time."""
    for _ in range(n_rows):
        place = rows[place]["repeat"]
        if not place or rows[place]["time"] >= time:
            return True
    return False


@compiled()
def summarise_earlier_rows(
    rows: Array, place: int, summaries: Array, first_added: int, fit_end: float
) -> None:
    """Summarise the pair's rows of the fit, and its added rows before the one at `place`.

    `summaries` has an entry for each added row, of which the first is at `first_added` in `rows`.
    Those of earlier rows must be up to date. This fills in the entry of the row at `place`.
    """
    summary = summaries[place - first_added]
    summary["latest_time"] = -np.inf
    summary["highest_weight"] = 0
    summary["total_weight"] = 0
    summary["n_rows"] = 0

    other = previous_row_of_pair(rows, place)
    while 0 < other < first_added:
        _include(summary, rows[other])
        other = previous_row_of_pair(rows, other)
    if other:
        # An added row's summary already covers all of the pair's rows of the fit.
        summaries[place - first_added] = summaries[other - first_added]
        _include(summary, rows[other])
        return

    # Rows of the fit may follow a row that came late.
    other = rows[place]["after"]
    while other and rows[other]["time"] <= fit_end:
        if other < first_added and rows[other]["item"] == rows[place]["item"]:
            _include(summary, rows[other])
        other = rows[other]["after"]


@compiled()
def previous_row_of_pair(rows: Array, place: int) -> int:
    """Return the place of the previous row with the same user and item, or 0 if there is none.

    That row is among both the user's and the item's earlier rows. Walking back through the two
    in step costs only as much as the shorter walk, however long one user's history is.
    """
    row = rows[place]
    of_user = row["before"]
    of_item = row["earlier"]
    while of_user and of_item:
        if rows[of_user]["item"] == row["item"]:
            return int(of_user)
        if rows[of_item]["user"] == row["user"]:
            return int(of_item)
        of_user = rows[of_user]["before"]
        of_item = rows[of_item]["earlier"]
    return 0


@compiled()
def _include(summary: Array, row: Array) -> None:
    summary["latest_time"] = max(summary["latest_time"], row["time"])
    summary["highest_weight"] = max(summary["highest_weight"], row["weight"])
    summary["total_weight"] += row["weight"]
    summary["n_rows"] += 1
