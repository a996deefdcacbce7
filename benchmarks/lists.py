"""NDCG@10 on the future of four logs: what `recommend` gives, beside tuned baselines.

    python benchmarks/lists.py DATA_FOLDER [--logs online-retail ...] [--slow ml-100k]

The last 10% of each log is tested. Baselines are tuned on the rows from 80% to 90%, and our models
get their defaults. A user with a row before the cutoff is judged on their distinct new items after
it, including items that did not yet exist. The scoring here is independent of the package's.
`--slow` names logs that also get RecBole's BPR, LightGCN and SASRec, which take many minutes.
"""

import argparse
import functools
import logging
import time
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import recbole
from tabulate import tabulate

import recbole_dancer
from recbole_dancer.io.readers.log import read_log

K = 10
DAY = 86_400
LOGS = {
    "online-retail": "online-retail/purchases.csv.gz",
    "movietweetings": "movietweetings/ratings.dat",
    "ml-100k": Path(recbole.__file__).parent / "dataset_example/ml-100k/ml-100k.inter",
    "ml-latest-small": "ml-latest-small/ratings.csv",
    "online-retail, repeats": "online-retail/purchases.csv.gz",
}
BASELINES: dict[str, dict[str, list[Any]]] = {
    "Pop": {"rm_dup_inter": [None, "last"]},
    "Count of the last days": {"days": [1, 2, 4, 7, 14, 30, 90, 365]},
    "RecentPop": {"half_life": ["1d", "2d", "4d", "7d", "14d", "30d", "90d", "365d"]},
    "ItemKNN": {"k": [30, 100, 300], "shrink": [0.0, 20.0], "rm_dup_inter": [None, "last"]},
    "iALS": {"embedding_size": [8, 32, 96], "reg_weight": [3.0, 30.0, 100.0], "alpha": [2.0, 10.0]},
    "EASE": {"reg_weight": [30.0, 250.0, 1000.0, 4000.0], "rm_dup_inter": [None, "last"]},
}
# With TRAINING these are too many to try in all combinations, so each key is searched in turn.
DEBIASED: dict[str, dict[str, list[Any]]] = {
    "PDA": {
        "popularity_power": [0.25, 0.1, 0.5, 1.0, 2.0, 4.0],
        "stages": [30, 3, 10, 100, 300],
        "popularity_drift": [0.0, 0.5, 1.0, 2.0],
    },
    "TIDE": {
        "half_life": ["7d", "1h", "6h", "2d", "30d", "365d"],
        "initial_quality": [0.1, 0.001, 0.01, 0.5],
    },
}
TRAINING = {"reg_weight": [0.7, 0.02, 0.07, 0.2, 2.0, 6.0, 20.0], "epochs": [10, 1, 3, 30, 60]}
SLOW: dict[str, dict[str, list[Any]]] = {
    "BPR": {"learning_rate": [0.003], "epochs": [10, 30, 90], "weight_decay": [0.0, 1e-5]},
    "LightGCN": {"learning_rate": [0.01], "epochs": [10, 40], "reg_weight": [1e-4, 1e-2]},
    "SASRec": {
        "epochs": [4, 12],
        "MAX_ITEM_LIST_LENGTH": [20],
        "train_batch_size": [512],
        "hidden_size": [32],
        "inner_size": [64],
        "learning_rate": [0.003],
        "hidden_dropout_prob": [0.2],
        "attn_dropout_prob": [0.2],
    },
}
Recommend = Callable[[list[str]], pd.DataFrame]
OURS = ["ExposureMF", "DancerRank", "compare"]


def read_clicks(path: Path) -> pd.DataFrame:
    """Read a log as a frame of user, item and time, in order of time."""
    log = read_log(path)
    columns = {"user": log.user_ids[log.user], "item": log.item_ids[log.item], "time": log.time}
    return pd.DataFrame(columns).sort_values("time", kind="stable")


def split_by_time(
    rows: pd.DataFrame, start: float, end: float
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the rows before `start`, and those from `start` to `end`. Both are shares of rows."""

    def time_at(share: float) -> float:
        return rows.time.iloc[int(share * len(rows))] if share < 1 else np.inf

    cutoff = time_at(start)
    return rows[rows.time < cutoff], rows[(cutoff <= rows.time) & (rows.time < time_at(end))]


def ndcg(recommend: Recommend, past: pd.DataFrame, later: pd.DataFrame, repeats: bool) -> pd.Series:
    """Return the NDCG@10 of each known user. Seen items are relevant only with `repeats`."""
    seen = past.groupby("user")["item"].agg(set)
    relevant = later[later.user.isin(seen.index)].groupby("user")["item"].agg(set)
    if not repeats:
        relevant = relevant - seen[relevant.index]
        relevant = relevant[relevant.map(len) > 0]
    top = recommend(list(relevant.index))
    is_hit = [item in relevant[user] for user, item in zip(top["user"], top["item"], strict=True)]
    dcg = (is_hit / np.log2(top["rank"] + 1)).groupby(top["user"]).sum()
    ideal_dcg = np.cumsum(1 / np.log2(np.arange(K) + 2))[relevant.map(len).clip(upper=K) - 1]
    return dcg.reindex(relevant.index, fill_value=0) / ideal_dcg


def recent_best_sellers(past: pd.DataFrame, repeats: bool, days: float) -> Recommend:
    """Recommend the most frequent items of the last days, as anyone could in pandas."""
    ranking = past[past.time > past.time.max() - days * DAY]["item"].value_counts().index[:2000]
    seen = past.groupby("user")["item"].agg(set)

    def list_for(user: str) -> Iterator[tuple[str, int, str]]:
        items = (item for item in ranking if repeats or item not in seen[user])
        return ((user, rank, item) for rank, item in zip(range(1, K + 1), items, strict=False))

    return lambda users: pd.DataFrame(
        [row for user in users for row in list_for(user)], columns=["user", "rank", "item"]
    )


def train(model: str, past: pd.DataFrame, repeats: bool, **settings: Any) -> Recommend:
    """Fit a model on the past, and return its function that recommends."""
    if "days" in settings:
        return recent_best_sellers(past, repeats, **settings)
    if model == "compare":
        return recbole_dancer.compare(log=past, repeatable=repeats).model.recommend
    return recbole_dancer.fit(model, log=past, repeatable=repeats, **settings).model.recommend


def search_each_key(grid: dict[str, list[Any]], score: Callable[[tuple], float], passes: int):
    """Return the best tuple of values, changing one key at a time from the first of each."""
    best = tuple(values[0] for values in grid.values())
    for _ in range(passes):
        for index, values in enumerate(grid.values()):
            best = max([(*best[:index], value, *best[index + 1 :]) for value in values], key=score)
    return best


def tune(model: str, grid: dict[str, list[Any]], rows: pd.DataFrame, repeats: bool) -> dict:
    """Return the settings in the grid that score best on the rows from 80% to 90%."""
    past, later = split_by_time(rows, 0.8, 0.9)

    @functools.cache
    def score(values: tuple) -> float:
        settings = dict(zip(grid, values, strict=True))
        return ndcg(train(model, past, repeats, **settings), past, later, repeats).mean()

    candidates = list(product(*grid.values()))
    if model in DEBIASED:
        best = search_each_key(grid, score, passes=2)
    elif len(candidates) > 1:
        best = max(candidates, key=score)
    else:
        best = candidates[0]
    return dict(zip(grid, best, strict=True))


def model_grids(repeats: bool, with_slow: bool) -> dict[str, dict[str, list[Any]]]:
    """Return each model that runs on a log, with the grid that it is tuned on."""
    grids = dict(BASELINES)
    if repeats:
        grids["BuyAgain"] = {}
    if with_slow:
        grids |= SLOW
    if not repeats:
        grids |= {model: grid | TRAINING for model, grid in DEBIASED.items()}
    return grids | {model: {} for model in OURS}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--logs", nargs="+", default=list(LOGS), choices=LOGS)
    parser.add_argument("--slow", nargs="*", default=["ml-100k"], choices=LOGS)
    parser.add_argument("--models", nargs="+", help="Only these rows.")
    arguments = parser.parse_args()
    logging.getLogger("recbole_dancer").setLevel(logging.ERROR)
    table: dict[str, dict[str, float]] = {}
    for name in arguments.logs:
        rows = read_clicks(arguments.folder / LOGS[name])
        repeats = name.endswith("repeats")
        past, later = split_by_time(rows, 0.9, 1)
        table[name] = {}
        for model, grid in model_grids(repeats, with_slow=name in arguments.slow).items():
            if arguments.models and model not in arguments.models:
                continue
            started = time.perf_counter()
            settings = tune(model, grid, rows, repeats)
            scores = ndcg(train(model, past, repeats, **settings), past, later, repeats)
            table[name][model] = scores.mean()
            print(
                f"{name}: {model} {settings}: {scores.mean():.4f} ± {scores.sem():.4f} on "
                f"{len(scores)} users, in {time.perf_counter() - started:.0f} s",
                flush=True,
            )
    frame = pd.DataFrame(table)
    ours = [model for model in OURS if model in frame.index]
    frame = frame.loc[[*frame.index.drop(ours), *ours]]
    print(tabulate(frame.replace(np.nan, None), "keys", "github", floatfmt=".3f"))
    without_repeats = frame.drop(columns="online-retail, repeats", errors="ignore")
    for model, ratios in (without_repeats.loc[ours] / without_repeats.drop(ours).max()).iterrows():
        print(
            f"{model} over the best baseline, without repeats: geometric mean "
            f"{np.exp(np.log(ratios).mean()):.2f}, least {ratios.min():.2f}"
        )


if __name__ == "__main__":
    main()
