"""`fit`: one model on the whole log, with nothing held out."""

from typing import Any

import numpy as np

from recbole_dancer.dancer.losses import Dancer, loss_named
from recbole_dancer.dancer.propensity.estimators.logged import Logged
from recbole_dancer.data.splits import Part, inner_split
from recbole_dancer.experiments.experiment import DEFAULT_MODEL, Experiment
from recbole_dancer.experiments.idle_settings import warn_of_idle_settings
from recbole_dancer.experiments.request import describe_model
from recbole_dancer.experiments.summary import describe_log, warn_if_ages_mislead
from recbole_dancer.experiments.tuning.tuning import tune_power
from recbole_dancer.io.data_source import DataSource
from recbole_dancer.notices import logger
from recbole_dancer.provenance import recording, step_seconds
from recbole_dancer.serving.recommender import Recommender, try_out
from recbole_dancer.settings import UserSettings
from recbole_dancer.training.spec import ModelRef
from recbole_dancer.workflows.fit.refresh import Refresh
from recbole_dancer.workflows.fit.result import FitResult, FitSummary

_UNTUNED = {
    "rating": "BayesTMTF",
    "ranking": "DancerRank",
    "impressions": "DancerCTR",
}  # they need no tuning


def fit_model(
    source: DataSource,
    model: ModelRef | None,
    user_settings: UserSettings,
    refresh: Refresh | None = None,
) -> FitResult:
    with recording("fit") as record:
        if refresh:
            source = refresh.source(source, user_settings)
            model, user_settings = refresh.model(model), refresh.settings(user_settings)
        if idle := [key for key in ("eval_args", "windows", "replay") if key in user_settings]:
            logger.warning("%s: no effect, as fit holds out no rows.", ", ".join(idle))
        experiment, model = _opened(source, model, user_settings)
        if refresh:
            refresh.check(source, experiment.data)
        weighted = _with_logged_weights(experiment, model)
        warn_if_ages_mislead(experiment.data.log, experiment.settings(model, weighted), [model])
        warn_of_idle_settings(experiment, model, weighted)
        fit = experiment.fit(model, weighted | _epochs(experiment, model, weighted))
        recommender = Recommender(*fit.export())
        if fit.description.is_user_defined:
            try_out(recommender)
    described: FitSummary = {
        **record,
        "model": fit.description.name,
        "task": str(fit.settings.task),
        "debias": fit.settings.debias,
        "data": {**describe_log(experiment), "train_rows": len(fit.training_rows)},
        "settings": fit.repeatable_settings(),
        "seconds": step_seconds(load=experiment.load_seconds, **fit.seconds),
        "seed": fit.settings.seed,
    }
    return FitResult(described, recommender)


def _opened(
    source: DataSource, model: ModelRef | None, user_settings: UserSettings
) -> tuple[Experiment, ModelRef]:
    """Load the log. If no model is named, the log chooses one."""
    if model is not None:
        if describe_model(model).is_for_repeats:
            user_settings = user_settings.with_defaults({"repeatable": True})
        experiment = Experiment.open(source, model, user_settings, whole=True)
        return experiment, experiment.model_for_log(model)
    if source.options.events is not None:
        user_settings = user_settings.with_defaults({"task": "ranking"})
    others = list(_UNTUNED.values())
    experiment = Experiment.open(source, DEFAULT_MODEL, user_settings, others, whole=True)
    log = experiment.data.log
    if "task" not in user_settings and log.left_out.get("empty_rating", 0) > len(log):
        logger.info("As most rows have no rating, this fits a ranker to all of them.")
        user_settings = user_settings.updated({"task": "ranking"})
        experiment = Experiment.open(source, DEFAULT_MODEL, user_settings, others, whole=True)
    return experiment, _UNTUNED[experiment.log_kind]


def _with_logged_weights(experiment: Experiment, model: ModelRef) -> dict[str, Any]:
    """Return the settings by which a model of ratings uses the log's propensities, if any."""
    settings, spec = experiment.settings(model), describe_model(model)
    is_logged = experiment.weighted_log.training_estimator(settings) is Logged
    if not (is_logged and settings.task == "rating" and spec.takes_weights):
        return {}
    is_chosen = "debias" in experiment.user_settings or loss_named(settings.debias).weighted
    is_chosen |= experiment.data.log.is_impression_log  # a click's chance needs no weights
    loss = settings.debias if is_chosen else Dancer.name
    if not loss_named(loss).weighted or "weight_power" in experiment.user_settings:
        return {"debias": loss}
    logger.info(
        "Finding how strongly to weight by the propensities. Set weight_power to skip this."
    )
    return tune_power(experiment, model, {"debias": loss})


def _epochs(experiment: Experiment, model: ModelRef, chosen: dict[str, Any]) -> dict[str, Any]:
    """A model that stops early would otherwise run to its limit, and overfit."""
    settings, data = experiment.settings(model), experiment.data
    if not describe_model(model).stops_early(settings) or "epochs" in experiment.user_settings:
        return {}
    split = inner_split(data.log, data.split, np.zeros(0, int), settings.seed)
    if Part.VALID not in split.part:
        return {}
    logger.info("Finding when to stop on a tenth of the rows. Set epochs to skip this.")
    return {"epochs": experiment.resplit(split).fit(model, chosen).best_epoch}
