"""True error with and without debiasing, for the tables of docs/benchmarks/ratings.md.

python benchmarks/debiasing.py worlds|defaults|intervals|coat [--data FOLDER] [--seeds N]
"""

import argparse
import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import recbole_dancer
from recbole_dancer.data.splits import Part
from recbole_dancer.experiments.experiment import Experiment
from recbole_dancer.io.data_source import DataSource
from recbole_dancer.paper.simulation.synthetic import synthetic_world
from recbole_dancer.paper.simulation.world_settings import WORLDS
from recbole_dancer.serving.recommender import Recommender

COMMON = {"test_is_random": True, "threads": 1}
YEARLY = {"age_unit": "year", "age_bins": list(range(7))}
BAYES = {"model": "BayesTMTF"}


def print_table(rows, index, columns, value):
    def spread(values):
        return f"{values.mean():.3f} ({values.std():.3f})"

    table = pd.DataFrame(rows).pivot_table(value, index, columns, aggfunc=spread, sort=False)
    print(f"\n{value}: mean (sd) over seeds\n{table.to_markdown()}", flush=True)


def slope_on_age(result, world):
    """Return the slope of the mean prediction for the same pairs on age, in stars a year."""
    test = world.test.take(np.arange(2000))
    pairs = pd.DataFrame({"user": test.user_ids[test.user], "item": test.item_ids[test.item]})
    at_age = (
        pairs.assign(time=test.release[test.item] + (t + 0.5) * 365 * 86400) for t in range(7)
    )
    return np.polyfit(range(7), [result.model.predict(p).prediction.mean() for p in at_age], 1)[0]


def worlds(seeds, arguments):
    """Score tuned models in the two worlds, on true ratings of uniformly drawn cells."""
    rows = []
    for name in ("positivity", "popularity"):
        for seed in seeds:
            world = synthetic_world(WORLDS[name], seed)
            hidden = {"train": replace(world.log, propensity=None), "unbiased_sample": world.sample}
            methods = {
                "naive": {"debias": "naive"},
                "naive, tuned on plain MSE": {"debias": "naive", "valid_metric": "MSE"},
                "static": {"debias": "static"},
                "dancer, no age correction": {"age_correction": False},
                "dancer": {},
                "dr": {"debias": "dr"},
                "naive, tuned on the sample": {**hidden, "debias": "naive"},
                "dancer, NaiveBayes": {**hidden, "propensity_model": "NaiveBayes"},
                "dancer, NaiveBayes+Pop": {**hidden, "propensity_model": "NaiveBayes+Pop"},
                "BayesTMTF, naive": {**BAYES, "train_on_valid": True, "debias": "naive"},
                "BayesTMTF, dancer": {**BAYES, "train_on_valid": True, "debias": "dancer"},
            }
            truth = np.polyfit(range(7), world.mean_rating_by_age, 1)[0]
            rows.append({"world": name, "method": "truth", "slope": truth})
            for method in arguments.methods or methods:
                settings = methods[method]
                base = {"train": world.log, "test": world.test, "seed": seed, **COMMON, **YEARLY}
                result = recbole_dancer.run(tune=True, **{**base, **settings})
                row = {"mse": result.test["mse"], "slope": slope_on_age(result, world)}
                rows.append({"world": name, "method": method, **row})
    print_table(rows[1:], "method", "world", "mse")
    print_table(rows, "method", "world", "slope")


def defaults(seeds, _):
    """Print the true MSE of untuned TMF with estimated propensities, relative to naive TMF's."""
    settings = {name: WORLDS[name] for name in ("popularity", "positivity", "churn")}
    settings["long tail"] = WORLDS["churn"].model_copy(update={"popularity_spread": 1.6})
    rows = []
    for name, world_settings in settings.items():
        for seed in seeds:
            world = synthetic_world(world_settings, seed)
            source = DataSource(train=replace(world.log, propensity=None), test=world.test)
            experiment = Experiment.open(source, "TMF", {**COMMON, **YEARLY, "seed": seed})
            naive = (
                experiment.fit("TMF", {"debias": "naive"}).evaluate(Part.TEST).scores.metrics["mse"]
            )
            for model in ("TG-Pop", "T-Pop", "SmoothPop", "TMTF"):
                for power in (0.25, 0.5, 1.0):
                    fit = experiment.fit("TMF", {"propensity_model": model, "weight_power": power})
                    ratio = fit.evaluate(Part.TEST).scores.metrics["mse"] / naive
                    rows.append({"world": name, "weights": f"{model}, {power:g}", "ratio": ratio})
    print_table(rows, "weights", "world", "ratio")


def intervals(seeds, _):
    """Print how often a 95% interval from held-out logged rows covers the model's true MSE."""
    rows = []
    metrics = ["MSE", "IPSMSE", "SNIPSMSE", "DRMSE"]
    for name in ("positivity", "popularity"):
        settings = WORLDS[name].model_copy(update={"test_rows": 100_000, "sample_rows": 0})
        for seed in seeds:
            world = synthetic_world(settings, seed)
            options = {**YEARLY, "debias": "naive", "metrics": metrics, "threads": 1, "seed": seed}
            options["eval_args"] = {"order": "RO"}  # the truth is over all of the log's time
            fit = Experiment.open(DataSource(log=world.log), "TMF", options).fit(
                "TMF", {"epochs": 4}
            )
            test = world.test
            pairs = {"user": test.user_ids[test.user], "item": test.item_ids[test.item]}
            predicted = Recommender(*fit.export()).predict(
                pd.DataFrame({**pairs, "time": test.time})
            )
            truth = np.mean((predicted.prediction - test.rating) ** 2)
            for metric, estimate in fit.evaluate(Part.TEST).scores.estimates.items():
                low, high = estimate.interval()
                row = {"covered": low <= truth <= high, "bias": estimate.value - truth}
                rows.append({"world": name, "metric": metric, **row, "width": high - low})
    table = pd.DataFrame(rows).groupby(["world", "metric"], sort=False).mean().reset_index()
    print(table.to_markdown(index=False, floatfmt=".3f"))


def coat(seeds, arguments):
    """Score tuned models on Coat's ratings of randomly shown items, with logged propensities."""
    files = {part: arguments.data / "coat" / f"{part}.csv" for part in ("train", "test")}
    rows = []
    for model, debias in (
        *(("TMF", debias) for debias in ("naive", "dancer", "dr")),
        *(("BayesTMTF", debias) for debias in ("naive", "dancer")),
    ):
        for seed in seeds:
            settings = {"debias": debias, "seed": seed, "train_on_valid": True, **COMMON}
            result = recbole_dancer.run(model, tune=True, **files, **settings)
            rows.append({"model": model, "debias": debias, "mse": result.test["mse"]})
    print_table(rows, "model", "debias", "mse")


if __name__ == "__main__":
    studies = {study.__name__: study for study in (worlds, defaults, intervals, coat)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--data", type=Path, help="the folder that holds coat/")
    parser.add_argument("--methods", nargs="+", help="only these rows of `worlds`")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    logging.getLogger("recbole_dancer").setLevel(logging.ERROR)
    first = arguments.first_seed
    studies[arguments.study](range(first, first + arguments.seeds), arguments)
