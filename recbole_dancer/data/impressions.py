"""All that a log shows of what was on view, whichever of its rows a model then learns from."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.data.log import Log
from recbole_dancer.data.splits import Part


class Trials(NamedTuple):
    """Impressions that all have propensities."""

    log: Log
    n_lists: float  # a lower bound; a list that the split cuts through counts in part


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
        return Trials(
            self.log.take(rows).renumbered(), self._share_of_list[self.log.user[rows]].sum()
        )

    def for_choosing(self) -> "Impressions":
        """If no validation row has a propensity, let every other user's test rows validate."""
        if self.of_part(Part.VALID) or not self.of_part(Part.TEST):
            return self
        is_test, part = self.part == Part.TEST, np.full(len(self.part), Part.TRAIN, np.int8)
        half = np.unique(self.log.user[is_test], return_inverse=True)[1] % 2
        part[is_test] = np.where(half, Part.VALID, Part.TEST)
        return replace(self, part=part)

    @cached_property
    def _share_of_list(self) -> Floats:
        """For each user, a lower bound on lists per row. No list has an item twice."""
        assert self.log.propensity is not None
        log, n_lists = self.log.take(~np.isnan(self.log.propensity)), np.zeros(self.log.n_users)
        pairs, counts = np.unique(log.pair, return_counts=True)
        np.maximum.at(n_lists, pairs // log.n_items, counts)
        return n_lists / np.bincount(log.user, minlength=log.n_users).clip(1)
