"""All that a log shows of what was on view, whichever of its rows a model then learns from."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Ints, Mask
from recbole_dancer.data.log import Log
from recbole_dancer.data.splits import Part


@dataclass(frozen=True)
class Impressions:
    log: Log  # under ids of its own
    part: Ints
    is_uniform: bool  # whether the user said that the test rows were all shown at random

    def of_part(self, part: Part) -> Log | None:
        return self.with_propensities(self.part == part)

    @cached_property
    def longest_list(self) -> float:
        """The most that the log's lists can be long on average, as none has an item twice."""
        logged = self.log.propensity
        log = self.log.take(
            self.part == Part.TEST
            if logged is None
            else ~np.isnan(logged) | (self.part == Part.TEST)
        )
        pairs, counts = np.unique(log.pair, return_counts=True)
        return len(log) / pd.Series(counts).groupby(pairs // log.n_items).max().sum()

    def with_propensities(self, rows: Mask) -> Log | None:
        """Return these rows, or None if there are none or any lacks a propensity."""
        log = self.log.take(rows).renumbered()
        if not len(log) or (log.propensity is not None and not np.isnan(log.propensity).any()):
            return log or None
        if not (self.is_uniform and (self.part[rows] == Part.TEST).all()):
            return None
        if log.is_random is not None and not log.is_random.all():
            return None
        chance = min(1.0, len(log) / log.n_users / log.n_items)
        return replace(log, propensity=np.full(len(log), chance))

    def for_choosing(self) -> "Impressions":
        """If no validation row has a propensity, let every other user's test rows validate."""
        if self.of_part(Part.VALID) or not self.of_part(Part.TEST):
            return self
        is_test = self.part == Part.TEST
        half = np.unique(self.log.user[is_test], return_inverse=True)[1] % 2
        part = np.full(len(is_test), Part.TRAIN, np.int8)
        part[is_test] = np.where(half, Part.VALID, Part.TEST)
        chance = (self.of_part(Part.TEST) or self.log).propensity
        propensity = np.full(len(part), np.nan)
        propensity[is_test] = chance
        return Impressions(replace(self.log, propensity=propensity), part, is_uniform=False)
