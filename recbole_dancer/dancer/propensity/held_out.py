"""What weighted rating metrics need to know of held-out rows: the cells that they stand for."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.dancer.propensity.grid import Grid
from recbole_dancer.dancer.propensity.weighted_log import WeightedLog
from recbole_dancer.data.ages import earliest_per_group, latest_per_group
from recbole_dancer.data.log import Log
from recbole_dancer.data.splits import Part
from recbole_dancer.settings import ProtocolSettings

_MIN_CELLS, _MAX_CELLS, _CELLS_PER_ROW = 50_000, 1_000_000, 5


@dataclass(frozen=True)
class HeldOutWeights:
    weighted_log: WeightedLog
    settings: ProtocolSettings
    rows: Ints

    def __post_init__(self) -> None:
        if (self.weighted_log.data.split.part[self.rows] != Part.TEST).all():
            object.__setattr__(self, "weighted_log", self.weighted_log.for_fitting)

    @cached_property
    def is_random(self) -> bool:
        """Shown at random, so that there is no selection to correct."""
        return not self.weighted_log.data.is_self_selected[self.rows].any()

    @cached_property
    def weight(self) -> Floats:
        """1 / p. Exposure is known only up to a factor, so for clicks the log's mean is 1."""
        if self.is_random:
            return np.ones(len(self.rows))
        data = self.weighted_log.data
        propensity = (
            data.log.propensity if data.impressions else None
        )  # which training clicks may lack
        if propensity is None or np.isnan(propensity[self.rows]).any():
            propensity = self.weighted_log.evaluation_propensities(self.settings).values
        scale = np.nanmean(1 / propensity) if self.settings.task == "ranking" else 1.0
        return 1 / (propensity[self.rows] * scale)

    @cached_property
    def cells(self) -> Floats:
        """Per user, their cells times the share of the log that these rows are.

        A split by time gives each user a share of their own, by the weights of their rows.
        """
        data = self.weighted_log.data
        n_users = data.log.n_users
        own = np.bincount(data.log.user[self.rows], minlength=n_users).astype(float)
        if self.is_random:
            return own
        share = own.sum() / data.is_self_selected_cell.sum()
        if self._follow_training:  # late rows are sparser, so each stands for more cells
            weight = 1 / self.weighted_log.evaluation_propensities(self.settings).values
            held, whole = (
                np.bincount(data.log.user[rows], weight[rows], n_users)
                for rows in (self.rows, data.is_self_selected_cell)
            )
            share = held / whole.clip(1e-12)
        return self.weighted_log.grid.cells_per_user * share

    @cached_property
    def sampled_cells(self) -> tuple[Log, Floats]:
        """Uniform cells, each at an instant within it, and how many of `cells` each stands for."""
        data, grid = self.weighted_log.data, self.weighted_log.grid
        if self._follow_training:
            own = data.log.take(self.rows)
            first, last = (
                end(own.user, own.time_or_zero, own.n_users)
                for end in (earliest_per_group, latest_per_group)
            )
            grid = Grid(replace(data.timeline, first_seen=first), last, grid.marks)
        n = int(np.clip(_CELLS_PER_ROW * len(self.rows), _MIN_CELLS, _MAX_CELLS))
        cells, stands_for = draw_cells(grid, data.log, n, data.seed)
        return cells, stands_for * (self.cells / np.maximum(grid.cells_per_user, 1))[cells.user]

    @property
    def _follow_training(self) -> bool:
        split = self.weighted_log.data.split
        return split.by_time and split.part[self.rows[0]] != Part.TRAIN


def draw_cells(grid: Grid, log: Log, n: int, seed: int) -> tuple[Log, float]:
    """Uniform cells as rows without ratings, and how many cells each stands for."""
    rng = np.random.default_rng([seed, 2])
    numbers, stands_for = grid.draw(n, rng)
    cells = grid.cells(numbers)
    time = None if log.time is None else grid.instants(cells, rng)
    return Log(cells.user, cells.item, log.user_ids, log.item_ids, time=time), stands_for
