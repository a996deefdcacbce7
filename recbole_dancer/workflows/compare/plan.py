"""What a comparison will do, decided and checked before any model is trained."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from recbole_dancer.data.splits import Part
from recbole_dancer.experiments import data_summary, weight_summary
from recbole_dancer.experiments.data_summary import SplitSummary
from recbole_dancer.experiments.experiment import DEFAULT_MODEL, Experiment
from recbole_dancer.experiments.tuning.comparison import ModelConfig
from recbole_dancer.experiments.weight_summary import WeightSummary
from recbole_dancer.notices import logger
from recbole_dancer.settings import UserSettings
from recbole_dancer.workflows.compare import lineup
from recbole_dancer.workflows.compare.benchmark import Benchmark
from recbole_dancer.workflows.compare.opening import (
    OpenedLog,
    choose_tasks,
    skipping_optional_ranking,
    split_for_ranking,
)

_MAX_SAME_DAY_SHARE = 0.01  # of the test rows; a larger share is warned of
# A user who sets one of these is running a study, in which every model must be tuned.
_STUDY_KEYS = {"search_space", "model_settings", "seeds"}


@dataclass(frozen=True)
class TaskPlan:
    """One task's models, the benchmark that they share, and the optional steps that apply."""

    benchmark: Benchmark
    configs: Sequence[ModelConfig]  # one for each model and loss
    split_summary: SplitSummary
    test_weights: WeightSummary
    replays_winner: bool  # whether the winner of a backtest is also tested in real time
    checks_promotions: bool
    may_pick_by_click_rate: bool  # if the log's impressions can support that
    skips_hopeless_tuning: bool  # whether a costly model that starts far behind goes untuned
    is_required: bool = True  # if not, the task is dropped with a warning when it fails

    @property
    def task(self) -> str:
        """Either "rating" or "ranking"."""
        return str(self.benchmark.settings.task)

    @property
    def makes_lists(self) -> bool:
        """Whether the winner is meant to recommend, as a ranker or a click model is."""
        return self.task == "ranking" or self.benchmark.main.data.log.is_impression_log


def plan_tasks(
    opened: OpenedLog, requests: Sequence[lineup.ModelRequest], user_settings: UserSettings
) -> tuple[TaskPlan, TaskPlan | None]:
    """Return the plan of the main task, and that of a ranking task beside it if there is one."""
    tasks = choose_tasks(opened.experiment, bool(requests), user_settings.reference_date)
    main_plan = plan_task(tasks.main, requests)
    configs = list(main_plan.configs)

    ranking_plan = None
    if tasks.ranking is not None:
        is_required = tasks.ranking.asks_for_cutoffs
        with skipping_optional_ranking(is_required):
            experiment = split_for_ranking(tasks.ranking, opened)
            ranking_plan = replace(plan_task(experiment, requests), is_required=is_required)
            configs += ranking_plan.configs

    lineup.check_named_models(user_settings, configs)
    return main_plan, ranking_plan


def plan_task(experiment: Experiment, requests: Sequence[lineup.ModelRequest]) -> TaskPlan:
    """Choose one task's models, splits and metric, and warn of what could mislead or be slow."""
    log = experiment.data.log
    settings = experiment.settings(DEFAULT_MODEL)
    configs = lineup.choose_configs(requests, experiment)
    lineup.warn_if_slow(log, str(settings.task), configs)
    data_summary.warn_if_ages_mislead(log, settings, [config.model for config in configs])

    benchmark = Benchmark.from_experiment(experiment, configs)
    main = benchmark.main
    split_summary = data_summary.describe_data(main)
    if main.data.split.cutoff is None:
        _warn_of_same_day_rows(split_summary)
    data_summary.warn_of_held_out_repeats(main, benchmark.settings)
    test_rows = benchmark.evaluator.counted_rows(Part.TEST)

    has_default_models = not requests
    is_backtest = main.splitter.has_cutoffs and not main.splitter.is_real_time
    is_study = bool(experiment.user_settings.stated_keys & _STUDY_KEYS)
    return TaskPlan(
        benchmark,
        configs,
        split_summary,
        test_weights=weight_summary.evaluation_weights(main, benchmark.settings, test_rows),
        replays_winner=has_default_models and is_backtest and benchmark.settings.replay is None,
        checks_promotions=has_default_models and benchmark.settings.task == "ranking",
        may_pick_by_click_rate="valid_metric" not in experiment.user_settings,
        skips_hopeless_tuning=has_default_models and not is_study,
    )


def _warn_of_same_day_rows(split: SplitSummary) -> None:
    """Warn if many test rows are from a day on which their user also has a training row."""
    share = split.get("test_rows_sharing_user_day", 0) / split["test_rows"]
    if share > _MAX_SAME_DAY_SHARE:
        logger.warning(
            "%.0f%% of test rows share a user and a day with a training row, which flatters a "
            "model that learns from the same visit. To test on later dates only, split at a date: "
            '--eval_args="{split: {TS: [0.8, 0.1, 0.1]}}".',
            100 * share,
        )
