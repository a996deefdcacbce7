"""TMF by ALS on 10M rows, on one thread and on two. The results must be equal bit for bit."""

import time
from dataclasses import replace

import numpy as np
from measuring import TEN_MILLION, parser_with_folder, print_machine_load

from recbole_dancer.dancer.scores import SCORE_FUNCTIONS
from recbole_dancer.dancer.solvers.als import AlsConfig
from recbole_dancer.data.ages import build_timeline
from recbole_dancer.data.state import flatten
from recbole_dancer.io.readers.log import read_log
from recbole_dancer.models.rating_rows import RatingRows
from recbole_dancer.settings import UserSettings

# The default settings.
RECIPE = AlsConfig(
    SCORE_FUNCTIONS["TMF"], n_factors=32, reg_weight=12.0, offset_reg_weight=12.0, sweeps=12
)


def main() -> None:
    folder = parser_with_folder(__doc__).parse_args().folder
    name = TEN_MILLION.dataset(folder)
    log = read_log(folder / name / f"{name}.inter")
    timeline = build_timeline(log, UserSettings())
    shape = log.n_users, log.n_items, len(timeline.bins)
    rows = RatingRows(
        log.user, log.item, timeline.period_bin(log), log.rating, np.ones(len(log)), *shape
    )

    print_machine_load()
    started = time.perf_counter()
    replace(RECIPE, sweeps=1).fit(rows.take(np.arange(100)))
    print(f"Compiling or loading the kernels: {time.perf_counter() - started:.1f} s")
    seconds = []
    fitted = []
    for threads in (1, 2):
        started = time.perf_counter()
        fitted.append(replace(RECIPE, threads=threads).fit(rows))
        seconds.append(time.perf_counter() - started)
        print(f"threads={threads}: {len(rows):,} rows in {seconds[-1]:.1f} s", flush=True)
    one, two = map(flatten, fitted)
    same = all(np.array_equal(one[term], two[term]) for term in one)
    print(f"{seconds[0] / seconds[1]:.2f} times as fast; the same result: {same}")


if __name__ == "__main__":
    main()
