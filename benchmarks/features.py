"""What features do: on Coat's randomly shown items, and for ml-latest-small's new films.

python benchmarks/features.py DATA_FOLDER
"""

import argparse
import logging
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from lists import ndcg, split_by_time
from tabulate import tabulate

import recbole_dancer

SEEDS = range(5)
CUTOFFS = (0.6, 0.7, 0.8, 0.9)


def squared_errors(train: pd.DataFrame, test: pd.DataFrame, **settings: Any) -> np.ndarray:
    model = recbole_dancer.fit("BayesTMTF", log=train, **settings).model
    return np.square(model.predict(test).prediction.to_numpy() - test.rating.to_numpy())


def coat_row(folder: Path) -> list[object]:
    train, test = (pd.read_csv(folder / f"{part}.csv") for part in ("train", "test"))
    features = {"catalogue": folder / "items.csv", "user_features": folder / "users.csv"}

    def mse(**side_information: Path) -> float:
        errors = [
            squared_errors(train, test, debias="dancer", seed=seed, **side_information)
            for seed in SEEDS
        ]
        return np.mean(errors)

    return ["Coat, BayesTMTF under `dancer`: MSE", len(test), mse(), mse(**features)]


def new_film_rows(folder: Path) -> list[list[object]]:
    """Return the table's rows for new films. Each cutoff tests the next tenth of the log."""
    names = ["user", "item", "rating", "time"]
    rows = pd.read_csv(folder / "ratings.csv", header=0, names=names, dtype={0: str, 1: str})
    rows = rows.sort_values("time", kind="stable")
    results = []
    for features in ({}, {"catalogue": folder / "movies.csv"}):
        errors = []
        scores = []
        new_hits = 0
        n_new = 0
        for cutoff in CUTOFFS:
            past, later = split_by_time(rows, cutoff, round(cutoff + 0.1, 1))
            new = later[~later["item"].isin(past["item"])]
            errors += [squared_errors(past, new, **features)]
            ranker = recbole_dancer.fit("DancerRank", log=past, **features).model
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
    rows = [coat_row(folder / "coat"), *new_film_rows(folder / "ml-latest-small")]
    print(tabulate(rows, ["", "Rows or lists", "Without", "With"], "github", floatfmt=".3f"))


if __name__ == "__main__":
    main()
