"""Shifts in demand that many items share, which a bootstrap over users cannot see.

When the weather or the news moves demand towards a category, every list that leans on that
category gains at once. A test has too few windows to measure that, so the log's history does: it
shows what the test's lists would have scored under the demand of each earlier period.

Lists that adapt escape part of that: a list of what is trending would have scored badly months ago,
but the model would then have made another. So the history counts only as far as the scores that
were observed, in validation and in the test, moved with it. Those scores also set a floor, since
the history shows few shifts in items that have only just taken off.

The history is cut into *steps*, each with a third as many interactions as the test. The flow is
`InteractionHistory` -> `Demand` -> `MatchedDemand`, and then one `DemandShifts` for each metric.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import PlainValidator
from scipy import sparse
from scipy.special import ndtri, stdtrit

from recbole_dancer.arrays import Floats, Ints

# An array that pydantic can read back from the tuning cache.
CachedFloats = Annotated[Floats, PlainValidator(np.asarray)]

# Groups of users differ within a step by sampling noise alone, which tells noise from shifts.
_USER_GROUPS = 8
_STEPS_IN_TEST = 3
_MAX_STEPS = 36
_MIN_BATCHES = 6
_MAX_ROWS = 300_000  # A longer history is thinned evenly.
_MAX_CORRELATION_LENGTH = 1.5  # in batches; a longer one is a trend, which models can follow
# The mean of three scores has a third of their variance if they are independent, and all of it if
# they move together. So few cannot tell which, and this is the middle.
_VARIANCE_KEPT_BY_MEAN = 2 / 3
_CHANCE_VARIANCES = 2  # A few scores often vary by this many times their sampling variance.
_BURST_RATIO = 3  # An item bursts in a step if it has this many times its median count.


@dataclass(frozen=True)
class DemandShifts:
    """How one score would have varied over the steps of the log's history.

    `deviations` splits the gap between a step's score and the mean of all steps into parts, by the
    group of the test user and of the past user. It is linear, and so are the observed scores, so
    the shifts of a difference between two models are the difference of their shifts.
    """

    deviations: CachedFloats  # (test users' groups, past users' groups, steps)
    step_times: CachedFloats
    observed_scores: CachedFloats  # of the lists that were made at the time, in thirds of a test
    observed_times: CachedFloats

    @classmethod
    def combined(cls, terms: Sequence["DemandShifts"], weights: Floats) -> "DemandShifts":
        """Return the shifts of a weighted sum of scores on the same held-out interactions."""
        n_shared = min(len(term.observed_times) for term in terms)
        observed_scores = np.array([term.observed_scores[-n_shared:] for term in terms])
        return cls(
            deviations=np.tensordot(weights, [term.deviations for term in terms], axes=1),
            step_times=terms[0].step_times,
            observed_scores=weights @ observed_scores,
            observed_times=terms[0].observed_times[-n_shared:],
        )

    def preceded_by(self, earlier: "DemandShifts") -> "DemandShifts":
        """Add the scores that were observed in an earlier period, such as validation."""
        return replace(
            self,
            observed_scores=np.concatenate([earlier.observed_scores, self.observed_scores]),
            observed_times=np.concatenate([earlier.observed_times, self.observed_times]),
        )

    def variance(self, level: float, sampling_variance: float) -> float:
        """Return the variance that shifts in demand add to a test score's `sampling_variance`.

        It is enlarged so that a normal interval at this confidence `level` has the right width.
        """
        step_noise = _STEPS_IN_TEST * sampling_variance
        from_history = self._variance_in_history(level)
        if len(self.observed_scores) < _STEPS_IN_TEST:
            return from_history
        from_history *= self._pass_through(step_noise) ** 2
        beyond_chance = float(self.observed_scores.var(ddof=1)) - _CHANCE_VARIANCES * step_noise
        return max(from_history, _VARIANCE_KEPT_BY_MEAN * beyond_chance)

    def _variance_in_history(self, level: float) -> float:
        """Return the variance of the lists' score over the history, by overlapping batch means.

        A batch is as long as the test, so that shifts which outlast a step count in full. A short
        log gets shorter batches, as too few would measure next to nothing. The result is enlarged
        by Student's t, for the few independent periods that it rests on.
        """
        n_steps = len(self.step_times)
        batch_length = min(n_steps // _MIN_BATCHES, _STEPS_IN_TEST)
        batches = sliding_window_view(self.deviations, batch_length, axis=2).mean(axis=3)
        batch_variance = _variance_without_noise(batches)
        if batch_variance <= 0:
            return 0.0
        test_variance = batch_variance * batch_length / _STEPS_IN_TEST

        longest_period = _MAX_CORRELATION_LENGTH * batch_length
        period_length = np.clip(self._correlation_length(), batch_length, longest_period)
        n_periods = n_steps / period_length
        quantile = (1 + level) / 2
        t_over_normal = stdtrit(n_periods - 1, quantile) / ndtri(quantile)
        return float(test_variance * n_periods / (n_periods - 1) * t_over_normal**2)

    def _pass_through(self, step_noise: float) -> float:
        """Return the share of a shift in demand that reaches the score: below 1 if lists adapt.

        It is the slope of the observed scores on those that the history predicts, plus a standard
        error. So shifts count in full unless the observed scores show otherwise.
        """
        predicted = np.interp(self.observed_times, self.step_times, self._deviation_by_step)
        predicted -= predicted.mean()
        spread = predicted @ predicted
        if spread == 0:
            return 1.0
        observed = self.observed_scores - self.observed_scores.mean()
        slope = predicted @ observed / spread
        residual_variance = np.square(observed - slope * predicted).sum() / (len(observed) - 2)
        standard_error = np.sqrt(max(residual_variance, step_noise) / spread)
        return float(np.clip(slope + standard_error, 0, 1))

    @property
    def _deviation_by_step(self) -> Floats:
        return self.deviations.sum(axis=(0, 1))

    def _correlation_length(self) -> float:
        """Return how many steps are worth one independent step, as in an AR(1) series."""
        series = self._deviation_by_step
        correlation = series[1:] @ series[:-1] / (series @ series)
        correlation += (1 + 3 * correlation) / len(series)  # A short series understates it.
        correlation = min(correlation, 0.99)
        return float((1 + correlation) / (1 - correlation))


@dataclass(frozen=True)
class Demand:
    """The positive interactions up to the end of a test, in steps of equal size."""

    user: Ints
    item: Ints
    step: Ints
    share: Floats  # of its step
    step_times: Floats  # the mean time of each step


@dataclass(frozen=True)
class InteractionHistory:
    """A log's positive interactions, in order of time."""

    time: Floats
    user: Ints
    item: Ints

    @classmethod
    def from_unsorted(cls, time: Floats, user: Ints, item: Ints) -> "InteractionHistory":
        order = np.argsort(time, kind="stable")
        return cls(time[order], user[order], item[order])

    def demand_until(self, test_start: float, test_end: float) -> Demand | None:
        """Cut the history up to the end of a test into steps, or return None if it is too short.

        Steps count interactions and not days, so a gap in the log or a busy week does no harm.
        """
        stop = int(self.time.searchsorted(test_end, "right"))
        n_test_rows = stop - int(self.time.searchsorted(test_start))
        rows_per_step = max(n_test_rows // _STEPS_IN_TEST, 1)
        n_steps = min(stop // rows_per_step, _MAX_STEPS)
        if n_steps < _MIN_BATCHES:
            return None
        start = stop - n_steps * rows_per_step
        stride = 1 + (stop - start) // _MAX_ROWS
        rows = np.arange(start, stop, stride)
        step = (rows - start) // rows_per_step
        weight = _weights_without_bursts(step, self.item[rows])
        share = weight / np.bincount(step, weight)[step]
        step_times = np.bincount(step, self.time[rows]) / np.bincount(step)
        return Demand(self.user[rows], self.item[rows], step, share, step_times)


@dataclass(frozen=True)
class MatchedDemand:
    """Past interactions, each matched to the test's targets that are most like it.

    A *target* is a held-out interaction. A past interaction matches the targets with its item and
    its user's segment or, where there are none, those with just its item. A *key* numbers either
    such set of targets.
    """

    target_group: Ints  # of each target's user
    target_keys: Ints  # (2, targets): the key of each one's item, and of its item and segment
    # (user groups * steps, keys): the share of past demand that falls on each target with the key.
    share_per_target: sparse.csr_array
    step_times: Floats
    target_third: Ints  # of the test, in order of time
    third_times: Floats

    @classmethod
    def match(
        cls, demand: Demand, time: Floats, user: Ints, item: Ints, segment: Ints
    ) -> "MatchedDemand":
        """Match past demand to the targets, which the other four arguments describe."""
        target_keys, past_key = _matching_keys(demand, user, item, segment)
        targets_per_key = np.bincount(target_keys.ravel())
        n_steps = len(demand.step_times)
        group_and_step = demand.user % _USER_GROUPS * n_steps + demand.step
        matched = np.flatnonzero(past_key >= 0)
        keys = past_key[matched]
        share_per_target = sparse.csr_array(
            (demand.share[matched] / targets_per_key[keys], (group_and_step[matched], keys)),
            shape=(_USER_GROUPS * n_steps, len(targets_per_key)),
        )

        # Targets at one instant stay together, so a test with few distinct times has fewer thirds.
        edges = np.quantile(time, np.arange(1, _STEPS_IN_TEST) / _STEPS_IN_TEST)
        third = pd.factorize(edges.searchsorted(time), sort=True)[0]
        return cls(
            target_group=user % _USER_GROUPS,
            target_keys=target_keys,
            share_per_target=share_per_target,
            step_times=demand.step_times,
            target_third=third,
            third_times=np.bincount(third, time) / np.bincount(third),
        )

    def shifts(self, numerator: Floats, denominator: Floats) -> DemandShifts | None:
        """Return how a metric would have varied with past demand, or None if it has no value.

        The metric is a ratio of two sums, and the arguments hold each target's term in them.
        """
        if not denominator.sum() > 0:
            return None
        ratio = numerator.sum() / denominator.sum()
        # To first order, this is how far the ratio would move if all targets were like this one.
        influence = (numerator - ratio * denominator) / denominator.mean()
        n_keys = self.share_per_target.shape[1]
        key_and_group = self.target_keys * _USER_GROUPS + self.target_group
        by_key = np.bincount(key_and_group.ravel(), np.tile(influence, 2), n_keys * _USER_GROUPS)
        scores = self.share_per_target @ by_key.reshape(n_keys, _USER_GROUPS)
        scores = scores.T.reshape(_USER_GROUPS, _USER_GROUPS, -1)
        deviations = scores - scores.mean(axis=2, keepdims=True)
        by_third = np.bincount(self.target_third, influence) / np.bincount(self.target_third)
        return DemandShifts(deviations, self.step_times, ratio + by_third, self.third_times)


def _matching_keys(demand: Demand, user: Ints, item: Ints, segment: Ints) -> tuple[Ints, Ints]:
    """Number the test targets' items, and then their (item, segment) pairs, in one range of keys.

    Return the (2, targets) keys of the targets, and each past interaction's most specific key,
    which is -1 if no target has its item.
    """
    no_segment = segment.max() + 1  # for users who are not in the test
    segment_of_user = np.full(max(user.max(), demand.user.max()) + 1, no_segment)
    segment_of_user[user] = segment
    pair = item.astype(np.int64) * (no_segment + 1) + segment
    past_pair = demand.item.astype(np.int64) * (no_segment + 1) + segment_of_user[demand.user]

    item_key, distinct_items = pd.factorize(item)
    pair_key, distinct_pairs = pd.factorize(pair)
    past_item_key = pd.Index(distinct_items).get_indexer(demand.item)
    past_pair_key = pd.Index(distinct_pairs).get_indexer(past_pair)
    n_items = len(distinct_items)
    target_keys = np.array([item_key, n_items + pair_key])
    past_key = np.where(past_pair_key >= 0, n_items + past_pair_key, past_item_key)
    return target_keys, past_key


def _variance_without_noise(parts: Floats) -> float:
    """Return the mean square of the totals of (groups, groups, batches), less its sampling noise.

    Two parts share noise only if they share a row or a column, so those products are left out.
    """
    all_products = np.square(parts.sum(axis=(0, 1))).sum()
    same_row = np.square(parts.sum(axis=1)).sum()
    same_column = np.square(parts.sum(axis=0)).sum()
    same_cell = np.square(parts).sum()
    share_kept = (1 - 1 / _USER_GROUPS) ** 2
    return float(all_products - same_row - same_column + same_cell) / share_kept / parts.shape[2]


def _weights_without_bursts(step: Ints, item: Ints) -> Floats:
    """Return a weight for each interaction, such that no item's count in a step exceeds a cap.

    The cap is a few times the item's median count. bursts.py covers what lies above it.
    """
    weight = np.ones(len(item))
    rows = np.flatnonzero(np.bincount(item)[item] > _BURST_RATIO)  # Rarer items never reach a cap.
    n_steps = step.max() + 1
    item_index, distinct_items = pd.factorize(item[rows])
    cell = item_index * n_steps + step[rows]
    counts = np.bincount(cell, minlength=len(distinct_items) * n_steps)
    cap = _BURST_RATIO * (np.median(counts.reshape(-1, n_steps), axis=1) + 1)
    weight[rows] = np.minimum(cap[item_index] / counts[cell], 1.0)
    return weight
