"""TMF by ALS beside Surprise's SVD on the DANCER authors' split of ml-latest-small, on one thread.

    python benchmarks/als_against_surprise.py DATA_FOLDER [--seeds 5]

DATA_FOLDER holds paper-split/{train,valid,test}.csv. Needs the `bench` extra.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
import surprise
from measuring import print_machine_load
from threadpoolctl import threadpool_limits

from recbole_dancer.arrays import Floats
from recbole_dancer.data.splits import Part
from recbole_dancer.files.data_source import DataSource
from recbole_dancer.training.experiment import Experiment

TARGET_MSE = 0.730
# The penalties were chosen on valid.csv. Nothing is validated between sweeps, as in Surprise.
SETTINGS = {"debias": "naive", "reg_weight": 12.0, "offset_reg_weight": 3.0, "eval_step": 0}
SWEEPS = 7  # enough for every seed to reach the target


def by_surprise(experiment: Experiment, seed: int) -> tuple[float, Floats]:
    data = experiment.data
    train, test = (data.log.take(data.split.rows(part)) for part in (Part.TRAIN, Part.TEST))
    frame = pd.DataFrame({"user": train.user, "item": train.item, "rating": train.rating})
    rows = surprise.Dataset.load_from_df(frame, surprise.Reader(rating_scale=(0.5, 5)))
    rows = rows.build_full_trainset()
    model = surprise.SVD(
        n_factors=100, n_epochs=50, lr_all=0.01, reg_all=0.08, init_std_dev=0.02, random_state=seed
    )
    started = time.perf_counter()
    model.fit(rows)
    seconds = time.perf_counter() - started
    pairs = zip(test.user, test.item, strict=True)
    return seconds, np.array([model.predict(user, item).est for user, item in pairs])


def by_als(experiment: Experiment, seed: int, sweeps: int) -> tuple[float, Floats]:
    """The time covers RecBole's whole loop: the parts, loaders, model, trainer and sweeps."""
    fit = experiment.fit("TMF", {**SETTINGS, "epochs": sweeps, "seed": seed})
    data = experiment.data
    return fit.seconds["fit"], fit.predict(data.log.take(data.split.rows(Part.TEST)))


def main() -> None:
    parser = argparse.ArgumentParser(description="TMF by ALS beside Surprise's SVD.")
    parser.add_argument("data", type=Path, help="the folder that holds paper-split")
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    files = {p: arguments.data / "paper-split" / f"{p}.csv" for p in ("train", "valid", "test")}
    experiment = Experiment.open(DataSource(**files), "TMF", {"threads": 1})
    log, split = experiment.data.log, experiment.data.split
    test = log.take(split.rows(Part.TEST))
    known = np.isin(test.item, log.item[experiment.data.training])

    print_machine_load()
    print(
        f"The first fit, which compiles or loads the kernels: {by_als(experiment, 0, 1)[0]:.1f} s"
    )
    fitters = {
        "Surprise SVD": lambda seed: by_surprise(experiment, seed),
        f"TMF, {SWEEPS} sweeps": lambda seed: by_als(experiment, seed, SWEEPS),
        "TMF, 12 sweeps": lambda seed: by_als(experiment, seed, 12),
    }
    runs = []
    with threadpool_limits(1):
        for seed in range(arguments.seeds):
            for name, fit in fitters.items():
                seconds, predicted = fit(seed)
                runs.append((name, np.mean((predicted - test.rating)[known] ** 2), seconds))
    by_model = pd.DataFrame(runs, columns=["model", "mse", "seconds"]).groupby("model", sort=False)
    table = by_model.agg(mse=("mse", "mean"), worst=("mse", "max"), seconds=("seconds", "median"))
    table["times as fast"] = table.seconds["Surprise SVD"] / table.seconds
    table[f"reaches {TARGET_MSE:.3f}"] = table.worst <= TARGET_MSE
    print(f"Test MSE on {known.sum():,} rows whose item has a training row")
    print(table.round(4).to_string())


if __name__ == "__main__":
    main()
