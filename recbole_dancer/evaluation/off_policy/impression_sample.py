"""The impressions that an off-policy estimate rests on, each with its weight."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.data.impressions import ListLayout
from recbole_dancer.data.log import Log
from recbole_dancer.evaluation.off_policy.click_dependence import sampling_units
from recbole_dancer.evaluation.off_policy.logging_policy import LoggingPolicy
from recbole_dancer.evaluation.off_policy.position_bias import (
    MIN_RANDOM_CLICKS,
    Examination,
    PositionBias,
)

REWARD_FOLDS = 5  # The reward model is cross-fitted on so many folds of the units.
_PRIOR_CLICKS = 3.0  # Each item's click rate is shrunk to the mean by a prior worth so many.


@dataclass(frozen=True)
class ImpressionSample:
    """Held-out impressions, with all that is estimated from them whatever the target policy.

    Each array has one entry per row of the log. A row that is left out has a weight factor of 0.
    """

    log: Log
    layout: ListLayout
    logging: LoggingPolicy
    continuation: float  # the chance that a user reads on after a click
    unit: Ints  # what an interval resamples: as a rule, the user
    is_compared: Mask  # whether the row is of a list on which the policies are compared
    weight_factor: Floats  # on the row's inverse propensity
    is_later: Mask  # whether it is of a later visit, and stands in for a row of a first list

    @classmethod
    def from_log(
        cls, log: Log, layout: ListLayout, min_lists: float, continuation: float
    ) -> "ImpressionSample":
        """Return the sample of all lists on which a target policy can be set against the log's."""
        logging = LoggingPolicy.from_log(log, layout, min_lists)
        return cls(
            log,
            layout,
            logging,
            continuation,
            unit=sampling_units(log, layout),
            is_compared=logging.is_comparable,
            weight_factor=logging.is_comparable.astype(float),
            is_later=np.zeros(len(log), bool),
        )

    def first_lists(self) -> "ImpressionSample":
        """Return the sample of each user's first list, in which every item is new to them.

        The random items of later lists add to the evidence, if they are new too. They share the
        weight of the first lists' random rows, and their clicks are scaled to the level of those.
        """
        is_first = self.is_compared & self.layout.is_first_list
        user_has_first = np.bincount(self.log.user, is_first)[self.log.user] > 0
        is_new = user_has_first & self.is_compared & (self.layout.earlier_showings == 0)
        is_first_random = is_first & self.logging.is_random
        is_new_random = is_new & self.logging.is_random

        weight_factor = is_first.astype(float)
        if self.click[is_first_random & (self.reach_weight > 0)].sum() >= MIN_RANDOM_CLICKS:
            weight = self.logging.weight
            first_share = weight[is_first_random].sum() / weight[is_new_random].sum()
            weight_factor[is_new_random] = first_share
        return replace(
            self,
            unit=self.log.user,
            is_compared=is_first,
            weight_factor=weight_factor,
            is_later=is_new & ~is_first,
        )

    @property
    def click(self) -> Floats:
        assert self.log.rating is not None
        return self.log.rating

    @property
    def is_drawn(self) -> Mask:
        """Whether chance had a part in showing each row's item."""
        assert self.log.propensity is not None
        return self.log.propensity < 1

    @property
    def n_lists(self) -> float:
        """The number of lists on which the policies are compared."""
        return self.logging.n_lists * float(self.is_compared.mean())

    @cached_property
    def unit_size(self) -> Floats:
        """Each sampling unit's number of compared impressions: its weight in a click rate."""
        return self.sum_per_unit(self.is_compared)

    @cached_property
    def user_of_unit(self) -> Ints:
        user = np.zeros(len(self.unit_size), int)
        user[self.unit] = self.log.user
        return user

    @cached_property
    def reach_weight(self) -> Floats:
        """Each row's weight for users who stop at a click, or 1 if they do not.

        At each depth, the rows with no click above them stand in for all the others.
        """
        if self.continuation == 1:
            return np.ones(len(self.log))
        is_reached = self.layout.clicks_above == 0
        depth = self.layout.rows_above
        rows_per_reached = np.bincount(depth) / np.bincount(depth, is_reached).clip(min=1)
        return is_reached * rows_per_reached[depth]

    @cached_property
    def position_bias(self) -> PositionBias:
        """The position bias, as the sample's random rows show it."""
        is_used = self.logging.is_random & (self.weight_factor > 0) & (self.reach_weight > 0)
        weight = is_used.astype(float)
        if self.is_later[is_used].any():
            # The level of later visits must be that of the rows as the estimate weighs them.
            weight *= self.logging.weight / self.logging.weight[is_used].mean()
        return PositionBias(self.click, self.layout.position, weight, self.is_later)

    @cached_property
    def rewards(self) -> Floats:
        """The reward model of the doubly robust estimator, as (folds, items + 1).

        It is each item's clicks per examination among the other folds' units, shrunk to the mean.
        """
        width = self.log.n_items + 1
        cell = self.unit % REWARD_FOLDS * width + self.log.item
        weight = self.logging.weight * self.weight_factor * self.reach_weight
        examined = self.position_bias.examination(self.position_bias.coefficients, k=1).by_row

        def sum_in_other_folds(values: Floats) -> Floats:
            sums = np.bincount(cell, weight * values, REWARD_FOLDS * width).reshape(-1, width)
            return sums.sum(axis=0) - sums

        clicks = sum_in_other_folds(self.click)
        views = sum_in_other_folds(examined)
        mean = (clicks.sum(axis=1, keepdims=True) + 0.5) / (views.sum(axis=1, keepdims=True) + 1)
        # This scales weighted views to their effective sample size.
        scale = views / sum_in_other_folds(weight * examined).clip(min=1e-12)
        return (scale * clicks + _PRIOR_CLICKS) / (scale * views + _PRIOR_CLICKS / mean)

    def expected_examination(self, examination: Examination) -> Floats:
        """Return how often each row is examined, or for a random row the mean over its positions.

        Dividing by that mean is less noisy, and leans less on the position-based model's form.
        """
        rows = np.flatnonzero(self.logging.is_random)
        # Rows are averaged by the length of their list, and by first or later visit.
        group = 2 * self.layout.list_length[rows] + self.is_later[rows]
        group_mean = np.bincount(group, examination.by_row[rows]) / np.bincount(group).clip(min=1)
        expected = examination.by_row.copy()
        expected[rows] = group_mean[group]
        return expected

    def sum_per_unit(self, values: Floats, rows: Ints | slice = slice(None)) -> Floats:
        """Return each unit's sum of the values, which belong to these rows."""
        return np.bincount(self.unit[rows], values, self.unit.max() + 1).astype(float)
