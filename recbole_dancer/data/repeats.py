"""Rows that repeat a cell: the same user and item, within one propensity period.

Within one part of a split, the latest row of a cell stands for all of them.
"""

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
    """The rows of a log that share their (user, item, period) cell with another row."""

    log: Log
    rows: Ints  # Of those in one cell, the row that stands for the others comes last.
    cell: Ints  # a key for the cell of each of `rows`

    @classmethod
    def from_log(cls, log: Log, timeline: Timeline) -> "Repeats":
        """Find the rows that share a cell, and order them by time, with clicks after non-clicks."""
        cell = log.pair * timeline.n_periods + timeline.propensity_period(log)
        sorted_cells = np.sort(cell)
        # Repeats are rare as a rule, and only they need the slow sort by several keys.
        shared_cells = sorted_cells[1:][sorted_cells[1:] == sorted_cells[:-1]]
        rows = np.flatnonzero(pd.Index(cell, copy=False).isin(shared_cells))
        rows = rows[np.argsort(log.time_or_zero[rows], kind="stable")]
        if log.rating is not None and is_binary(log.rating):  # No later non-click erases a click.
            rows = rows[np.argsort(log.rating[rows], kind="stable")]
        return cls(log, rows, cell[rows])

    def superseded(self, *same_columns: Array) -> Mask:
        """Mark the rows that a later row replaces, as it has the same cell and the same columns."""
        keys = [self.cell, *(column[self.rows] for column in same_columns)]
        order = np.lexsort(keys)
        equals_next = [key[order][1:] == key[order][:-1] for key in keys]
        is_superseded = np.zeros(len(self.log), dtype=bool)
        is_superseded[self.rows[order][:-1]] = np.all(equals_next, axis=0)
        return is_superseded

    def whole_cells(self, rows: Mask) -> Mask:
        """Mark these rows of the log, and all rows that share a cell with one of them."""
        is_in_cell = rows.copy()
        is_in_cell[self.rows] = np.isin(self.cell, self.cell[rows[self.rows]])
        return is_in_cell

    def split(
        self, split_rows: Callable[[Mask | slice], Split], by_time: bool, *same_columns: Array
    ) -> Split:
        """Split the log with `split_rows`, leaving out repeats that could leak between the parts.

        `split_rows` takes a selection of the log's rows, and returns a split of those. At random,
        no part is earlier than another, so it gets one row of each cell; otherwise a test row would
        be in training too. By time, it gets every row, so that none is lost to a later part, except
        duplicates at the same instant. Rows that differ in `same_columns` are never repeats.
        """
        if by_time:
            same_columns = (*same_columns, self.log.time_or_zero)
        is_kept = ~self.superseded(*same_columns)
        if is_kept.all() or self.log.is_impression_log:
            return split_rows(slice(None))  # A slice copies no row.
        split = split_rows(is_kept)
        part = np.full(len(is_kept), LEFT_OUT, np.int8)
        part[is_kept] = split.part
        return replace(split, part=part)

    def training_rows_with_duplicates(self, split: Split) -> Mask:
        """Mark the training rows, and the duplicates of them that were removed before the split.

        A duplicate of a row that is also held out is not marked.
        """
        is_training = split.assigned == Part.TRAIN
        part = split.assigned[self.rows]
        if (part == LEFT_OUT).any():
            # As in `split`, a duplicate under a split by time is at the same instant.
            columns = [self.cell]
            if split.by_time:
                columns.append(self.log.time_or_zero[self.rows])
            key = pd.MultiIndex.from_arrays(columns).factorize()[0]
            duplicates_training_row = np.isin(key, key[part == Part.TRAIN])
            duplicates_held_out_row = np.isin(key, key[part > Part.TRAIN])
            is_training[self.rows[duplicates_training_row & ~duplicates_held_out_row]] = True
        return is_training

    def merged(self, split: Split) -> Split:
        """Return the split with only the last row of each cell in each part.

        Impressions are never merged, as each one is a separate chance of a click.
        """
        if not len(self.rows) or self.log.is_impression_log:
            return split
        part = np.where(self.superseded(split.assigned), LEFT_OUT, split.assigned).astype(np.int8)
        return replace(split, part=part, unmerged=split.assigned)


def rows_in_time_order(log: Log, repeats: bool) -> Ints:
    """Return the log's row indices by time: all, or without `repeats` only each pair's first."""
    rows = np.argsort(log.time_or_zero, kind="stable")
    return rows if repeats else rows[~pd.Index(log.pair[rows]).duplicated()]
