"""Rows that repeat a pair within one period. Within one part, the latest stands for them all."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Array, Ints, Mask
from recbole_dancer.data.ages import Timeline
from recbole_dancer.data.log import Log, is_binary
from recbole_dancer.data.splits import LEFT_OUT, Part, Split


@dataclass(frozen=True)
class Repeats:
    log: Log
    rows: Ints  # those that share their cell with another; the one that wins comes last
    cell: Ints

    @classmethod
    def from_log(cls, log: Log, timeline: Timeline) -> "Repeats":
        key = log.pair * timeline.n_periods + timeline.age_period(log)
        ordered = np.sort(key)
        # Repeats are rare as a rule, and only they need the slow sort by several keys.
        shared = ordered[1:][ordered[1:] == ordered[:-1]]
        rows = np.flatnonzero(pd.Index(key, copy=False).isin(shared))
        rows = rows[np.argsort(log.time_or_zero[rows], kind="stable")]
        if log.rating is not None and is_binary(log.rating):  # no later non-click erases a click
            rows = rows[np.argsort(log.rating[rows], kind="stable")]
        return cls(log, rows, key[rows])

    def superseded(self, *alike: Array) -> Mask:
        """Rows followed by another in their cell that is equal in each of these columns."""
        columns = [self.cell, *(column[self.rows] for column in alike)]
        order = np.lexsort(columns)
        result = np.zeros(len(self.log), dtype=bool)
        same = [column[order][1:] == column[order][:-1] for column in columns]
        result[self.rows[order][:-1]] = np.all(same, axis=0)
        return result

    def whole_cells(self, rows: Mask) -> Mask:
        """These rows, and all that share a cell with one."""
        result = rows.copy()
        result[self.rows] = np.isin(self.cell, self.cell[rows[self.rows]])
        return result

    def split(self, assign: Callable[[Mask | slice], Split], by_time: bool, *alike: Array) -> Split:
        """Return the split that `assign` makes of the rows that it is given.

        By time, every row is assigned, so that none is lost to a later part; but a copy at the same
        instant is no later. At random, no part is earlier and a cell is assigned whole, or its test
        row would be in training too.
        """
        kept = ~self.superseded(*alike, *([self.log.time_or_zero] if by_time else []))
        if kept.all() or self.log.is_impression_log:
            return assign(slice(None))  # which copies no row
        split, part = assign(kept), np.full(len(kept), LEFT_OUT, np.int8)
        part[kept] = split.part
        return replace(split, part=part)

    def with_copies(self, split: Split) -> Mask:
        """The rows assigned to training, and the copies of them that the split passed over."""
        result, part = split.assigned == Part.TRAIN, split.assigned[self.rows]
        if (part == LEFT_OUT).any():
            moment = self.log.time_or_zero[self.rows] * split.by_time
            key = pd.MultiIndex.from_arrays([self.cell, moment]).factorize()[0]
            is_copy = np.isin(key, key[part == Part.TRAIN]) & ~np.isin(key, key[part > Part.TRAIN])
            result[self.rows[is_copy]] = True
        return result

    def merged(self, split: Split) -> Split:
        if (
            not len(self.rows) or self.log.is_impression_log
        ):  # each impression is a trial of its own
            return split
        part = np.where(self.superseded(split.assigned), LEFT_OUT, split.assigned).astype(np.int8)
        return replace(split, part=part, unmerged=split.assigned)


def rows_in_time_order(log: Log, repeats: bool) -> Ints:
    """Return the rows in order of time: all, or without repeats each pair's first."""
    rows = np.argsort(log.time_or_zero, kind="stable")
    return rows if repeats else rows[~pd.Index(log.pair[rows]).duplicated()]
