"""The speed of our rankers, beside the library implicit and RecBole, on two threads.

    python benchmarks/lists_against_implicit.py LOGS DATA_FOLDER [--only fit fifty all ...]

DATA_FOLDER holds online-retail. The README of implicit asks for one thread of BLAS, and gets it.
"""

import contextlib
import logging
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import count, islice
from pathlib import Path

import lists
import numpy as np
import pandas as pd
from implicit.cpu.als import AlternatingLeastSquares
from measuring import (
    DANCER,
    ONE_MILLION,
    TEN_MILLION,
    Cost,
    Size,
    measure,
    parser_with_folder,
    print_machine_load,
)
from scipy import sparse
from threadpoolctl import threadpool_limits

import recbole_dancer
from recbole_dancer.data.splits import Part
from recbole_dancer.experiments.experiment import Experiment
from recbole_dancer.io.data_source import DataSource
from recbole_dancer.io.table import MAX_ROWS
from recbole_dancer.rankers.embeddings import EmbeddingSettings
from recbole_dancer.rankers.ials import ImplicitSettings

THREADS = 2
SMALL, LARGE = (replace(size, clicks=True) for size in (ONE_MILLION, TEN_MILLION))
LARGEST = Size(50_000_000, 1_000_000, 100_000, clicks=True)
IMPLICIT_FIT = """
import sys, numpy, pandas, scipy.sparse, threadpoolctl
from implicit.cpu.als import AlternatingLeastSquares
rows = pandas.read_csv(sys.argv[1], sep="\\t", usecols=[0, 1])
user, item = (pandas.factorize(rows[name])[0] for name in rows)
pairs = scipy.sparse.csr_matrix((numpy.ones(len(rows), "f"), (user, item)))
threadpoolctl.threadpool_limits(1, "blas")
AlternatingLeastSquares(num_threads=2).fit(pairs, show_progress=False)
"""


def medians(*works: Callable[[], object], rounds: int = 9) -> list[float]:
    """Seconds of each, taking turns, after one round to warm up."""
    seconds = np.empty((rounds + 1, len(works)))
    for place in np.ndindex(seconds.shape):
        started = time.perf_counter()
        works[place[1]]()
        seconds[place] = time.perf_counter() - started
    return np.median(seconds[1:], 0).tolist()


def report(work: str, ours: float, peer: str, theirs: float) -> None:
    print(f"{work}: {ours:.4g} s. {peer}: {theirs:.4g} s. Ratio {ours / theirs:.2f}", flush=True)


def pairs_of(rows: pd.DataFrame) -> sparse.csr_matrix:
    user, item = (pd.factorize(rows[name])[0] for name in ("user", "item"))
    return sparse.csr_matrix((np.ones(len(rows), np.float32), (user, item))).sign()


def implicit_fit(pairs: sparse.csr_matrix, **settings: float) -> AlternatingLeastSquares:
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(num_threads=THREADS, **settings)
        model.fit(pairs, show_progress=False)
    return model


def file_of(name: str, folder: Path) -> Path:
    return folder / name / f"{name}.inter"


def fit_cost(size: Size, folder: Path, *settings: str) -> Cost:
    """Run the whole command. Its model is kept beside the log."""
    file = file_of(size.dataset(folder), folder)
    options = f"--log={file}", f"--threads={THREADS}", f"--out={file.parent}/fit", "--overwrite"
    cost = measure(*DANCER, "-q", "fit", "--model=DancerRank", *options, *settings)
    print(cost.output.strip(), f"{cost.seconds:.0f} s, {cost.peak_gb:.2f} GB.", flush=True)
    return cost


def whole_fit(folder: Path, retail: pd.DataFrame) -> None:
    recbole_dancer.fit("DancerRank", log=retail.iloc[:20_000])  # which compiles the kernels
    ahead, ours = fit_cost(LARGE, folder, "--replay_queries=0"), fit_cost(LARGE, folder)
    theirs = measure(sys.executable, "-c", IMPLICIT_FIT, file_of(LARGE.dataset(folder), folder))
    report("DancerRank on 10M", ours.seconds, "implicit's ALS", theirs.seconds)
    report("The same for lists ahead alone", ahead.seconds, "implicit's ALS", theirs.seconds)


def fifty_million(folder: Path, _: pd.DataFrame) -> None:
    large, largest = (fit_cost(size, folder).seconds for size in (LARGE, LARGEST))
    report("DancerRank on 50M", largest, "On 10M", large)


def most_rows(folder: Path, _: pd.DataFrame) -> None:
    """Fit on as many rows as may be read: those of the largest log, and twins of them."""
    size = Size(MAX_ROWS, 2 * LARGEST.users, LARGEST.items, clicks=True)
    if not (file := file_of(size.name, folder)).exists():
        file.parent.mkdir()
        with file_of(LARGEST.dataset(folder), folder).open() as rows, file.open("w") as doubled:
            doubled.write(next(rows))
            doubled.writelines(f"{row}twin-{row}" for row in islice(rows, MAX_ROWS // 2))
    fit_cost(size, folder)


def fewer_epochs(_: Path, retail: pd.DataFrame) -> None:
    """What `most_steps` could cost. A real log as long as those that it shortens is not at hand."""
    past, later = lists.cut_at(retail, 0.9, 1)
    trained = partial(lists.trained, "DancerRank", past, False, replay_queries=0)
    for epochs in (20, 10, 8):
        fits = (trained(epochs=epochs, seed=seed) for seed in range(3))
        scores = [lists.ndcg(own, past, later, False).mean() for own in fits]
        print(f"{epochs} epochs: NDCG@10 {np.mean(scores):.4f} ({np.std(scores, ddof=1):.4f})")


def everyone(folder: Path, _: pd.DataFrame) -> None:
    """DancerRank's top 10 for the 200,000 users. implicit has its defaults, and one iteration."""
    file = file_of(LARGE.dataset(folder), folder)
    ours, pairs = recbole_dancer.load(file.parent / "fit"), pairs_of(lists.clicks_in(file))
    batch = partial(implicit_fit(pairs, iterations=1).recommend, np.arange(pairs.shape[0]), pairs)
    seconds = []
    for work, threads in ((ours.recommend, THREADS), (batch, 1), (batch, THREADS)):
        with threadpool_limits(threads, "blas"):
            started = time.perf_counter()
            work()
            seconds.append(time.perf_counter() - started)
    report("DancerRank's top 10 for all users", seconds[0], "implicit", min(seconds[1:]))


def until_it_passes(_: Path, rows: pd.DataFrame) -> None:
    """The epochs are the fewest that pass on both the validation and the test rows."""

    def ndcg(model: str, start: float, **settings: float) -> float:
        past, later = lists.cut_at(rows, start, round(start + 0.1, 1))
        return lists.ndcg(lists.trained(model, past, False, **settings), past, later, False).mean()

    tuned = lists.tuned("iALS", lists.PEERS["iALS"], rows, False)
    bars = {start: ndcg("iALS", start, **tuned) for start in (0.9, 0.8)}
    epochs = next(
        n for n in range(1, 21) if all(ndcg("ExposureMF", s, epochs=n) > bars[s] for s in bars)
    )
    print(
        f"Test NDCG@10: iALS {tuned} {bars[0.9]:.3f}; ExposureMF after {epochs} "
        f"epochs {ndcg('ExposureMF', 0.9, epochs=epochs):.3f}"
    )
    past = lists.cut_at(rows, 0.9, 1)[0]
    experiment = opened(past, "ExposureMF", whole=True)
    seeds = count()  # under one seed, a fit would reuse the last
    bare = partial(
        implicit_fit, pairs_of(past), factors=tuned["embedding_size"], alpha=tuned["alpha"],
        regularization=tuned["reg_weight"], iterations=ImplicitSettings.epochs,
    )  # fmt: skip
    ours, whole, theirs, solver = medians(
        lambda: experiment.fit("ExposureMF", {"epochs": epochs, "seed": next(seeds)}),
        lambda: experiment.fit("ExposureMF", {"seed": next(seeds)}),
        lambda: experiment.fit("iALS", tuned),
        bare,
    )
    report("ExposureMF until it passes", ours, "iALS", theirs)
    report("ExposureMF until it passes", ours, "implicit's solver alone", solver)
    report("ExposureMF, all epochs", whole, "iALS", theirs)


def all_lists(folder: Path, retail: pd.DataFrame) -> None:
    synthetic = lists.clicks_in(file_of(SMALL.dataset(folder), folder))
    for name, rows in (("online-retail", retail), ("1M clicks", synthetic)):
        ours, pairs = recbole_dancer.fit("ExposureMF", log=rows).model, pairs_of(rows)
        theirs = implicit_fit(pairs, factors=EmbeddingSettings.embedding_size)
        batch = partial(theirs.recommend, np.arange(pairs.shape[0]), pairs)
        with threadpool_limits(THREADS):
            (own,) = medians(ours.recommend)
        best = []
        for threads in (1, THREADS):
            with threadpool_limits(threads, "blas"):
                best += medians(batch)
        report(f"Top 10 for all users, {name}", own, "implicit", min(best))


def evaluating(_: Path, rows: pd.DataFrame) -> None:
    """The same split and metrics. RecBole's side is its own loader, trainer and evaluator."""
    import torch
    from recbole.config import Config
    from recbole.data import create_dataset, data_preparation
    from recbole.model.general_recommender import BPR
    from recbole.trainer import Trainer

    torch.set_num_threads(THREADS)
    rows = rows.drop_duplicates(["user", "item"])
    split = {"eval_args": {"split": {"RS": [0.8, 0.1, 0.1]}, "order": "TO"}}
    experiment = opened(rows, "ExposureMF", split)
    with tempfile.TemporaryDirectory() as folder:
        file = file_of("retail", Path(folder))
        file.parent.mkdir()
        header = ["user_id:token", "item_id:token", "timestamp:float"]
        rows.to_csv(file, sep="\t", index=False, header=header)
        given = {"data_path": folder, "checkpoint_dir": folder, "load_col": None, **split}
        for batch, label in ((4096, "RecBole's BPR"), (1 << 22, "The same in large batches")):
            config = Config("BPR", "retail", config_dict={**given, "eval_batch_size": batch})
            train, _, test = data_preparation(config, create_dataset(config))
            with contextlib.chdir(folder):
                trainer = Trainer(config, BPR(config, train._dataset))
            for model in ("ExposureMF", "DancerRank"):
                own, theirs = medians(
                    partial(experiment.fit(model).evaluate, Part.TEST),
                    partial(trainer.evaluate, test, load_best_model=False),
                    rounds=3,
                )
                report(f"Evaluating {model}", own, label, theirs)


def opened(
    rows: pd.DataFrame, model: str, given: dict | None = None, whole: bool = False
) -> Experiment:
    return Experiment.open(
        DataSource(log=rows), model, {"threads": THREADS, **(given or {})}, (), whole
    )


def main() -> None:
    works = {
        "fit": whole_fit, "everyone": everyone, "fifty": fifty_million, "pass": until_it_passes,
        "all": all_lists, "evaluate": evaluating, "limit": most_rows, "epochs": fewer_epochs,
    }  # fmt: skip
    parser = parser_with_folder(__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds online-retail")
    parser.add_argument("--only", nargs="+", choices=works, default=list(works))
    arguments = parser.parse_args()
    del sys.argv[1:]  # RecBole would read them
    logging.disable(logging.WARNING)
    retail = lists.clicks_in(arguments.data / lists.LOGS["online-retail"])
    print_machine_load()
    for name in arguments.only:
        works[name](arguments.folder, retail)


if __name__ == "__main__":
    main()
