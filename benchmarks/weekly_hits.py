"""How often a lift's 95% interval excludes 0 where no list is better than another."""

import argparse
import logging

from tabulate import tabulate

import recbole_dancer
from tests.planted import weekly_hits


def false_lifts(n_logs: int, picks: int, hit_share: float, horizon: str, windows: int) -> int:
    count = 0
    for seed in range(n_logs):
        log = weekly_hits(seed, picks, hit_share)
        # All-time popularity, against the backtest's own yardstick of recent popularity.
        settings = {"half_life": "100y", "windows": windows, "horizon": horizon, "repeatable": True}
        lift = recbole_dancer.run("RecentPop", log=log, **settings).summary["backtest"]["lift"]
        low, high = (lift and lift["interval"]) or (0, 0)
        count += low * high > 0
    return count


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=100)
    n_logs = parser.parse_args().logs
    logging.getLogger("recbole_dancer").setLevel(logging.ERROR)
    rows = [
        [picks, f"{count} of {horizon}"]
        + [false_lifts(n_logs, picks, share, horizon, count) for share in (0, 0.3)]
        for picks, horizon, count in ((75, "7d", 3), (1500, "7d", 3), (1500, "3d", 5))
    ]
    print(tabulate(rows, ["Picks a week", "Windows", "Without hits", "With hits"], "github"))
