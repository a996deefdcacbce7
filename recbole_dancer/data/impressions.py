"""All that a log shows of what was on view, whichever of its rows a model then learns from."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.data.log import Log, is_binary
from recbole_dancer.data.splits import Part

_HEAVY_USER_SHARE = 0.05  # of a log's rows


def is_of_heavy_user(log: Log) -> Mask:
    """Mark the rows of users with so much of the log that each may be a segment, or everyone."""
    return (np.bincount(log.user) > _HEAVY_USER_SHARE * len(log))[log.user]


@dataclass(frozen=True)
class Trials:
    """Impressions with propensities to judge lists on, among all that were known by then."""

    history: Log
    is_judged: Mask  # for each row of the history
    fewest_lists: float  # a list that the split cuts through counts in part

    @cached_property
    def log(self) -> Log:
        """The judged rows, with only their users and items."""
        return self.history.take(self.is_judged).renumbered()


@dataclass(frozen=True)
class Impressions:
    log: Log  # under ids of its own
    part: Ints

    @classmethod
    def of(cls, log: Log, part: Ints, is_test_random: bool) -> "Impressions":
        """A test that was all shown at random needs no propensities of its own."""
        test = log.take(part == Part.TEST).renumbered()
        has_none = test.propensity is None or np.isnan(test.propensity).all()
        if is_test_random and has_none and (test.is_random is None or test.is_random.all()):
            chance = min(1.0, len(test) / max(test.n_users * test.n_items, 1))
            log = replace(log, propensity=np.where(part == Part.TEST, chance, np.nan))
        return cls(log, part)

    def of_part(self, part: Part) -> Trials | None:
        return self.trials(self.part == part)

    def trials(self, rows: Mask) -> Trials | None:
        """Return these rows, or None if there are none or any lacks a propensity."""
        logged = self.log.propensity
        if logged is None or not rows.any() or np.isnan(logged[rows]).any():
            return None
        is_known = self._is_impression & (self.part <= self.part[rows].max())
        fewest_lists = self._share_of_list[self.log.user[rows]].sum()
        return Trials(self.log.take(is_known), rows[is_known], fewest_lists)

    def for_choosing(self) -> "Impressions":
        """If no validation row has a propensity, let every other user's test rows validate."""
        if self.of_part(Part.VALID) or not self.of_part(Part.TEST):
            return self
        is_test = self.part == Part.TEST
        half = np.unique(self.log.user[is_test], return_inverse=True)[1] % 2
        part = np.full(len(self.part), Part.TRAIN, np.int8)
        part[is_test] = np.where(half, Part.VALID, Part.TEST)
        return replace(self, part=part)

    @cached_property
    def _is_impression(self) -> Mask:
        """Mark all rows but the plain clicks or ratings that may stand beside a test file."""
        assert self.log.propensity is not None and self.log.rating is not None
        has_propensity = ~np.isnan(self.log.propensity)
        others = self.log.rating[~has_propensity]
        return has_propensity | (is_binary(others) and not others.all())

    @cached_property
    def _share_of_list(self) -> Floats:
        """For each user, a lower bound on lists per row. No list has an item twice."""
        assert self.log.propensity is not None
        log = self.log.take(~np.isnan(self.log.propensity))
        pairs, counts = np.unique(log.pair, return_counts=True)
        n_lists = np.zeros(log.n_users)
        np.maximum.at(n_lists, pairs // log.n_items, counts)
        return n_lists / np.bincount(log.user, minlength=log.n_users).clip(1)
