"""What each verb finds: the types of result.json, which a result holds as its `summary`.

They are dictionaries because that is what users get. docs/reference/outputs.md explains the keys.
"""

from collections.abc import Sequence
from typing import Any, Literal, NotRequired, TypeAlias

from typing_extensions import TypedDict  # pydantic checks only this one, before Python 3.12

Interval: TypeAlias = tuple[float, float]
Answer: TypeAlias = Literal["yes", "no", "unclear"]
Metrics: TypeAlias = dict[str, float]
Intervals: TypeAlias = dict[str, Interval | None]
ConfigValues: TypeAlias = dict[str, Any]
Curve: TypeAlias = Sequence[float | None]  # None where there is no row


class FindingSummary(TypedDict):
    answer: Answer
    effect: float | None
    interval: Interval | None
    summary: str
    applies: bool  # if not, the answer is unclear and the question is not displayed


class Change(TypedDict):
    value: float
    interval: Interval | None


class Difference(TypedDict):
    difference: float
    interval: Interval | None


class Provenance(TypedDict):
    command: str
    seconds: dict[str, float]
    versions: dict[str, str]
    warnings: list[str]


class LogSummary(TypedDict):
    source: dict[str, str]
    rows: int
    users: int
    items: int
    left_out: dict[str, int]


class SampleSummary(TypedDict):
    rows: int
    left_out: dict[str, int]


class SplitSummary(LogSummary):
    split: str
    train_rows: int
    valid_rows: int
    test_rows: int
    test_rows_unseen_user: int
    test_rows_unseen_item: int
    test_rows_unseen: int
    test_pairs_in_training: int
    age_unit: str
    age_bins: list[float]
    rows_per_age_bin: list[int]
    cells: int
    test_rows_sharing_user_day: NotRequired[int]
    test_rows_without_history: NotRequired[int]
    test_users_without_positive: NotRequired[int]
    dates: NotRequired[list[str]]
    unbiased_sample: NotRequired[SampleSummary]


# Weights


class CalibrationPoint(TypedDict):
    predicted: float
    observed: float


class PropensityFit(TypedDict, total=False):
    folds: int
    nll: float
    perplexity: float
    calibration: list[CalibrationPoint]


class Balance(TypedDict):
    cells: list[float]
    rows: list[float]
    weighted: list[float]
    gap_before: float
    gap_after: float


class AtPower(TypedDict):
    power: float
    effective_sample_size: float
    mean_rating: NotRequired[float]


class WeightSummary(PropensityFit):
    model: str | None  # None for rows that were shown at random
    rows: int
    effective_sample_size: float
    largest_share: float
    weight_sum_over_cells: NotRequired[float | None]
    balance: NotRequired[dict[str, Balance]]
    of: NotRequired[str]  # this and the rest are of training weights
    factors_effective_sample_size: NotRequired[float]  # where the model tempers them for these
    power: NotRequired[float]
    clip: NotRequired[float]
    by_power: NotRequired[list[AtPower]]


class MetricByPower(TypedDict):
    metric: str
    powers: Sequence[float]
    values: Curve


class ItemWeights(TypedDict):
    divergence_before: float
    divergence_after: float
    new_item_share: float
    users_dropped: int
    pairs: int
    effective_sample_size: float


class HeldOutItemWeights(ItemWeights):
    held_out_effective_sample_size: float
    reference_covered: float
    target: str


class Weights(TypedDict, total=False):
    training: WeightSummary | None
    evaluation: WeightSummary
    effective_sample_size: float
    metric_by_power: MetricByPower
    reweighting: HeldOutItemWeights


# run, fit and compare


class TuningSummary(TypedDict):
    best: ConfigValues
    method: str | None
    metric: str | None
    trials: list[ConfigValues]  # each with its `score`


class WindowSummary(TypedDict):
    part: Literal["valid", "test"]
    start: str
    end: str
    returning_users: int
    new_users: int
    unborn_share: float | None  # of returning users' targets
    score: float | None
    recent_popularity: float | None
    lift: Change | None  # over recent popularity
    lift_over_rival: Change | None  # over `simple_rival`, as in the headline


class BacktestSummary(TypedDict):
    metric: str
    horizon: str
    repeats: bool
    tuning: list[str]  # the first and the last instant
    windows: list[WindowSummary]
    recent_popularity: Metrics
    lift: Change | None


class SimpleRival(TypedDict):
    """The best of the simple rivals, on the test rows."""

    model: str
    metric: str
    test: Metrics
    change: Change | None  # the tested model's score over this one's, less 1


class Stretch(TypedDict):
    """A quarter of a replay's test queries, with the model's score under each feed."""

    seconds_after_fit: float  # of its last query
    updates: float | None
    history: float | None
    nothing: float | None
    history_change: Change | None  # the score with the history over that with updates, less 1


class ReplaySummary(TypedDict):
    """How one model does on request, when it gets updates, only the user's history, or nothing."""

    model: str
    metric: str
    queries: int  # in the test
    start: str
    repeats: bool
    test: dict[str, Metrics]  # by feed
    gain_over: dict[str, Change | None]  # of updates over each other feed
    stretches: list[Stretch]
    rivals: dict[str, Metrics]  # the live baselines, with updates
    simple_rival: SimpleRival


class ExposureSummary(TypedDict):
    corrected: Change  # NDCG with exposure taken out
    share: Change | None  # of the plain NDCG that this takes away


class ClickRateSummary(TypedDict):
    """What one system's lists would earn, beside those of the log."""

    k: int
    rows: int
    effective_rows: float
    never_shown: float  # the share of its places whose items the log could not have shown
    adjusts_for_position: bool
    exposure: str  # "all" impressions are compared, or "first" lists; or else it is "unequal"
    continuation: float  # the chance that a user reads on after a click
    incumbent: Change  # the click rate of the system that made the log
    earns_more: FindingSummary  # its effect is the gain over that, as a share


class ListDetails(TypedDict, total=False):
    """Of one model's lists on the test rows."""

    click_rate: ClickRateSummary
    exposure: ExposureSummary
    variety: float
    novelty: float
    new_users: Metrics  # this and the rest are of a backtest
    coverage: float
    by_window: list[float | None]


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
    simple_rival: NotRequired[SimpleRival]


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
    simple_rival: SimpleRival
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


class ScoreLine(TypedDict, total=False):
    name: str
    exact: bool
    items: list[str]
    plain: list[float]
    plain_interval: list[Interval | None]
    plain_change: Change
    reweighted: list[float]
    reweighted_interval: list[Interval | None]
    reweighted_change: Change


class ScoreSeries(TypedDict, total=False):
    """Empty where the log allows no estimate."""

    reference: str
    dates: list[str]
    metric: str
    negligible: list[float]
    share_of_users: float
    recommenders: list[ScoreLine]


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


# reproduce and simulate


class TableCell(TypedDict):
    method: str
    split: str
    metric: str
    higher_is_better: bool
    mean: float
    std: float | None
    paper: float | None
    p_value: float | None
    marked: bool
    values: list[float]
    interval: NotRequired[Interval | None]  # this and the next are of Tables 3 and 4
    minus_dancer: NotRequired[Difference]


class RankedTrial(TypedDict):
    settings: ConfigValues
    loss: float | None


class ExperimentSummary(TypedDict):
    data: dict[str, int]
    trials: dict[str, list[RankedTrial]]  # per method, the chosen one first


class AgeProfile(TypedDict):
    count: list[int]
    mean: Curve


class Showcase(TypedDict):
    title: str
    propensity: Curve
    truth: Curve
    predicted: dict[str, Curve]


class PlottedMethod(TypedDict):
    model: str
    debias: str
    tunes_weights: bool


class Figures(TypedDict, total=False):
    unit: str
    bins: list[str]
    log: AgeProfile
    early: AgeProfile
    late: AgeProfile
    simulated_log: AgeProfile  # this and the rest need the simulation
    simulated_test: AgeProfile
    true_mean: Curve
    methods: dict[str, PlottedMethod]
    predicted: dict[str, Curve]
    showcases: list[Showcase]


class SharedWeights(TypedDict):
    model: str
    effective_sample_size: float


class ReproductionSummary(Provenance):
    data: SplitSummary
    is_paper_data: bool
    solver: str
    authors_settings: bool
    seed: int
    seeds: list[int]
    settings: ConfigValues
    tables: dict[str, list[TableCell]]
    experiments: dict[str, ExperimentSummary]
    figures: Figures
    weights: NotRequired[SharedWeights]


class SimulationSummary(TypedDict):
    command: str
    world: str
    data: dict[str, int]
    settings: ConfigValues
    truth: dict[str, Curve]
    seed: int


class UpdateCounts(TypedDict):
    """What one update has added to a model."""

    rows: int
    users: int
    items: int
    left_out: dict[str, int]  # rows, by reason


class UpdateSummary(Provenance):
    model: str
    data: UpdateCounts
