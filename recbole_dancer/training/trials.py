"""Scoring candidate settings without a test row: on a sample, by folds, or on validation rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from recbole_dancer.arrays import Floats
from recbole_dancer.data.splits import Part, folds
from recbole_dancer.debiasing.age_correction import age_shifts
from recbole_dancer.debiasing.weights import inverse_weights
from recbole_dancer.errors import SettingsError
from recbole_dancer.factors.scores import FORMS
from recbole_dancer.metrics.estimates import Estimate, effective_sample_size
from recbole_dancer.metrics.names import RATING_METRICS, parts
from recbole_dancer.metrics.ratings import Scale, ScoredRatings
from recbole_dancer.propensity.held_out import HeldOut
from recbole_dancer.training.experiment import Experiment
from recbole_dancer.training.workers import Workers

Candidate = dict[str, Any]

# Folds by the most training rows that get them. Beyond the last, validation rows are plenty.
MAX_FOLD_ROWS = 500_000
_FOLDS = {40_000: 5, MAX_FOLD_ROWS: 3}
_FOLD_SWEEPS = 8


@dataclass(frozen=True)
class Trials:
    """Validation rows, at each candidate's best epoch."""

    experiment: Experiment
    model: str
    metric: str
    method = "validation"

    def score(self, candidates: Sequence[Candidate], workers: Workers) -> list[Estimate]:
        return workers.gather(type(self)._score_one, self, candidates)

    @property
    def effective_rows(self) -> float:
        """How many rows' worth of evidence a comparison of two candidates has."""
        return self._effective(Part.VALID)

    def _effective(self, part: Part) -> float:
        rows = self.experiment.data.split.rows(part)
        if not parts(self.metric)[0]:
            return len(rows)
        settings = self.experiment.settings(self.model)
        return effective_sample_size(HeldOut(self.experiment.selection, settings, rows).weight)

    def _score_one(self, candidate: Any) -> Any:
        valid = self.experiment.fit(self.model, candidate).evaluate(Part.VALID)
        if valid is None:
            raise SettingsError("Tuning needs validation rows, and this split leaves none.")
        only_value = Estimate(np.array([valid.metrics[self.metric]]), np.ones(1))
        return valid.estimates.get(self.metric, only_value)


class SampleTrials(Trials):
    """The unbiased sample, which needs no weights."""

    method = "unbiased sample"

    @property
    def effective_rows(self) -> float:
        return len(self.experiment.data.sample or ())

    def _score_one(self, candidate: Any) -> Any:
        fit, sample = self.experiment.fit(self.model, candidate), self.experiment.data.sample
        assert sample is not None and sample.rating is not None
        unweighted = np.ones(len(sample)), np.zeros(sample.n_users)
        scored = ScoredRatings(
            sample.user, sample.rating, fit.predict(sample), fit.dataset.scale, *unweighted
        )
        return scored.estimate(self.metric)


class FoldTrials(Trials):
    """Every training row, predicted by a model that did not see it."""

    method = "folds"

    @property
    def effective_rows(self) -> float:
        return self._effective(Part.TRAIN)

    def score(self, candidates: Sequence[Candidate], workers: Workers) -> list[Estimate]:
        n_folds = len(self._folds())
        tasks = [(candidate, k) for candidate in candidates for k in range(n_folds)]
        predicted = workers.gather(FoldTrials._score_one, self, tasks)
        return [
            self._pooled(candidate, predicted[n * n_folds : (n + 1) * n_folds])
            for n, candidate in enumerate(candidates)
        ]

    def _folds(self) -> list[np.ndarray]:
        n_rows = int(self.experiment.data.training.sum())
        n_folds = next(k for most, k in _FOLDS.items() if n_rows <= most)
        return folds(n_rows, n_folds, self.experiment.dataset.config["seed"])

    def _score_one(self, candidate: Any) -> Any:
        (settings, fold), data = candidate, self.experiment.data
        held = self._folds()[fold]
        roles = np.full(len(data.log), -1, dtype=np.int8)
        roles[data.training] = np.where(held, Part.TEST, Part.TRAIN)
        # The best penalty on factors grows as the root of the number of rows.
        reg = {**self.experiment.given, **settings}["reg_weight"] * float(np.sqrt(1 - held.mean()))
        quick = {"epochs": _FOLD_SWEEPS, "metrics": ["MSE"], "valid_metric": "MSE"}
        # `_pooled` corrects ages from these same folds, in place of folds within folds.
        overrides = {**settings, **quick, "reg_weight": reg, "age_correction": False}
        evaluation = self.experiment.fit(self.model, overrides, roles).evaluate(Part.TEST)
        assert evaluation is not None
        return evaluation.output

    def _pooled(self, candidate: Candidate, by_fold: Sequence[Floats]) -> Estimate:
        experiment, data = self.experiment, self.experiment.data
        settings, rows = experiment.settings(self.model, candidate), data.split.rows(Part.TRAIN)
        assert data.log.rating is not None
        rating, prediction = data.log.rating[rows], np.empty(len(rows))
        for held, predicted in zip(self._folds(), by_fold, strict=True):
            prediction[held] = predicted
        scale = Scale.of(rating)
        if settings.age_correction:
            age = data.age_bin[rows] * FORMS[self.model].knows_age
            propensity = experiment.selection.training(settings).values[rows]
            weight = inverse_weights(propensity, clip=settings.weight_clip)
            shifts = age_shifts(age, rating - prediction, weight, len(data.timeline.bins))
            prediction = scale.clip(prediction + shifts[age])
        held_out = HeldOut(experiment.selection, settings, rows)
        scored = ScoredRatings(
            data.log.user[rows], rating, prediction, scale, held_out.weight, held_out.cells
        )
        return scored.estimate(self.metric)


def choose_trials(experiment: Experiment, model: str, overrides: Candidate) -> Trials:
    config, data = experiment.config(model, overrides), experiment.data
    metric = config["valid_metric"].lower()
    if metric in RATING_METRICS and data.has_usable_sample:
        return SampleTrials(experiment, model, parts(metric)[1].lower())
    if (
        metric in RATING_METRICS
        and config["solver"] == "als"
        and 1 < data.training.sum() <= MAX_FOLD_ROWS
    ):
        prefix, name = parts(metric)
        return FoldTrials(
            experiment, model, (("SNIPS" if prefix == "DR" else prefix) + name).lower()
        )
    return Trials(experiment, model, metric)
