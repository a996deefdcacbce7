"""What `period` gains, and how often its findings err, for the tables of docs/guide/periods.md.

python benchmarks/periods.py training|findings [--seeds N] [--first-seed N]
"""

import argparse
import logging
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

import recbole_dancer
from recbole_dancer.data.ages import build_timeline
from recbole_dancer.data.log import Log
from recbole_dancer.durations import DAY
from recbole_dancer.evaluation.findings.period_effects import PERIODS, ratings_depend_on_periods
from recbole_dancer.paper.simulation.period_world import PERIOD_WORLDS, period_world
from recbole_dancer.settings import UserSettings

YEAR = 365 * DAY
START = 1_262_304_000
LOG_YEARS = 6


def true_errors(name, changes, seed, logged):
    """Return TMF's mean squared error on one world's true ratings, under each way to train it."""
    world = period_world(PERIOD_WORLDS[name].model_copy(update=changes), seed)
    log = world.log if logged else replace(world.log, propensity=None)
    methods = {
        "dancer by age": {"debias": "dancer"},
        "naive": {"debias": "naive", "period": name},
        "static": {"debias": "static", "period": name},
        "dancer": {"debias": "dancer", "period": name},
    }
    common = {"train": log, "test": world.test, "test_is_random": True, "threads": 1}
    return {
        method: recbole_dancer.run("TMF", **common, **settings).test["mse"]
        for method, settings in methods.items()
    }


def print_training(seeds):
    """Print the mean true errors, and dancer's paired gains with their standard errors."""
    variants = {
        "estimated": ({}, False),
        "logged": ({}, True),
        # All items then move alike, which TMF's b_t fits with no weights.
        "estimated, mood_by_period=0": ({"mood_by_period": (0.0,)}, False),
    }
    rows = {}
    for name in PERIOD_WORLDS:
        for variant, (changes, logged) in variants.items():
            errors = pd.DataFrame(true_errors(name, changes, seed, logged) for seed in seeds)
            row = errors.mean().map("{:.3f}".format).to_dict()
            for baseline in ("naive", "static"):
                gain = errors[baseline] - errors["dancer"]
                row[f"gain over {baseline}"] = (
                    f"{gain.mean():.4f} ± {gain.sem():.4f}, {(gain > 0).sum()} of {len(gain)}"
                )
            rows[f"{name}, {variant}"] = row
    print(pd.DataFrame(rows).T.to_markdown(disable_numparse=True))


def small_log(world, seed, n_rows=6000, n_users=150, n_items=120):
    """Draw ratings over six years, in which users and items keep arriving.

    `world` says what moves the ratings beyond the user, the item and noise. It is a key of WORLDS.
    """
    rng = np.random.default_rng(seed)
    rows_per_sitting = 20 if world == "sittings" else 1
    sitting = np.arange(n_rows) // rows_per_sitting
    n_sittings = sitting[-1] + 1
    arrival = rng.uniform(0, 0.8, n_users) * LOG_YEARS * YEAR
    activity = rng.lognormal(0, 0.7, n_users)
    sitting_user = rng.choice(n_users, n_sittings, p=activity / activity.sum())
    sitting_time = rng.uniform(arrival[sitting_user], LOG_YEARS * YEAR)
    user = sitting_user[sitting]
    time = sitting_time[sitting] + 30 * (np.arange(n_rows) % rows_per_sitting)

    birth = np.sort(rng.uniform(-0.2, 0.9, n_items)) * LOG_YEARS * YEAR
    if world == "age, one launch":
        birth[:] = 0
    # Of the items that exist, the newer ones are chosen more often.
    item = (birth.searchsorted(time) * rng.random(n_rows) ** 0.7).astype(int)
    moments = pd.DataFrame(
        {
            "age": (time - birth[item]) / YEAR,
            "tenure": (time - arrival[user]) / YEAR,
            "day": (time // DAY).astype(int),
            "sitting": sitting,
            "date": pd.to_datetime(START + time, unit="s"),
        }
    )
    rating = 3.3 + rng.normal(0, 0.4, n_users)[user] + rng.normal(0, 0.4, n_items)[item]
    rating += np.asarray(WORLDS[world].effect(moments, rng)) + rng.normal(0, 0.7, n_rows)
    return Log(
        user.astype(np.int32),
        item.astype(np.int32),
        user_ids=np.arange(n_users).astype(str).astype(object),
        item_ids=np.arange(n_items).astype(str).astype(object),
        rating=np.rint(rating).clip(1, 5),
        time=START + np.floor(time),
        release=START + np.floor(birth),
    )


def shared_by(group, rng, std):
    """Return one normal draw for each group, repeated for its rows."""
    return rng.normal(0, std, group.max() + 1)[group]


class World(NamedTuple):
    effect: Callable  # on each row's rating
    period: str | None = None  # the one that ratings truly vary with


WORLDS = {
    "null": World(lambda rows, rng: 0.0),
    "age, steady": World(lambda rows, rng: -0.15 * rows.age),
    "age, curved": World(lambda rows, rng: np.exp(-2 * rows.age)),
    "age, one launch": World(lambda rows, rng: np.exp(-2 * rows.age)),
    "sittings": World(lambda rows, rng: shared_by(rows.sitting, rng, 0.5)),
    "daily swings": World(lambda rows, rng: shared_by(rows.day, rng, 0.5)),
    "weekly swings": World(lambda rows, rng: shared_by(rows.day // 7, rng, 0.4)),
    "weekend": World(lambda rows, rng: 0.4 * (rows.date.dt.day_of_week >= 5), "weekday"),
    "evening": World(lambda rows, rng: 0.4 * (rows.date.dt.hour >= 20), "hour"),
    "December": World(lambda rows, rng: 0.8 * (rows.date.dt.month == 12), "month"),
    "honeymoon": World(lambda rows, rng: np.exp(-3 * rows.tenure), "tenure"),
    "redesign": World(lambda rows, rng: 0.8 * (rows.day > 4 * 365), "calendar"),
}


def answers(log):
    """Return the answer for each period."""
    timeline = build_timeline(log, UserSettings(), quiet=True)
    findings = ratings_depend_on_periods(log, timeline, seed=0)
    return {period: finding.answer for period, finding in findings.items()}


def print_findings(seeds):
    """Print how many logs get a yes for each period, and how many get any false yes."""
    rows = {}
    for name, world in WORLDS.items():
        is_yes = pd.DataFrame(answers(small_log(name, seed)) for seed in seeds) == "yes"
        without_effect = [period for period in PERIODS if period != world.period]
        n_false = is_yes[without_effect].any(axis=1).sum()
        rows[name] = {**is_yes.sum(), "any false yes": n_false}
    print(f"Of {len(seeds)} logs:\n{pd.DataFrame(rows).T.to_markdown()}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["training", "findings"])
    parser.add_argument("--seeds", type=int, help="by default 10, and 40 for the findings")
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    is_training = arguments.table == "training"
    n_seeds = arguments.seeds or (10 if is_training else 40)
    seeds = range(arguments.first_seed, arguments.first_seed + n_seeds)
    if is_training:
        print_training(seeds)
    else:
        print_findings(seeds)
