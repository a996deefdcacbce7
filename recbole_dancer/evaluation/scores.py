"""How a model did on held-out rows, whatever the split."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
from typing_extensions import TypedDict

from recbole_dancer.evaluation.estimates import Change, Difference, Estimate, Interval, bootstrap
from recbole_dancer.evaluation.findings.earnings import ClickRateSummary, summarise_click_rate
from recbole_dancer.evaluation.off_policy.click_rate import Earnings
from recbole_dancer.evaluation.ranking import ScoredRanks

Metrics: TypeAlias = dict[str, float]


Intervals: TypeAlias = dict[str, Interval | None]


class ExposureSummary(TypedDict):
    """An `Exposure` as result.json holds it."""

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
class Exposure:
    """NDCG, and the same with each pick counted for less the more its item was exposed."""

    plain: Estimate
    corrected: Estimate

    @classmethod
    def of(cls, scored: ScoredRanks, k: int) -> "Exposure":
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
class Scores:
    metrics: dict[str, float] = field(default_factory=dict)
    estimates: dict[str, Estimate] = field(default_factory=dict)
    exposure: Exposure | None = None  # for lists
    earnings: Earnings | None = None  # on impressions with propensities

    def earning(self, earnings: Earnings) -> "Scores":
        estimates = self.estimates | earnings.estimates
        rates = {name: round(own.value, 6) for name, own in earnings.estimates.items()}
        return Scores(self.metrics | rates, estimates, self.exposure, earnings)

    def preceded_by(self, earlier: "Scores") -> "Scores":
        """Add the same lists' figures for an earlier period, which can narrow the intervals."""
        if not (self.exposure and earlier.exposure):
            return self
        estimates = {
            name: estimate.preceded_by(earlier.estimates[name])
            for name, estimate in self.estimates.items()
        }
        exposure = Exposure(
            self.exposure.plain.preceded_by(earlier.exposure.plain),
            self.exposure.corrected.preceded_by(earlier.exposure.corrected),
        )
        return replace(self, estimates=estimates, exposure=exposure)

    @classmethod
    def mean_of(cls, runs: Sequence["Scores"]) -> "Scores":
        first, exposures = runs[0], [run.exposure for run in runs if run.exposure]
        earned = [run.earnings for run in runs if run.earnings]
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
            Exposure(*both) if both else None,
            Earnings.mean_of(earned) if earned else None,
        )

    @property
    def intervals(self) -> Intervals:
        return {name: estimate.interval() for name, estimate in self.estimates.items()}

    def summarise_differences(self, other: "Scores") -> dict[str, Difference]:
        """Return each metric's paired difference from another model's, for result.json."""
        return {
            name: estimate.summarise_difference(other.estimates[name])
            for name, estimate in self.estimates.items()
        }


@dataclass(frozen=True)
class Tested:
    valid: Scores
    test: Scores
    at_random: Scores = field(default_factory=Scores)  # the test rows of the random split
    best_epoch: int = 0
    variety: float | None = None  # this and the next are of the test's lists
    novelty: float | None = None
    # The rest are of a backtest, in which `valid` and `test` are of returning users.
    new_users: Scores = field(default_factory=Scores)
    by_window: list[Estimate | None] = field(default_factory=list)  # of the metric that picks
    coverage: float | None = None
    less_fed: "dict[str, Tested]" = field(default_factory=dict)  # of a replay, by its feed

    def summarise_lists(self) -> ListDetails:
        """Return what result.json says of the lists beyond their metrics. Ratings have none."""
        details = ListDetails()
        if self.test.earnings:
            details["click_rate"] = summarise_click_rate(self.test.earnings)
        if self.test.exposure:
            details["exposure"] = self.test.exposure.summarise()
        if self.variety is not None and self.novelty is not None:
            details["variety"] = self.variety
            details["novelty"] = self.novelty
        if self.coverage is not None or self.new_users.metrics:
            details["new_users"] = self.new_users.metrics
        if self.coverage is not None:
            details["coverage"] = self.coverage
            details["by_window"] = [score.value if score else None for score in self.by_window]
        return details

    @classmethod
    def mean_of(cls, runs: Sequence["Tested"]) -> "Tested":
        """Over seeds. The epochs are the first's, as its seed trains the saved model."""
        if len(runs) == 1:
            return runs[0]
        names = "valid", "test", "at_random", "new_users"
        means: dict[str, Any] = {
            n: Scores.mean_of([getattr(run, n) for run in runs]) for n in names
        }
        by_window = [
            [each for each in own if each] for own in zip(*(r.by_window for r in runs), strict=True)
        ]
        for name in ("coverage", "variety", "novelty"):
            values = [own for run in runs if (own := getattr(run, name)) is not None]
            means[name] = float(np.mean(values)) if values else None
        return cls(
            **means,
            best_epoch=runs[0].best_epoch,
            by_window=[Estimate.mean_of(own) if own else None for own in by_window],
            less_fed={k: cls.mean_of([run.less_fed[k] for run in runs]) for k in runs[0].less_fed},
        )
