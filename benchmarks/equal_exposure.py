"""How often "Does debiasing help?" says yes on clicks with no bias to correct.

    python benchmarks/equal_exposure.py [--logs 20]

Every item is on view to everyone at all times. A user chooses by preference alone, or also by a
merit that makes some items more popular for good.
"""

import argparse
import logging
from collections import Counter

import numpy as np
import pandas as pd
from tabulate import tabulate

import recbole_dancer

USERS = 1000
ITEMS = 500
ROWS = 20_000
FACTORS = 6
DAYS = 365
MERIT_SPREADS = {"Preference alone": 0.0, "Preference and merit": 0.8}


def equally_exposed(merit_spread: float, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    preference = rng.normal(size=(USERS, FACTORS)) @ rng.normal(size=(FACTORS, ITEMS)) / 2
    utility = preference + rng.normal(0, merit_spread, ITEMS)
    activity = rng.lognormal(0, 0.6, USERS)
    user = rng.choice(USERS, ROWS, p=activity / activity.sum())
    item = np.argmax(utility[user] + rng.gumbel(size=(ROWS, ITEMS)), axis=1)
    time = 1_600_000_000 + rng.integers(DAYS * 86_400, size=ROWS)
    return pd.DataFrame({"user": user, "item": item, "timestamp": time})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=20)
    seeds = range(parser.parse_args().logs)
    rows = []
    logging.getLogger("recbole_dancer").setLevel(logging.ERROR)
    for world, spread in MERIT_SPREADS.items():
        findings = [
            recbole_dancer.compare(
                log=equally_exposed(spread, seed), models=["ExposureMF"]
            ).findings["debiasing_helps"]
            for seed in seeds
        ]
        answers = Counter(finding["answer"] for finding in findings)
        gain = np.mean([finding["effect"] for finding in findings])
        rows.append([world, *(answers[key] for key in ("yes", "unclear", "no")), f"{gain:+.1%}"])
    print(tabulate(rows, ["World", "yes", "unclear", "no", "Mean gain"], "github"))


if __name__ == "__main__":
    main()
