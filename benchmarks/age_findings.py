"""How often the two age findings say yes on simulated logs, with and without an age effect.

python benchmarks/age_findings.py [--logs 40] [--first-seed 0]
"""

import argparse
from collections import Counter

import numpy as np
from tabulate import tabulate

from recbole_dancer.findings.age_effects.findings import (
    ratings_depend_on_age,
    selection_depends_on_age,
)
from recbole_dancer.simulation.synthetic import synthetic_world
from recbole_dancer.simulation.truth import YEAR
from recbole_dancer.simulation.world_settings import WORLDS, WorldSettings

NO_EFFECT = WORLDS["churn"].model_dump() | {
    "users": 400,
    "items": 400,
    "rows": 20_000,
    "test_rows": 1,
    "sample_rows": 0,
    "rating_by_age": (0,),
    "popularity_by_age": (1,),
}
DRIFT = {"rating_by_age": (0.3, -0.3)}
DECAY = {"popularity_by_age": (4, 1)}
CURVED = {"popularity_by_age": (3, 1.6, 1.1, 0.8, 0.6, 0.5, 0.4), "rating_by_age": (0.3, -0.3, 0.3)}
SPARSE = {"items": 4000, "popularity_spread": 1.5, "activity_spread": 1.2}
COHORTS = {"popularity_by_birth": (1, 3), "rating_by_birth": (-0.3, 0.3)}

# Name, changes to NO_EFFECT, and whether the tests are told the true births.
CASES = [
    ("No age effect", {}, False),
    ("No age effect, sparse", SPARSE, False),
    ("No age effect, sparse, births known", SPARSE, True),
    ("Steady decay and drift", DECAY | DRIFT, False),
    ("Steady decay and drift, sparse", SPARSE | DECAY | DRIFT, False),
    ("Steady decay and drift, a few hits", {"popularity_spread": 1.5} | DECAY | DRIFT, False),
    ("Curved decay, U-shaped ratings", CURVED, False),
    ("Steady decay only", DECAY, False),
    ("Rising ratings only", {"rating_by_age": (-0.3, 0.3)}, False),
    ("No age effect, newer items better and more popular", COHORTS, False),
]


def tally(settings: WorldSettings, births_known: bool, seeds: range) -> list[str]:
    answers = {selection_depends_on_age: Counter(), ratings_depend_on_age: Counter()}
    for seed in seeds:
        log = synthetic_world(settings, seed).log
        first = np.full(log.n_items, np.inf)
        np.minimum.at(first, log.item, log.time)
        birth = log.release if births_known else first
        for test, counts in answers.items():
            counts[test(log, birth, np.arange(settings.ages) * YEAR, seed).answer] += 1
    return [f"{n['yes']} / {n['unclear']} / {n['no']}" for n in answers.values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=40)
    parser.add_argument("--first-seed", type=int, default=0)
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.logs)
    table = [
        [name, *tally(WorldSettings(**NO_EFFECT | changes), births_known, seeds)]
        for name, changes, births_known in CASES
    ]
    headers = ["World", "Selection: yes / unclear / no", "Ratings: yes / unclear / no"]
    print(tabulate(table, headers, tablefmt="github"))


if __name__ == "__main__":
    main()
