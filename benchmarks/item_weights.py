"""How long the item weights take to fit, from a log in memory.

python benchmarks/item_weights.py [--rows 100000 10000000] [--p 0 100]
"""

import argparse
import time

import numpy as np
from tabulate import tabulate

from recbole_dancer.data.log import Log
from recbole_dancer.evaluation.reweighting import Reweighting


def growing_log(rows: int, rows_per_user: int) -> Log:
    """Draw a log in which users and items arrive throughout, and an item's use decays."""
    rng = np.random.default_rng(0)
    n_users = rows // rows_per_user
    n_items = int(16 * rows**0.5)

    def skewed(n: int, spread: float) -> np.ndarray:
        chance = rng.lognormal(0, spread, n)
        return rng.choice(n, rows, p=chance / chance.sum()).astype(np.int32)

    user = skewed(n_users, 1.0)
    item = skewed(n_items, 1.5)
    arrival = rng.random(n_users)
    birth = rng.random(n_items)
    times = np.maximum(arrival[user], birth[item]) + rng.exponential(0.1, rows)
    ids = (np.arange(n).astype(str).astype(object) for n in (n_users, n_items))
    return Log(user, item, *ids, time=times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 10_000_000])
    parser.add_argument("--p", type=int, nargs="+", default=[0, 100], help="0 fits all weights")
    args = parser.parse_args()
    table = []
    for rows in args.rows:
        for rows_per_user in (100, 5):
            log = growing_log(rows, rows_per_user)
            for p in args.p:
                started = time.process_time()
                fitted = Reweighting.fit(log, np.median(log.time), p or None)
                seconds = time.process_time() - started
                summary = fitted.summarise()
                divergences = summary["divergence_before"], summary["divergence_after"]
                table.append([rows, log.n_users, log.n_items, p or "all", seconds, *divergences])
    headers = ["Rows", "Users", "Items", "p", "CPU seconds", "Divergence before", "After"]
    print(tabulate(table, headers, tablefmt="github", floatfmt=".2g", intfmt=","))


if __name__ == "__main__":
    main()
