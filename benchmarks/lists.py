"""NDCG@10 on the future of four logs: what `recommend` gives, beside tuned peers.

    python benchmarks/lists.py DATA_FOLDER [--logs online-retail ...] [--slow ml-100k]

Each log is cut at its 90% row. Peers are tuned on the rows from 80% to 90%, and ours get their
defaults. A user with a row before the cut is judged on their distinct new items after it, unborn
ones included. The scoring is this file's own. `--slow` names logs that also get RecBole's BPR,
LightGCN and SASRec, which take many minutes.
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

K, DAY = 10, 86_400
LOGS = {
    "online-retail": "online-retail/purchases.csv.gz",
    "movietweetings": "movietweetings/ratings.dat",
    "ml-100k": Path(recbole.__file__).parent / "dataset_example/ml-100k/ml-100k.inter",
    "ml-latest-small": "ml-latest-small/ratings.csv",
    "online-retail, repeats": "online-retail/purchases.csv.gz",
}
PEERS: dict[str, dict[str, list[Any]]] = {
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


def clicks_in(path: Path) -> pd.DataFrame:
    log = read_log(path)
    columns = {"user": log.user_ids[log.user], "item": log.item_ids[log.item], "time": log.time}
    return pd.DataFrame(columns).sort_values("time", kind="stable")


def cut_at(rows: pd.DataFrame, start: float, end: float) -> tuple[pd.DataFrame, pd.DataFrame]:
    first, last = (rows.time.iloc[int(s * len(rows))] if s < 1 else np.inf for s in (start, end))
    return rows[rows.time < first], rows[(first <= rows.time) & (rows.time < last)]


def ndcg(recommend: Recommend, past: pd.DataFrame, later: pd.DataFrame, repeats: bool) -> pd.Series:
    """Per user."""
    had = past.groupby("user")["item"].agg(set)
    wanted = later[later.user.isin(had.index)].groupby("user")["item"].agg(set)
    wanted = wanted if repeats else (wanted - had[wanted.index]).loc[lambda own: own.map(len) > 0]
    top = recommend(list(wanted.index))
    hit = [item in wanted[user] for user, item in zip(top["user"], top["item"], strict=True)]
    gained = (hit / np.log2(top["rank"] + 1)).groupby(top["user"]).sum()
    ideal = np.cumsum(1 / np.log2(np.arange(K) + 2))[wanted.map(len).clip(upper=K) - 1]
    return gained.reindex(wanted.index, fill_value=0) / ideal


def last_days(past: pd.DataFrame, repeats: bool, days: float) -> Recommend:
    """What anyone could write in pandas."""
    order = past[past.time > past.time.max() - days * DAY]["item"].value_counts().index[:2000]
    had = past.groupby("user")["item"].agg(set)

    def listed(user: str) -> Iterator[tuple[str, int, str]]:
        items = (item for item in order if repeats or item not in had[user])
        return ((user, rank, item) for rank, item in zip(range(1, K + 1), items, strict=False))

    return lambda users: pd.DataFrame(
        [line for user in users for line in listed(user)], columns=["user", "rank", "item"]
    )


def trained(model: str, past: pd.DataFrame, repeats: bool, **settings: Any) -> Recommend:
    if "days" in settings:
        return last_days(past, repeats, **settings)
    if model == "compare":
        return recbole_dancer.compare(log=past, repeatable=repeats).model.recommend
    return recbole_dancer.fit(model, log=past, repeatable=repeats, **settings).model.recommend


def tuned(model: str, grid: dict[str, list[Any]], rows: pd.DataFrame, repeats: bool) -> dict:
    past, later = cut_at(rows, 0.8, 0.9)

    @functools.cache
    def score(*values: Any) -> float:
        own = dict(zip(grid, values, strict=True))
        return ndcg(trained(model, past, repeats, **own), past, later, repeats).mean()

    candidates = list(product(*grid.values()))
    best = candidates[0]
    if model in DEBIASED:
        for n, values in 2 * list(enumerate(grid.values())):
            moves = [(*best[:n], value, *best[n + 1 :]) for value in values]
            best = max(moves, key=lambda own: score(*own))
    elif len(candidates) > 1:
        best = max(candidates, key=lambda own: score(*own))
    return dict(zip(grid, best, strict=True))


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
    ours = ["ExposureMF", "DancerRank", "compare"]
    for name in arguments.logs:
        rows, repeats = clicks_in(arguments.folder / LOGS[name]), name.endswith("repeats")
        past, later = cut_at(rows, 0.9, 1)
        peers = (
            PEERS | ({"BuyAgain": {}} if repeats else {}) | (SLOW if name in arguments.slow else {})
        )
        peers |= {model: grid | TRAINING for model, grid in DEBIASED.items() if not repeats}
        table[name] = own = {}
        for model, grid in (peers | {model: {} for model in ours}).items():
            if arguments.models and model not in arguments.models:
                continue
            started, settings = time.perf_counter(), tuned(model, grid, rows, repeats)
            scores = ndcg(trained(model, past, repeats, **settings), past, later, repeats)
            own[model] = scores.mean()
            print(
                f"{name}: {model} {settings}: {scores.mean():.4f} ± {scores.sem():.4f} on "
                f"{len(scores)} users, in {time.perf_counter() - started:.0f} s",
                flush=True,
            )
    frame = pd.DataFrame(table)
    ours = [model for model in ours if model in frame.index]
    frame = frame.loc[[*frame.index.drop(ours), *ours]]
    print(tabulate(frame.replace(np.nan, None), "keys", "github", floatfmt=".3f"))
    plain = frame.drop(columns="online-retail, repeats", errors="ignore")
    for model, ratios in (plain.loc[ours] / plain.drop(ours).max()).iterrows():
        print(
            f"{model} over the best peer, without repeats: geometric mean "
            f"{np.exp(np.log(ratios).mean()):.2f}, least {ratios.min():.2f}"
        )


if __name__ == "__main__":
    main()
