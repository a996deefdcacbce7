"""What each verb finds: the types of result.json, which a result holds as its `summary`.

They are dictionaries because that is what users get. docs/reference/outputs.md explains the keys.
"""

from collections.abc import Sequence
from typing import Any, NotRequired, TypeAlias

from typing_extensions import TypedDict  # pydantic checks only this one, before Python 3.12

from recbole_dancer.dancer.propensity.calibration import CalibrationPoint as CalibrationPoint
from recbole_dancer.dancer.propensity.cross_fitting import PropensityFit as PropensityFit
from recbole_dancer.dancer.propensity.diagnostics import Balance as Balance
from recbole_dancer.evaluation.backtest import BacktestSummary as BacktestSummary
from recbole_dancer.evaluation.baselines import BaselineSummary
from recbole_dancer.evaluation.findings.click_rate_lift import ClickRateSummary as ClickRateSummary
from recbole_dancer.evaluation.findings.finding import Answer as Answer
from recbole_dancer.evaluation.findings.finding import FindingSummary as FindingSummary
from recbole_dancer.evaluation.findings.score_drift import ScoreLine as ScoreLine
from recbole_dancer.evaluation.findings.score_drift import ScoreSeries as ScoreSeries
from recbole_dancer.evaluation.intervals.estimates import Change as Change
from recbole_dancer.evaluation.intervals.estimates import Difference as Difference
from recbole_dancer.evaluation.intervals.estimates import Interval as Interval
from recbole_dancer.evaluation.replay import ReplaySummary as ReplaySummary
from recbole_dancer.evaluation.reweighting import ItemWeights as ItemWeights
from recbole_dancer.evaluation.scores import ExposureSummary as ExposureSummary
from recbole_dancer.evaluation.scores import Intervals as Intervals
from recbole_dancer.evaluation.scores import ListDetails as ListDetails
from recbole_dancer.evaluation.scores import Metrics as Metrics
from recbole_dancer.experiments.summary import AtPower as AtPower
from recbole_dancer.experiments.summary import HeldOutItemWeights as HeldOutItemWeights
from recbole_dancer.experiments.summary import LogSummary as LogSummary
from recbole_dancer.experiments.summary import MetricByPower as MetricByPower
from recbole_dancer.experiments.summary import SampleSummary as SampleSummary
from recbole_dancer.experiments.summary import SplitSummary as SplitSummary
from recbole_dancer.experiments.summary import Weights as Weights
from recbole_dancer.experiments.summary import WeightSummary as WeightSummary
from recbole_dancer.experiments.tuning.search import TuningSummary as TuningSummary
from recbole_dancer.models.updates import UpdateCounts as UpdateCounts
from recbole_dancer.paper.curves import AgeProfile as AgeProfile
from recbole_dancer.paper.curves import Curve as Curve
from recbole_dancer.paper.curves import Figures as Figures
from recbole_dancer.paper.curves import PlottedMethod as PlottedMethod
from recbole_dancer.paper.curves import Showcase as Showcase
from recbole_dancer.paper.methods import RankedTrial as RankedTrial
from recbole_dancer.paper.study import ExperimentSummary as ExperimentSummary
from recbole_dancer.paper.study import ReproductionSummary as ReproductionSummary
from recbole_dancer.paper.study import SharedWeights as SharedWeights
from recbole_dancer.paper.tables import TableCell as TableCell
from recbole_dancer.provenance import Provenance as Provenance

ConfigValues: TypeAlias = dict[str, Any]


# run, fit and compare


class RunSummary(Provenance, ListDetails):
    model: str
    task: str
    debias: str
    data: SplitSummary
    valid: Metrics
    test: Metrics
    intervals: dict[str, Intervals]
    weights: Weights
    tuning: TuningSummary | None
    best_epoch: int
    seed: int
    findings: NotRequired[dict[str, FindingSummary]]  # on impressions
    backtest: NotRequired[BacktestSummary]
    replay: NotRequired[ReplaySummary]
    simple_rival: NotRequired[BaselineSummary]


class FittedLogSummary(LogSummary):
    train_rows: int


class FitSummary(Provenance):
    model: str
    task: str
    debias: str
    data: FittedLogSummary
    settings: ConfigValues
    seed: int


class OverSeeds(TypedDict):
    """Of one metric on the test rows."""

    mean: float | None
    std: float | None  # None for one seed
    p_value: float | None  # against the winner, corrected for the number of rivals
    values: list[float | None]


class ModelSummary(ListDetails):
    name: str
    model: str
    debias: str
    valid: Metrics
    test: Metrics
    random_split: Metrics
    intervals: dict[str, Intervals]
    test_minus_winner: dict[str, Difference]
    over_seeds: dict[str, OverSeeds]
    note: str | None  # where tuning turned the weights off
    tuning: TuningSummary
    seconds: float


class Verdict(TypedDict):
    name: str
    model: str
    debias: str
    clear: bool
    level_with: list[str]
    summary: str


class Winner(Verdict):
    refit_rows: int
    settings: ConfigValues


class Failure(TypedDict):
    name: str
    error: str


class AtAge(TypedDict):
    age: str
    rows: int
    corrected_rows: float
    effective_rows: float
    mean: float | None
    corrected_mean: float | None


class Repeat(TypedDict):
    arguments: list[str]
    config: ConfigValues
    config_file: str  # beside result.json; it holds `config`
    steps: list[str]  # to take first, for input that a command cannot name


class ExampleList(TypedDict):
    """Titles, or ids where there are none."""

    user: str
    latest: list[str]
    recommended: list[str]


class TaskComparison(TypedDict):
    task: str
    findings: dict[str, FindingSummary]
    metric: str
    winner: Winner
    valid: Metrics
    test: Metrics
    models: list[ModelSummary]
    failed: list[Failure]
    simple_rival: BaselineSummary
    data: SplitSummary
    weights: Weights
    backtest: NotRequired[BacktestSummary]
    replay: NotRequired[ReplaySummary]  # beside a backtest, or as the test itself
    examples: NotRequired[list[ExampleList]]  # this and the next are of lists
    drivers: NotRequired[dict[str, float]]
    bursts: NotRequired["list[CampaignSummary]"]  # that have ended
    running_bursts: NotRequired["list[CampaignSummary]"]  # that have not clearly ended


class ComparisonSummary(Provenance, TaskComparison):
    by_age: list[AtAge]
    drift: "ScoreSeries"
    repeat: Repeat
    seed: int
    ranker: NotRequired[TaskComparison]  # the comparison of lists, beside one of ratings


# evaluate and propensities


class SystemSummary(ListDetails):
    name: str
    test: Metrics
    intervals: dict[str, Intervals]
    test_minus_winner: dict[str, Difference]
    missing_users: int


class EvaluationSummary(Provenance):
    findings: dict[str, FindingSummary]
    task: str
    metric: str
    models: list[SystemSummary]
    data: SplitSummary | LogSummary  # impressions with propensities need no split
    weights: Weights
    seed: int


class PropensitySummary(Provenance):
    task: str
    debias: str
    data: SplitSummary
    weights: Weights
    seed: int


# reweight and drift


class DatedLogSummary(LogSummary):
    rows_by_reference: int


class ChangedItem(TypedDict):
    item: str
    reference: float
    now: float
    reweighted: float
    weight: float


class ReweightSummary(Provenance):
    reference: str
    reweight_items: int | None
    data: DatedLogSummary
    weights: ItemWeights
    most_changed: list[ChangedItem]


class CampaignSummary(TypedDict):
    item: str
    title: NotRequired[str]
    start: str
    end: str
    rows: int
    expected: float


class ItemCurves(TypedDict):
    dates: list[str]
    probability: dict[str, Curve]


class LaterScores(TypedDict):
    """Trained models in a backtest in which promoted picks count for nothing."""

    metric: str
    models: dict[str, Change]  # the best first
    summary: str


class DriftSummary(Provenance):
    titles: NotRequired[dict[str, str]]  # of the items that are drawn or listed
    later_dates: NotRequired[LaterScores]
    reference: str
    metric: str
    rounds: int
    reweight_items: int | None
    data: DatedLogSummary
    findings: dict[str, FindingSummary]
    dates: list[str]
    recommenders: list[ScoreLine]
    weights: Sequence[ItemWeights]
    campaigns: list[CampaignSummary]
    items: ItemCurves
    probes: ScoreSeries
    seed: int


class SimulationSummary(TypedDict):
    command: str
    world: str
    data: dict[str, int]
    settings: ConfigValues
    truth: dict[str, Curve]
    seed: int


class UpdateSummary(Provenance):
    model: str
    data: UpdateCounts
