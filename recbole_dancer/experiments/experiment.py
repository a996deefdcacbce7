"""A log, loaded and split once, on which any number of models can be trained."""

import hashlib
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from recbole_dancer.arrays import Array, Ints
from recbole_dancer.dancer.losses import propensities_for_loss
from recbole_dancer.dancer.propensity.weighted_log import WeightedLog
from recbole_dancer.data.log import ROW_ARRAYS, Log
from recbole_dancer.data.split_log import SplitLog
from recbole_dancer.data.splits import Part, Split
from recbole_dancer.errors import SettingsError
from recbole_dancer.evaluation.backtest import Backtest, NoBacktest
from recbole_dancer.evaluation.evaluator import Evaluator
from recbole_dancer.evaluation.metrics.names import is_click_rate
from recbole_dancer.evaluation.replay import NoReplay, Replay
from recbole_dancer.evaluation.responses import Responses
from recbole_dancer.evaluation.scores import ModelEvaluation
from recbole_dancer.evaluation.splitters import Fold, Holdout, Splitter
from recbole_dancer.experiments.request import ESTIMATOR_KEYS, spec_of
from recbole_dancer.io.data_source import DEFAULT_DATASET, DataSource
from recbole_dancer.io.loading.dividing import Loading
from recbole_dancer.io.loading.filters import depends_on_other_rows
from recbole_dancer.io.readers.log import has_user_column
from recbole_dancer.io.user_classes import source_digest
from recbole_dancer.io.values.times import format_date
from recbole_dancer.models.description import ModelDescription
from recbole_dancer.notices import logger
from recbole_dancer.provenance import versions
from recbole_dancer.settings import Settings
from recbole_dancer.timezones import unix_to_local
from recbole_dancer.training.arrays import train_on_arrays
from recbole_dancer.training.defaults import LogTraits, asked_task, resolve
from recbole_dancer.training.fit import Fit
from recbole_dancer.training.known_names import check_keys, check_training_keys
from recbole_dancer.training.limits import check_can_train, needs_times
from recbole_dancer.training.spec import ModelRef

DEFAULT_MODEL = "TMF"
# These are RecBole's own ways of writing files. A run of ours writes only its own folder.
_SIDE_OUTPUTS = ("save_dataset", "save_dataloaders")


class Assessment(NamedTuple):
    """A model's figures, with what they were made from."""

    tested: ModelEvaluation
    evaluator: Evaluator
    responses: Responses
    last_fit: Fit


@dataclass(frozen=True)
class Experiment:
    """Its fits share its rows and its fitted propensities. It can be sent to another process."""

    splitter: Splitter
    given: dict[str, Any]  # the user's settings
    source: dict[str, str]
    load_seconds: float
    dataset: Any = None  # RecBole's, if it loaded atomic files, with fields that a log lacks

    @classmethod
    def open(
        cls,
        source: DataSource,
        model: ModelRef,
        given: Mapping[str, Any],
        others: Sequence[ModelRef] = (),
        whole: bool = False,
        prefers_cuts: bool = False,
    ) -> "Experiment":
        """Load a log, and split it as the settings and the defaults of `model` say.

        `others` will be trained too, so `given` may hold their keys. If `whole`, every row trains.
        With `prefers_cuts`, lists get a backtest or a replay, unless a split was chosen.
        """
        started, given = time.perf_counter(), dict(given)
        given.pop("model", None)
        configured = given.pop("dataset", DEFAULT_DATASET)
        if not source.is_raw:
            source = replace(source, dataset=source.dataset or str(configured))
            given |= {"encoding": source.options.encoding} if source.options.encoding else {}
        sample, wants_click_rate = given.pop("unbiased_sample", None), _pop_click_rates(given)
        if isinstance(sample, str | Path):
            given["unbiased_sample"] = str(sample)
        spec, reader = spec_of(model), source.with_settings(given)
        _check_keys(given, [spec, *map(spec_of, others)])
        is_ready_made = source.train is not None or bool(given.get("benchmark_filename"))
        if not (whole or prefers_cuts) and _asks_for_cuts(given, is_ready_made):
            given.setdefault("task", "ranking")
        if source.is_raw:  # a bad setting is reported before a long read
            _check_for_recbole(spec, resolve(spec, given, LogTraits()))
        raw, side_information = reader.read(Settings.of(given).birth_field)
        if raw is None:
            from recbole_dancer.plugin.configuration import traits_of
            from recbole_dancer.plugin.fitting.fit import load_dataset

            traits = traits_of(str(source.dataset), given)
        else:
            traits = LogTraits(
                raw.has_ratings, None, raw.log.time is not None, raw.log.is_impression_log
            )
            if traits.is_impression_log and traits.has_ratings and not _names_a_task(given):
                spec = spec_of(spec.impressions_model or model)
            # Only under one split can the lists be set against all that was shown.
            prefers_cuts &= not (traits.is_impression_log and raw.log.propensity is not None)
        if wants_click_rate and not traits.is_impression_log:
            raise SettingsError(
                "ClickRate needs impressions: a row for each item that was shown, with the "
                "columns clicked and propensity."
            )
        settings = resolve(spec, given, traits)
        if spec.reads_sequences and raw and not traits.has_times:
            raise needs_times(spec)
        wants = prefers_cuts or (not whole and _asks_for_cuts(given, is_ready_made))
        has_cuts = wants and not _obstacle_to_cuts(settings, given, traits.has_times, is_ready_made)
        loading = Loading(
            settings,
            "nothing" if whole else "windows" if has_cuts else "split",
            side_information,
            None if sample is None else reader.read_held_out(sample),
        )
        dataset: Any = load_dataset(spec, str(source.dataset), loading) if raw is None else None
        data = loading.load(raw) if raw else dataset.data
        # Lists learn from the clicks alone, but all impressions were loaded.
        _announce(raw.log if raw and traits.is_impression_log else data.log)
        opened = cls(
            Holdout.from_split(WeightedLog(data)),
            given,
            source.describe(),
            time.perf_counter() - started,
            dataset,
        )
        if not wants or (prefers_cuts and settings.task == "rating"):
            return opened
        opened = opened.with_cuts(model)
        if (
            has_cuts
            and not opened.splitter.has_cutoffs
            and (depends_on_other_rows(settings) or settings.promotions)
        ):
            # The filters were left to a backtest that did not come about.
            return cls.open(
                source,
                model,
                {**given, "unbiased_sample": sample, "eval_args": {"order": "TO"}},
                others,
            )
        return opened

    @property
    def data(self) -> SplitLog:
        return self.weighted_log.data

    @property
    def weighted_log(self) -> WeightedLog:
        return self.splitter.weighted_log

    @property
    def kind(self) -> str:
        """What models learn from: "impressions", or else the task."""
        return (
            "impressions"
            if self.data.log.is_impression_log
            else str(self.settings(DEFAULT_MODEL).task)
        )

    def evaluator(self, settings: Settings) -> Evaluator:
        return Evaluator(self.splitter, settings, _recbole_metric)

    def tested_by(self, splitter: Splitter) -> "Experiment":
        """Return the experiment with this splitter deciding what `test` trains on and scores."""
        return replace(self, splitter=splitter)

    def under(self, **settings: Any) -> "Experiment":
        """Return the experiment with these settings for all models, unless the user set others."""
        return replace(self, given={**settings, **self.given})

    def on(self, weighted_log: WeightedLog) -> "Experiment":
        """Return the experiment on other rows of the same log, or on another split of them."""
        return replace(self, splitter=Holdout.from_split(weighted_log))

    def resplit(self, split: Split) -> "Experiment":
        return self.on(self.weighted_log.resplit(split))

    def suited(self, model: ModelRef) -> ModelRef:
        """Return the model that stands in for this one on impressions, or else the model itself."""
        name, instead = spec_of(model).name, spec_of(model).impressions_model
        if instead and self.data.log.is_impression_log and not _names_a_task(self.given):
            logger.warning(
                "The log says what was shown, so %s takes the place of %s, and learns from the "
                "non-clicks too. To train on the clicks alone, pass --task=ranking.", instead, name,
            )  # fmt: skip
            return instead
        return model

    def settings(self, model: ModelRef, overrides: Mapping[str, Any] | None = None) -> Settings:
        data = self.data
        is_impression_log = data.log.is_impression_log or data.impressions is not None
        traits = LogTraits(
            data.log.rating is not None,
            data.has_labels,
            data.log.time is not None,
            is_impression_log,
        )
        return resolve(spec_of(model), {**self.given, **(overrides or {})}, traits)

    def fit(
        self, model: ModelRef, overrides: Mapping[str, Any] | None = None, roles: Ints | None = None
    ) -> Fit:
        """Train one model, stopping early on the validation rows if there are any.

        `roles` gives each row a Part, or LEFT_OUT, in place of the split. Rows that train must be
        among the split's training rows, whose propensities they keep.
        """
        spec = spec_of(model)
        settings = self.settings(model, overrides)
        started = time.perf_counter()
        check_can_train(spec, settings, self.data)
        propensities_for_loss(self.weighted_log, settings)
        if (self.data.split.part > Part.TRAIN).any():
            self.weighted_log.evaluation_propensities(settings)
        weighed, given = time.perf_counter(), {**self.given, **(overrides or {})}
        fit = Fit(
            spec,
            settings,
            self.weighted_log,
            self.data.split.part if roles is None else roles,
            given,
            _recbole_metric,
        )
        if spec.needs_recbole(settings):
            from recbole_dancer.plugin.fitting.fit import train_in_recbole

            fit = train_in_recbole(fit, self.dataset)
        else:
            train_on_arrays(fit)
        fit.seconds = {"propensity": weighed - started, "fit": time.perf_counter() - weighed}
        return fit

    def test(
        self, model: ModelRef, overrides: Mapping[str, Any] | None = None, serves: bool = False
    ) -> Assessment:
        """Train a model on each of the splitter's folds, and score it on the held-out rows.

        If it `serves`, the last fit is to be saved, and so learns even what this test does not ask.
        """
        started, seconds = time.perf_counter(), Counter[str]()

        ahead_only = {**(overrides or {}), **spec_of(model).batch_only_settings}

        def train(fold: Fold) -> Fit:
            is_last = serves and fold.is_last
            own = overrides if self.splitter.is_real_time or is_last else ahead_only
            fit = self.on(fold.weighted_log).fit(model, own, fold.roles)
            seconds.update(fit.seconds)
            return fit

        evaluator = self.evaluator(self.settings(model, overrides))
        responses, fit = evaluator.collect_responses(train)
        tested = replace(evaluator.score_model(responses, fit), best_epoch=fit.best_epoch)
        fit.seconds = {**seconds, "evaluate": time.perf_counter() - started - seconds.total()}
        return Assessment(tested, evaluator, responses, fit)

    def fit_propensities(self, model: ModelRef, overrides: Mapping[str, Any] | None = None) -> None:
        """Fit now what such a run will need, so that worker processes do not each repeat it."""
        settings = self.settings(model, overrides)
        self.weighted_log.evaluation_propensities(settings)
        self.weighted_log.for_fitting.evaluation_propensities(settings)
        propensities_for_loss(self.weighted_log, settings)

    def identity(self, models: Sequence[ModelRef] = (), *more: Array) -> list[Any]:
        """Return a key for cached fits. It changes with the rows, split, settings or code."""
        data, digest = self.data, hashlib.sha256()
        arrays: list[Any] = [data.timeline.birth, data.split.part, *more]
        for log in filter(None, (data.log, data.sample)):
            arrays += [getattr(log, name) for name in ROW_ARRAYS]
        for values in arrays:
            digest.update(b"-" if values is None else np.ascontiguousarray(values).tobytes())
        digest.update(repr((data.log.user_ids.tolist(), data.log.item_ids.tolist())).encode())
        digest.update(repr(data.side_information).encode())
        classes = [*(spec_of(m).user_class for m in models), *map(self.given.get, ESTIMATOR_KEYS)]
        return [
            digest.hexdigest(),
            self.dataset and self.dataset.config["source_stamp"],  # of a dataset's other files
            {key: value for key, value in self.given.items() if key != "threads"},
            [source_digest(each) for each in classes if isinstance(each, type)],
            versions(),
        ]

    def with_cuts(self, model: ModelRef = DEFAULT_MODEL) -> "Experiment":
        """Return the experiment under a backtest or a replay, whose settings all models then share.

        The replay is for users who ask for it, and for a log in which few users come back. If there
        can be neither, the split stays, unless the user asked for one of them.
        """
        given, data = dict(self.given), self.data
        # A sequence model would bring a rule of its own for repeats.
        stated = self.settings(model).stated.items()
        settings = Settings.of({k: v for k, v in stated if k != "repeatable" or k in given})
        obstacle = _obstacle_to_cuts(settings, given, data.log.time is not None, data.has_test_file)
        if obstacle and self.asks_for_cuts:
            raise NoBacktest(obstacle)
        if obstacle or not (cuts := _cuts_of(data, settings, self.asks_for_cuts)):
            return self
        shared = {
            "task": "ranking",
            "valid_metric": f"NDCG@{settings.topk[0]}",
            "repeatable": False,
        }
        given = {**shared, "once_per_pair": not settings.repeatable, **given}
        given |= cuts.implied_settings()
        given.pop("windows", None)
        return replace(self, given=given).tested_by(cuts)

    @property
    def asks_for_cuts(self) -> bool:
        return _asks_for_cuts(self.given, self.data.has_test_file)


def _recbole_metric(*arguments: Any) -> dict[str, float]:
    """Compute a metric that only RecBole defines. Importing RecBole is slow, so it waits."""
    from recbole_dancer.plugin.stock_metrics import stock_metric

    return stock_metric(*arguments)


def _check_keys(given: Mapping[str, Any], specs: Sequence[ModelDescription]) -> None:
    own_keys = {key for spec in specs for key in spec.config_keys}
    check_keys(given, own_keys)
    check_training_keys(given.get("search_space") or {}, own_keys, "search_space")
    for key in filter(given.get, _SIDE_OUTPUTS):
        raise SettingsError(f"{key} works only under RecBole's own run_recbole.")


def _check_for_recbole(spec: ModelDescription, settings: Settings) -> None:
    if spec.model_class is None:
        from recbole_dancer.plugin.fitting.fit import config_for

        config_for(spec, settings)


def _pop_click_rates(given: dict[str, Any]) -> bool:
    """Take ClickRate out of the settings, as it comes unasked, and say whether it was there."""
    asked = Settings.of(given)
    if any(map(is_click_rate, asked.metrics)):
        given["metrics"] = [name for name in asked.metrics if not is_click_rate(name)]
    if is_click_rate(asked.valid_metric):
        k = given.pop("valid_metric").partition("@")[2]
        given.setdefault("topk", [int(k)] if k.isdigit() else asked.topk)
    return any(map(is_click_rate, [*asked.metrics, asked.valid_metric]))


def _names_a_task(given: Mapping[str, Any]) -> bool:
    return asked_task(Settings.of(given)) is not None or _asks_for_cuts(given, False)


def _asks_for_cuts(given: Mapping[str, Any], is_ready_made: bool) -> bool:
    """Beside a split, `horizon` only tells the models how far ahead to look."""
    has_split = is_ready_made or bool(given.get("eval_args"))
    is_named = given.get("windows") is not None or bool(given.get("replay"))
    return is_named or (given.get("horizon") is not None and not has_split)


def _cuts_of(data: SplitLog, settings: Settings, is_asked: bool) -> Splitter | None:
    if settings.replay:
        return Replay.from_log(data, settings)
    try:
        return Backtest.from_log(data, settings, is_asked or settings.replay is False)
    except NoBacktest as error:
        if is_asked:
            raise
        with suppress(NoReplay):
            if settings.replay is None:
                replay = Replay.from_log(data, settings)
                logger.warning("%s So lists are judged in a replay, as if made on request.", error)
                return replay
        logger.warning("%s So each user's last rows are held out, in place of a backtest.", error)
    return None


def _obstacle_to_cuts(
    settings: Settings, given: Mapping[str, Any], has_times: bool, is_ready_made: bool
) -> str | None:
    if settings.replay and settings.windows:
        return "windows is for a backtest, and replay=true asks for a replay. Give one of them."
    if settings.task != "ranking":
        return "windows, horizon and replay judge lists, and not ratings. Add task=ranking."
    if not has_times:
        return "windows, horizon and replay need a log with times, and this one has none."
    if is_ready_made or given.get("eval_args") or settings.train_on_valid:
        return (
            "A backtest makes its own cuts, as does a replay. Give windows or replay with one "
            "whole log, and without eval_args or train_on_valid."
        )
    return None


def _announce(log: Log) -> None:
    ends = np.array([] if log.time is None else [log.time.min(), log.time.max()])
    days = " to ".join(format_date(end)[:10] for end in unix_to_local(ends, log.timezone))
    users = f", {log.n_users:,} users" if has_user_column(log) else ""
    counts = f"{len(log):,} rows{users} and {log.n_items:,} items"
    logger.info("Loaded %s%s.", counts, days and f", from {days}")
