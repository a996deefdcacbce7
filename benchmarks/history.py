"""What `history` does on online-retail, which is cut at its 90% row.

python benchmarks/history.py DATA_FOLDER [--cut 0.9]

A customer who is new after the cut shows their first five items, and is judged on the rest. The
list without a history leaves those five out too.
"""

import argparse
import logging
from pathlib import Path

import numpy as np
from lists import LOGS, clicks_in, cut_at
from tabulate import tabulate

import recbole_dancer

SHOWN, KNOWN_USERS = 5, 300


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cut", type=float, default=0.9)
    arguments = parser.parse_args()
    logging.getLogger("recbole_dancer").setLevel(logging.ERROR)
    rows = clicks_in(arguments.folder / LOGS["online-retail"])
    past, later = cut_at(rows, arguments.cut, round(arguments.cut + 0.1, 2))
    visits = later[~later.user.isin(past.user)].groupby("user")["item"].unique()
    visits = [list(items) for items in visits if len(items) > SHOWN]
    histories = past[
        past.user.isin(past.user.drop_duplicates().sample(KNOWN_USERS, random_state=0))
    ]
    table = []
    for name, settings in (
        *(("DancerRank", {}), ("DancerRank", {"repeatable": True})),
        *(("ExposureMF", {}), ("iALS", {}), ("EASE", {})),
    ):
        recommend = recbole_dancer.fit(name, log=past, **settings).model.recommend
        without, using = (
            sum(
                recommend("new", exclude=items[:SHOWN], history=items[:n])["item"].isin(items).sum()
                for items in visits
            )
            for n in (0, SHOWN)
        )
        shared = [
            recommend(user)["item"].isin(recommend(history=own)["item"]).mean()
            for user, own in histories.groupby("user")[["item", "time"]]
        ]
        label = name + ", with repeats" * bool(settings)
        table.append([label, without, using, using / without, np.mean(shared)])
    print(f"{len(visits)} new customers")
    headers = ["", "Hits without", "With", "Ratio", "Share of a known user's list"]
    print(tabulate(table, headers, "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
