"""What a catalogue of 500,000 items costs beside one of 50,000, and what retrieval loses.

    python benchmarks/large_catalogue.py DATA_FOLDER [--only speed loss]

Real catalogues are padded with items that nobody picks, each of which has the columns of real
items drawn at random. For speed, the log is 50,000 rows of IFDB.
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
from lists_against_implicit import medians, report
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
    real, rng = pd.read_csv(file, dtype=str), np.random.default_rng(0)
    made_up = pd.DataFrame(
        {name: rng.choice(own.to_numpy(), size - len(real)) for name, own in real.items()}
    )
    made_up[real.columns[0]] = [f"made-up-{n}" for n in range(len(made_up))]
    return pd.concat([real, made_up]).rename(columns={real.columns[0]: "item"})


def speed(data: Path) -> None:
    rows, seconds, models = lists.clicks_in(data / LOGS["ifdb"]).iloc[-50_000:], [], []
    recbole_dancer.fit("DancerRank", log=rows.iloc[:5000])  # which compiles the kernels
    with tempfile.TemporaryDirectory() as folder:
        rows.to_csv(log := Path(folder, "log.csv"), index=False)
        for size in (500_000, 50_000):
            padded(data / CATALOGUES["ifdb"], size).to_csv(
                items := Path(folder, "items.csv"), index=False
            )
            files = "--log", log, "--catalogue", items, "--out", (out := Path(folder, str(size)))
            seconds.append(measure(*DANCER, "-q", "fit", "--model=DancerRank", *files).seconds)
            models.append(recbole_dancer.load(out))
    report("The fit with 500,000 items", seconds[0], "With 50,000", seconds[1])

    def ask(model, users, on_request: bool) -> None:
        model.recommend(next(users), on_request=on_request)

    for name, on_request in (("ahead", False), ("on request", True), ("ahead, updated", False)):
        for model in models * ("updated" in name):
            model.update(
                [{"user": "new", "item": "made-up-7", "timestamp": rows["time"].max() + 1}]
            )
        asks = (partial(ask, own, cycle(rows["user"].unique()), on_request) for own in models)
        large, small = medians(*asks, rounds=300)
        report(f"One list {name} with 500,000 items", large, "With 50,000", small)


def loss(data: Path) -> None:
    """Fit and list with every item, and then with the pool. Each log is cut at three rows."""
    usual = content.MAX_COLD_ITEMS
    for name, file in CATALOGUES.items():
        rows, catalogue = lists.clicks_in(data / LOGS[name]), padded(data / file, 30_000)
        scores = []
        for content.MAX_COLD_ITEMS in (len(catalogue), usual):
            by_cut = []
            for start, end in ((0.7, 0.8), (0.8, 0.9), (0.9, 1)):
                past, later = lists.cut_at(rows, start, end)
                model = recbole_dancer.fit(
                    "DancerRank", log=past, catalogue=catalogue, task="ranking", replay_queries=0
                ).model
                by_cut.append(lists.ndcg(model.recommend, past, later, False))
            scores.append(pd.concat(by_cut))
        whole, gap = scores[0].mean(), scores[1] - scores[0]
        print(
            f"{name}: NDCG@10 {whole:.4f} from all items. Retrieval changes it by "
            f"{gap.mean() / whole:+.1%}, with a standard error of {gap.sem() / whole:.1%}.",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=["speed", "loss"], default=["speed", "loss"])
    given = parser.parse_args()
    logging.disable(logging.WARNING)
    print_machine_load()
    for name in given.only:
        {"speed": speed, "loss": loss}[name](given.data)


if __name__ == "__main__":
    main()
