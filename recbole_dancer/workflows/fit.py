"""`fit`: one model on the whole log, with nothing held out."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from recbole_dancer.dancer.losses import Dancer, loss_named
from recbole_dancer.dancer.propensity.estimators.logged import Logged
from recbole_dancer.data.split_log import SplitLog
from recbole_dancer.data.splits import Part, inner_split
from recbole_dancer.errors import LogError, SettingsError
from recbole_dancer.experiments.experiment import DEFAULT_MODEL, Experiment
from recbole_dancer.experiments.idle_settings import warn_of_idle_settings
from recbole_dancer.experiments.request import spec_of
from recbole_dancer.experiments.summary import describe_log, warn_if_ages_mislead
from recbole_dancer.experiments.tuning.tuning import tune_power
from recbole_dancer.io.data_source import DataSource
from recbole_dancer.io.output.folders import OutputFiles
from recbole_dancer.io.values.event_types import parse_event_weights
from recbole_dancer.io.values.times import format_date
from recbole_dancer.models.facts import LogFacts
from recbole_dancer.models.storage import (
    HAD_USER_FEATURES,
    READING,
    SETTINGS,
    SavedModel,
    class_of,
)
from recbole_dancer.notices import logger
from recbole_dancer.provenance import recording
from recbole_dancer.results import ConfigValues, FitSummary
from recbole_dancer.serving.recommender import Recommender, try_out
from recbole_dancer.serving.refresh import feature_changes, log_changes
from recbole_dancer.training.spec import ModelRef
from recbole_dancer.workflows.result import Result

FILES = OutputFiles("fit", ["model"])

_UNTUNED = {
    "rating": "BayesTMTF",
    "ranking": "DancerRank",
    "impressions": "DancerCTR",
}  # they need no tuning
_OF_A_TEST = (
    "eval_args",
    "windows",
    "replay",
    "train_on_valid",
    "test_is_random",
    "reference_date",
)
_OF_THAT_RUN = ("model", "threads", "metrics", "valid_metric", "benchmark_filename")


@dataclass(frozen=True)
class Refresh:
    """A saved model that is to be trained again, as `fit --like` does."""

    folder: Path
    facts: LogFacts
    saved: SavedModel
    force: bool  # whether to go on with a log that looks broken

    def model(self, own_class: ModelRef | None) -> ModelRef:
        if isinstance(own_class, str):
            raise SettingsError(f"--like takes the model from {self.folder}. Leave --model unset.")
        return class_of(self.saved, own_class) or self.saved.name

    def settings(self, given: ConfigValues) -> ConfigValues:
        """Return what was given, with all else as it was for the saved model."""
        if SETTINGS not in self.saved.details:
            raise SettingsError(
                f"{self.folder} is from a release that saved no settings. Once, fit with --model "
                f"{self.saved.name} and --config_files set to the config.yaml beside it, or to the "
                "settings in its report."
            )
        saved = self.saved.details[SETTINGS].items()
        return {k: v for k, v in saved if k not in (*_OF_A_TEST, *_OF_THAT_RUN)} | given

    def source(self, given: DataSource, settings: ConfigValues) -> DataSource:
        """Return the source with the saved reading options and features, where it has none."""
        reading = self.saved.details.get(READING, {}).items()
        if reading and not (given.is_raw or given.dataset or "dataset" in settings):
            raise SettingsError(
                f"--like needs the new log, as {self.folder} holds none. Pass --log."
            )
        if not given.is_raw:
            return given
        unset: dict[str, Any] = {k: v for k, v in reading if getattr(given.options, k) is None}
        kept = {}
        is_queried = unset.pop("catalogue_in_log", None) or given.options.catalogue_query
        for name in ["user_features"] + ["catalogue"] * (not (is_queried and given.container)):
            if getattr(given, name) is None and (features := getattr(self.facts, name)):
                logger.info("Using the saved %s. To renew that, pass it again.", name)
                kept[name] = features
        return replace(given, options=replace(given.options, **unset), **kept)

    def check(self, source: DataSource, data: SplitLog) -> None:
        """Refuse a broken export, so that it does not replace a good model."""
        events, described = source.options.events, data.side_information
        named = None if events is None else parse_event_weights(events)
        changes = [
            *log_changes(self.facts, data.log, data.event_types, named),
            *feature_changes("catalogue", self.facts.catalogue, described.items),
            *feature_changes("file of users' features", self.facts.user_features, described.users),
        ]
        if self.saved.details.get(HAD_USER_FEATURES) and described.users is None:
            changes.append(
                "That model had users' features and did not keep them: pass --user-features."
            )
        now = self.saved.updates[0]["now"] if self.saved.updates else -np.inf
        if data.log.time is not None and now > data.log.time.max():
            logger.warning(
                "%s was updated up to %s, and this log ends earlier. Give the new model those "
                "rows again, with update.", self.folder, format_date(now),
            )  # fmt: skip
        if not changes:
            return
        problem = (
            f"This export is unlike the one that {self.folder} was trained on. {' '.join(changes)}"
        )
        if not self.force:
            raise LogError(f"{problem} Nothing was replaced. If this is meant, pass --force.")
        logger.warning("%s", problem)


def fit_model(
    source: DataSource, model: ModelRef | None, given: ConfigValues, refresh: Refresh | None = None
) -> Result[FitSummary]:
    with recording("fit") as record:
        if refresh:
            source = refresh.source(source, given)
            model, given = refresh.model(model), refresh.settings(given)
        if idle := [key for key in ("eval_args", "windows", "replay") if key in given]:
            logger.warning("%s: no effect, as fit holds out no rows.", ", ".join(idle))
        experiment, model = _opened(source, model, given)
        if refresh:
            refresh.check(source, experiment.data)
        weighted = _with_logged_weights(experiment, model)
        warn_if_ages_mislead(experiment.data.log, experiment.settings(model, weighted), [model])
        warn_of_idle_settings(experiment, model, weighted)
        fit = experiment.fit(model, weighted | _epochs(experiment, model, weighted))
        recommender = Recommender(*fit.export())
        if fit.spec.is_user_defined:
            try_out(recommender)
    described: FitSummary = {
        **record,
        "model": fit.spec.name,
        "task": str(fit.settings.task),
        "debias": fit.settings.debias,
        "data": {**describe_log(experiment), "train_rows": len(fit.training_rows)},
        "settings": fit.repeatable_settings(),
        "seconds": {"load": experiment.load_seconds, **fit.seconds},
        "seed": fit.settings.seed,
    }
    return Result(described, recommender)


def _opened(
    source: DataSource, model: ModelRef | None, given: ConfigValues
) -> tuple[Experiment, ModelRef]:
    """Load the log. If no model is named, the log chooses one."""
    if model is not None:
        if spec_of(model).is_for_repeats:
            given = {"repeatable": True, **given}
        experiment = Experiment.open(source, model, given, whole=True)
        return experiment, experiment.suited(model)
    if source.options.events is not None:
        given = {"task": "ranking", **given}
    others = list(_UNTUNED.values())
    experiment = Experiment.open(source, DEFAULT_MODEL, given, others, whole=True)
    log = experiment.data.log
    if "task" not in given and log.left_out.get("empty_rating", 0) > len(log):
        logger.info("As most rows have no rating, this fits a ranker to all of them.")
        given = {**given, "task": "ranking"}
        experiment = Experiment.open(source, DEFAULT_MODEL, given, others, whole=True)
    return experiment, _UNTUNED[experiment.kind]


def _with_logged_weights(experiment: Experiment, model: ModelRef) -> ConfigValues:
    """Return the settings by which a model of ratings uses the log's propensities, if any."""
    settings, spec = experiment.settings(model), spec_of(model)
    is_logged = experiment.weighted_log.training_estimator(settings) is Logged
    if not (is_logged and settings.task == "rating" and spec.takes_weights):
        return {}
    is_chosen = "debias" in experiment.given or loss_named(settings.debias).weighted
    is_chosen |= experiment.data.log.is_impression_log  # a click's chance needs no weights
    loss = settings.debias if is_chosen else Dancer.name
    if not loss_named(loss).weighted or "weight_power" in experiment.given:
        return {"debias": loss}
    logger.info(
        "Finding how strongly to weight by the propensities. Set weight_power to skip this."
    )
    return tune_power(experiment, model, {"debias": loss})


def _epochs(experiment: Experiment, model: ModelRef, chosen: ConfigValues) -> ConfigValues:
    """A model that stops early would otherwise run to its limit, and overfit."""
    settings, data = experiment.settings(model), experiment.data
    if not spec_of(model).stops_early(settings) or "epochs" in experiment.given:
        return {}
    split = inner_split(data.log, data.split, np.zeros(0, int), settings.seed)
    if Part.VALID not in split.part:
        return {}
    logger.info("Finding when to stop on a tenth of the rows. Set epochs to skip this.")
    return {"epochs": experiment.resplit(split).fit(model, chosen).best_epoch}
