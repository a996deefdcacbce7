"""Scoring candidate settings without a test row: on a sample, by folds, or on validation rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from recbole_dancer.arrays import Mask
from recbole_dancer.dancer.age_correction import held_out_age_shifts
from recbole_dancer.dancer.losses import loss_named, propensities_for_loss
from recbole_dancer.dancer.propensity.held_out import HeldOutWeights
from recbole_dancer.dancer.propensity.weighted_log import WeightedLog
from recbole_dancer.dancer.rating_models.factors import uses_log_loss
from recbole_dancer.dancer.scores import logit, sigmoid
from recbole_dancer.dancer.training_set import build_training_set
from recbole_dancer.data.rating_scale import RatingScale
from recbole_dancer.data.splits import LEFT_OUT, Part, inner_split, random_folds
from recbole_dancer.errors import SettingsError
from recbole_dancer.evaluation.evaluator import Evaluator
from recbole_dancer.evaluation.intervals.estimates import Estimate
from recbole_dancer.evaluation.metrics.names import RATING_METRICS, split_metric_name
from recbole_dancer.evaluation.metrics.ratings import ScoredRatings
from recbole_dancer.evaluation.splitters import Holdout
from recbole_dancer.experiments.experiment import Experiment
from recbole_dancer.experiments.request import describe_model
from recbole_dancer.models.search_space import Candidate, SearchSpace
from recbole_dancer.training.spec import ModelRef

# Folds by the most training rows that get them. Beyond the last, validation rows are plenty.
_FOLDS = {40_000: 5, 500_000: 3}
_SAMPLE_FOLDS = 3


@dataclass(frozen=True)
class Trials:
    """Validation rows, at each candidate's best epoch."""

    experiment: Experiment
    model: ModelRef
    metric: str

    method = "validation"

    @property
    def effective_rows(self) -> float:
        """How many rows' worth of evidence a comparison of two candidates has."""
        return self._effective_rows(Part.VALID)

    def score(self, candidate: Candidate) -> Estimate:
        if self.experiment.splitter.is_real_time:
            scores = self.experiment.test(self.model, candidate).tested.valid
        elif valid := self.experiment.fit(self.model, candidate).evaluate(Part.VALID):
            scores = valid.scores
        else:
            raise SettingsError("Tuning needs validation rows, and this split leaves none.")
        estimate = scores.estimates.get(self.metric, Estimate.exact(scores.metrics[self.metric]))
        # Bursts are measured against the test rows, which must have no say in tuning.
        return estimate.over_users_only()

    def _effective_rows(self, part: Part) -> float:
        experiment = self.experiment
        holdout = Holdout(experiment.weighted_log, experiment.data.split.part, [part])
        return Evaluator(holdout, experiment.settings(self.model)).weights.effective_rows(
            part, self.metric
        )


class SampleTrials(Trials):
    """The unbiased sample, which needs no weights.

    Where it also teaches the propensities, each part of it judges a fit that the rest taught.
    """

    method = "unbiased sample"

    @property
    def effective_rows(self) -> float:
        return len(self.experiment.data.sample or ())

    def score(self, candidate: Candidate) -> Estimate:
        experiment, sample = self.experiment, self.experiment.data.sample
        assert sample is not None and sample.rating is not None
        settings, prediction = experiment.settings(self.model, candidate), np.empty(len(sample))
        weighted_log = experiment.weighted_log
        teaches = propensities_for_loss(weighted_log, settings)
        judged = [(np.ones(len(sample), bool), experiment)]
        if teaches and teaches.estimator.reads_ratings:
            kept = {"eval_propensity_model": weighted_log.evaluation_estimator(settings)}
            candidate = {**candidate, "propensity_model": type(teaches.estimator)}
            user = experiment.user_settings.updated(kept)
            judged = [(held, fold.with_settings(user)) for held, fold in self._folds]
        for held, own in judged:
            fit = own.fit(self.model, candidate)
            prediction[held] = fit.predict(sample.take(held))
        unweighted = np.ones(len(sample)), np.zeros(sample.n_users)
        scored = ScoredRatings(sample.user, sample.rating, prediction, fit.data.scale, *unweighted)
        return scored.estimate(self.metric)

    @cached_property
    def _folds(self) -> list[tuple[Mask, Experiment]]:
        experiment, data = self.experiment, self.experiment.data
        sample = data.sample
        assert sample is not None
        return [
            (held, experiment.with_log(WeightedLog(replace(data, sample=sample.take(~held)))))
            for held in random_folds(
                len(sample), _SAMPLE_FOLDS, experiment.settings(self.model).seed
            )
        ]


@dataclass(frozen=True)
class FixedLengthTrials(Trials):
    """Validation rows, without early stopping, behind which too weak a penalty could hide."""

    for_fold: Callable[[Candidate, float], Candidate]

    def score(self, candidate: Candidate) -> Estimate:
        return super().score({**self.for_fold(candidate, 1.0), "eval_step": 0})


class FoldTrials(FixedLengthTrials):
    """Every training row, predicted by a model that did not see it."""

    method = "folds"

    @property
    def effective_rows(self) -> float:
        return self._effective_rows(Part.TRAIN)

    def score(self, candidate: Candidate) -> Estimate:
        experiment, data = self.experiment, self.experiment.data
        settings, rows = experiment.settings(self.model, candidate), data.split.rows(Part.TRAIN)
        assert data.log.rating is not None
        rating, prediction = data.log.rating[rows], np.empty(len(rows))
        # Ages are corrected below, from these same folds, in place of folds within folds.
        quick = {"age_correction": False} if settings.age_correction else {}
        n_folds = next(k for most, k in _FOLDS.items() if len(rows) <= most)
        for held in random_folds(len(rows), n_folds, settings.seed):
            roles = np.full(len(data.log), LEFT_OUT, dtype=np.int8)
            roles[rows] = np.where(held, Part.TEST, Part.TRAIN)
            overrides = {**self.for_fold(candidate, 1 - held.mean()), **quick}
            fit = experiment.fit(self.model, overrides, roles)
            prediction[held] = fit.predict(data.log.take(rows[held]))

        scale = RatingScale.from_ratings(rating)
        if settings.age_correction:
            full = settings.model_copy(update={"weight_power": 1.0})
            own = build_training_set(experiment.weighted_log, full, rows).rows
            loss_type = settings.get("loss_type")
            logistic = uses_log_loss(data.has_labels, loss_type, loss_named(settings.debias))
            shift = held_out_age_shifts(
                own, prediction, describe_model(self.model).uses_age, logistic
            )[own.age]
            prediction = scale.clip(
                sigmoid(logit(prediction) + shift) if logistic else prediction + shift
            )
        held_out = HeldOutWeights(experiment.weighted_log, settings, rows)
        scored = ScoredRatings(
            data.log.user[rows], rating, prediction, scale, held_out.weight, held_out.cells
        )
        return scored.estimate(self.metric)


def can_use_folds(experiment: Experiment, space: SearchSpace) -> bool:
    """Folds predict the past from the future, so a split by time never gets them."""
    data = experiment.data
    return (
        bool(space.for_fold)
        and not data.split.by_time
        and 1 < data.is_training.sum() <= max(_FOLDS)
    )


def choose_trials(
    experiment: Experiment, model: ModelRef, overrides: Candidate, space: SearchSpace
) -> Trials:
    metric = experiment.settings(model, overrides).valid_metric.lower()
    prefix, name = split_metric_name(metric)
    if metric in RATING_METRICS and experiment.data.has_usable_sample:
        return SampleTrials(experiment, model, name.lower())
    if metric in RATING_METRICS and space.for_fold and can_use_folds(experiment, space):
        metric = (("SNIPS" if prefix == "DR" else prefix) + name).lower()
        return FoldTrials(experiment, model, metric, space.for_fold)
    log, split = experiment.data.log, experiment.data.split
    if split.by_time and not len(validation := split.rows(Part.VALID)):
        seed = experiment.settings(model).seed
        experiment = experiment.resplit(inner_split(log, split, validation, seed))
    if space.for_fold and split.by_time:
        return FixedLengthTrials(experiment, model, metric, space.for_fold)
    return Trials(experiment, model, metric)


def power_trials(experiment: Experiment, model: ModelRef) -> Trials:
    """Judge weights by SNIPSMSE: on folds if fits are quick, or else on a tenth of the rows."""
    data, settings = experiment.data, experiment.settings(model)
    judged = experiment.with_settings(
        experiment.user_settings.updated({"valid_metric": "SNIPSMSE"})
    )
    if not describe_model(model).needs_recbole(settings) and data.is_training.sum() <= max(_FOLDS):
        return FoldTrials(judged, model, "snipsmse", lambda candidate, _: candidate)
    split = inner_split(data.log, data.split, np.zeros(0, int), settings.seed)
    return Trials(judged.resplit(split), model, "snipsmse")
