"""What `history` does on online-retail, with a cutoff after 90% of its rows.

python benchmarks/history.py DATA_FOLDER [--cut 0.9]

A customer who is new after the cutoff shows their first five items, and is judged on the rest.
The list without a history leaves those five out too.
"""

import argparse
import logging
from pathlib import Path

import numpy as np
from lists import LOGS, read_clicks, split_by_time
from tabulate import tabulate

import recbole_dancer

N_SHOWN = 5
N_KNOWN_USERS = 300
MODELS = {
    "DancerRank": ("DancerRank", {}),
    "DancerRank, with repeats": ("DancerRank", {"repeatable": True}),
    "ExposureMF": ("ExposureMF", {}),
    "iALS": ("iALS", {}),
    "EASE": ("EASE", {}),
}


def count_hits(model, visits: list[list[str]], history_length: int) -> int:
    """Count the recommended items that new customers went on to buy."""
    hits = 0
    for items in visits:
        top = model.recommend("new", exclude=items[:N_SHOWN], history=items[:history_length])
        hits += top["item"].isin(items).sum()
    return hits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cut", type=float, default=0.9)
    arguments = parser.parse_args()
    logging.getLogger("recbole_dancer").setLevel(logging.ERROR)
    rows = read_clicks(arguments.folder / LOGS["online-retail"])
    past, later = split_by_time(rows, arguments.cut, round(arguments.cut + 0.1, 2))
    visits = later[~later.user.isin(past.user)].groupby("user")["item"].unique()
    visits = [list(items) for items in visits if len(items) > N_SHOWN]
    known_users = past.user.drop_duplicates().sample(N_KNOWN_USERS, random_state=0)
    histories = past[past.user.isin(known_users)]
    table = []
    for label, (name, settings) in MODELS.items():
        model = recbole_dancer.fit(name, log=past, **settings).model
        hits_without = count_hits(model, visits, history_length=0)
        hits_with = count_hits(model, visits, history_length=N_SHOWN)
        overlaps = [
            model.recommend(user)["item"].isin(model.recommend(history=history)["item"]).mean()
            for user, history in histories.groupby("user")[["item", "time"]]
        ]
        table.append([label, hits_without, hits_with, hits_with / hits_without, np.mean(overlaps)])
    print(f"{len(visits)} new customers")
    headers = ["", "Hits without", "With", "Ratio", "Share of a known user's list"]
    print(tabulate(table, headers, "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
