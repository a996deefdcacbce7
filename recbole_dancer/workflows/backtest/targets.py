"""What lists are judged against: each user's distinct picks in each window."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Ints, Mask
from recbole_dancer.data.ages import earliest, times
from recbole_dancer.data.log import Log
from recbole_dancer.data.windows import Window


@dataclass(frozen=True)
class Targets:
    """One entry for each window, user and item. Items born after the cut are among them."""

    row: Ints  # of the log: the first with that pair in that window
    window: Ints
    returning: Mask  # whether the user has a row before the cut
    repeated: Mask  # whether the pair has

    @classmethod
    def of(cls, log: Log, windows: Sequence[Window]) -> "Targets":
        time, starts = times(log), np.array([window.start for window in windows])
        pair, pairs = pd.factorize(log.user.astype(np.int64) << 32 | log.item)
        rows = np.flatnonzero((starts[0] <= time) & (time < windows[-1].end))
        rows = rows[np.argsort(time[rows], kind="stable")]
        window = starts.searchsorted(time[rows], "right") - 1
        first = np.sort(np.unique(window * len(pairs) + pair[rows], return_index=True)[1])
        rows, window = rows[first], window[first]
        returning = earliest(log.user, time, log.n_users)[log.user[rows]] < starts[window]
        repeated = earliest(pair, time, len(pairs))[pair[rows]] < starts[window]
        return cls(rows, window, returning, repeated)

    def __len__(self) -> int:
        return len(self.row)

    def take(self, entries: Mask) -> "Targets":
        return Targets(*(getattr(self, each.name)[entries] for each in fields(self)))

    def listable(self, repeats: bool) -> "Targets":
        return self if repeats else self.take(~self.repeated)

    def n_lists(self, log: Log, entries: Mask) -> int:
        """Users, counted once in each window."""
        return len(np.unique(self.window[entries] * log.n_users + log.user[self.row[entries]]))
