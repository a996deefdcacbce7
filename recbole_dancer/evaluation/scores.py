"""How a model did on held-out rows, whatever the split."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
from typing_extensions import TypedDict

from recbole_dancer.evaluation.findings.click_rate_lift import (
    ClickRateSummary,
    summarise_click_rate,
)
from recbole_dancer.evaluation.intervals.estimates import (
    Change,
    Difference,
    Estimate,
    Interval,
    bootstrap,
)
from recbole_dancer.evaluation.metrics.ranking import ScoredRanks
from recbole_dancer.evaluation.off_policy.click_rate import ClickRateEstimate

Metrics: TypeAlias = dict[str, float]


Intervals: TypeAlias = dict[str, Interval | None]


class ExposureSummary(TypedDict):
    """An `ExposureCorrection` as result.json holds it."""

    corrected: Change  # NDCG with exposure taken out
    share: Change | None  # of the plain NDCG that this takes away


class ListDetails(TypedDict, total=False):
    """Of one model's lists on the test rows."""

    click_rate: ClickRateSummary
    exposure: ExposureSummary
    variety: float
    novelty: float
    new_users: Metrics  # this and the rest are of a backtest
    coverage: float
    by_window: list[float | None]


@dataclass(frozen=True)
class ExposureCorrection:
    """NDCG, and the same with each pick counted for less the more its item was exposed."""

    plain: Estimate
    corrected: Estimate

    @classmethod
    def from_ranks(cls, scored: ScoredRanks, k: int) -> "ExposureCorrection":
        return cls(scored.estimate(f"ndcg@{k}"), scored.corrected_ndcg(k))

    def summarise(self) -> ExposureSummary:
        """Return the corrected NDCG, and the share of the plain one that is owed to exposure."""
        share: Change | None = None
        if self.plain.value:
            interval = bootstrap(
                lambda corrected, plain: 1 - corrected / plain, [self.corrected, self.plain]
            )
            share = {"value": 1 - self.corrected.value / self.plain.value, "interval": interval}
        return {"corrected": self.corrected.summarise(), "share": share}


@dataclass(frozen=True)
class MetricValues:
    metrics: dict[str, float] = field(default_factory=dict)
    estimates: dict[str, Estimate] = field(default_factory=dict)
    exposure: ExposureCorrection | None = None  # for lists
    click_rate: ClickRateEstimate | None = None  # on impressions with propensities

    def with_click_rate(self, earnings: ClickRateEstimate) -> "MetricValues":
        estimates = self.estimates | earnings.estimates
        rates = {name: round(own.value, 6) for name, own in earnings.estimates.items()}
        return MetricValues(self.metrics | rates, estimates, self.exposure, earnings)

    def preceded_by(self, earlier: "MetricValues") -> "MetricValues":
        """Add the same lists' figures for an earlier period, which can narrow the intervals."""
        if not (self.exposure and earlier.exposure):
            return self
        estimates = {
            name: estimate.preceded_by(earlier.estimates[name])
            for name, estimate in self.estimates.items()
        }
        exposure = ExposureCorrection(
            self.exposure.plain.preceded_by(earlier.exposure.plain),
            self.exposure.corrected.preceded_by(earlier.exposure.corrected),
        )
        return replace(self, estimates=estimates, exposure=exposure)

    @classmethod
    def mean_of(cls, runs: Sequence["MetricValues"]) -> "MetricValues":
        first, exposures = runs[0], [run.exposure for run in runs if run.exposure]
        earned = [run.click_rate for run in runs if run.click_rate]
        both = [
            Estimate.mean_of(each)
            for each in zip(*((e.plain, e.corrected) for e in exposures), strict=True)
        ]
        return cls(
            {name: float(np.mean([run.metrics[name] for run in runs])) for name in first.metrics},
            {
                name: Estimate.mean_of([run.estimates[name] for run in runs])
                for name in first.estimates
            },
            ExposureCorrection(*both) if both else None,
            ClickRateEstimate.mean_of(earned) if earned else None,
        )

    @property
    def intervals(self) -> Intervals:
        return {name: estimate.interval() for name, estimate in self.estimates.items()}

    def summarise_differences(self, other: "MetricValues") -> dict[str, Difference]:
        """Return each metric's paired difference from another model's, for result.json."""
        return {
            name: estimate.summarise_difference(other.estimates[name])
            for name, estimate in self.estimates.items()
        }


@dataclass(frozen=True)
class ModelEvaluation:
    valid: MetricValues
    test: MetricValues
    random_split: MetricValues = field(
        default_factory=MetricValues
    )  # the test rows of the random split
    best_epoch: int = 0
    diversity: float | None = None  # this and the next are of the test's lists
    novelty: float | None = None
    # The rest are of a backtest, in which `valid` and `test` are of returning users.
    new_users: MetricValues = field(default_factory=MetricValues)
    by_window: list[Estimate | None] = field(default_factory=list)  # of the metric that picks
    coverage: float | None = None
    by_feed: "dict[str, ModelEvaluation]" = field(default_factory=dict)  # of a replay, by its feed

    def summarise_lists(self) -> ListDetails:
        """Return what result.json says of the lists beyond their metrics. Ratings have none."""
        details = ListDetails()
        if self.test.click_rate:
            details["click_rate"] = summarise_click_rate(self.test.click_rate)
        if self.test.exposure:
            details["exposure"] = self.test.exposure.summarise()
        if self.diversity is not None and self.novelty is not None:
            details["variety"] = self.diversity
            details["novelty"] = self.novelty
        if self.coverage is not None or self.new_users.metrics:
            details["new_users"] = self.new_users.metrics
        if self.coverage is not None:
            details["coverage"] = self.coverage
            details["by_window"] = [score.value if score else None for score in self.by_window]
        return details

    @classmethod
    def mean_of(cls, runs: Sequence["ModelEvaluation"]) -> "ModelEvaluation":
        """Over seeds. The epochs are the first's, as its seed trains the saved model."""
        if len(runs) == 1:
            return runs[0]
        names = "valid", "test", "random_split", "new_users"
        means: dict[str, Any] = {
            n: MetricValues.mean_of([getattr(run, n) for run in runs]) for n in names
        }
        by_window = [
            [each for each in own if each] for own in zip(*(r.by_window for r in runs), strict=True)
        ]
        for name in ("coverage", "diversity", "novelty"):
            values = [own for run in runs if (own := getattr(run, name)) is not None]
            means[name] = float(np.mean(values)) if values else None
        return cls(
            **means,
            best_epoch=runs[0].best_epoch,
            by_window=[Estimate.mean_of(own) if own else None for own in by_window],
            by_feed={k: cls.mean_of([run.by_feed[k] for run in runs]) for k in runs[0].by_feed},
        )
