"""The impressions that an off-policy estimate rests on, each with its weight."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.data.impressions import ListLayout
from recbole_dancer.data.log import Log
from recbole_dancer.evaluation.off_policy.click_dependence import sampling_units
from recbole_dancer.evaluation.off_policy.examination import FEWEST_CLICKS, Attention, Examination
from recbole_dancer.evaluation.off_policy.logging_policy import LoggingPolicy

FOLDS = 5  # of the reward model
_PRIOR_CLICKS = 3.0


@dataclass(frozen=True)
class ImpressionSample:
    """Each array has one entry for each row of the log. A row that is left out weighs 0."""

    log: Log
    placements: ListLayout
    logging: LoggingPolicy
    continuation: float  # the chance that a user reads on after a click
    unit: Ints  # what an interval resamples
    is_target: Mask  # whether the row is of a list on which the systems are compared
    share: Floats  # a factor on the row's inverse propensity
    is_later: Mask  # whether it is of a later visit, and stands in for a row of a first list

    @classmethod
    def of(
        cls, log: Log, placements: ListLayout, fewest_lists: float, continuation: float
    ) -> "ImpressionSample":
        logging = LoggingPolicy.of(log, placements, fewest_lists)
        return cls(
            log,
            placements,
            logging,
            continuation,
            unit=sampling_units(log, placements),
            is_target=logging.is_informative,
            share=logging.is_informative.astype(float),
            is_later=np.zeros(len(log), bool),
        )

    def of_first_lists(self) -> "ImpressionSample":
        """Return the sample for each user's first list, in which every item is new to them.

        The random items of later lists add to the evidence, if they are new too. They share the
        weight of the first lists' random rows, and their clicks are scaled to the level of those.
        """
        is_first = self.is_target & self.placements.is_first_list
        has_first = np.bincount(self.log.user, is_first)[self.log.user] > 0
        is_new = has_first & self.is_target & (self.placements.earlier_showings == 0)
        first_random = is_first & self.logging.is_random
        new_random = is_new & self.logging.is_random

        share = is_first.astype(float)
        if self.click[first_random & (self.reach_weight > 0)].sum() >= FEWEST_CLICKS:
            weight = self.logging.weight
            share[new_random] = weight[first_random].sum() / weight[new_random].sum()
        return replace(
            self,
            unit=self.log.user,
            is_target=is_first,
            share=share,
            is_later=is_new & ~is_first,
        )

    @property
    def click(self) -> Floats:
        assert self.log.rating is not None
        return self.log.rating

    @property
    def n_lists(self) -> float:
        return self.logging.n_lists * float(self.is_target.mean())

    @cached_property
    def size(self) -> Floats:
        """Each unit's number of impressions, by which it counts, as in the log's click rate."""
        return self.per_unit(self.is_target)

    @cached_property
    def user_of_unit(self) -> Ints:
        user = np.zeros(len(self.size), int)
        user[self.unit] = self.log.user
        return user

    @cached_property
    def reach_weight(self) -> Floats:
        """Where users stop at a click, the rows with none above them stand in for the others."""
        if self.continuation == 1:
            return np.ones(len(self.log))
        is_reached = self.placements.clicks_above == 0
        depth = self.placements.rows_above
        return is_reached * (np.bincount(depth) / np.bincount(depth, is_reached).clip(1))[depth]

    @cached_property
    def examination(self) -> Examination:
        is_used = self.logging.is_random & (self.share > 0) & (self.reach_weight > 0)
        weight = is_used.astype(float)
        if self.is_later[is_used].any():
            # The level of later visits must be that of the rows as the estimate weighs them.
            weight *= self.logging.weight / self.logging.weight[is_used].mean()
        return Examination(self.click, self.placements.position, weight, self.is_later)

    @cached_property
    def rewards(self) -> Floats:
        """(folds, items + 1): each item's shrunk attraction among the other folds' units."""
        width = self.log.n_items + 1
        cell = self.unit % FOLDS * width + self.log.item
        weight = self.logging.weight * self.share * self.reach_weight
        examined = self.examination.attention(self.examination.coefficients, 1).of_row

        def in_other_folds(values: Floats) -> Floats:
            sums = np.bincount(cell, weight * values, FOLDS * width).reshape(FOLDS, width)
            return sums.sum(axis=0) - sums

        clicks = in_other_folds(self.click)
        views = in_other_folds(examined)
        mean = (clicks.sum(axis=1, keepdims=True) + 0.5) / (views.sum(axis=1, keepdims=True) + 1)
        # How many plain views a weighted one is worth.
        worth = views / in_other_folds(weight * examined).clip(1e-12)
        return (worth * clicks + _PRIOR_CLICKS) / (worth * views + _PRIOR_CLICKS / mean)

    def expected_attention(self, attention: Attention) -> Floats:
        """Return each row's attention, or for a random row the mean over its possible places.

        Dividing by that mean is less noisy, and leans less on clicks being a product of the two.
        """
        rows = np.flatnonzero(self.logging.is_random)
        kind_of_list = 2 * self.placements.list_length[rows] + self.is_later[rows]
        mean = np.bincount(kind_of_list, attention.of_row[rows]) / np.bincount(kind_of_list).clip(1)
        expected = attention.of_row.copy()
        expected[rows] = mean[kind_of_list]
        return expected

    def per_unit(self, values: Floats, rows: Ints | slice = slice(None)) -> Floats:
        """Return each unit's sum of the values, which belong to these rows."""
        return np.bincount(self.unit[rows], values, self.unit.max() + 1).astype(float)
