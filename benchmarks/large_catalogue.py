"""What a catalogue of 500,000 items costs beside one of 50,000, and what retrieval loses.

    python benchmarks/large_catalogue.py DATA_FOLDER [--only speed loss]

Real catalogues are padded with items that have no interactions, whose columns are drawn at random
from those of real items. For speed, the log is 50,000 rows of IFDB.
"""

import argparse
import logging
import tempfile
from functools import partial
from itertools import cycle
from pathlib import Path

import lists
import numpy as np
import pandas as pd
from lists_against_implicit import median_seconds, report
from measuring import DANCER, measure, print_machine_load

import recbole_dancer
from recbole_dancer.rankers.dancer_rank import content

LOGS = lists.LOGS | {"ifdb": "ifdb/played.csv.gz"}
CATALOGUES = {
    "ifdb": "ifdb/games.csv",
    "online-retail": "online-retail/products.csv",
    "ml-latest-small": "ml-latest-small/movies.csv",
}


def padded(file: Path, size: int) -> pd.DataFrame:
    """Return the catalogue in this file, with made-up items added to reach `size`."""
    real = pd.read_csv(file, dtype=str)
    rng = np.random.default_rng(0)
    made_up = pd.DataFrame(
        {name: rng.choice(column.to_numpy(), size - len(real)) for name, column in real.items()}
    )
    made_up[real.columns[0]] = [f"made-up-{n}" for n in range(len(made_up))]
    return pd.concat([real, made_up]).rename(columns={real.columns[0]: "item"})


def speed(data: Path) -> None:
    """Time the fit and single lists, with a large catalogue and with a small one."""
    rows = lists.read_clicks(data / LOGS["ifdb"]).iloc[-50_000:]
    recbole_dancer.fit("DancerRank", log=rows.iloc[:5000])  # which compiles the kernels
    seconds = []
    models = []
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log.csv")
        catalogue = Path(folder, "items.csv")
        rows.to_csv(log, index=False)
        for size in (500_000, 50_000):
            padded(data / CATALOGUES["ifdb"], size).to_csv(catalogue, index=False)
            out = Path(folder, str(size))
            files = "--log", log, "--catalogue", catalogue, "--out", out
            seconds.append(measure(*DANCER, "-q", "fit", "--model=DancerRank", *files).seconds)
            models.append(recbole_dancer.load(out))
    report("The fit with 500,000 items", seconds[0], "With 50,000", seconds[1])

    def recommend_next(model, users, on_request: bool) -> None:
        model.recommend(next(users), on_request=on_request)

    def time_lists(label: str, on_request: bool) -> None:
        users = rows["user"].unique()
        calls = [partial(recommend_next, model, cycle(users), on_request) for model in models]
        large, small = median_seconds(*calls, rounds=300)
        report(f"{label} with 500,000 items", large, "With 50,000", small)

    time_lists("One batch list", on_request=False)
    time_lists("One real-time list", on_request=True)
    for model in models:
        model.update([{"user": "new", "item": "made-up-7", "timestamp": rows["time"].max() + 1}])
    time_lists("One batch list after an update", on_request=False)


def loss(data: Path) -> None:
    """Compare NDCG@10 when every item is scored and when only the pool is, at three cutoffs."""
    default_limit = content.MAX_COLD_ITEMS
    for name, file in CATALOGUES.items():
        rows = lists.read_clicks(data / LOGS[name])
        catalogue = padded(data / file, 30_000)
        scores = []
        for limit in (len(catalogue), default_limit):
            content.MAX_COLD_ITEMS = limit
            by_cutoff = []
            for start, end in ((0.7, 0.8), (0.8, 0.9), (0.9, 1)):
                past, later = lists.split_by_time(rows, start, end)
                model = recbole_dancer.fit(
                    "DancerRank", log=past, catalogue=catalogue, task="ranking", replay_queries=0
                ).model
                by_cutoff.append(lists.ndcg(model.recommend, past, later, repeats=False))
            scores.append(pd.concat(by_cutoff))
        whole = scores[0].mean()
        gap = scores[1] - scores[0]
        print(
            f"{name}: NDCG@10 {whole:.4f} from all items. Retrieval changes it by "
            f"{gap.mean() / whole:+.1%}, with a standard error of {gap.sem() / whole:.1%}.",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=["speed", "loss"], default=["speed", "loss"])
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    print_machine_load()
    for name in arguments.only:
        {"speed": speed, "loss": loss}[name](arguments.data)


if __name__ == "__main__":
    main()
