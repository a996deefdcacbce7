"""Swings in demand that many items share, which resampling the users cannot see.

When the weather or the news moves demand towards a category, every list that leans on that
category gains at once. A test has too few windows to measure that, so the log's history does: it
shows what the test's lists would have scored under the demand of each earlier period.

Lists that adapt escape part of that: a list of what is trending would have scored badly months ago,
but the system would then have made another. So the history counts only as far as the scores that
were observed, in validation and in the test, moved with it. Those scores also set a floor, since
the history shows few swings in items that have only just taken off.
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

# Groups of users differ within a period by sampling noise alone, which tells noise from swings.
_USER_GROUPS = 8
_STEPS_IN_TEST = 3  # history is cut into steps, each with a third of the test's interactions
_FEWEST_BATCHES = 6
_LONGEST_PERIOD = 1.5  # in batches; a longer correlation is a trend, which models can follow
# The mean of three scores has a third of their variance if they are independent, and all of it if
# they move together. So few cannot tell which, and this is the middle.
_KEPT_BY_MEAN = 2 / 3
_CHANCE = 2  # times their sampling variance, by which a few scores often vary by chance alone
_MOST_STEPS = 36
_MOST_ROWS = 300_000  # a longer history is thinned evenly
_BURST = 3  # times an item's median count in a step
CachedFloats = Annotated[Floats, PlainValidator(np.asarray)]  # so that a cache can read it back


@dataclass(frozen=True)
class DemandShifts:
    """How a score varies over the log's history.

    `deviations` splits the gap between a step's score and the mean of all steps into parts, by the
    group of the tested user and of the past user. It is linear, and so are the observed scores, so
    the swings of a difference are a difference of these.
    """

    deviations: CachedFloats  # (tested users' groups, past users' groups, steps)
    step_times: CachedFloats
    observed_scores: CachedFloats  # of the lists that were made at the time, in thirds of a test
    observed_times: CachedFloats

    @classmethod
    def combined(cls, parts: Sequence["DemandShifts"], weights: Floats) -> "DemandShifts":
        """Return the swings of a weighted sum of scores on the same targets."""
        n_shared = min(len(part.observed_times) for part in parts)
        return cls(
            np.tensordot(weights, [part.deviations for part in parts], 1),
            parts[0].step_times,
            weights @ np.array([part.observed_scores[-n_shared:] for part in parts]),
            parts[0].observed_times[-n_shared:],
        )

    def preceded_by(self, earlier: "DemandShifts") -> "DemandShifts":
        """Add the scores that were observed in an earlier period."""
        return replace(
            self,
            observed_scores=np.concatenate([earlier.observed_scores, self.observed_scores]),
            observed_times=np.concatenate([earlier.observed_times, self.observed_times]),
        )

    def variance(self, level: float, sampling_variance: float) -> float:
        """Return the variance of a test's score beyond `sampling_variance`."""
        step_noise = _STEPS_IN_TEST * sampling_variance
        in_history = self._variance_in_history(level)
        if len(self.observed_scores) < _STEPS_IN_TEST:
            return in_history
        beyond_chance = float(self.observed_scores.var(ddof=1)) - _CHANCE * step_noise
        return max(in_history * self._pass_through(step_noise) ** 2, _KEPT_BY_MEAN * beyond_chance)

    def _variance_in_history(self, level: float) -> float:
        """Return the variance that the test's lists would have had, by overlapping batch means.

        A batch is as long as the test, so that swings which outlast a step count in full. A short
        log gets shorter batches, as too few would measure next to nothing. The result is enlarged
        by Student's t, for the few independent periods that it rests on.
        """
        n_steps = len(self.step_times)
        batch_length = min(n_steps // _FEWEST_BATCHES, _STEPS_IN_TEST)
        batches = sliding_window_view(self.deviations, batch_length, axis=2).mean(axis=3)
        between_batches = _variance_without_noise(batches)
        if between_batches <= 0:
            return 0.0
        of_test = between_batches * batch_length / _STEPS_IN_TEST

        longest_period = _LONGEST_PERIOD * batch_length
        period_length = np.clip(self._correlation_length(), batch_length, longest_period)
        n_periods = n_steps / period_length
        quantile = (1 + level) / 2
        enlargement = stdtrit(n_periods - 1, quantile) / ndtri(quantile)
        return float(of_test * n_periods / (n_periods - 1) * enlargement**2)

    def _pass_through(self, step_noise: float) -> float:
        """Return the share of a swing that reaches the score, which is below 1 if lists adapt.

        It is the slope of the observed scores on those that the history predicts, plus a standard
        error. So swings count in full unless the observed scores show otherwise.
        """
        predicted = np.interp(self.observed_times, self.step_times, self._series)
        predicted -= predicted.mean()
        spread = predicted @ predicted
        if spread == 0:
            return 1.0
        observed = self.observed_scores - self.observed_scores.mean()
        slope = predicted @ observed / spread
        residual_variance = np.square(observed - slope * predicted).sum() / (len(observed) - 2)
        noise = max(residual_variance, step_noise)
        return float(np.clip(slope + np.sqrt(noise / spread), 0, 1))

    @property
    def _series(self) -> Floats:
        return self.deviations.sum(axis=(0, 1))

    def _correlation_length(self) -> float:
        """Return how many steps are worth one independent step, as in an AR(1) series."""
        series = self._series
        correlation = series[1:] @ series[:-1] / (series @ series)
        correlation += (1 + 3 * correlation) / len(series)  # a short series understates it
        correlation = min(correlation, 0.99)
        return float((1 + correlation) / (1 - correlation))


@dataclass(frozen=True)
class Demand:
    """The positive interactions up to the end of a test, in steps of equal size."""

    user: Ints
    item: Ints
    step: Ints
    share: Floats  # of its step
    step_times: Floats  # the mean of each step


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

    def demand_until(self, start: float, end: float) -> Demand | None:
        """Return the demand behind a test from `start` to `end`, or None if the log is too short.

        Steps count interactions and not days, so a gap in the log or a busy week does no harm.
        """
        last = int(self.time.searchsorted(end, "right"))
        test_rows = last - int(self.time.searchsorted(start))
        step_rows = max(test_rows // _STEPS_IN_TEST, 1)
        n_steps = min(last // step_rows, _MOST_STEPS)
        if n_steps < _FEWEST_BATCHES:
            return None
        first = last - n_steps * step_rows
        rows = np.arange(first, last, 1 + (last - first) // _MOST_ROWS)
        step = (rows - first) // step_rows
        weight = _without_bursts(step, self.item[rows])
        share = weight / np.bincount(step, weight)[step]
        step_times = np.bincount(step, self.time[rows]) / np.bincount(step)
        return Demand(self.user[rows], self.item[rows], step, share, step_times)


@dataclass(frozen=True)
class MatchedDemand:
    """Past interactions, each matched to the test's targets that are most like it.

    Those have its item and its user's segment or, where there are none, just its item.
    """

    target_group: Ints  # of each target's user
    target_keys: Ints  # (2, targets): each one's item, and its item and segment, in one numbering
    share_per_target: sparse.csr_array  # (user groups * steps, keys), of the past interactions
    step_times: Floats
    target_third: Ints  # of the test, in order of time
    third_times: Floats

    @classmethod
    def match(
        cls, demand: Demand, time: Floats, user: Ints, item: Ints, segment: Ints
    ) -> "MatchedDemand":
        """`time`, `user`, `item` and `segment` describe the targets."""
        not_in_test = segment.max() + 1
        segment_of_user = np.full(max(user.max(), demand.user.max()) + 1, not_in_test)
        segment_of_user[user] = segment
        pair = item.astype(np.int64) * (not_in_test + 1) + segment
        past_pair = demand.item.astype(np.int64) * (not_in_test + 1) + segment_of_user[demand.user]

        item_key, past_item_key = _numbered(item, demand.item)
        pair_key, past_pair_key = _numbered(pair, past_pair)
        n_items = item_key.max() + 1
        target_keys = np.array([item_key, n_items + pair_key])
        past_key = np.where(past_pair_key >= 0, n_items + past_pair_key, past_item_key)

        n_targets = np.bincount(target_keys.ravel())
        n_steps = len(demand.step_times)
        cell = demand.user % _USER_GROUPS * n_steps + demand.step
        matched = np.flatnonzero(past_key >= 0)
        keys = past_key[matched]
        share_per_target = sparse.csr_array(
            (demand.share[matched] / n_targets[keys], (cell[matched], keys)),
            shape=(_USER_GROUPS * n_steps, len(n_targets)),
        )

        # Targets at one instant stay together, so a test with few distinct times has fewer thirds.
        edges = np.quantile(time, np.arange(1, _STEPS_IN_TEST) / _STEPS_IN_TEST)
        third = pd.factorize(edges.searchsorted(time), sort=True)[0]
        third_times = np.bincount(third, time) / np.bincount(third)
        group = user % _USER_GROUPS
        return cls(group, target_keys, share_per_target, demand.step_times, third, third_times)

    def swings(self, numerator: Floats, denominator: Floats) -> DemandShifts | None:
        """Return the swings of a ratio of two sums, from each target's part in those sums."""
        if not denominator.sum() > 0:
            return None
        ratio = numerator.sum() / denominator.sum()
        # To first order, how far the ratio would move if all targets were like this one.
        influence = (numerator - ratio * denominator) / denominator.mean()
        n_keys = self.share_per_target.shape[1]
        cell = self.target_keys * _USER_GROUPS + self.target_group
        by_key = np.bincount(cell.ravel(), np.tile(influence, 2), n_keys * _USER_GROUPS)
        scores = self.share_per_target @ by_key.reshape(n_keys, _USER_GROUPS)
        scores = scores.T.reshape(_USER_GROUPS, _USER_GROUPS, -1)
        deviations = scores - scores.mean(axis=2, keepdims=True)
        by_third = np.bincount(self.target_third, influence) / np.bincount(self.target_third)
        return DemandShifts(deviations, self.step_times, ratio + by_third, self.third_times)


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


def _numbered(of_targets: Ints, of_past: Ints) -> tuple[Ints, Ints]:
    """Number the targets' distinct values. A past value that no target has gets -1."""
    numbers, distinct = pd.factorize(of_targets)
    return numbers, pd.Index(distinct).get_indexer(of_past)


def _without_bursts(step: Ints, item: Ints) -> Floats:
    """Return weights that cap each item's count in a step. bursts.py covers what is above that."""
    weight = np.ones(len(item))
    rows = np.flatnonzero(np.bincount(item)[item] > _BURST)  # rarer items never reach their cap
    n_steps = step.max() + 1
    number, items = pd.factorize(item[rows])
    cell = number * n_steps + step[rows]
    counts = np.bincount(cell, minlength=len(items) * n_steps)
    cap = _BURST * (np.median(counts.reshape(-1, n_steps), axis=1) + 1)
    weight[rows] = np.minimum(cap[number] / counts[cell], 1.0)
    return weight
