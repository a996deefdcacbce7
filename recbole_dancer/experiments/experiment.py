"""A log, loaded and split once, on which any number of models can be trained and tested."""

import hashlib
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from recbole_dancer.arrays import Array, Ints
from recbole_dancer.dancer.losses import propensities_for_loss
from recbole_dancer.dancer.propensity.weighted_log import WeightedLog
from recbole_dancer.data.log import ROW_ARRAYS
from recbole_dancer.data.split_log import SplitLog
from recbole_dancer.data.splits import Part, Split, inner_split
from recbole_dancer.evaluation.backtest import holdout_on_last_rows
from recbole_dancer.evaluation.evaluator import Evaluator
from recbole_dancer.evaluation.metrics.names import split_metric_name
from recbole_dancer.evaluation.responses import Responses
from recbole_dancer.evaluation.scores import ModelEvaluation
from recbole_dancer.evaluation.splitters import Fold, Holdout, Splitter
from recbole_dancer.experiments import opening
from recbole_dancer.experiments.choosing import (
    asks_for_cutoffs,
    choose_splitter,
    obstacle_to_cutoffs,
)
from recbole_dancer.experiments.request import describe_model
from recbole_dancer.io.data_source import DataSource
from recbole_dancer.io.loading.cleaning import HeldOutBy
from recbole_dancer.io.loading.filters import depends_on_other_rows
from recbole_dancer.io.store.contents import StoreContents
from recbole_dancer.io.user_classes import source_digest
from recbole_dancer.notices import logger
from recbole_dancer.provenance import versions
from recbole_dancer.settings import ProtocolSettings, Settings, UserSettings
from recbole_dancer.training.fit import Fit
from recbole_dancer.training.forecast_power import choose_batch_power, choose_real_time_power
from recbole_dancer.training.limits import check_can_train
from recbole_dancer.training.loop import train_on_arrays
from recbole_dancer.training.model_defaults import ModelRef
from recbole_dancer.training.resolving import ESTIMATOR_KEYS, LogTraits, resolve

DEFAULT_MODEL = "TMF"


class Assessment(NamedTuple):
    """A model's figures, with what they were computed from."""

    tested: ModelEvaluation
    evaluator: Evaluator
    responses: Responses
    last_fit: Fit


@dataclass(frozen=True)
class Experiment:
    """A loaded and split log, on which models are trained and tested.

    All of its fits share its rows and fitted propensities. It can be sent to another process.
    """

    splitter: Splitter
    user_settings: UserSettings
    source: dict[str, str]  # where the data came from, as result.json records it
    load_seconds: float
    dataset: Any = None  # RecBole's, if the log is in atomic files; it has fields that a Log lacks
    store: StoreContents | None = None  # if a server's store is part of the log
    _resolved: dict[ModelRef, Settings] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def open(
        cls,
        source: DataSource,
        model: ModelRef,
        user_settings: UserSettings | Mapping[str, Any],
        other_models: Sequence[ModelRef] = (),
        whole: bool = False,
        prefers_cutoffs: bool = False,
        files: opening.LogFiles | None = None,
    ) -> "Experiment":
        """Load a log, and split it as the settings and the defaults of `model` say.

        `other_models` will be trained too, so the settings may hold their keys. If `whole`, every
        row is a training row. With `prefers_cutoffs`, lists are tested by a backtest or a replay
        where that is possible, even if the user did not ask for one. `files` holds the source's
        rows, if the caller has read them already.
        """
        started = time.perf_counter()
        # Check all that can be checked without the log.
        if not isinstance(user_settings, UserSettings):
            user_settings = UserSettings.parse(user_settings)
        source = opening.with_dataset_name(source, user_settings)
        user_settings = opening.with_source_encoding(user_settings, source)
        is_ready_made = opening.is_ready_made(source, user_settings)
        needs_cutoffs = not whole and asks_for_cutoffs(user_settings, is_ready_made)
        for_models = opening.settings_for_models(user_settings)
        if needs_cutoffs and not prefers_cutoffs:
            for_models = for_models.with_defaults({"task": "ranking"})
        opening.check_before_reading(source, for_models, model, other_models)

        # Read the log, and resolve the settings for what it holds.
        if files is None:
            files = opening.LogFiles.read(source, user_settings)
        files.check_click_rate(user_settings)
        description = files.deciding_model(model, for_models)
        settings = resolve(description, for_models, files.traits)

        # Decide how rows are held out. Logged impressions keep one fixed split, as only then can
        # lists be compared with all that was shown.
        if prefers_cutoffs and not files.has_logged_impressions:
            tries_cutoffs = settings.task == "ranking"
        else:
            tries_cutoffs = needs_cutoffs
        obstacle = obstacle_to_cutoffs(settings, for_models, files.traits.has_times, is_ready_made)
        held_out_by: HeldOutBy = "nothing" if whole else "split"
        if tries_cutoffs and not obstacle:
            held_out_by = "windows"

        # Filter and split the rows, and choose the splitter.
        loaded = files.load(description, settings, held_out_by)
        experiment = cls._from_loaded(loaded, for_models, source, started)
        if tries_cutoffs:
            experiment = experiment.with_cutoffs(model)

        has_deferred_filters = held_out_by == "windows" and (
            depends_on_other_rows(settings) or settings.promotions
        )
        if has_deferred_filters and not experiment.splitter.has_cutoffs:
            # The filters were left to each cutoff, and there is none, so apply them to a split.
            for_models = for_models.updated({"eval_args": {"order": "TO"}})
            settings = resolve(description, for_models, files.traits)
            loaded = files.load(description, settings, "split")
            experiment = cls._from_loaded(loaded, for_models, source, started)
        return experiment

    @classmethod
    def _from_loaded(
        cls,
        loaded: opening.LoadedLog,
        user_settings: UserSettings,
        source: DataSource,
        started: float,
    ) -> "Experiment":
        """Return the experiment on the log's own split. Its loading began at `started`."""
        splitter = Holdout.from_split(WeightedLog(loaded.data))
        load_seconds = time.perf_counter() - started
        return cls(
            splitter, user_settings, source.describe(), load_seconds, loaded.dataset, loaded.store
        )

    @property
    def weighted_log(self) -> WeightedLog:
        return self.splitter.weighted_log

    @property
    def data(self) -> SplitLog:
        return self.splitter.data

    @property
    def log_kind(self) -> str:
        """What the models learn from: "impressions", or else the task, "rating" or "ranking"."""
        if self.data.log.is_impression_log:
            return "impressions"
        return self.settings(DEFAULT_MODEL).task

    @property
    def asks_for_cutoffs(self) -> bool:
        """Whether the user asked for a backtest or a replay."""
        return asks_for_cutoffs(self.user_settings, self.data.has_test_file)

    # Variants of an experiment

    def with_splitter(self, splitter: Splitter) -> "Experiment":
        return replace(self, splitter=splitter)

    def with_log(self, weighted_log: WeightedLog) -> "Experiment":
        """Return the experiment on other rows of the same log, held out by their own split."""
        return self.with_splitter(Holdout.from_split(weighted_log))

    def resplit(self, split: Split) -> "Experiment":
        """Return the experiment on the same rows under another fixed split."""
        return self.with_log(self.weighted_log.resplit(split))

    def with_settings(self, user_settings: UserSettings) -> "Experiment":
        """Return the experiment with other settings for all models. The log is not loaded again."""
        return replace(self, user_settings=user_settings)

    def with_defaults(self, values: Mapping[str, Any]) -> "Experiment":
        """Return the experiment with these values for all models, where the user set no others."""
        return self.with_settings(self.user_settings.with_defaults(values))

    def with_cutoffs(self, model: ModelRef = DEFAULT_MODEL) -> "Experiment":
        """Return the experiment under a backtest or a replay, or unchanged if it can have neither.

        All models then share one task, `valid_metric` and rule for repeats.
        """
        user_settings = self.user_settings
        settings = self.settings(model)
        # A sequence model's default must not decide for the others.
        if "repeatable" not in user_settings:
            settings = settings.without({"repeatable"})
        splitter = choose_splitter(self.data, settings, user_settings)
        if splitter is None:
            return self
        shared = {
            "task": "ranking",
            "valid_metric": f"NDCG@{settings.topk[0]}",
            "repeatable": False,
            "once_per_pair": not settings.repeatable,
        }
        user_settings = user_settings.with_defaults(shared).updated(splitter.implied_settings())
        user_settings = user_settings.without({"windows"})
        return replace(self, splitter=splitter, user_settings=user_settings)

    # Training and testing. `overrides` are training settings for one model or one trial.

    def model_for_log(self, model: ModelRef) -> ModelRef:
        """Return the model to train. On impressions, a click model may replace it.

        The user is then warned.
        """
        if not self.data.log.is_impression_log:
            return model
        stand_in = opening.stand_in_on_impressions(model, self.user_settings)
        if stand_in is None:
            return model
        logger.warning(
            "The log says what was shown, so %s takes the place of %s, and learns from the "
            "non-clicks too. To train on the clicks alone, pass --task=ranking.",
            stand_in,
            describe_model(model).name,
        )
        return stand_in

    def settings(self, model: ModelRef, overrides: Mapping[str, Any] | None = None) -> Settings:
        """Return a model's complete settings on this log."""
        if overrides:
            return self._resolve(model, self.user_settings.with_training(overrides))
        if model not in self._resolved:
            self._resolved[model] = self._resolve(model, self.user_settings)
        return self._resolved[model]

    def evaluator(self, settings: ProtocolSettings) -> Evaluator:
        return Evaluator(self.splitter, settings, _recbole_metric)

    def fit(
        self, model: ModelRef, overrides: Mapping[str, Any] | None = None, roles: Ints | None = None
    ) -> Fit:
        """Train one model, stopping early on the validation rows if there are any.

        `roles` gives each row a Part, or LEFT_OUT, in place of the split. Rows that train must be
        among the split's training rows, whose propensities they keep.
        """
        description = describe_model(model)
        settings = self.settings(model, overrides)
        roles = self.data.split.part if roles is None else roles
        if description.chooses_forecast_power(settings) and Part.VALID not in roles:
            chosen = self.choose_on_last_rows(model, overrides, chooses_epochs=False)
            overrides = {**(overrides or {}), **chosen}
            settings = self.settings(model, overrides)
        started = time.perf_counter()
        check_can_train(description, settings, self.data)
        # The propensities are fitted now, so that their time is not counted as the model's.
        propensities_for_loss(self.weighted_log, settings)
        if (self.data.split.part > Part.TRAIN).any() and _has_weighted_metric(settings):
            self.weighted_log.evaluation_propensities(settings)
        training_started = time.perf_counter()

        fit = Fit(
            description,
            settings,
            self.weighted_log,
            roles,
            self.user_settings.with_training(overrides or {}),
            _recbole_metric,
        )
        if description.needs_recbole(settings):
            from recbole_dancer.plugin.fitting.fit import train_in_recbole

            fit = train_in_recbole(fit, self.dataset)
        else:
            train_on_arrays(fit)
        fit.seconds = {
            "propensity": training_started - started,
            "fit": time.perf_counter() - training_started,
        }
        return fit

    def choose_on_validation(self, model: ModelRef, overrides: Mapping[str, Any]) -> dict[str, Any]:
        """Train a model, and return what validation chose, as settings for a fit on more rows.

        Those are the number of epochs and the powers of the forecast, as far as the run has them.
        """
        fit = self.fit(model, overrides)
        chosen: dict[str, Any] = {}
        if fit.description.stops_early(fit.settings):
            chosen["epochs"] = fit.best_epoch
        if fit.description.chooses_forecast_power(fit.settings):
            chosen["forecast_power"] = choose_batch_power(fit)
            if fit.settings.real_time_forecast_power is None and fit.follows_exposure_in_time:
                chosen["real_time_forecast_power"] = choose_real_time_power(fit)
        return chosen

    def choose_on_last_rows(
        self, model: ModelRef, overrides: Mapping[str, Any] | None, chooses_epochs: bool
    ) -> dict[str, Any]:
        """Return `choose_on_validation` for a trial that holds out a tenth of the training rows.

        A forecast is of later dates, so a model with one is tried on the log's last rows. Without
        `chooses_epochs`, the trial runs all of its epochs. If no row can be spared, it returns {}.
        """
        description = describe_model(model)
        settings = self.settings(model, overrides)
        data = self.data
        holdout = None
        has_only_training_rows = not (data.split.assigned > Part.TRAIN).any()
        if description.adds_forecast(settings) and data.split.by_time and has_only_training_rows:
            holdout = holdout_on_last_rows(data, settings, description.reads_sequences)
        if holdout is None:
            no_validation_rows = np.zeros(0, int)
            split = inner_split(data.log, data.split, no_validation_rows, settings.seed)
            holdout = Holdout.from_split(self.weighted_log.resplit(split))
        if Part.VALID not in holdout.roles:
            return {}

        if chooses_epochs:
            logger.info("Finding when to stop on a tenth of the rows. Set epochs to skip this.")
        else:
            logger.info(
                "Finding how much an item's recent popularity should add to its score, on a tenth "
                "of the rows. Set forecast_power to skip this."
            )
            overrides = {**(overrides or {}), "eval_step": 0}
        return self.with_splitter(holdout).choose_on_validation(model, overrides or {})

    def test(
        self, model: ModelRef, overrides: Mapping[str, Any] | None = None, serves: bool = False
    ) -> Assessment:
        """Train a model on each of the splitter's folds, and score it on the held-out rows.

        A fit skips the work that only real-time lists need, unless the splitter asks for those
        lists or holds out each user's latest rows, or `serves` says that the last fit is saved.
        """
        started = time.perf_counter()
        seconds = Counter[str]()
        batch_only = {**(overrides or {}), **describe_model(model).batch_only_settings}

        def train(fold: Fold) -> Fit:
            tests_real_time = self.splitter.is_real_time or fold.weighted_log.data.split.is_per_user
            needs_real_time = tests_real_time or (serves and fold.is_last)
            on_fold = self.with_log(fold.weighted_log)
            fit = on_fold.fit(model, overrides if needs_real_time else batch_only, fold.roles)
            seconds.update(fit.seconds)
            return fit

        evaluator = self.evaluator(self.settings(model, overrides))
        responses, fit = evaluator.collect_responses(train)
        tested = evaluator.score_model(responses, fit)
        tested = replace(tested, best_epoch=fit.best_epoch, forecast_power=fit.forecast_power)
        fit.seconds = {**seconds, "evaluate": time.perf_counter() - started - seconds.total()}
        return Assessment(tested, evaluator, responses, fit)

    def fit_propensities(self, model: ModelRef, overrides: Mapping[str, Any] | None = None) -> None:
        """Fit the propensities that such a run needs, so that no worker process must repeat it."""
        settings = self.settings(model, overrides)
        if _has_weighted_metric(settings):
            self.weighted_log.evaluation_propensities(settings)
            self.weighted_log.for_fitting.evaluation_propensities(settings)
        propensities_for_loss(self.weighted_log, settings)

    def identity(self, models: Sequence[ModelRef] = (), *more_arrays: Array) -> list[Any]:
        """Return a key for cached results. It changes with the rows, split, settings or code."""
        model_classes = [describe_model(model).user_class for model in models]
        estimators = [self.user_settings.get(key) for key in ESTIMATOR_KEYS]
        return [
            _digest(self.data, more_arrays),
            self.dataset and self.dataset.config["source_stamp"],  # covers a dataset's other files
            self.user_settings.without({"threads", "p_values_against"}).to_config(),
            [source_digest(cls) for cls in (*model_classes, *estimators) if isinstance(cls, type)],
            versions(),
        ]

    def _resolve(self, model: ModelRef, user_settings: UserSettings) -> Settings:
        return resolve(describe_model(model), user_settings, LogTraits.from_data(self.data))


def _has_weighted_metric(settings: Settings) -> bool:
    return any(split_metric_name(metric).prefix for metric in settings.metrics)


def _recbole_metric(*arguments: Any) -> dict[str, float]:
    """Compute a metric that only RecBole defines. RecBole is slow to import, so that waits."""
    from recbole_dancer.plugin.stock_metrics import stock_metric

    return stock_metric(*arguments)


def _digest(data: SplitLog, more_arrays: Sequence[Array]) -> str:
    """Return a SHA-256 hash of a log's rows, ids, split and features, and of some more arrays."""
    arrays: list[Array | None] = [data.timeline.birth, data.split.part, *more_arrays]
    for log in (data.log, data.sample):
        if log:
            arrays += [getattr(log, name) for name in ROW_ARRAYS]
    digest = hashlib.sha256()
    for values in arrays:
        digest.update(b"-" if values is None else np.ascontiguousarray(values).tobytes())
    digest.update(repr((data.log.user_ids.tolist(), data.log.item_ids.tolist())).encode())
    digest.update(repr(data.side_information).encode())
    return digest.hexdigest()
