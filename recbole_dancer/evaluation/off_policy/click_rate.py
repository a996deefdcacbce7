"""The click rate that a system would have, beside that of the system which made the log."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from recbole_dancer.data.impressions import HeldOutImpressions, ListLayout, is_heavy_user_row
from recbole_dancer.evaluation.intervals.estimates import MIN_EFFECTIVE_ROWS, Estimate
from recbole_dancer.evaluation.off_policy.click_dependence import (
    continuation_after_click,
    repeats_matter,
)
from recbole_dancer.evaluation.off_policy.estimators import (
    OffPolicyEstimator,
    Support,
    incumbent_rate,
    later_items_do_better,
    latest_incumbent_rate,
)
from recbole_dancer.evaluation.off_policy.impression_sample import ImpressionSample
from recbole_dancer.evaluation.off_policy.logging_policy import random_rows
from recbole_dancer.evaluation.off_policy.policy import Policy

# Which impressions are compared. They are "unequal" where earlier showings change the chance of a
# click, and the log's first lists are too few or understate the incumbent.
ComparedImpressions: TypeAlias = Literal["all", "first", "unequal"]


@dataclass(frozen=True)
class Comparison:
    """A system and the incumbent, on as many places as both fill."""

    system: Estimate
    incumbent: Estimate


@dataclass(frozen=True)
class Evidence:
    """What the log showed, whichever system is judged on it."""

    rows: int
    items: int
    exposure: ComparedImpressions
    continuation: float  # the chance that a user reads on after a click
    adjusts_for_position: bool
    unexplored_share: float  # of the rows, in lists that were left out as they had no exploration
    heavy_user_share: float  # of the rows, from users who are too large to be resampled


@dataclass(frozen=True)
class ClickRateEstimate:
    """One system's click rate per place of its lists."""

    k: int
    rate: Estimate  # doubly robust
    self_normalised: Estimate
    support: Support
    n_compared: int
    compared_support: Support
    # The first gives the gain. If it is on first lists, a second is on all impressions.
    comparisons: tuple[Comparison, ...]
    evidence: Evidence
    # The rate of the incumbent's last version, if it changed in the course of the log.
    latest_incumbent: Estimate | None = None

    @classmethod
    def mean_of(cls, runs: Sequence["ClickRateEstimate"]) -> "ClickRateEstimate":
        """Average several runs on the same rows."""
        comparisons = [
            replace(alike[0], system=Estimate.mean_of([run.system for run in alike]))
            for alike in zip(*(run.comparisons for run in runs), strict=True)
        ]
        rate = Estimate.mean_of([run.rate for run in runs])
        return replace(runs[0], rate=rate, comparisons=tuple(comparisons))

    @property
    def incumbent(self) -> Estimate:
        return self.comparisons[0].incumbent

    @property
    def estimates(self) -> dict[str, Estimate]:
        return {f"clickrate@{self.k}": self.rate, f"snipsclickrate@{self.k}": self.self_normalised}


class ClickRateEvaluator:
    """Judges any number of systems on the same impressions."""

    def __init__(self, trials: HeldOutImpressions) -> None:
        history = trials.history
        placements = ListLayout.from_log(history)
        is_random = random_rows(history, placements)
        continuation = continuation_after_click(history, placements, is_random)
        sample = ImpressionSample.of(
            trials.log, placements.take(trials.is_held_out), trials.min_lists, continuation
        )
        self._samples = [sample]
        exposure: ComparedImpressions = "all"
        if repeats_matter(history, placements, is_random):
            first = sample.of_first_lists()
            exposure = "unequal"
            has_enough = np.count_nonzero(first.size) >= MIN_EFFECTIVE_ROWS
            if has_enough and not later_items_do_better(first):
                exposure = "first"
                self._samples = [first, sample]
        # First lists are one for each user, and a log without users has none to speak of.
        mentions_heavy_users = exposure != "first" and trials.log.n_users > 1
        self._evidence = Evidence(
            rows=len(trials.log),
            items=trials.log.n_items,
            exposure=exposure,
            continuation=continuation,
            adjusts_for_position=self._samples[0].examination.is_known,
            unexplored_share=float(1 - sample.is_target.mean()),
            heavy_user_share=float(is_heavy_user_row(trials.log).mean())
            if mentions_heavy_users
            else 0.0,
        )

    def evaluate(self, policy: Policy) -> ClickRateEstimate:
        sample = self._samples[0]
        n_compared = min(policy.k, sample.logging.n_places)
        whole = OffPolicyEstimator(sample, policy)
        tops = [OffPolicyEstimator(each, policy.top(n_compared)) for each in self._samples]
        comparisons = [
            Comparison(top.doubly_robust(), incumbent_rate(each, n_compared))
            for top, each in zip(tops, self._samples, strict=True)
        ]
        support = whole.support()
        if n_compared < sample.logging.n_places and not sample.placements.has_positions:
            # Without positions, nothing says which of the log's rows were its top ones.
            support = replace(support, is_displaced=True)
        return ClickRateEstimate(
            k=policy.k,
            rate=whole.doubly_robust(),
            self_normalised=whole.self_normalised(),
            support=support,
            n_compared=n_compared,
            compared_support=tops[0].support(),
            comparisons=tuple(comparisons),
            evidence=self._evidence,
            latest_incumbent=latest_incumbent_rate(sample, comparisons[0].incumbent, n_compared),
        )
