"""How often two systems are told apart, in shops whose demand swings.

    python -m benchmarks.demand_swings [--logs 50] [--lead 0]

Without a lead the systems are equally good, so each interval that excludes 0 is a false finding.
With `--lead 0.3`, the first system's items are 30% more wanted, and it counts how often that is
found. The worlds are in tests/demand_worlds.py.
"""

import argparse
import logging

import numpy as np
import pandas as pd
from tabulate import tabulate

from recbole_dancer.data.splits import Part
from recbole_dancer.evaluation.evaluator import Evaluator
from recbole_dancer.evaluation.metrics.ranking import UNRANKED
from recbole_dancer.experiments.experiment import DEFAULT_MODEL, Experiment
from recbole_dancer.io.data_source import DataSource
from tests.demand_worlds import WORLDS, World, gap_between_systems


def gap_in_a_replay(world: World, frame: pd.DataFrame) -> tuple[float, float]:
    """Return the interval of the first system's lead. Fixed lists need no model to be replayed."""
    settings = {"replay": True, "repeatable": True, "metrics": ["NDCG"], "threads": 1}
    experiment = Experiment.open(DataSource(log=frame), DEFAULT_MODEL, settings)
    evaluator = Evaluator(experiment.splitter, experiment.settings(DEFAULT_MODEL))
    rows = evaluator.targets.row
    log = experiment.data.log
    user = log.user_ids.astype(int)[log.user[rows]]
    item = log.item_ids.astype(int)[log.item[rows]]
    number_in_log = np.argsort(log.item_ids.astype(int)) + 1

    estimates = []
    for system in ("first", "second"):
        lists = world.listed(system, user)
        is_hit = lists == item[:, None]
        responses = evaluator.blank_responses()
        responses.query[:] = rows
        responses.lists[:] = number_in_log[lists]
        responses.value[:] = np.where(is_hit.any(axis=1), is_hit.argmax(axis=1) + 1, UNRANKED)
        scores = evaluator.score_targets(responses, evaluator.targets.counted_in(Part.TEST))
        estimates.append(scores.estimates["ndcg@10"])
    return estimates[0].minus(estimates[1])[1]


def findings(world: World, n_logs: int, lead: float) -> list[int]:
    """Count the logs with a finding, in a backtest and in a replay."""
    counts = np.zeros(2, int)
    for seed in range(n_logs):
        log = world.log(seed, lead)
        low, high = np.transpose([gap_between_systems(world, log), gap_in_a_replay(world, log)])
        counts += (low > 0) if lead else (low * high > 0)
    return counts.tolist()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=50)
    parser.add_argument("--lead", type=float, default=0.0)
    parser.add_argument("--worlds", nargs="+", choices=WORLDS, default=WORLDS)
    arguments = parser.parse_args()
    logging.getLogger("recbole_dancer").setLevel(logging.ERROR)
    table = [
        [name, *findings(WORLDS[name], arguments.logs, arguments.lead)] for name in arguments.worlds
    ]
    print(tabulate(table, ["World", "Backtest", "Replay"], "github"))
