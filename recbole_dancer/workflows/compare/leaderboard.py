"""The models in order of their validation score, and whether the winner's lead is clear."""

from collections.abc import Sequence
from dataclasses import dataclass

from typing_extensions import TypedDict

from recbole_dancer.advice import spell_for_caller
from recbole_dancer.dancer.losses import LOSSES, Loss, loss_named
from recbole_dancer.data.splits import Part
from recbole_dancer.errors import SettingsError
from recbole_dancer.evaluation.findings.click_rate_lift import click_rate_finding
from recbole_dancer.evaluation.intervals.estimates import MIN_EFFECTIVE_ROWS, MIN_USERS
from recbole_dancer.evaluation.intervals.significance import is_tied_with_first
from recbole_dancer.evaluation.metrics.names import (
    display_name,
    smaller_is_better,
    split_metric_name,
)
from recbole_dancer.evaluation.scores import ModelEvaluation
from recbole_dancer.experiments.request import describe_model
from recbole_dancer.experiments.tuning.comparison import Outcome
from recbole_dancer.experiments.tuning.search import Tuning
from recbole_dancer.notices import logger
from recbole_dancer.training.model_defaults import ModelRef
from recbole_dancer.workflows.compare.benchmark import Benchmark

_MAX_NAMED_TIES = 3


class Failure(TypedDict):
    """A model that could not be trained or tested."""

    name: str
    error: str


class Verdict(TypedDict):
    """The best model in validation, and the others that are tied with it."""

    name: str
    model: str
    debias: str
    clear: bool
    level_with: list[str]
    summary: str


@dataclass(frozen=True)
class ModelResult:
    """How one model did under one loss."""

    model: ModelRef
    loss: type[Loss]
    scores: ModelEvaluation  # the mean of `runs`
    tuning: Tuning
    seconds: float = 0.0
    runs: Sequence[ModelEvaluation] = ()  # one for each seed

    @classmethod
    def from_outcome(cls, outcome: Outcome[ModelEvaluation]) -> "ModelResult":
        return cls(
            model=outcome.config.model,
            loss=loss_named(outcome.config.fixed["debias"]),
            scores=ModelEvaluation.mean_of(outcome.runs),
            tuning=outcome.tuning,
            seconds=outcome.seconds,
            runs=outcome.runs,
        )

    @property
    def model_name(self) -> str:
        return describe_model(self.model).name

    @property
    def name(self) -> str:
        """The model with its loss, as in "TMF (dancer)"."""
        return f"{self.model_name} ({self.loss.name})"

    @property
    def tuning_note(self) -> str | None:
        """A clause for the report, if tuning was skipped or switched the loss's weights off."""
        if self.tuning.behind:
            return f"it was not tuned, as it began clearly behind {self.tuning.behind}"
        tuned = self.tuning.best
        if not self.loss.weighted or tuned.get("weight_power") != 0:
            return None
        note = "tuning turned its weights off"
        if not tuned.get("age_correction"):
            return note
        if describe_model(self.model).uses_age:
            return f"{note}, except to correct the mean rating in each period"
        return f"{note}, except to correct the overall mean rating"


@dataclass(frozen=True)
class Leaderboard:
    """The results of one task's models, and the metric that ordered them."""

    results: Sequence[ModelResult]  # the best on the validation rows first
    metric: str
    effective_rows: float  # the effective sample size of the validation rows
    failures: Sequence[Failure] = ()

    @property
    def winner(self) -> ModelResult:
        return self.results[0]

    def verdict(self) -> Verdict:
        """Return the winner, and the models that the validation rows cannot tell from it."""
        tied_names = self._tied_with_winner()
        return {
            "name": self.winner.name,
            "model": self.winner.model_name,
            "debias": self.winner.loss.name,
            "clear": self.effective_rows >= MIN_EFFECTIVE_ROWS and not tied_names,
            "level_with": tied_names,
            "summary": self._describe_lead(tied_names),
        }

    def _tied_with_winner(self) -> list[str]:
        """Return the names of the models that are not clearly behind the winner in validation.

        With too few users or effective rows to test that, every other model counts as tied.
        """
        names = [result.name for result in self.results[1:]]
        estimate = self.winner.scores.valid.estimates.get(self.metric)
        has_enough_users = estimate is not None and estimate.n_users >= MIN_USERS
        if not (has_enough_users and self.effective_rows >= MIN_EFFECTIVE_ROWS):
            return names
        estimates = [result.scores.valid.estimates[self.metric] for result in self.results]
        ties = is_tied_with_first(estimates)[1:]
        return [name for name, is_tied in zip(names, ties, strict=True) if is_tied]

    def _describe_lead(self, tied_names: Sequence[str]) -> str:
        """Return a sentence that names the winner, and says how clear its lead is."""
        opening = f"{self.winner.name} has the best validation {display_name(self.metric)}"
        if self.effective_rows < MIN_EFFECTIVE_ROWS:
            is_weighted = bool(split_metric_name(self.metric)[0])
            rows = "effective rows" if is_weighted else "validation rows"
            return f"{opening}, but {self.effective_rows:.0f} {rows} are too few to name a winner."
        if len(self.results) == 1:
            return f"{opening}."
        if not tied_names:
            return f"{opening}, clearly ahead of every other."
        estimate = self.winner.scores.valid.estimates.get(self.metric)
        if estimate is not None and estimate.n_users < MIN_USERS:
            users = f"{estimate.n_users} validation users"
            return f"{opening}, but {users} are too few to name a winner."
        tied = _join_with_or(tied_names)
        return f"{opening}, but on the validation rows it is not clearly ahead of {tied}."


def naive_results_by_model(results: Sequence[ModelResult]) -> dict[str, ModelResult]:
    """Return the results that were trained without debiasing, by their models' names."""
    return {result.model_name: result for result in results if not result.loss.weighted}


def build_leaderboard(
    outcomes: Sequence[Outcome[ModelEvaluation]], benchmark: Benchmark, may_use_click_rate: bool
) -> Leaderboard:
    """Order the models that finished by their validation score. Raise SettingsError if none did.

    The score is the benchmark's metric. With `may_use_click_rate` it is the off-policy estimate of
    the click rate instead, if the log's impressions can support that.
    """
    failures = [
        Failure(name=outcome.config.name, error=spell_for_caller(outcome.error))
        for outcome in outcomes
        if outcome.error
    ]
    results = [ModelResult.from_outcome(outcome) for outcome in outcomes if not outcome.error]
    if not results:
        raise SettingsError(f"Every model failed. {failures[0]['name']}: {failures[0]['error']}")

    metric = benchmark.metric
    results = _sorted_by_metric(results, metric)
    effective_rows = benchmark.evaluator.weights.effective_rows(Part.VALID, metric)
    by_click_rate = _order_by_click_rate(results, failures) if may_use_click_rate else None
    return by_click_rate or Leaderboard(results, metric, effective_rows, failures)


def _sorted_by_metric(results: Sequence[ModelResult], metric: str) -> list[ModelResult]:
    """Sort by validation score, best first. Ties go to the simpler loss, then the cheaper model."""
    sign = 1 if smaller_is_better(metric) else -1
    losses = list(LOSSES)

    def sort_key(result: ModelResult) -> tuple[float, int, float, str]:
        score = sign * result.scores.valid.metrics[metric]
        return score, losses.index(result.loss), describe_model(result.model).cost, result.name

    return sorted(results, key=sort_key)


def _order_by_click_rate(
    results: Sequence[ModelResult], failures: Sequence[Failure]
) -> Leaderboard | None:
    """Return the leaderboard by validation ClickRate, or None if that cannot pick a winner."""
    rated = []
    for result in results:
        estimate = result.scores.valid.click_rate
        if estimate is None or result.scores.test.click_rate is None:
            return None
        rated.append((estimate, result))
    rated.sort(key=lambda pair: -pair[0].rate.value)

    best_estimate = rated[0][0]
    finding = click_rate_finding(best_estimate)
    if finding.effect is None:
        logger.warning("The validation rows cannot choose by ClickRate. %s", finding.summary)
        return None
    return Leaderboard(
        results=[result for _, result in rated],
        metric=f"clickrate@{best_estimate.k}",
        effective_rows=MIN_EFFECTIVE_ROWS,  # The finding has checked that there are enough.
        failures=failures,
    )


def _join_with_or(names: Sequence[str]) -> str:
    """Return "A, B or C", or "A or 4 others" if there are many names."""
    if len(names) == 1:
        return names[0]
    if len(names) > _MAX_NAMED_TIES:
        return f"{names[0]} or {len(names) - 1} others"
    return f"{', '.join(names[:-1])} or {names[-1]}"
