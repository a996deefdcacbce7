"""The rows, splits and yardstick that all models of a comparison share."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from recbole_dancer.dancer.losses import loss_named
from recbole_dancer.dancer.propensity.weighted_log import WeightedLog
from recbole_dancer.data.splits import Part, Split, inner_split
from recbole_dancer.errors import DancerError, SettingsError
from recbole_dancer.eval_args import EvalArgs
from recbole_dancer.evaluation.evaluator import Evaluator
from recbole_dancer.evaluation.intervals.estimates import MIN_EFFECTIVE_ROWS
from recbole_dancer.evaluation.metrics.names import (
    RATING_METRICS,
    smaller_is_better,
    split_metric_name,
)
from recbole_dancer.evaluation.scores import ModelEvaluation
from recbole_dancer.evaluation.splitters import MANY_REPEATS
from recbole_dancer.experiments.experiment import DEFAULT_MODEL, Experiment
from recbole_dancer.experiments.request import describe_model
from recbole_dancer.experiments.tuning.comparison import ModelConfig
from recbole_dancer.experiments.tuning.search import Tuning
from recbole_dancer.experiments.tuning.trials import can_use_folds
from recbole_dancer.experiments.tuning.tuning import Leader, search_space, tune, tune_before_cutoffs
from recbole_dancer.io.loading.splitting import split_with_repeats
from recbole_dancer.models.search_space import Candidate
from recbole_dancer.notices import logger
from recbole_dancer.settings import Settings
from recbole_dancer.training.model_defaults import search_start
from recbole_dancer.training.resolving import IMPRESSION_METRICS

_LEADER, _COSTLY = "BayesTMTF (naive)", 100
_RATING_METRICS = ["MSE", "RMSE", "MAE", "ACC", "SNIPSMSE", "SNIPSMAE"]
_LABEL_METRICS = ["MSE", "AUC", "LogLoss", "SNIPSMSE", "SNIPSAUC", "SNIPSLogLoss"]


@dataclass(frozen=True)
class Benchmark:
    """A backtest, a replay, or a split with its companions."""

    main: Experiment
    settings: Settings
    at_random: Experiment | None = None  # a random split, shown next to a split by time
    tuning: Experiment | None = None  # a split of the training rows, less those `at_random` tests

    leader: Leader | None = None  # behind which a costly model is not tuned
    scores_type: ClassVar[type] = ModelEvaluation

    @classmethod
    def of(cls, main: Experiment, configs: Sequence[ModelConfig]) -> "Benchmark":
        settings, split, data = main.settings(DEFAULT_MODEL), main.data.split, main.data
        if main.splitter.has_cutoffs:
            return cls(main, settings)
        if settings.train_on_valid or not all(part in split.part for part in Part):
            raise SettingsError(
                "compare needs training, validation and test rows, and this split lacks a part. "
                "Give more rows or a share to each part of eval_args.split, and unset "
                "train_on_valid."
            )
        main = main.with_defaults(
            {"task": settings.task, "valid_metric": _metric(main, settings, configs)}
        )
        if settings.task == "rating":
            labels = _LABEL_METRICS + IMPRESSION_METRICS * data.log.is_impression_log
            main = main.with_defaults({"metrics": labels if data.has_labels else _RATING_METRICS})
        if data.impressions:
            main = main.with_log(
                WeightedLog(replace(data, impressions=data.impressions.with_validation_rows()))
            )
        if any(describe_model(config.model).reads_sequences for config in configs):
            main = _with_common_candidates(main, settings)
        at_random, validation = None, split.rows(Part.VALID)
        if split.by_time and not (data.has_test_file or data.impressions):
            assert data.repeats is not None
            shuffled = EvalArgs(order="RO")
            at_random = main.resplit(split_with_repeats(data.repeats, shuffled, settings.seed))
            tested = data.repeats.whole_cells(at_random.data.split.part == Part.TEST)
            part = np.where(tested, Part.TEST, split.assigned)
            split = Split(part.astype(np.int8), by_time=True, cutoff=split.cutoff)
        tuning = main.resplit(inner_split(data.log, split, validation, settings.seed))
        return cls(main, main.settings(DEFAULT_MODEL), at_random, tuning)

    @property
    def metric(self) -> str:
        """The metric by which every model is tuned, and as a rule picked."""
        return self.settings.valid_metric.lower()

    @property
    def evaluator(self) -> Evaluator:
        return self.main.evaluator(self.settings)

    @property
    def tests_later_choices(self) -> bool:
        """Whether lists are judged, unweighted, on what users chose after a date that all share."""
        data = self.main.data
        is_dated = data.split.cutoff is not None and not data.test_is_random
        return (
            self.settings.task == "ranking" and is_dated and not split_metric_name(self.metric)[0]
        )

    def fit_propensities(self, configs: Sequence[ModelConfig]) -> None:
        """Fit them now, so that worker processes do not each repeat it."""
        losses = {
            "naive",
            *(c.fixed["debias"] for c in configs if describe_model(c.model).takes_weights),
        }
        for experiment in filter(None, (self.main, self.tuning, self.at_random)):
            for debias in {"naive"} if self.main.splitter.has_cutoffs else losses:
                experiment.fit_propensities(
                    DEFAULT_MODEL, {"debias": debias, "age_correction": None}
                )

    def racing(self, configs: Sequence[ModelConfig]) -> "Benchmark":
        """Return the benchmark with a leader, if ratings are tuned on a split by time."""
        config = next((own for own in configs if own.name == _LEADER), None)
        if not (config and self.tuning and self.main.data.split.by_time):
            return self
        with suppress(DancerError):  # it will fail again, and be reported then
            if smaller_is_better(self.metric):
                return replace(self, leader=Leader.of(self.tuning, config.model, config.fixed))
        return self

    def tune(self, config: ModelConfig, earlier: Tuning | None) -> Tuning:
        # One thread each: the workers use the cores, and the result is the same on any machine.
        main, model, fixed = self.main, config.model, {**config.fixed, "threads": 1}
        start = search_start(
            describe_model(model), str(self.settings.task), main.data.is_training.sum()
        )
        if self.tuning is None:
            resume = (
                earlier is not None and describe_model(model).takes_weights
            )  # else each loss has one search
            if earlier and resume:
                start |= {key: value for key, value in earlier.best.items() if key != "epochs"}
            return tune_before_cutoffs(main, model, fixed, start, resume)
        # The validation rows pick the winner, so the search does not see them.
        on_folds = (
            can_use_folds(main, search_space(main, model, fixed)) and self.metric in RATING_METRICS
        )
        start = earlier.best if earlier else start
        is_costly = describe_model(model).cost >= _COSTLY or loss_named(fixed["debias"]).imputes
        leader = self.leader if is_costly else None
        rows = main if on_folds else self.tuning
        return tune(rows, model, fixed, start, earlier is not None, leader=leader)

    def test(self, config: ModelConfig, settings: Candidate, seed: int) -> ModelEvaluation:
        model, settings = config.model, {**settings, "seed": seed}
        tested = self.main.test(model, settings).tested
        if self.at_random and not (config.is_behind or describe_model(model).reads_sequences):
            return replace(tested, random_split=self.at_random.test(model, settings).tested.test)
        return tested


def _with_common_candidates(experiment: Experiment, usual: Settings) -> Experiment:
    """RecBole's sequence models bring their own rules for what is ranked, which all must share."""
    user = experiment.user_settings
    eval_args = {**user.eval_args.to_config(), "mode": usual.eval_args.mode.to_config()}
    user = user.updated({"eval_args": eval_args})
    if usual.task == "ranking" and "repeatable" not in user:
        # With few, ranking repeats would only fill the other models' lists with what users had.
        share = experiment.data.is_repeat(Part.VALID).mean()
        user = user.updated({"repeatable": bool(share >= MANY_REPEATS)})
        if user.repeatable:
            logger.warning(
                "%.0f%% of the validation rows repeat an item, which a sequence model can rank, so "
                "every model may. For lists of new items alone, set repeatable=false.", 100 * share,
            )  # fmt: skip
    return experiment.with_settings(user)


def _metric(experiment: Experiment, settings: Settings, configs: Sequence[ModelConfig]) -> str:
    all_predict = all(describe_model(each.model).predicts_labels for each in configs)
    if experiment.data.log.is_impression_log:
        return "LogLoss" if all_predict else "AUC"
    plain = (
        ("MSE" if all_predict else "AUC")  # a ranker gives an order, and no chance
        if settings.task == "rating"
        else f"NDCG@{settings.topk[0]}"
    )
    if settings.task == "ranking" and experiment.data.log.propensity is None:
        return plain  # estimated exposure would favour a model that lists what nobody picks
    evaluator = experiment.evaluator(settings)
    if (
        effective := evaluator.weights.effective_rows(Part.VALID, f"SNIPS{plain}")
    ) >= MIN_EFFECTIVE_ROWS:
        return f"SNIPS{plain}"
    logger.warning(
        "The weights leave %.0f effective validation rows, too few to choose by, so models are "
        "tuned and picked on plain %s.", effective, plain,
    )  # fmt: skip
    return plain
