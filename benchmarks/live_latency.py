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
from lists_against_implicit import file_of, implicit_fit, medians, pairs_of, report
from measuring import ONE_MILLION, TEN_MILLION, Size, parser_with_folder, print_machine_load
from threadpoolctl import threadpool_limits

import recbole_dancer

ROUNDS = 1000


def timed(size: Size, folder: Path) -> list[float]:
    """Return the median seconds of an update, of the list after it, and of implicit's list."""
    file = file_of(size.dataset(folder), folder)
    if not (file.parent / "fit").exists():
        recbole_dancer.fit("DancerRank", log=file, out=file.parent / "fit")
    ours, rows = recbole_dancer.load(file.parent / "fit"), lists.clicks_in(file)
    pairs, rng = pairs_of(rows), np.random.default_rng(0)
    theirs = implicit_fit(pairs, iterations=1)  # a list takes as long after any number
    line_of = {user: line for line, user in enumerate(rows["user"].unique())}
    users, items = (
        rng.choice(rows[own].iloc[-100_000:].to_numpy(), ROUNDS + 1) for own in ("user", "item")
    )
    times = rows["time"].max() + 1 + np.arange(ROUNDS + 1)
    events = (
        [{"user": user, "item": item, "timestamp": time}]
        for user, item, time in zip(users, items, times.tolist(), strict=True)
    )
    vectors = [pairs[line_of[user]] for user in users]
    print(
        f"{len(rows):,} rows and {pairs.shape[1]:,} items; the median user who asks has "
        f"{np.median([own.nnz for own in vectors]):.0f} of them"
    )
    asking, lines = iter(users), iter(vectors)
    with threadpool_limits(1, "blas"):
        return medians(
            lambda: ours.update(next(events)),
            lambda: ours.recommend(next(asking)),
            lambda: theirs.recommend(0, next(lines), recalculate_user=True),
            rounds=ROUNDS,
        )


def main() -> None:
    folder = parser_with_folder(__doc__).parse_args().folder
    logging.getLogger("recbole_dancer").setLevel(logging.ERROR)
    print_machine_load()
    (small, *_), (update, listing, theirs) = (
        timed(replace(size, clicks=True), folder) for size in (ONE_MILLION, TEN_MILLION)
    )
    report("One event and one list on 10M", update + listing, "implicit's list", theirs)
    report("One event on 10M", update, "On 1M", small)


if __name__ == "__main__":
    main()
