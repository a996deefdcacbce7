"""Opening the log for `compare`, and deciding whether to compare ratings, rankings or both."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from recbole_dancer.data.log import is_binary
from recbole_dancer.errors import DancerError
from recbole_dancer.evaluation.metrics.names import display_name, split_metric_name, unweighted_name
from recbole_dancer.experiments.experiment import DEFAULT_MODEL, Experiment
from recbole_dancer.experiments.request import describe_model
from recbole_dancer.io.data_source import DataSource
from recbole_dancer.io.loading.filters import depends_on_other_rows
from recbole_dancer.notices import logger
from recbole_dancer.settings import DATA_KEYS, RUN_KEYS, UserSettings
from recbole_dancer.training.known_names import recbole_arguments
from recbole_dancer.training.model_defaults import ModelRef
from recbole_dancer.training.resolving import requested_task
from recbole_dancer.workflows.compare import lineup

# When both tasks are compared, a setting applies to the ratings alone unless it is listed here,
# describes the data, or belongs to a ranker only.
_RANKING_ONLY_KEYS = {
    "windows",
    "horizon",
    "replay",
    "repeatable",
    "topk",
    "reference_date",
    "reweight_items",
}
_SHARED_KEYS = DATA_KEYS | RUN_KEYS | {"exposure_power"}


class OpenedLog(NamedTuple):
    """A loaded log, with what is needed to load it again under other settings."""

    experiment: Experiment
    source: DataSource
    models: Sequence[ModelRef]  # those whose keys the user's settings may hold


class Tasks(NamedTuple):
    """The log under each task's settings."""

    main: Experiment
    ranking: Experiment | None = None  # only beside a main task of predicting ratings


def open_log(
    source: DataSource, requests: Sequence[lineup.ModelRequest], user_settings: UserSettings
) -> OpenedLog:
    """Load and split the log, for the task that the settings or the requested models imply."""
    task = requested_task(user_settings)
    settings = user_settings
    descriptions = [request.description for request in requests]
    if any("rating" not in description.tasks for description in descriptions):
        # Rankers are scored on the labels of impressions if a click model is among them.
        has_click_model = any(description.is_for_impressions for description in descriptions)
        implied_task = "rating" if has_click_model else "ranking"
        settings = settings.with_defaults({"task": task or implied_task})
        task = settings.task
    settings = _without_reweighted_valid_metric(settings)
    if task != "ranking":  # For ratings, the reference date applies to the audit alone.
        settings = settings.without({"reference_date"})

    models: Sequence[ModelRef] = [request.model for request in requests]
    if not models:
        models = lineup.default_models("ranking", repeats=True)
    experiment = Experiment.open(source, DEFAULT_MODEL, settings, models, prefers_cutoffs=True)
    return OpenedLog(experiment, source, models)


def _without_reweighted_valid_metric(settings: UserSettings) -> UserSettings:
    """Replace a Reweighted `valid_metric` by its plain form, with a warning."""
    metric = settings.valid_metric
    if split_metric_name(metric)[0] != "Reweighted":
        return settings
    plain_metric = display_name(unweighted_name(metric.lower()))
    logger.warning(
        "%s does not order trained models as later dates do, so they are tuned and picked on %s. "
        "To discount a campaign, pass --promotions.",
        metric,
        plain_metric,
    )
    return settings.updated({"valid_metric": plain_metric})


def choose_tasks(experiment: Experiment, user_named_models: bool, reference_date: object) -> Tasks:
    """Decide which tasks to compare, and return the log under each one's settings.

    A log of ratings with times is compared on ranking too, unless the user named the models or
    the task. `reference_date` is the user's setting, which only a ranking task takes.
    """
    settings = experiment.user_settings
    dated_settings = settings
    if reference_date is not None:
        dated_settings = settings.updated({"reference_date": reference_date})
    if experiment.settings(DEFAULT_MODEL).task == "ranking":
        return Tasks(experiment.with_settings(dated_settings))

    data = experiment.data
    wants_one_task = user_named_models or "task" in settings
    allows_one_task = data.log.is_impression_log or data.log.time is None or data.test_is_random
    if wants_one_task or allows_one_task:
        # Ratings have no cutoffs, so this only refuses settings such as `windows`.
        return Tasks(experiment.with_cutoffs())

    return Tasks(
        main=experiment.with_settings(settings.without(_RANKING_ONLY_KEYS)),
        ranking=experiment.with_settings(_ranking_settings(dated_settings)),
    )


def _ranking_settings(settings: UserSettings) -> UserSettings:
    """Return those of the user's settings that apply to rankers compared beside rating models."""
    ranker_keys = _default_model_keys("ranking") - _default_model_keys("rating")
    recbole_keys = recbole_arguments("general", "dataset")
    kept_keys = _RANKING_ONLY_KEYS | _SHARED_KEYS | recbole_keys | ranker_keys
    return settings.without(settings.stated_keys - kept_keys).updated({"task": "ranking"})


def _default_model_keys(task: str) -> set[str]:
    """Return the config keys of all the models that are compared by default on a task."""
    names = lineup.default_models(task, repeats=True)
    return {key for name in names for key in describe_model(name).config_keys}


def split_for_ranking(experiment: Experiment, opened: OpenedLog) -> Experiment:
    """Return the ranking task under a backtest or a replay, where the log allows one.

    `experiment` has that task's settings, and the rows that were loaded for ratings. The log is
    loaded again if ranking would count other rows than those.
    """
    log = experiment.data.log
    settings = experiment.settings(DEFAULT_MODEL)
    is_filtered = depends_on_other_rows(settings) or settings.promotions
    if "empty_rating" in log.left_out or is_binary(log.rating) or is_filtered:
        return Experiment.open(
            opened.source,
            DEFAULT_MODEL,
            experiment.user_settings,
            opened.models,
            prefers_cutoffs=True,
        )
    return experiment.with_cutoffs()


@contextmanager
def skipping_optional_ranking(is_required: bool) -> Iterator[None]:
    """Turn an error in the ranking task into a warning, so that ratings are still compared.

    The error is raised if the task `is_required`.
    """
    try:
        yield
    except DancerError as error:
        if is_required:
            raise
        logger.warning("No ranker/ is saved, as lists could not be compared. %s", error)
