"""Swings in demand that many items share, which resampling the users cannot see.

When the weather or the news moves demand towards a category, every list that leans on that
category gains at once. A test has too few windows to measure that, so the log's history does: it
shows what the test's lists would have scored under the demand of each earlier period.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import PlainValidator
from scipy.special import ndtri, stdtrit

from recbole_dancer.arrays import Floats, Ints

# Groups of users differ within a period by sampling noise alone, which tells noise from swings.
_USER_GROUPS = 16
_STEPS_IN_TEST = 3  # history is cut into steps, each with a third of the test's interactions
_FEWEST_BATCHES = 6
_LONGEST_PERIOD = 1.5  # in batches; a longer correlation is a trend, which models can follow
_MOST_STEPS = 36
_MOST_ROWS = 300_000  # a longer history is thinned evenly
_BURST = 3  # times an item's median count in a step


@dataclass(frozen=True)
class Swings:
    """How a score varies over the log's history.

    `deviations` is (user groups, steps): each group's part in the gap between a step's score and
    the mean of all steps. It is linear, so the swings of a difference are a difference of these.
    """

    deviations: Annotated[Floats, PlainValidator(np.asarray)]  # so that a cache can read it back

    @classmethod
    def combined(cls, parts: Sequence["Swings"], weights: Floats) -> "Swings":
        """Return the swings of a weighted sum of scores on the same targets."""
        return cls(np.tensordot(weights, [part.deviations for part in parts], 1))

    def variance(self, level: float) -> float:
        """Return the variance of a test's score beyond sampling noise, by overlapping batch means.

        A batch is as long as the test, so that swings which outlast a step count in full. A short
        log gets shorter batches, as too few would measure next to nothing. The result is enlarged
        by Student's t, for the few independent periods that it rests on.
        """
        n_steps = self.deviations.shape[1]
        batch_length = min(n_steps // _FEWEST_BATCHES, _STEPS_IN_TEST)
        batches = sliding_window_view(self.deviations, batch_length, axis=1).mean(axis=2)
        between_batches = np.square(batches.sum(axis=0)).mean()
        noise = _USER_GROUPS * batches.var(axis=0, ddof=1).mean()
        if between_batches <= noise:
            return 0.0
        of_test = (between_batches - noise) * batch_length / _STEPS_IN_TEST

        longest_period = _LONGEST_PERIOD * batch_length
        period_length = np.clip(self._correlation_length(), batch_length, longest_period)
        n_periods = n_steps / period_length
        quantile = (1 + level) / 2
        enlargement = stdtrit(n_periods - 1, quantile) / ndtri(quantile)
        return float(of_test * n_periods / (n_periods - 1) * enlargement**2)

    def _correlation_length(self) -> float:
        """Return how many steps are worth one independent step, as in an AR(1) series."""
        series = self.deviations.sum(axis=0)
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


@dataclass(frozen=True)
class History:
    """A log's positive interactions, in order of time."""

    time: Floats
    user: Ints
    item: Ints

    @classmethod
    def of(cls, time: Floats, user: Ints, item: Ints) -> "History":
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
        return Demand(self.user[rows], self.item[rows], step, share)


@dataclass(frozen=True)
class MatchedDemand:
    """Past interactions, each matched to the test's targets that are most like it.

    Those have its item and its user's segment or, where there are none, just its item.
    """

    demand: Demand
    by_item: "_Match"
    by_segment: "_Match"

    @classmethod
    def of(cls, demand: Demand, user: Ints, item: Ints, segment: Ints) -> "MatchedDemand":
        """`user`, `item` and `segment` describe the targets."""
        not_in_test = segment.max() + 1
        segment_of_user = np.full(max(user.max(), demand.user.max()) + 1, not_in_test)
        segment_of_user[user] = segment
        target_keys = item.astype(np.int64) * (not_in_test + 1) + segment
        past_keys = demand.item.astype(np.int64) * (not_in_test + 1) + segment_of_user[demand.user]
        return cls(demand, _Match.of(item, demand.item), _Match.of(target_keys, past_keys))

    def swings(self, numerator: Floats, denominator: Floats) -> Swings | None:
        """Return the swings of a ratio of two sums, from each target's part in those sums."""
        if not denominator.sum() > 0:
            return None
        ratio = numerator.sum() / denominator.sum()
        # To first order, how far the ratio would move if all targets were like this one.
        influence = (numerator - ratio * denominator) / denominator.mean()
        effect = np.zeros(len(self.demand.step))
        for match in (self.by_item, self.by_segment):
            effect = match.means(influence, otherwise=effect)
        n_steps = self.demand.step.max() + 1
        cell = self.demand.user % _USER_GROUPS * n_steps + self.demand.step
        scores = np.bincount(cell, self.demand.share * effect, _USER_GROUPS * n_steps)
        scores = scores.reshape(_USER_GROUPS, n_steps)
        return Swings(scores - scores.mean(axis=1, keepdims=True))


@dataclass(frozen=True)
class _Match:
    """Targets in groups of equal key, and each past interaction's group, which is -1 for none."""

    target_group: Ints
    past_group: Ints

    @classmethod
    def of(cls, target_keys: Ints, past_keys: Ints) -> "_Match":
        target_group, keys = pd.factorize(target_keys)
        return cls(target_group, pd.Index(keys).get_indexer(past_keys))

    def means(self, values: Floats, otherwise: Floats) -> Floats:
        """Return for each past interaction the mean of its targets' values."""
        means = np.bincount(self.target_group, values) / np.bincount(self.target_group)
        return np.where(self.past_group >= 0, means[self.past_group], otherwise)


def _without_bursts(step: Ints, item: Ints) -> Floats:
    """Return weights that cap each item's count in a step. bursts.py covers what is above that."""
    item = pd.factorize(item)[0]
    n_steps = step.max() + 1
    counts = np.bincount(item * n_steps + step, minlength=(item.max() + 1) * n_steps)
    counts = counts.reshape(-1, n_steps)
    cap = _BURST * (np.median(counts, axis=1) + 1)
    return np.minimum(cap[item] / counts[item, step], 1.0)
