"""A model's test score against the best simple baseline's, in words."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from recbole_dancer.evaluation.intervals.estimates import MIN_EFFECTIVE_ROWS, Change
from recbole_dancer.evaluation.metrics.names import (
    display_name,
    smaller_is_better,
    split_metric_name,
    unweighted_name,
)
from recbole_dancer.evaluation.scores import Metrics
from recbole_dancer.wording import format_change
from recbole_dancer.workflows.reports.text import format_figure

# What each baseline is called in a sentence.
BASELINE_NAMES = {
    "RecentPop": "recent popularity",
    "BuyAgain": "users' past items (BuyAgain)",
    "SequentialRules": "next-item rules",
    "SessionKNN": "nearest neighbours",
    "Avg": "the item's average",
    "ShrunkRate": "the item's shrunk click rate",
    "Offsets": "shrunk user and item means",
}
_ERROR_NAMES = {"LogLoss": "log loss", "MSE": "squared error"}


@dataclass(frozen=True)
class Headline:
    """How a model did on the test rows, beside the baseline that was best in validation."""

    model: str
    metric: str
    model_scores: Metrics
    baseline_name: str  # as it is called in a sentence
    baseline_scores: Metrics
    change: Change | None  # the model's score over the baseline's, less 1
    is_baseline: bool  # the model is that baseline, and not the same class with other settings
    is_best_in_test: bool  # of all the models that were compared with it
    has_enough_rows: bool  # effective ones, if the metric is weighted

    @classmethod
    def from_summary(cls, summary: Mapping[str, Any], model: str) -> Self:
        """Read the figures from the summary of a run, or of one task's comparison."""
        baseline = summary["simple_rival"]
        metric = baseline["metric"]

        baseline_name = BASELINE_NAMES[baseline["model"]]
        if baseline["model"] == "RecentPop" and "dates" not in summary["data"]:
            baseline_name = "popularity"  # Without times, nothing is recent.

        test_scores = [compared["test"][metric] for compared in summary.get("models", [])]
        best_of = min if smaller_is_better(metric) else max
        weighting, _ = split_metric_name(metric)
        # A model that was compared under several losses is named with the winner's.
        n_entries = sum(compared.get("model") == model for compared in summary.get("models", []))
        return cls(
            model=summary["winner"]["name"] if n_entries > 1 else model,
            metric=metric,
            model_scores=summary["test"],
            baseline_name=baseline_name,
            baseline_scores=baseline["test"],
            change=baseline["change"],
            is_baseline=model == baseline["model"] and summary["test"] == baseline["test"],
            is_best_in_test=not test_scores or best_of(test_scores) == summary["test"][metric],
            has_enough_rows=(
                not weighting or summary["weights"]["effective_sample_size"] >= MIN_EFFECTIVE_ROWS
            ),
        )

    def claim(self) -> str:
        """Return a few words, which claim a gain or a loss only if it is clear."""
        if self.is_baseline:
            qualifier = "" if self.is_best_in_test else " on the validation rows"
            return f"nothing beats {self.baseline_name}{qualifier}"
        if self.change is None or not (self.has_enough_rows and is_clear(self.change)):
            return f"no clear gain over {self.baseline_name}"

        percentage = format_change(self.change["value"])
        if not smaller_is_better(self.metric):
            return f"{percentage} against {self.baseline_name}"
        weighting, base_metric = split_metric_name(self.metric)
        error = _ERROR_NAMES.get(base_metric, "error")
        if weighting:
            error = f"weighted {error}"
        direction = "less" if self.change["value"] < 0 else "more"
        return f"{percentage.lstrip('+-')} {direction} {error} than {self.baseline_name}"

    def evidence(self) -> str:
        """Return the figures behind the claim, as whole sentences."""
        score = format_figure(self.model_scores[self.metric])
        opening = f"On the test rows, {self.model} has {display_name(self.metric)} {score}"
        if self.is_baseline:
            sentences = [opening]
        else:
            sentences = [
                f"{opening}{self._against_baseline(self.metric, '.4f')} for {self.baseline_name}, "
                "the simple baseline that did best in validation",
                *self._change_sentences(),
            ]

        unweighted = unweighted_name(self.metric)
        if unweighted != self.metric and unweighted in self.model_scores:
            sentences.append(
                f"Counting all rows alike, it is {format_figure(self.model_scores[unweighted])}"
                f"{self._against_baseline(unweighted, '.4f')}"
            )
        hit_rate = "hit@" + self.metric.partition("@")[2]
        if hit_rate in self.model_scores:
            sentences.append(
                f"{self.model_scores[hit_rate]:.0%} of the lists hold an item that their user went "
                f"on to choose{self._against_baseline(hit_rate, '.0%')}"
            )
        return ". ".join(sentences) + "."

    def _against_baseline(self, metric: str, number_format: str) -> str:
        """Return a clause such as ", against 0.1200", unless the model is the baseline itself."""
        if self.is_baseline:
            return ""
        return f", against {self.baseline_scores[metric]:{number_format}}"

    def _change_sentences(self) -> list[str]:
        """Return a sentence on the relative change from the baseline, if that has an interval."""
        if self.change is None or self.change["interval"] is None:
            return []
        low, high = self.change["interval"]
        sentence = (
            f"That is a change of {format_change(self.change['value'])} (95% interval "
            f"{format_change(low)} to {format_change(high)})"
        )
        is_clearly_worse = low > 0 if smaller_is_better(self.metric) else high < 0
        return [f"{sentence}, so it is behind" if is_clearly_worse else sentence]


def is_clear(change: Change) -> bool:
    """Say whether a change has an interval, and all of it lies on one side of 0."""
    if change["interval"] is None:
        return False
    low, high = change["interval"]
    return low > 0 or high < 0
