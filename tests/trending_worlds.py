"""Simulated shops whose items rise and fade, and systems that follow them.

Each of 300 items has a peak in demand at a random week. A system lists the ten items that sold most
in the weeks before each list is made, so its lists change from one window to the next.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from recbole_dancer.evaluation.evaluator import Evaluator
from recbole_dancer.evaluation.intervals.estimates import Estimate
from recbole_dancer.evaluation.metrics.ranking import UNRANKED
from recbole_dancer.experiments.experiment import DEFAULT_MODEL, Experiment
from recbole_dancer.io.data_source import DataSource
from tests.planted import DAY, START

N_ITEMS = 300
N_USERS = 600
N_WEEKS = 24
WEEKLY_ROWS = 1200
WEEK = 7 * DAY


@dataclass(frozen=True)
class BestSellers:
    weeks: int  # over which sales are counted
    items: range = range(N_ITEMS)  # that it may list

    def listed(self, log: pd.DataFrame, time: float) -> np.ndarray:
        is_recent = log.timestamp.between(time - self.weeks * WEEK, time, inclusive="left")
        sales = np.bincount(log.item[is_recent], minlength=N_ITEMS)[self.items]
        return np.array(self.items)[np.argsort(-sales, kind="stable")[:10]]


FRESH_AND_STALE = (BestSellers(weeks=1), BestSellers(weeks=12))
EQUALLY_GOOD = (BestSellers(1, range(0, N_ITEMS, 2)), BestSellers(1, range(1, N_ITEMS, 2)))


def trending_log(seed: int, peak_width: float, swing: float = 0.0) -> pd.DataFrame:
    """`peak_width` is the standard deviation of an item's peak, in weeks.

    Odd and even items are two categories, and `swing` is that of a category's weekly log demand.
    """
    rng = np.random.default_rng(seed)
    peak = rng.uniform(-3 * peak_width, N_WEEKS + 3 * peak_width, N_ITEMS)
    distance = (np.arange(N_WEEKS)[:, None] - peak) / peak_width
    demand = rng.lognormal(0, 0.7, N_ITEMS) * (0.05 + np.exp(-(distance**2) / 2))
    demand *= rng.lognormal(0, swing, (N_WEEKS, 2))[:, np.arange(N_ITEMS) % 2]
    item = [rng.choice(N_ITEMS, WEEKLY_ROWS, p=weekly / weekly.sum()) for weekly in demand]
    week = np.arange(N_WEEKS).repeat(WEEKLY_ROWS)
    time = START + WEEK * (week + rng.random(len(week)))
    user = rng.integers(N_USERS, size=len(week))
    return pd.DataFrame({"user": user, "item": np.concatenate(item), "timestamp": time.astype(int)})


def backtested(frame: pd.DataFrame, systems: tuple[BestSellers, ...]) -> list[Estimate]:
    """Return each system's NDCG@10 in a backtest of three weeks."""
    config = {"windows": 3, "horizon": "7d", "repeatable": True, "metrics": ["NDCG"], "threads": 1}
    experiment = Experiment.open(DataSource(log=frame), DEFAULT_MODEL, config)
    evaluator = Evaluator(experiment.splitter, experiment.settings(DEFAULT_MODEL))
    log = experiment.data.log
    targets = evaluator.targets
    item_ids = log.item_ids.astype(int)
    number_in_log = np.zeros(N_ITEMS, int)
    number_in_log[item_ids] = np.arange(len(item_ids)) + 1

    estimates = []
    for system in systems:
        weekly = [system.listed(frame, window.start) for window in experiment.splitter.windows]
        lists = np.array(weekly)[targets.window]
        is_hit = lists == item_ids[log.item[targets.row], None]
        responses = evaluator.blank_responses()
        responses.lists[:] = number_in_log[lists]
        responses.value[:] = np.where(is_hit.any(axis=1), is_hit.argmax(axis=1) + 1, UNRANKED)
        estimates.append(evaluator.score_responses(responses).test.estimates["ndcg@10"])
    return estimates
