"""The types of a comparison's result.json. docs/reference/outputs.md explains the keys."""

from typing import Any, NotRequired

from typing_extensions import TypedDict

from recbole_dancer.evaluation.backtest import BacktestSummary
from recbole_dancer.evaluation.baselines import BaselineSummary
from recbole_dancer.evaluation.findings.finding import FindingSummary
from recbole_dancer.evaluation.findings.score_drift import ScoreSeries
from recbole_dancer.evaluation.findings.tipping_point import TippingPoint
from recbole_dancer.evaluation.intervals.estimates import Difference
from recbole_dancer.evaluation.replay import ReplaySummary
from recbole_dancer.evaluation.scores import Intervals, ListDetails, Metrics
from recbole_dancer.experiments.data_summary import SplitSummary
from recbole_dancer.experiments.tuning.search import TuningSummary
from recbole_dancer.experiments.weight_summary import Weights
from recbole_dancer.provenance import Provenance
from recbole_dancer.workflows.campaigns import CampaignSummary
from recbole_dancer.workflows.compare.examples import ExampleList
from recbole_dancer.workflows.compare.findings.audit import AgeBinSummary, BinSummary
from recbole_dancer.workflows.compare.leaderboard import Failure, Verdict
from recbole_dancer.workflows.compare.rerun import Rerun
from recbole_dancer.workflows.compare.seeds import OverSeeds


class ModelSummary(ListDetails):
    """One model under one loss: its tuning, and its figures on each split."""

    name: str
    model: str
    debias: str
    valid: Metrics
    test: Metrics
    random_split: Metrics
    intervals: dict[str, Intervals]  # by part
    test_minus_winner: dict[str, Difference]  # by metric
    over_seeds: dict[str, OverSeeds]  # by metric
    note: str | None  # if tuning was skipped, or turned the weights off
    tuning: TuningSummary
    best_epoch: int  # under the first seed, as is the next
    forecast_power: float | None
    seconds: float


class Winner(Verdict):
    """The best model in validation, and how it was refitted to be saved."""

    refit_rows: int
    settings: dict[str, Any]


class TaskComparison(TypedDict):
    """The comparison of all models on one task: predicting ratings, or ranking."""

    task: str
    findings: dict[str, FindingSummary]
    metric: str  # the one that chose the winner
    winner: Winner
    valid: Metrics
    test: Metrics
    models: list[ModelSummary]  # the best in validation first
    p_values_against: NotRequired[str | None]  # a model's name, or None for the winner
    failed: list[Failure]
    simple_rival: BaselineSummary
    data: SplitSummary
    weights: Weights
    tipping_point: NotRequired[TippingPoint]  # for ratings under estimated propensities
    backtest: NotRequired[BacktestSummary]
    replay: NotRequired[ReplaySummary]  # beside a backtest, or as the test itself
    examples: NotRequired[list[ExampleList]]  # if the winner makes lists
    drivers: NotRequired[dict[str, float]]  # each feature group's share in the winner's scores
    bursts: NotRequired[list[CampaignSummary]]  # that have ended
    running_bursts: NotRequired[list[CampaignSummary]]  # that have not clearly ended


class ComparisonSummary(Provenance, TaskComparison):
    """The result.json of `compare`: the main task's comparison, and the audit of the log."""

    by_period: list[BinSummary]
    by_age: NotRequired[list[AgeBinSummary]]  # the same, if the period is the item's age
    drift: ScoreSeries
    repeat: Rerun  # How to run the comparison again.
    seed: int
    ranker: NotRequired[TaskComparison]  # the comparison of rankers, beside one of rating models


def compared_tasks(summary: ComparisonSummary) -> list[TaskComparison]:
    """Return the main task's comparison, followed by that of the rankers if there is one."""
    return [summary, summary["ranker"]] if "ranker" in summary else [summary]
