"""The cells (user, item, period) in which a rating could have been observed.

A cell counts if, at some time in that period, the item exists and the user is present. For one user
and one period those items are a run of neighbours in order of birth, whatever the time axis. So the
grid is a (users, periods) table of runs. Its cells are numbered run by run, and counted and drawn
without being built.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.data.ages import Timeline
from recbole_dancer.data.log import Log
from recbole_dancer.data.periods import Span
from recbole_dancer.data.tie_breaking import Fingerprints
from recbole_dancer.errors import SettingsError

MAX_TABLE_SIZE = 100_000_000  # of users, or items, by periods
_NEVER = 1e300  # Unlike infinity, it can be subtracted from an absent user's first time.
_CELL_ROWS_STREAM = 2  # sets these draws apart from others under the same seed


@dataclass(frozen=True)
class Cells:
    """Parallel arrays of indices from 0, with one entry for each cell."""

    user: Ints
    item: Ints
    period: Ints  # by default the item's age, in whole periods

    def __len__(self) -> int:
        return len(self.user)

    def take(self, selected: Ints | Mask | slice) -> "Cells":
        return Cells(self.user[selected], self.item[selected], self.period[selected])


class CellSample(NamedTuple):
    """The sorted ids of uniformly drawn cells, and how many cells each stands for."""

    cell_ids: Ints
    cells_per_sample: float


class Grid:
    """All cells of a log, numbered from 0 to `size`. `shape` is (users, items, periods)."""

    def __init__(
        self,
        timeline: Timeline,
        until: Floats | None = None,
        fingerprints: Fingerprints | None = None,
        since: Floats | None = None,
    ) -> None:
        """Lay out the grid. `until` ends each user's presence early, as at a training cutoff.

        `since` starts it late, which leaves their tenure as it is. `fingerprints` are hashes of
        each user's and item's rows. With them, a cell's id, and so its fold, does not depend on the
        order of the log's rows.
        """
        self.timeline = timeline
        self.fingerprints = fingerprints
        self.first_seen = timeline.first_seen if since is None else since
        self.last_seen = timeline.last_seen if until is None else until
        self.n_users = len(timeline.first_seen)
        self.n_items = len(timeline.birth)
        self.n_periods = timeline.n_periods
        self.shape = (self.n_users, self.n_items, self.n_periods)
        _check_table_size("users", self.n_users, self.n_periods)
        _check_table_size("items", self.n_items, self.n_periods)

        if fingerprints is None:
            user_order = np.arange(self.n_users)
            item_order = np.argsort(timeline.birth, kind="stable")
        else:
            user_order = np.lexsort([fingerprints.user, self.last_seen, self.first_seen])
            item_order = np.lexsort([fingerprints.item, timeline.birth])
        self._user_order = user_order.astype(np.int32)
        self._user_rank = np.argsort(self._user_order)
        self._items_by_birth = item_order.astype(np.int32)
        self._birth_rank = np.argsort(self._items_by_birth)

        self._run_start, self._run_length = self._find_runs()
        cells_so_far = np.cumsum(self._run_length[self._user_order], dtype=np.int64)
        self._first_id = np.concatenate([[0], cells_so_far])  # of each run
        self.size = int(self._first_id[-1])

    def _find_runs(self) -> tuple[Ints, Ints]:
        """Return two (users, periods) tables: each run's first birth rank, and its length.

        A run holds the items that the user meets in that period, while they are present.
        """
        timeline = self.timeline
        presence = Span(self.first_seen, self.last_seen)
        births = timeline.birth[self._items_by_birth]
        is_ever_present = self.last_seen >= self.first_seen
        start = np.zeros((self.n_users, self.n_periods), dtype=np.int32)
        length = np.zeros_like(start)
        for t in range(self.n_periods):
            end_of_period = _NEVER if t == self.n_periods - 1 else (t + 1) * timeline.period
            positions = Span(t * timeline.period, end_of_period)
            met = timeline.axis.births_met(positions, timeline.first_seen, presence)
            start[:, t] = births.searchsorted(met.start, "right")
            end = births.searchsorted(met.end, "right")
            length[:, t] = np.where(is_ever_present, np.maximum(end - start[:, t], 0), 0)
        return start, length

    @property
    def cells_per_user(self) -> Ints:
        return self._run_length.sum(axis=1, dtype=np.int64)

    @cached_property
    def cells_per_item_period(self) -> Ints:
        """The (items, periods) number of cells: the users present in each period of each item.

        It is the denominator of the rate at which an item is observed in a period.
        """
        counts = np.empty((self.n_items, self.n_periods), dtype=np.int32)
        for t in range(self.n_periods):
            start = self._run_start[:, t]
            runs_opened = np.bincount(start, minlength=self.n_items + 1)
            runs_closed = np.bincount(start + self._run_length[:, t], minlength=self.n_items + 1)
            counts[self._items_by_birth, t] = np.cumsum(runs_opened - runs_closed)[:-1]
        return counts

    def cells_of(self, log: Log) -> Cells:
        """Return the cell that each row of a log falls in."""
        return Cells(log.user, log.item, self.timeline.propensity_period(log))

    def contains(self, cells: Cells) -> Mask:
        """Say of each cell whether it is in the grid: its user met its item in that period."""
        index_in_run = self._index_in_run(cells)
        return (index_in_run >= 0) & (index_in_run < self._run_length[cells.user, cells.period])

    def encode(self, cells: Cells) -> Ints:
        """Return each cell's id, which is an integer from 0 to `size`."""
        run = self._user_rank[cells.user] * self.n_periods + cells.period
        return self._first_id[run] + self._index_in_run(cells)

    def decode(self, cell_ids: Ints) -> Cells:
        """Return the cells that have these ids. It is fastest if they are sorted."""
        run = self._first_id.searchsorted(cell_ids, "right") - 1
        user_rank, period = np.divmod(run.astype(np.int32), np.int32(self.n_periods))
        user = self._user_order[user_rank]
        birth_rank = cell_ids - self._first_id[run] + self._run_start[user, period]
        return Cells(user, self._items_by_birth[birth_rank], period)

    def _index_in_run(self, cells: Cells) -> Ints:
        return self._birth_rank[cells.item] - self._run_start[cells.user, cells.period]

    def sample(self, n_cells: int, rng: np.random.Generator) -> CellSample:
        """Draw cells uniformly, with replacement. A grid that is no larger is returned whole."""
        if self.size <= n_cells:
            return CellSample(np.arange(self.size), 1.0)
        return CellSample(np.sort(rng.integers(self.size, size=n_cells)), self.size / n_cells)

    def sample_as_log(self, n_cells: int, log: Log, seed: int) -> tuple[Log, float]:
        """Draw cells uniformly, as rows under the ids of `log` that have times but no ratings.

        Also returns how many cells each row stands for.
        """
        rng = np.random.default_rng([seed, _CELL_ROWS_STREAM])
        sample = self.sample(n_cells, rng)
        cells = self.decode(sample.cell_ids)
        time = None if log.time is None else self.draw_times(cells, rng)
        rows = Log(cells.user, cells.item, log.user_ids, log.item_ids, time=time)
        return rows, sample.cells_per_sample

    def readings(self, cells: Cells) -> Span:
        """Return the readings of the axis's clock at which each cell's period begins and ends.

        But for a cycle, they are Unix times. The last period never ends.
        """
        timeline = self.timeline
        origin = timeline.axis.origin(timeline.birth[cells.item], timeline.first_seen[cells.user])
        start = origin + cells.period * timeline.period
        is_last_period = cells.period == self.n_periods - 1
        return Span(start, np.where(is_last_period, _NEVER, start + timeline.period))

    def draw_times(self, cells: Cells, rng: np.random.Generator) -> Floats:
        """Draw a uniform time in each cell's period, while the item and the user are there."""
        both_exist = np.maximum(self.timeline.birth[cells.item], self.first_seen[cells.user])
        within = Span(both_exist, self.last_seen[cells.user])
        return self.timeline.axis.draw_times(self.readings(cells), within, rng.random(len(cells)))


def _check_table_size(noun: str, count: int, n_periods: int) -> None:
    """Raise a SettingsError if a table of this many users or items by periods is too large."""
    if count * n_periods > MAX_TABLE_SIZE:
        raise SettingsError(
            f"{count:,} {noun} by {n_periods} periods is past the limit of {MAX_TABLE_SIZE:,}. "
            "Choose a longer propensity_period."
        )


def uniform_hash(integers: Ints, seed: int) -> Floats:
    """Map each integer to a value in [0, 1) that looks random, and is the same in every call.

    It splits cells into folds without a list of them. The mixing is SplitMix64's.
    """
    salt = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    mixed = integers.astype(np.uint64) + salt
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(multiplier)
    return (mixed >> np.uint64(11)) * 2.0**-53  # a float has room for the top 53 bits
