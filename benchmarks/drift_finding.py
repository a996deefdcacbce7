"""How often `scores_drift` says yes in shops with steady demand, and in shops where it changes.

python -m benchmarks.drift_finding [--logs 40] [--first-seed 0]
"""

import argparse
from collections import Counter
from dataclasses import replace

from tabulate import tabulate

from benchmarks.shop_worlds import Shop, draw_log
from recbole_dancer.evaluation.findings.score_drift import score_drift

WIDE = Shop(users=1000, items=500, events_per_user=12)
SPARSE = Shop(users=2000, items=1000, events_per_user=8, segments=1)
SHOPS = {
    "Steady": Shop(),
    "Steady, 2,000 users": Shop(users=2000),
    "Steady, users get nearly every item": Shop(events_per_user=100),
    "Steady, growing": Shop(users=1000, growing=True),
    "Steady, personal tastes": Shop(users=1000, segments=1, personal_preference=1.5),
    "Steady, wide catalogue": WIDE,
    "Steady, sparse": SPARSE,
    "Campaign": Shop(campaign=0.4),
    "Campaign, wide catalogue": replace(WIDE, campaign=0.15),
    "Campaign, sparse": replace(SPARSE, campaign=0.15),
    "Fashions": Shop(fashion=2.0),
    "Fashions, wide catalogue": replace(WIDE, fashion=1.0),
    "Fashions, sparse": replace(SPARSE, fashion=1.0),
}


def tally(shop: Shop, seeds: range) -> str:
    counts = Counter(score_drift(draw_log(shop, seed), seed=seed)[0].answer for seed in seeds)
    return f"{counts['yes']} / {counts['no']}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=40)
    parser.add_argument("--first-seed", type=int, default=0)
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.logs)
    table = []
    for name, shop in SHOPS.items():
        truth = "yes" if shop.campaign or shop.fashion else "no"
        first_only = replace(shop, logs_repeats=False)
        table.append([name, truth, tally(shop, seeds), tally(first_only, seeds)])
    print("A cell counts the answers yes / no. The rest are unclear.")
    print(tabulate(table, ["Shop", "Truth", "All events", "First events only"], tablefmt="github"))


if __name__ == "__main__":
    main()
