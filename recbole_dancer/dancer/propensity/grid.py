"""The cells (user, item, period) in which a rating could have been observed.

A cell counts if the user is present at some time while the item has that age. For one user and one
period those items are a run of neighbours in order of birth, so the grid is a (users, periods)
table of runs. Its cells are numbered run by run, and counted and drawn without being built.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.data.ages import Timeline
from recbole_dancer.data.log import Log
from recbole_dancer.data.tie_breaking import Fingerprints
from recbole_dancer.errors import SettingsError

MAX_RUNS = 100_000_000


@dataclass(frozen=True)
class Cells:
    user: Ints
    item: Ints
    period: Ints

    def __len__(self) -> int:
        return len(self.user)

    def take(self, rows: Ints | Mask) -> "Cells":
        return Cells(self.user[rows], self.item[rows], self.period[rows])


class Grid:
    def __init__(
        self, timeline: Timeline, until: Floats | None = None, marks: Fingerprints | None = None
    ) -> None:
        """`until` ends each user's presence early, at a training cut.

        With `marks`, a cell's number, and so its fold, owes nothing to the order of the rows.
        """
        self.timeline, self.marks = timeline, marks
        first, n_periods = timeline.first_seen, timeline.n_periods
        self.last_seen = timeline.last_seen if until is None else until
        self.shape = (len(first), len(timeline.birth), n_periods)
        for side, count in (("users", len(first)), ("items", len(timeline.birth))):
            if count * n_periods > MAX_RUNS:
                raise SettingsError(
                    f"{count:,} {side} by {n_periods} periods is past the limit of {MAX_RUNS:,}. "
                    "Choose a longer propensity_period."
                )
        by_user, by_item = (
            ([marks.user, self.last_seen, first], [marks.item]) if marks else ([], [])
        )
        self._users = np.lexsort(by_user or [np.arange(len(first))]).astype(np.int32)
        self._user_rank = np.argsort(self._users)
        self._by_birth = np.lexsort([*by_item, timeline.birth]).astype(np.int32)
        self._birth_rank = np.argsort(self._by_birth)
        births = timeline.birth[self._by_birth]
        self._low = np.zeros((len(first), n_periods), dtype=np.int32)
        self._length = np.zeros_like(self._low)
        present = self.last_seen >= first
        for t in range(n_periods):
            if t < n_periods - 1:
                self._low[:, t] = births.searchsorted(first - (t + 1) * timeline.period, "right")
            high = births.searchsorted(self.last_seen - t * timeline.period, "right")
            self._length[:, t] = present * np.maximum(high - self._low[:, t], 0)
        self._start = np.concatenate([[0], np.cumsum(self._length[self._users], dtype=np.int64)])
        self.size = int(self._start[-1])

    @property
    def cells_per_user(self) -> Ints:
        return self._length.sum(axis=1, dtype=np.int64)

    @cached_property
    def cells_per_item_period(self) -> Ints:
        """(items, periods): how many users were present at each age of each item."""
        _, n_items, n_periods = self.shape
        counts = np.empty((n_items, n_periods), dtype=np.int32)
        for t in range(n_periods):
            opened = np.bincount(self._low[:, t], minlength=n_items + 1)
            closed = np.bincount(self._low[:, t] + self._length[:, t], minlength=n_items + 1)
            counts[self._by_birth, t] = np.cumsum(opened - closed)[:-1]
        return counts

    def cells_of(self, log: Log) -> Cells:
        return Cells(log.user, log.item, self.timeline.age_period(log))

    def contains(self, cells: Cells) -> Mask:
        place = self._birth_rank[cells.item] - self._low[cells.user, cells.period]
        return (place >= 0) & (place < self._length[cells.user, cells.period])

    def number(self, cells: Cells) -> Ints:
        """Each cell's number, from 0 to `size`."""
        run = self._user_rank[cells.user] * self.shape[2] + cells.period
        return self._start[run] + self._birth_rank[cells.item] - self._low[cells.user, cells.period]

    def cells(self, numbers: Ints) -> Cells:
        """The inverse of `number`. It is fastest on sorted numbers."""
        run = self._start.searchsorted(numbers, "right") - 1
        rank, period = np.divmod(run.astype(np.int32), np.int32(self.shape[2]))
        user = self._users[rank]
        item = self._by_birth[numbers - self._start[run] + self._low[user, period]]
        return Cells(user, item, period)

    def draw(self, n: int, rng: np.random.Generator) -> tuple[Ints, float]:
        """Sorted numbers of `n` uniform cells, and how many cells each stands for.

        A grid of at most `n` cells is returned whole.
        """
        if self.size <= n:
            return np.arange(self.size), 1.0
        return np.sort(rng.integers(self.size, size=n)), self.size / n

    def instants(self, cells: Cells, rng: np.random.Generator) -> Floats:
        """A uniform time within each cell, while its user is present."""
        timeline = self.timeline
        opens = timeline.birth[cells.item] + cells.period * timeline.period
        closes = np.where(cells.period < timeline.n_periods - 1, opens + timeline.period, np.inf)
        start = np.maximum(opens, timeline.first_seen[cells.user])
        end = np.minimum(closes, self.last_seen[cells.user])
        return start + rng.random(len(cells)) * (end - start)


def uniform_hash(numbers: Ints, seed: int) -> Floats:
    """A fixed uniform draw in [0, 1) for each cell, so that cells can be split without a list."""
    mixed = numbers.astype(np.uint64) + np.random.SeedSequence(seed).generate_state(1, np.uint64)
    for shift, odd in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):  # SplitMix64
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(odd)
    return (mixed >> np.uint64(11)) * 2.0**-53
