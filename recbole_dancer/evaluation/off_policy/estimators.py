"""Off-policy estimators of the click rate, on one sample of impressions.

A click is taken to need both that the user examines the place, and that the item attracts them.
docs/methods/top-k.md has the estimators, and says when they are biased.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.evaluation.intervals.estimates import Estimate, effective_sample_size
from recbole_dancer.evaluation.off_policy.examination import FEWEST_CLICKS, Attention
from recbole_dancer.evaluation.off_policy.impression_sample import FOLDS, ImpressionSample
from recbole_dancer.evaluation.off_policy.logging_policy import CERTAIN, MINOR_SHARE
from recbole_dancer.evaluation.off_policy.policy import Policy

_STEP = 1e-4  # for a derivative
_FAR = 0.3  # in log(place)
_FAR_AHEAD = 1.25  # as a ratio of click rates
_LATE_SHARE = 0.25  # of the impressions; these show the incumbent as it is now


@dataclass(frozen=True)
class Support:
    """How much the log can say of one system's lists."""

    effective_rows: float
    never_shown: float  # the share of their places whose items the log could not have shown
    lacks_items: bool  # whether that share is more than chance explains
    # The effective clicks on explored rows, expected and seen. None if those rows barely count.
    explored_clicks: tuple[float, float] | None
    is_displaced: bool  # whether places differ from the log's, with no way to allow for it


class OffPolicyEstimator:
    """The rows that showed a user an item which the policy would show them too."""

    def __init__(self, sample: ImpressionSample, policy: Policy) -> None:
        self._sample = sample
        self._policy = policy
        rows, entries = policy.matches(sample.log)
        is_used = sample.share[rows] > 0
        if sample.logging.needs_same_place:
            is_used &= policy.rank[entries] == sample.placements.position[rows]
        self._rows = rows[is_used]
        self._rank = policy.rank[entries[is_used]]
        inverse_propensity = (sample.logging.weight * sample.share)[self._rows]
        self._weight = policy.probability[entries[is_used]] * inverse_propensity
        filled = policy.by_user_and_rank(1.0, sample.user_of_unit).mean(axis=1)
        self._filled_size = sample.size * filled

    def self_normalised(self) -> Estimate:
        def unit_sums(attention: Attention) -> Floats:
            return self._mean_at_ranks(self._sample.click[self._rows], attention)

        return _estimate(self._sample, unit_sums, self._policy.k)

    def doubly_robust(self) -> Estimate:
        sample = self._sample
        rows = self._rows
        reward = sample.rewards[sample.unit[rows] % FOLDS, sample.log.item[rows]]

        def unit_sums(attention: Attention) -> Floats:
            k = self._policy.k
            guessed = self._guessed_rewards @ attention.of_rank[:k] / k
            residual = sample.click[rows] - reward * attention.of_row[rows]
            return sample.size * guessed + self._mean_at_ranks(residual, attention)

        return _estimate(sample, unit_sums, self._policy.k)

    def support(self) -> Support:
        sample = self._sample
        weight = np.bincount(self._rows, self._weight, len(sample.log))
        n_places = sample.n_lists * self._policy.k * self._filled_size.sum() / sample.size.sum()
        missing = n_places - weight.sum()
        is_drawn = np.asarray(sample.log.propensity) < 1
        explored = weight * is_drawn
        noise = np.sqrt(np.square(explored).sum())

        explored_clicks = None
        if explored.sum() > MINOR_SHARE * weight.sum():
            n_effective = effective_sample_size(explored)
            expected = n_effective * sample.click[is_drawn].mean()
            seen = n_effective * np.average(sample.click, weights=explored)
            explored_clicks = (float(expected), float(seen))
        return Support(
            effective_rows=effective_sample_size(weight),
            never_shown=float(np.clip(missing / n_places, 0, 1)) if n_places else 1.0,
            lacks_items=bool(missing > CERTAIN * noise),
            explored_clicks=explored_clicks,
            is_displaced=self._is_displaced(),
        )

    @cached_property
    def _guessed_rewards(self) -> Floats:
        """(units, k): the reward model's attraction of each place of the policy."""
        sample = self._sample
        guessed = np.zeros((len(sample.size), self._policy.k))
        for fold in range(FOLDS):
            rewards = sample.rewards[fold, self._policy.item]
            users = sample.user_of_unit[fold::FOLDS]
            guessed[fold::FOLDS] = self._policy.by_user_and_rank(rewards, users)
        return guessed

    def _mean_at_ranks(self, values: Floats, attention: Attention) -> Floats:
        """Scale each value from where its item stood to where it would, and take the mean."""
        examined = attention.of_row[self._rows]
        if not self._sample.logging.needs_same_place:
            examined = self._sample.expected_attention(attention)[self._rows]
        moved = values * attention.of_rank[self._rank] / examined
        return _weighted_mean(self._sample, self._rows, moved, self._weight, self._filled_size)

    def _is_displaced(self) -> bool:
        """Say whether items stood away from their ranks, with no estimate to allow for it."""
        sample = self._sample
        place = sample.placements.position[self._rows]
        rank = self._rank.clip(max=sample.placements.position.max())
        is_measured = sample.examination.is_measured(place) & sample.examination.is_measured(rank)
        blind_weight = self._weight * (~is_measured & (place != rank))
        total = self._weight.sum()
        # A drawn item's places may average out to its rank. A fixed item's cannot.
        is_fixed = np.asarray(sample.log.propensity)[self._rows] == 1
        shift_by_rank = np.bincount(rank, blind_weight * (np.log1p(place) - np.log1p(rank)))
        moves_fixed_items = blind_weight[is_fixed].sum() > MINOR_SHARE * total
        return bool(moves_fixed_items or np.abs(shift_by_rank).sum() > _FAR * total)


def incumbent_rate(sample: ImpressionSample, k: int) -> Estimate:
    """Return the click rate of the logging system's top k, without the rows of exploration."""
    logging = sample.logging
    rows = np.flatnonzero(sample.is_target & (logging.incumbent_rank < k))
    return _rate_of_rows(sample, rows, logging.incumbent_rank[rows], k)


def latest_incumbent_rate(sample: ImpressionSample, overall: Estimate, k: int) -> Estimate | None:
    """Return the rate that the incumbent's last version would have had on the whole log.

    It is None unless that clearly differs from the `overall` rate. A season moves the clicks on all
    items alike, so the late rate is scaled by the click rate of a uniform choice of items.
    """
    is_late = _late_rows(sample)
    is_drawn = np.asarray(sample.log.propensity) < 1
    if sample.click[is_late & is_drawn].sum() < FEWEST_CLICKS:
        return None
    rank = sample.logging.incumbent_rank
    rows = np.flatnonzero(is_late & (rank < k))
    late = _rate_of_rows(sample, rows, rank[rows], k)
    uniform_late = _uniform_rate(sample, is_late)
    uniform_overall = _uniform_rate(sample, sample.is_target)
    if min(late.value, uniform_late.value, overall.value) <= 0:
        return None

    latest = late.value * uniform_overall.value / uniform_late.value
    # To first order, the relative errors of the factors add up.
    parts = _relative(late) + _relative(uniform_overall) - _relative(uniform_late)
    standard_error = np.linalg.norm(parts - _relative(overall)) / overall.denominator.sum()
    change = abs(np.log(latest / overall.value))
    if change <= max(CERTAIN * standard_error, MINOR_SHARE):
        return None
    return replace(overall, numerator=latest * parts)


def later_items_do_better(sample: ImpressionSample) -> bool:
    """Say whether the new items that the incumbent brings in beat its first lists.

    Then those lists understate it: either it learns, or they were worn before the log began.
    """
    is_incumbent = sample.logging.incumbent_weight > 0
    rates = []
    for is_chosen in (sample.is_later, sample.is_target):
        rows = np.flatnonzero(is_chosen & is_incumbent)
        rates.append(_rate_of_rows(sample, rows, np.zeros(len(rows), int), k=1))
    later, first = rates
    _, interval = later.minus(first)
    # Worn lists get few clicks, and so bring in too few new items for a test alone to show it.
    is_far_ahead = later.value > _FAR_AHEAD * first.value
    return is_far_ahead or (interval is not None and interval[0] > 0)


def _late_rows(sample: ImpressionSample) -> Mask:
    """Mark the latest of the compared rows, or none if the log has no times."""
    time = sample.log.time
    if time is None:
        return np.zeros(len(sample.log), bool)
    compared_times = time[sample.is_target]
    start = np.quantile(compared_times, 1 - _LATE_SHARE)
    # Under a coarse clock, the first date may hold most of the rows.
    return sample.is_target & (time >= start) & (time > compared_times.min())


def _uniform_rate(sample: ImpressionSample, is_chosen: Mask) -> Estimate:
    """Return the click rate that uniformly drawn items would have had in these rows."""
    rows = np.flatnonzero(is_chosen)
    weight = sample.logging.weight[rows]
    sums = _weighted_mean(sample, rows, sample.click[rows], weight, sample.size)
    return Estimate.from_user_sums(sums, sample.size)


def _relative(estimate: Estimate) -> Floats:
    """Return each group's part in an estimate, scaled as if its value were 1."""
    return estimate.numerator / estimate.value


def _rate_of_rows(sample: ImpressionSample, rows: Ints, rank: Ints, k: int) -> Estimate:
    """Return the click rate that some of the incumbent's rows would have at these ranks."""
    weight = sample.logging.incumbent_weight[rows]

    def unit_sums(attention: Attention) -> Floats:
        moved = sample.click[rows] * attention.of_rank[rank] / attention.of_row[rows]
        return _weighted_mean(sample, rows, moved, weight, sample.size)

    return _estimate(sample, unit_sums, k)


def _weighted_mean(
    sample: ImpressionSample, rows: Ints, values: Floats, weight: Floats, size: Floats
) -> Floats:
    """Return Σ size * Σ weight * value / Σ weight, as each unit's part to first order."""
    weight = weight * sample.reach_weight[rows]
    total = max(weight.sum(), 1e-12)
    mean = weight @ values / total
    return mean * size + sample.per_unit(weight * (values - mean), rows) * size.sum() / total


def _estimate(
    sample: ImpressionSample, unit_sums: Callable[[Attention], Floats], k: int
) -> Estimate:
    """Return the click rate of lists of k, from each unit's clicks if no user ever stopped."""
    examination = sample.examination
    sums = unit_sums(examination.attention(examination.coefficients, k))
    # The examination was estimated from these same rows, which adds to each unit's part.
    total = sums.sum()
    for index, influence in examination.influences():
        nudged = examination.coefficients.copy()
        nudged[index] += _STEP
        slope = (unit_sums(examination.attention(nudged, k)).sum() - total) / _STEP
        centred = sample.per_unit(influence) - influence.sum() * sample.size / sample.size.sum()
        sums += slope * centred

    if sample.continuation < 1:
        rate = total / sample.size.sum()
        stopped = _rate_with_stops(rate, sample.continuation, k)
        slope = (_rate_with_stops(rate + _STEP, sample.continuation, k) - stopped) / _STEP
        sums = stopped * sample.size + slope * (sums - rate * sample.size)
    return Estimate.from_user_sums(sums, sample.size, ceiling=1.0)


def _rate_with_stops(rate: float, continuation: float, k: int) -> float:
    """Return the click rate of k places that each have this rate among the users who reach them."""
    reads_on = 1 - np.clip(rate, 0, 1) * (1 - continuation)
    return float(rate * np.mean(reads_on ** np.arange(k)))
