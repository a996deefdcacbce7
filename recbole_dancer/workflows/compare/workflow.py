"""The steps of `compare`, and its result."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from recbole_dancer.data.log import is_binary
from recbole_dancer.errors import DancerError
from recbole_dancer.evaluation.metrics.names import display_name, split_metric_name, unweighted_name
from recbole_dancer.experiments.experiment import DEFAULT_MODEL, Experiment
from recbole_dancer.experiments.request import describe_model
from recbole_dancer.experiments.tuning.cache import ResultCache
from recbole_dancer.experiments.tuning.workers import Workers
from recbole_dancer.io.data_source import DataSource
from recbole_dancer.io.loading.filters import depends_on_other_rows
from recbole_dancer.notices import logger
from recbole_dancer.provenance import recording
from recbole_dancer.serving.recommender import Recommender
from recbole_dancer.settings import DATA_KEYS, RUN_KEYS, UserSettings
from recbole_dancer.training.known_names import recbole_arguments
from recbole_dancer.training.model_defaults import ModelRef
from recbole_dancer.training.resolving import requested_task
from recbole_dancer.workflows.compare import lineup
from recbole_dancer.workflows.compare.audit import audit, by_age
from recbole_dancer.workflows.compare.examples import example_lists, titles_of
from recbole_dancer.workflows.compare.promotions import PromotionCheck
from recbole_dancer.workflows.compare.repeat import describe_repeat
from recbole_dancer.workflows.compare.result import CompareResult
from recbole_dancer.workflows.compare.summary import ComparisonSummary, TaskComparison
from recbole_dancer.workflows.compare.task import Prepared

FINDINGS = (
    *("earns_more", "promotions_matter"),
    *("selection_depends_on_age", "ratings_depend_on_age", "debiasing_helps"),
    *("order_depends_on_exposure", "scores_drift"),
)

# Where both tasks are compared, the settings that are for lists alone, and those that are for both.
_FOR_LISTS = {
    "windows",
    "horizon",
    "replay",
    "repeatable",
    "topk",
    "reference_date",
    "reweight_items",
}
_FOR_BOTH = DATA_KEYS | RUN_KEYS | {"exposure_power"}


def compare_models(
    source: DataSource,
    models: Sequence[lineup.AskedModel],
    user_settings: UserSettings,
    workers: Workers,
    out: Path | None = None,
) -> CompareResult:
    """With `out`, a cache there lets an interrupted comparison resume."""
    with recording("compare") as record:
        asked, for_models = lineup.parse_models(models), user_settings
        task, reference_date = requested_task(user_settings), user_settings.reference_date
        if any("rating" not in request.spec.tasks for request in asked):
            rates_clicks = any(request.spec.is_for_impressions for request in asked)
            for_models = for_models.with_defaults(
                {"task": task or ("rating" if rates_clicks else "ranking")}
            )
            task = for_models.task
        if split_metric_name(metric := user_settings.valid_metric)[0] == "Reweighted":
            plain_metric = display_name(unweighted_name(metric.lower()))
            for_models = for_models.updated({"valid_metric": plain_metric})
            logger.warning(
                "%s does not order trained models as later dates do, so they are tuned and picked "
                "on %s. To discount a campaign, pass --promotions.",
                metric, plain_metric,
            )  # fmt: skip
        if task != "ranking":  # for ratings, it only dates the audit
            for_models = for_models.without({"reference_date"})
        classes = [request.model for request in asked] or lineup.default_models("ranking", True)
        opened = Experiment.open(source, DEFAULT_MODEL, for_models, classes, prefers_cutoffs=True)
        clock, titles = _Clock(load=opened.load_seconds), titles_of(opened)
        main, for_lists = _tasks(opened, bool(asked), reference_date)
        first, second = Prepared.of(main, asked), None
        if for_lists:
            with _sparing_ratings(for_lists):
                second = Prepared.of(_loaded_for_lists(source, for_lists, classes), asked)
        lineup.check_model_settings(
            user_settings, [*first.configs, *(second.configs if second else ())]
        )
        clock.lap("propensity")

        logger.info("Auditing the log.")
        audited, drift = audit(first.benchmark, reference_date)
        clock.lap("evaluate")

        def run(
            prepared: Prepared, ranker: str | None = None
        ) -> tuple[TaskComparison, Recommender]:
            benchmark = prepared.benchmark
            described, refit = prepared.run(
                ResultCache(workers, out, benchmark.main.identity(classes))
            )
            saved = Recommender(*refit.export(ranker=ranker))
            if described["task"] == "ranking" and not asked:
                _add_promotions(described, PromotionCheck(benchmark.main, refit, titles))
            if described["task"] == "ranking" or benchmark.main.data.log.is_impression_log:
                log, seed = benchmark.main.data.log, benchmark.settings.seed
                described["examples"] = example_lists(saved, log, titles, seed)
            return described, saved

        lists, ranker = None, None
        if for_lists and second:
            with _sparing_ratings(for_lists):
                lists, ranker = run(second)
        compared, model = run(first, ranker.name if ranker else None)
        clock.lap("fit")
    findings = {name: finding.summarise() for name, finding in audited.items()} | compared[
        "findings"
    ]
    seed = first.benchmark.settings.seed
    described: ComparisonSummary = {
        **record,
        **compared,
        "findings": {name: findings[name] for name in FINDINGS if name in findings},
        "by_age": by_age(first.benchmark),
        "drift": drift,
        "repeat": describe_repeat(first.benchmark.main, source, asked, user_settings, seed),
        "seconds": clock.laps,
        "seed": seed,
    }
    if lists:
        described["ranker"] = lists
    return CompareResult(described, model, model if "examples" in compared else ranker)


def _add_promotions(described: TaskComparison, check: PromotionCheck) -> None:
    finding = check.finding()
    if finding:
        described["findings"]["promotions_matter"] = finding.summarise()
        described["bursts"] = check.described(check.ended)
        described["running_bursts"] = check.described(check.running)


def _tasks(
    opened: Experiment, names_models: bool, reference_date: object
) -> tuple[Experiment, Experiment | None]:
    """Return the log under the settings of the main task, and under those for lists beside ratings.

    A user who names the models or the task has asked for one task.
    """
    user_settings, data = opened.user_settings, opened.data
    dated = (
        user_settings
        if reference_date is None
        else user_settings.updated({"reference_date": reference_date})
    )
    if opened.settings(DEFAULT_MODEL).task == "ranking":
        return opened.with_settings(dated), None
    is_one_task = names_models or "task" in user_settings or data.log.is_impression_log
    if is_one_task or data.log.time is None or data.test_is_random:
        return opened.with_cutoffs(), None  # which refuses `windows`
    rating_keys, list_keys = (
        {
            key
            for name in lineup.default_models(task, repeats=True)
            for key in describe_model(name).config_keys
        }
        for task in ("rating", "ranking")
    )
    kept = (
        _FOR_LISTS | _FOR_BOTH | recbole_arguments("general", "dataset") | (list_keys - rating_keys)
    )
    for_lists = dated.without(dated.stated_keys - kept).updated({"task": "ranking"})
    return opened.with_settings(user_settings.without(_FOR_LISTS)), opened.with_settings(for_lists)


def _loaded_for_lists(
    source: DataSource, ratings: Experiment, models: Sequence[ModelRef]
) -> Experiment:
    """Lists take the rows that were loaded for ratings, unless other rows count for them."""
    log, settings = ratings.data.log, ratings.settings(DEFAULT_MODEL)
    is_filtered = depends_on_other_rows(settings) or settings.promotions
    if "empty_rating" in log.left_out or is_binary(log.rating) or is_filtered:
        return Experiment.open(
            source, DEFAULT_MODEL, ratings.user_settings, models, prefers_cutoffs=True
        )
    return ratings.with_cutoffs()


@contextmanager
def _sparing_ratings(for_lists: Experiment) -> Iterator[None]:
    """A log on which lists cannot be compared still gets its comparison of ratings."""
    try:
        yield
    except DancerError as error:
        if for_lists.asks_for_cutoffs:
            raise
        logger.warning("No ranker/ is saved, as lists could not be compared. %s", error)


class _Clock:
    def __init__(self, **laps: float) -> None:
        self.laps, self._since = laps, time.perf_counter()

    def lap(self, name: str) -> None:
        self.laps[name], self._since = time.perf_counter() - self._since, time.perf_counter()
