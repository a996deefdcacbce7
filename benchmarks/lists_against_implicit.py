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


def median_seconds(*calls: Callable[[], object], rounds: int = 9) -> list[float]:
    """Return the median seconds of each call. They take turns, after one round to warm up."""
    seconds = np.empty((rounds + 1, len(calls)))
    for round_seconds in seconds:
        for index, call in enumerate(calls):
            started = time.perf_counter()
            call()
            round_seconds[index] = time.perf_counter() - started
    return np.median(seconds[1:], axis=0).tolist()


def report(work: str, ours: float, baseline: str, theirs: float) -> None:
    print(
        f"{work}: {ours:.4g} s. {baseline}: {theirs:.4g} s. Ratio {ours / theirs:.2f}", flush=True
    )


def interaction_matrix(rows: pd.DataFrame) -> sparse.csr_matrix:
    user, item = (pd.factorize(rows[name])[0] for name in ("user", "item"))
    return sparse.csr_matrix((np.ones(len(rows), np.float32), (user, item))).sign()


def implicit_fit(pairs: sparse.csr_matrix, **settings: float) -> AlternatingLeastSquares:
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(num_threads=THREADS, **settings)
        model.fit(pairs, show_progress=False)
    return model


def inter_file(name: str, folder: Path) -> Path:
    return folder / name / f"{name}.inter"


def fit_cost(size: Size, folder: Path, *settings: str) -> Cost:
    """Run the whole command. Its model is kept beside the log."""
    file = inter_file(size.dataset(folder), folder)
    options = f"--log={file}", f"--threads={THREADS}", f"--out={file.parent}/fit", "--overwrite"
    cost = measure(*DANCER, "-q", "fit", "--model=DancerRank", *options, *settings)
    print(cost.output.strip(), f"{cost.seconds:.0f} s, {cost.peak_gb:.2f} GB.", flush=True)
    return cost


def time_whole_fit(folder: Path, retail: pd.DataFrame) -> None:
    recbole_dancer.fit("DancerRank", log=retail.iloc[:20_000])  # which compiles the kernels
    batch_only = fit_cost(LARGE, folder, "--replay_queries=0")
    ours = fit_cost(LARGE, folder)
    theirs = measure(sys.executable, "-c", IMPLICIT_FIT, inter_file(LARGE.dataset(folder), folder))
    report("DancerRank on 10M", ours.seconds, "implicit's ALS", theirs.seconds)
    report("The same for batch lists alone", batch_only.seconds, "implicit's ALS", theirs.seconds)


def time_fifty_million_rows(folder: Path, _: pd.DataFrame) -> None:
    large, largest = (fit_cost(size, folder).seconds for size in (LARGE, LARGEST))
    report("DancerRank on 50M", largest, "On 10M", large)


def time_largest_allowed_log(folder: Path, _: pd.DataFrame) -> None:
    """Fit on as many rows as may be read: those of the largest log, and twins of them."""
    size = Size(MAX_ROWS, 2 * LARGEST.users, LARGEST.items, clicks=True)
    file = inter_file(size.name, folder)
    if not file.exists():
        file.parent.mkdir()
        with inter_file(LARGEST.dataset(folder), folder).open() as rows, file.open("w") as doubled:
            doubled.write(next(rows))
            doubled.writelines(f"{row}twin-{row}" for row in islice(rows, MAX_ROWS // 2))
    fit_cost(size, folder)


def score_fewer_epochs(_: Path, retail: pd.DataFrame) -> None:
    """Print what `most_steps` could cost, on a log that is shorter than those it applies to."""
    past, later = lists.split_by_time(retail, 0.9, 1)
    train = partial(lists.train, "DancerRank", past, repeats=False, replay_queries=0)
    for epochs in (20, 10, 8):
        fits = (train(epochs=epochs, seed=seed) for seed in range(3))
        scores = [lists.ndcg(recommend, past, later, repeats=False).mean() for recommend in fits]
        print(f"{epochs} epochs: NDCG@10 {np.mean(scores):.4f} ({np.std(scores, ddof=1):.4f})")


def time_lists_for_everyone(folder: Path, _: pd.DataFrame) -> None:
    """Time DancerRank's top 10 for 200,000 users. implicit has its defaults, and one iteration."""
    file = inter_file(LARGE.dataset(folder), folder)
    ours = recbole_dancer.load(file.parent / "fit")
    pairs = interaction_matrix(lists.read_clicks(file))
    batch = partial(implicit_fit(pairs, iterations=1).recommend, np.arange(pairs.shape[0]), pairs)
    seconds = []
    for work, threads in ((ours.recommend, THREADS), (batch, 1), (batch, THREADS)):
        with threadpool_limits(threads, "blas"):
            started = time.perf_counter()
            work()
            seconds.append(time.perf_counter() - started)
    report("DancerRank's top 10 for all users", seconds[0], "implicit", min(seconds[1:]))


def time_until_ials_is_beaten(_: Path, rows: pd.DataFrame) -> None:
    """Time ExposureMF for the fewest epochs that beat iALS on the validation and the test rows."""

    def ndcg(model: str, start: float, **settings: float) -> float:
        past, later = lists.split_by_time(rows, start, round(start + 0.1, 1))
        return lists.ndcg(
            lists.train(model, past, repeats=False, **settings), past, later, repeats=False
        ).mean()

    tuned = lists.tune("iALS", lists.BASELINES["iALS"], rows, repeats=False)
    ials_ndcg = {start: ndcg("iALS", start, **tuned) for start in (0.9, 0.8)}
    epochs = next(
        n
        for n in range(1, 21)
        if all(ndcg("ExposureMF", s, epochs=n) > ials_ndcg[s] for s in ials_ndcg)
    )
    print(
        f"Test NDCG@10: iALS {tuned} {ials_ndcg[0.9]:.3f}; ExposureMF after {epochs} "
        f"epochs {ndcg('ExposureMF', 0.9, epochs=epochs):.3f}"
    )
    past = lists.split_by_time(rows, 0.9, 1)[0]
    experiment = open_experiment(past, "ExposureMF", whole=True)
    seeds = count()  # under one seed, a fit would reuse the last
    implicit_solver = partial(
        implicit_fit,
        interaction_matrix(past),
        factors=tuned["embedding_size"],
        alpha=tuned["alpha"],
        regularization=tuned["reg_weight"],
        iterations=ImplicitSettings.epochs,
    )
    ours, whole, theirs, solver = median_seconds(
        lambda: experiment.fit("ExposureMF", {"epochs": epochs, "seed": next(seeds)}),
        lambda: experiment.fit("ExposureMF", {"seed": next(seeds)}),
        lambda: experiment.fit("iALS", tuned),
        implicit_solver,
    )
    report("ExposureMF until it passes", ours, "iALS", theirs)
    report("ExposureMF until it passes", ours, "implicit's solver alone", solver)
    report("ExposureMF, all epochs", whole, "iALS", theirs)


def time_all_lists(folder: Path, retail: pd.DataFrame) -> None:
    synthetic = lists.read_clicks(inter_file(SMALL.dataset(folder), folder))
    for name, rows in (("online-retail", retail), ("1M clicks", synthetic)):
        ours = recbole_dancer.fit("ExposureMF", log=rows).model
        pairs = interaction_matrix(rows)
        theirs = implicit_fit(pairs, factors=EmbeddingSettings.embedding_size)
        batch = partial(theirs.recommend, np.arange(pairs.shape[0]), pairs)
        with threadpool_limits(THREADS):
            (our_seconds,) = median_seconds(ours.recommend)
        their_seconds = []
        for threads in (1, THREADS):
            with threadpool_limits(threads, "blas"):
                their_seconds += median_seconds(batch)
        report(f"Top 10 for all users, {name}", our_seconds, "implicit", min(their_seconds))


def time_evaluation(_: Path, rows: pd.DataFrame) -> None:
    """Time evaluation beside RecBole's loader, trainer and evaluator, on the same split."""
    import torch
    from recbole.config import Config
    from recbole.data import create_dataset, data_preparation
    from recbole.model.general_recommender import BPR
    from recbole.trainer import Trainer

    recbole_dancer.register()  # RecBole needs the repairs to run on current NumPy.
    torch.set_num_threads(THREADS)
    rows = rows.drop_duplicates(["user", "item"])
    split = {"eval_args": {"split": {"RS": [0.8, 0.1, 0.1]}, "order": "TO"}}
    experiment = open_experiment(rows, "ExposureMF", split)
    with tempfile.TemporaryDirectory() as folder:
        file = inter_file("retail", Path(folder))
        file.parent.mkdir()
        header = ["user_id:token", "item_id:token", "timestamp:float"]
        rows.to_csv(file, sep="\t", index=False, header=header)
        settings = {"data_path": folder, "checkpoint_dir": folder, "load_col": None, **split}
        for batch, label in ((4096, "RecBole's BPR"), (1 << 22, "The same in large batches")):
            config = Config("BPR", "retail", config_dict={**settings, "eval_batch_size": batch})
            train, _, test = data_preparation(config, create_dataset(config))
            with contextlib.chdir(folder):
                trainer = Trainer(config, BPR(config, train._dataset))
            for model in ("ExposureMF", "DancerRank"):
                ours, theirs = median_seconds(
                    partial(experiment.fit(model).evaluate, Part.TEST),
                    partial(trainer.evaluate, test, load_best_model=False),
                    rounds=3,
                )
                report(f"Evaluating {model}", ours, label, theirs)


def open_experiment(
    rows: pd.DataFrame, model: str, settings: dict | None = None, whole: bool = False
) -> Experiment:
    settings = {"threads": THREADS, **(settings or {})}
    return Experiment.open(DataSource(log=rows), model, settings, whole=whole)


def main() -> None:
    studies = {
        "fit": time_whole_fit,
        "everyone": time_lists_for_everyone,
        "fifty": time_fifty_million_rows,
        "pass": time_until_ials_is_beaten,
        "all": time_all_lists,
        "evaluate": time_evaluation,
        "limit": time_largest_allowed_log,
        "epochs": score_fewer_epochs,
    }
    parser = parser_with_folder(__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds online-retail")
    parser.add_argument("--only", nargs="+", choices=studies, default=list(studies))
    arguments = parser.parse_args()
    del sys.argv[1:]  # RecBole would read them
    logging.disable(logging.WARNING)
    retail = lists.read_clicks(arguments.data / lists.LOGS["online-retail"])
    print_machine_load()
    for name in arguments.only:
        studies[name](arguments.folder, retail)


if __name__ == "__main__":
    main()
