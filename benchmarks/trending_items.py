"""How true the interval of a gap is, where items rise and fade and the systems follow them.

    python -m benchmarks.trending_items [--logs 50]

Last week's best sellers are compared with those of twelve weeks, and the long-run gap is the mean
over all logs. Then the best sellers of two categories are compared, whose long-run gap
is 0. The worlds are in tests/trending_worlds.py.
"""

import argparse
import logging

import numpy as np
from tabulate import tabulate

from tests.trending_worlds import EQUALLY_GOOD, FRESH_AND_STALE, backtested, trending_log

WORLDS = {
    "Short peaks": {"peak_width": 2},
    "Medium peaks": {"peak_width": 4},
    "Long peaks": {"peak_width": 8},
    "Medium peaks, and categories swing": {"peak_width": 4, "swing": 0.5},
}
COLUMNS = ["Systems", "World", "Misses the long-run gap", "Excludes 0", "Width / true width"]


def table_rows(world: str, n_logs: int) -> list[list]:
    """Return a row of the table for each pair of systems."""
    results = []
    for seed in range(n_logs):
        log = trending_log(seed, **WORLDS[world])
        fresh, stale, even, odd = backtested(log, FRESH_AND_STALE + EQUALLY_GOOD)
        results.append([np.hstack(fresh.minus(stale)), np.hstack(even.minus(odd))])
    unequal, equal = np.transpose(results, (1, 2, 0))
    return [
        ["Fresh and stale", world, *counts(*unequal, true_gap=unequal[0].mean())],
        ["Equally good", world, *counts(*equal, true_gap=0.0)],
    ]


def counts(gap: np.ndarray, low: np.ndarray, high: np.ndarray, true_gap: float) -> list[float]:
    """Return how many intervals miss the true gap, how many exclude 0, and their width ratio."""
    misses = np.sum((true_gap < low) | (high < true_gap))
    true_width = 2 * 1.96 * gap.std(ddof=1)
    return [misses, np.sum(low * high > 0), round(np.median(high - low) / true_width, 1)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=50)
    n_logs = parser.parse_args().logs
    logging.getLogger("recbole_dancer").setLevel(logging.ERROR)
    table = [row for world in WORLDS for row in table_rows(world, n_logs)]
    print(tabulate(sorted(table, key=lambda row: row[0], reverse=True), COLUMNS, "github"))
