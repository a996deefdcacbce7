"""The splits and the metric that all models of a comparison share, and how one is tuned on them."""

from collections.abc import Sequence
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

_LEADER_NAME = "BayesTMTF (naive)"  # It needs no tuning, so one fit gives the score to beat.
_HIGH_COST = 100  # on the scale of `ModelDescription.cost`
_METRICS_FOR_RATINGS = ["MSE", "RMSE", "MAE", "ACC", "SNIPSMSE", "SNIPSMAE"]
_METRICS_FOR_LABELS = ["MSE", "AUC", "LogLoss", "SNIPSMSE", "SNIPSAUC", "SNIPSLogLoss"]


@dataclass(frozen=True)
class Benchmark:
    """The data on which every model is tuned and tested. It can be sent to another process.

    A backtest or a replay needs only `main`. A fixed split has up to two more splits of its rows.
    """

    main: Experiment  # Its validation rows pick the winner, and its test rows are reported.
    settings: Settings
    random_split: Experiment | None = None  # reported beside a split by time
    tuning_split: Experiment | None = None  # of the rows that neither of the others tests on
    leader: Leader | None = None  # A costly model that starts far behind it is not tuned.

    scores_type: ClassVar[type] = ModelEvaluation

    @classmethod
    def from_experiment(cls, main: Experiment, configs: Sequence[ModelConfig]) -> "Benchmark":
        """Choose the metrics, the candidates and any further splits that suit all these models."""
        settings = main.settings(DEFAULT_MODEL)
        if main.splitter.has_cutoffs:
            return cls(main, settings)

        data = main.data
        if settings.train_on_valid or not all(part in data.split.part for part in Part):
            raise SettingsError(
                "compare needs training, validation and test rows, and this split lacks a part. "
                "Give more rows or a share to each part of eval_args.split, and unset "
                "train_on_valid."
            )
        main = _with_default_metrics(main, settings, configs)
        if data.impressions:
            impressions = data.impressions.with_validation_rows()
            main = main.with_log(WeightedLog(replace(data, impressions=impressions)))
        if any(describe_model(config.model).reads_sequences for config in configs):
            main = _with_common_candidates(main, settings)

        random_split = None
        outer_split = data.split
        if outer_split.by_time and not (data.has_test_file or data.impressions):
            assert data.repeats is not None
            shuffled = split_with_repeats(data.repeats, EvalArgs(order="RO"), settings.seed)
            random_split = main.resplit(shuffled)
            # Tuning must not see the random split's test rows either.
            is_tested = data.repeats.whole_cells(random_split.data.split.part == Part.TEST)
            part = np.where(is_tested, Part.TEST, outer_split.assigned).astype(np.int8)
            outer_split = Split(
                part, by_time=True, cutoff=outer_split.cutoff, is_per_user=outer_split.is_per_user
            )
        valid_rows = data.split.rows(Part.VALID)
        tuning_split = main.resplit(inner_split(data.log, outer_split, valid_rows, settings.seed))
        return cls(main, main.settings(DEFAULT_MODEL), random_split, tuning_split)

    @property
    def metric(self) -> str:
        """The lower-case name of the metric by which every model is tuned."""
        return self.settings.valid_metric.lower()

    @property
    def evaluator(self) -> Evaluator:
        return self.main.evaluator(self.settings)

    @property
    def seeds(self) -> list[int]:
        """The seeds under which each model is tested: the run's seed, and those that follow it."""
        return [(self.settings.seed + offset) % 2**32 for offset in range(self.settings.seeds)]

    @property
    def tests_on_future(self) -> bool:
        """Whether rankers are scored, unweighted, on the interactions after a common cutoff."""
        data = self.main.data
        has_cutoff = data.split.cutoff is not None and not data.test_is_random
        is_weighted = bool(split_metric_name(self.metric)[0])
        return self.settings.task == "ranking" and has_cutoff and not is_weighted

    def fit_propensities(self, configs: Sequence[ModelConfig]) -> None:
        """Fit the propensities that these models need, so that no worker has to repeat that."""
        losses = {"naive"}
        if not self.main.splitter.has_cutoffs:  # Otherwise each cutoff has its own for training.
            for config in configs:
                if describe_model(config.model).takes_weights:
                    losses.add(config.fixed["debias"])
        for experiment in (self.main, self.tuning_split, self.random_split):
            if experiment is None:
                continue
            for loss in losses:
                experiment.fit_propensities(DEFAULT_MODEL, {"debias": loss, "age_correction": None})

    def with_leader(self, configs: Sequence[ModelConfig]) -> "Benchmark":
        """Return the benchmark with the error of a strong, untuned model, which is the *leader*.

        A costly model that starts far behind it is not tuned. That applies only to a rating error
        on a split by time. Otherwise the benchmark is returned unchanged.
        """
        config = next((config for config in configs if config.name == _LEADER_NAME), None)
        if config is None or self.tuning_split is None or not self.main.data.split.by_time:
            return self
        if not smaller_is_better(self.metric):
            return self
        try:
            leader = Leader.from_model(self.tuning_split, config.model, config.fixed)
        except DancerError:  # It will fail again in the comparison, and be reported there.
            return self
        return replace(self, leader=leader)

    def tune(self, config: ModelConfig, earlier: Tuning | None) -> Tuning:
        """Search for one model's best settings, without the validation and test rows.

        `earlier` is the same model's tuning under another loss, from which the search resumes.
        """
        description = describe_model(config.model)
        # The workers use the cores, and with one thread the result is the same on any machine.
        fixed = {**config.fixed, "threads": 1}
        n_training_rows = self.main.data.is_training.sum()
        start = search_start(description, str(self.settings.task), n_training_rows)

        if self.tuning_split is None:
            resumes = False
            if earlier is not None and description.takes_weights:
                resumes = True
                start |= {key: value for key, value in earlier.best.items() if key != "epochs"}
            return tune_before_cutoffs(self.main, config.model, fixed, start, resume=resumes)

        if earlier is not None:
            start = earlier.best
        space = search_space(self.main, config.model, fixed)
        uses_folds = can_use_folds(self.main, space) and self.metric in RATING_METRICS
        experiment = self.main if uses_folds else self.tuning_split  # Folds are of training rows.
        is_costly = description.cost >= _HIGH_COST or loss_named(fixed["debias"]).imputes
        leader = self.leader if is_costly else None
        return tune(
            experiment, config.model, fixed, start, resume=earlier is not None, leader=leader
        )

    def test(self, config: ModelConfig, settings: Candidate, seed: int) -> ModelEvaluation:
        """Train one model with its tuned settings, and score it on the held-out rows."""
        settings = {**settings, "seed": seed}
        assessment = self.main.test(config.model, settings)
        losses = assessment.evaluator.loss_by_rating(assessment.responses)
        scores = replace(assessment.tested, loss_by_rating=losses)
        reads_sequences = describe_model(config.model).reads_sequences
        if self.random_split is None or config.is_behind or reads_sequences:
            return scores
        random_scores = self.random_split.test(config.model, settings).tested
        return replace(scores, random_split=random_scores.test)


def _with_default_metrics(
    experiment: Experiment, settings: Settings, configs: Sequence[ModelConfig]
) -> Experiment:
    """Return the experiment with one task and one set of metrics, unless the user chose them."""
    valid_metric = _default_valid_metric(experiment, settings, configs)
    experiment = experiment.with_defaults({"task": settings.task, "valid_metric": valid_metric})
    if settings.task != "rating":
        return experiment
    data = experiment.data
    if not data.has_labels:
        metrics = _METRICS_FOR_RATINGS
    elif data.log.is_impression_log:
        metrics = _METRICS_FOR_LABELS + IMPRESSION_METRICS
    else:
        metrics = _METRICS_FOR_LABELS
    return experiment.with_defaults({"metrics": metrics})


def _default_valid_metric(
    experiment: Experiment, settings: Settings, configs: Sequence[ModelConfig]
) -> str:
    """Return the metric that tunes and picks models. It is weighted if the weights allow that."""
    log = experiment.data.log
    # A ranker's scores give an order but no rating or probability, so only AUC can judge them.
    all_predict_labels = all(describe_model(config.model).predicts_labels for config in configs)
    if log.is_impression_log:
        return "LogLoss" if all_predict_labels else "AUC"
    if settings.task == "rating":
        plain_metric = "MSE" if all_predict_labels else "AUC"
    else:
        plain_metric = f"NDCG@{settings.topk[0]}"
        if log.propensity is None:
            # Weights from estimated exposure would favour a model that lists unpopular items.
            return plain_metric

    weighted_metric = f"SNIPS{plain_metric}"
    weights = experiment.evaluator(settings).weights
    effective_rows = weights.effective_rows(Part.VALID, weighted_metric)
    if effective_rows >= MIN_EFFECTIVE_ROWS:
        return weighted_metric
    logger.warning(
        "The weights leave %.0f effective validation rows, too few to choose by, so models are "
        "tuned and picked on plain %s.",
        effective_rows,
        plain_metric,
    )
    return plain_metric


def _with_common_candidates(experiment: Experiment, settings: Settings) -> Experiment:
    """Return the experiment with one rule, for all models, on which items are ranked.

    RecBole's sequence models have their own defaults for sampled candidates and for seen items.
    """
    user_settings = experiment.user_settings
    eval_args = {**user_settings.eval_args.to_config(), "mode": settings.eval_args.mode.to_config()}
    user_settings = user_settings.updated({"eval_args": eval_args})
    if settings.task == "ranking" and "repeatable" not in user_settings:
        # If repeats are rare, allowing them only fills the other models' lists with seen items.
        repeat_share = experiment.data.is_repeat(Part.VALID).mean()
        user_settings = user_settings.updated({"repeatable": bool(repeat_share >= MANY_REPEATS)})
        if user_settings.repeatable:
            logger.warning(
                "%.0f%% of the validation rows repeat a seen item. A sequence model can recommend "
                "those, so every model may. For lists of new items alone, set --repeatable=false.",
                100 * repeat_share,
            )
    return experiment.with_settings(user_settings)
