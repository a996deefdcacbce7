"""How a model did on held-out rows, whatever the split."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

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
from recbole_dancer.evaluation.metrics.loss_by_rating import LossByRating
from recbole_dancer.evaluation.metrics.ranking import ScoredRanks
from recbole_dancer.evaluation.off_policy.click_rate import ClickRateEstimate

Metrics: TypeAlias = dict[str, float]
Intervals: TypeAlias = dict[str, Interval | None]

_CLICK_RATE_DIGITS = 6


class ExposureSummary(TypedDict):
    """An `ExposureCorrection` as result.json holds it."""

    corrected: Change  # NDCG with exposure taken out
    share: Change | None  # of the plain NDCG that this takes away


class ListDetails(TypedDict, total=False):
    """What result.json says of one model's lists on the test rows, beyond their metrics."""

    click_rate: ClickRateSummary
    equal_weights: Metrics  # what each weighted metric would be if it corrected nothing
    exposure: ExposureSummary
    variety: float  # intra-list diversity
    novelty: float
    # Only a backtest has the rest.
    new_users: Metrics
    coverage: float
    by_window: list[float | None]


@dataclass(frozen=True)
class ExposureCorrection:
    """Plain NDCG, and NDCG in which a hit counts for less the more its item was exposed."""

    plain: Estimate
    corrected: Estimate

    @classmethod
    def from_ranks(cls, scored: ScoredRanks, k: int) -> "ExposureCorrection":
        """Compute both NDCGs at k from the ranks of the held-out items."""
        return cls(scored.estimate(f"ndcg@{k}"), scored.corrected_ndcg(k))

    @classmethod
    def mean_of(cls, runs: Sequence["ExposureCorrection"]) -> "ExposureCorrection":
        """Average several runs on the same rows."""
        return cls(
            Estimate.mean_of([run.plain for run in runs]),
            Estimate.mean_of([run.corrected for run in runs]),
        )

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
    """A model's metrics on one set of held-out rows, by their lower-case names."""

    metrics: Metrics = field(default_factory=dict)  # all of them, rounded
    estimates: dict[str, Estimate] = field(default_factory=dict)  # those that have an interval
    exposure: ExposureCorrection | None = None  # for lists
    click_rate: ClickRateEstimate | None = None  # on impressions with propensities
    equal_weights: Metrics = field(default_factory=dict)  # each weighted top-k metric, uncorrected

    @classmethod
    def mean_of(cls, runs: Sequence["MetricValues"]) -> "MetricValues":
        """Average several runs on the same rows, such as one per seed."""
        estimates = {
            name: Estimate.mean_of([run.estimates[name] for run in runs])
            for name in runs[0].estimates
        }
        exposures = [run.exposure for run in runs if run.exposure]
        click_rates = [run.click_rate for run in runs if run.click_rate]
        return cls(
            _mean_by_name([run.metrics for run in runs]),
            estimates,
            exposure=ExposureCorrection.mean_of(exposures) if exposures else None,
            click_rate=ClickRateEstimate.mean_of(click_rates) if click_rates else None,
            equal_weights=_mean_by_name([run.equal_weights for run in runs]),
        )

    @property
    def intervals(self) -> Intervals:
        """The 95% interval of each metric that has one."""
        return {name: estimate.interval() for name, estimate in self.estimates.items()}

    def with_click_rate(self, click_rate: ClickRateEstimate) -> "MetricValues":
        """Return these metrics with the off-policy estimates of the click rate added."""
        rounded = {
            name: round(estimate.value, _CLICK_RATE_DIGITS)
            for name, estimate in click_rate.estimates.items()
        }
        estimates = self.estimates | click_rate.estimates
        return replace(
            self, metrics=self.metrics | rounded, estimates=estimates, click_rate=click_rate
        )

    def preceded_by(self, earlier: "MetricValues") -> "MetricValues":
        """Add the same model's top-k metrics for an earlier period, which can narrow the intervals.

        They show how far the model follows shifts in demand. Rating metrics are left as they are.
        """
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

    def summarise_differences(self, other: "MetricValues") -> dict[str, Difference]:
        """Return each metric's paired difference from another model's, for result.json."""
        return {
            name: estimate.summarise_difference(other.estimates[name])
            for name, estimate in self.estimates.items()
        }


@dataclass(frozen=True)
class ModelEvaluation:
    """All that was measured of one model. In a backtest, `valid` and `test` are of known users."""

    valid: MetricValues
    test: MetricValues
    # On the test rows of a random split, where one is made beside a split by time.
    random_split: MetricValues = field(default_factory=MetricValues)
    best_epoch: int = 0
    forecast_power: float | None = None  # if the model adds a forecast of exposure
    # For a tipping point. Only comparisons add it, and `mean_of` leaves it to each seed's run.
    loss_by_rating: LossByRating | None = None
    # Of the lists for the test rows.
    diversity: float | None = None
    novelty: float | None = None
    # Of a backtest: cold-start users, the validation metric by window, and item coverage.
    new_users: MetricValues = field(default_factory=MetricValues)
    by_window: list[Estimate | None] = field(default_factory=list)
    coverage: float | None = None
    # Of a replay: the test again, with the model fed less of what happened after its fit.
    by_feed: "dict[str, ModelEvaluation]" = field(default_factory=dict)

    @classmethod
    def mean_of(cls, runs: Sequence["ModelEvaluation"]) -> "ModelEvaluation":
        """Average one run per seed. What validation chose is the first's, whose model is saved."""
        if len(runs) == 1:
            return runs[0]
        by_window = []
        for window in zip(*(run.by_window for run in runs), strict=True):
            estimates = [estimate for estimate in window if estimate]
            by_window.append(Estimate.mean_of(estimates) if estimates else None)
        by_feed = {
            feed: cls.mean_of([run.by_feed[feed] for run in runs]) for feed in runs[0].by_feed
        }
        return cls(
            valid=MetricValues.mean_of([run.valid for run in runs]),
            test=MetricValues.mean_of([run.test for run in runs]),
            random_split=MetricValues.mean_of([run.random_split for run in runs]),
            best_epoch=runs[0].best_epoch,
            forecast_power=runs[0].forecast_power,
            diversity=_mean_of_known([run.diversity for run in runs]),
            novelty=_mean_of_known([run.novelty for run in runs]),
            new_users=MetricValues.mean_of([run.new_users for run in runs]),
            by_window=by_window,
            coverage=_mean_of_known([run.coverage for run in runs]),
            by_feed=by_feed,
        )

    def summarise_lists(self) -> ListDetails:
        """Return what result.json says of the lists beyond their metrics. Ratings have none."""
        details = ListDetails()
        if self.test.click_rate:
            details["click_rate"] = summarise_click_rate(self.test.click_rate)
        if self.test.equal_weights:
            details["equal_weights"] = self.test.equal_weights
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


def _mean_by_name(runs: Sequence[Metrics]) -> Metrics:
    """Return each metric's mean over several runs."""
    return {name: float(np.mean([run[name] for run in runs])) for name in runs[0]}


def _mean_of_known(values: Sequence[float | None]) -> float | None:
    """Return the mean of the values that are not None, or None if there are no such values."""
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None
