"""What one event and then one list cost, beside the library implicit, on one thread.

    python benchmarks/live_latency.py LOGS

DancerRank is fitted on synthetic logs of 1 and of 10 million clicks. Then users who are drawn as
often as they click each add an event and ask for a list. implicit gets the same user's items.
"""

import logging
from dataclasses import replace
from pathlib import Path

import lists
import numpy as np
from lists_against_implicit import (
    implicit_fit,
    inter_file,
    interaction_matrix,
    median_seconds,
    report,
)
from measuring import ONE_MILLION, TEN_MILLION, Size, parser_with_folder, print_machine_load
from threadpoolctl import threadpool_limits

import recbole_dancer

ROUNDS = 1000


def time_requests(size: Size, folder: Path) -> list[float]:
    """Return the median seconds of an update, of the list after it, and of implicit's list."""
    file = inter_file(size.dataset(folder), folder)
    if not (file.parent / "fit").exists():
        recbole_dancer.fit("DancerRank", log=file, out=file.parent / "fit")
    ours = recbole_dancer.load(file.parent / "fit")
    rows = lists.read_clicks(file)
    pairs = interaction_matrix(rows)
    rng = np.random.default_rng(0)
    theirs = implicit_fit(pairs, iterations=1)  # a list takes as long after any number
    user_index = {user: index for index, user in enumerate(rows["user"].unique())}
    users, items = (
        rng.choice(rows[column].iloc[-100_000:].to_numpy(), ROUNDS + 1)
        for column in ("user", "item")
    )
    times = rows["time"].max() + 1 + np.arange(ROUNDS + 1)
    events = (
        [{"user": user, "item": item, "timestamp": time}]
        for user, item, time in zip(users, items, times.tolist(), strict=True)
    )
    vectors = [pairs[user_index[user]] for user in users]
    print(
        f"{len(rows):,} rows and {pairs.shape[1]:,} items; the median user who asks has "
        f"{np.median([vector.nnz for vector in vectors]):.0f} of them"
    )
    next_users = iter(users)
    next_vectors = iter(vectors)
    with threadpool_limits(1, "blas"):
        return median_seconds(
            lambda: ours.update(next(events)),
            lambda: ours.recommend(next(next_users)),
            lambda: theirs.recommend(0, next(next_vectors), recalculate_user=True),
            rounds=ROUNDS,
        )


def main() -> None:
    folder = parser_with_folder(__doc__).parse_args().folder
    logging.getLogger("recbole_dancer").setLevel(logging.ERROR)
    print_machine_load()
    small_update, _, _ = time_requests(replace(ONE_MILLION, clicks=True), folder)
    update, recommend, theirs = time_requests(replace(TEN_MILLION, clicks=True), folder)
    report("One event and one list on 10M", update + recommend, "implicit's list", theirs)
    report("One event on 10M", update, "On 1M", small_update)


if __name__ == "__main__":
    main()
