"""What features do: on Coat's randomly shown items, and for ml-latest-small's new films.

python benchmarks/features.py DATA_FOLDER
"""

import argparse
import logging
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from lists import cut_at, ndcg
from tabulate import tabulate

import recbole_dancer

SEEDS = range(5)
CUTS = (0.6, 0.7, 0.8, 0.9)


def squared_errors(train: pd.DataFrame, test: pd.DataFrame, **settings: Any) -> np.ndarray:
    model = recbole_dancer.fit("BayesTMTF", log=train, **settings).model
    return np.square(model.predict(test).prediction.to_numpy() - test.rating.to_numpy())


def on_coat(folder: Path) -> list[object]:
    train, test = (pd.read_csv(folder / f"{part}.csv") for part in ("train", "test"))
    features = {"catalogue": folder / "items.csv", "user_features": folder / "users.csv"}
    means = [
        np.mean([squared_errors(train, test, debias="dancer", seed=s, **own) for s in SEEDS])
        for own in ({}, features)
    ]
    return ["Coat, BayesTMTF under `dancer`: MSE", len(test), *means]


def on_new_films(folder: Path) -> list[list[object]]:
    """At each cut, the next tenth of the rows is predicted."""
    names = ["user", "item", "rating", "time"]
    rows = pd.read_csv(folder / "ratings.csv", header=0, names=names, dtype={0: str, 1: str})
    rows, results = rows.sort_values("time", kind="stable"), []
    for own in ({}, {"catalogue": folder / "movies.csv"}):
        errors, scores, new_hits, n_new = [], [], 0, 0
        for cut in CUTS:
            past, later = cut_at(rows, cut, round(cut + 0.1, 1))
            new = later[~later["item"].isin(past["item"])]
            errors += [squared_errors(past, new, **own)]
            ranker = recbole_dancer.fit("DancerRank", log=past, **own).model
            scores += [ndcg(ranker.recommend, past, later, repeats=False)]
            new = new[new.user.isin(past.user)]
            new_hits += len(ranker.recommend(new.user.unique()).merge(new, on=["user", "item"]))
            n_new += len(new)
        results.append([np.concatenate(errors), pd.concat(scores), new_hits])
    (errors, scores, hits), (errors_with, scores_with, hits_with) = results
    return [
        ["Films without a row, BayesTMTF: MSE", len(errors), errors.mean(), errors_with.mean()],
        ["Films without a row, DancerRank: hits", n_new, hits, hits_with],
        ["All films, DancerRank: NDCG@10", len(scores), scores.mean(), scores_with.mean()],
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    logging.getLogger("recbole_dancer").setLevel(logging.ERROR)
    rows = [on_coat(folder / "coat"), *on_new_films(folder / "ml-latest-small")]
    print(tabulate(rows, ["", "Rows or lists", "Without", "With"], "github", floatfmt=".3f"))


if __name__ == "__main__":
    main()
