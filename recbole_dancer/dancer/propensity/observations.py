"""What a propensity estimator is fitted to: which cells of a grid were observed."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from recbole_dancer.arrays import Floats, Ints, Mask, Texts
from recbole_dancer.dancer.propensity.grid import Cells, CellSample, Grid, uniform_hash
from recbole_dancer.data.log import Log

_EXAMPLES_STREAM = 4  # sets these draws apart from others under the same seed


class Examples(NamedTuple):
    """Training examples for a classifier of cells."""

    cells: Cells
    observed: Mask
    weight: Floats  # how many cells each example stands for


@dataclass(frozen=True)
class Observations:
    """The paper's indicator o for every cell of a grid, of which a share may be hidden.

    Every cell has a hash in [0, 1). One whose hash is in `hidden_range` is held out, and counts as
    neither observed nor unobserved. An estimator needs only `observed`, `cell_counts`, `examples`
    and the ids, which leave those cells out.
    """

    grid: Grid
    # These four have an entry for each observed cell, hidden or not, in order of id.
    cell_ids: Ints
    cells: Cells
    time: Floats
    hashes: Floats
    cell_of_row: Ints  # for each row of the log, its index in those four
    seed: int
    user_ids: Texts
    item_ids: Texts
    hidden_range: tuple[float, float] = (0.0, 0.0)

    @classmethod
    def from_log(cls, grid: Grid, log: Log, seed: int) -> Self:
        """Return the observations in which a cell is observed if the log has a row in it.

        No cell is held out yet. `with_hidden` does that, by the hashes that `seed` gives the cells.
        """
        row_cells = grid.cells_of(log)
        cell_ids, cell_of_row = np.unique(grid.encode(row_cells), return_inverse=True)
        row_of_cell = np.empty(len(cell_ids), dtype=np.int32)
        row_of_cell[cell_of_row] = np.arange(len(log))
        return cls(
            grid=grid,
            cell_ids=cell_ids,
            cells=row_cells.take(row_of_cell),
            time=log.time_or_zero[row_of_cell],
            hashes=uniform_hash(cell_ids, seed),
            cell_of_row=cell_of_row.astype(np.int32),
            seed=seed,
            user_ids=log.user_ids,
            item_ids=log.item_ids,
        )

    @property
    def observed(self) -> Cells:
        """The cells that are in the log."""
        return self.cells.take(self.observed_is_visible)

    @property
    def cell_counts(self) -> Floats:
        """The (items, periods) number of cells, observed or not."""
        low, high = self.hidden_range
        return self.grid.cells_per_item_period * (1 - (high - low))

    def examples(self, n: int) -> Examples:
        """Return all observed cells, and the unobserved ones among `n` uniformly drawn cells."""
        rng = np.random.default_rng([self.seed, _EXAMPLES_STREAM])
        unobserved = self.sample_unobserved(n, rng)
        cell_ids = np.concatenate([self.cell_ids, unobserved.cell_ids])
        is_visible = self.is_visible(cell_ids)
        is_observed = (np.arange(len(cell_ids)) < len(self.cell_ids))[is_visible]
        weight = np.where(is_observed, 1.0, unobserved.cells_per_sample)
        return Examples(self.grid.decode(cell_ids[is_visible]), is_observed, weight)

    @property
    def density(self) -> float:
        """The share of all cells, hidden ones included, that is observed."""
        return len(self.cell_ids) / self.grid.size

    def with_hidden(self, low: float, high: float) -> Self:
        """Return a copy that holds out, as one fold, the cells whose hash is in [low, high)."""
        return replace(self, hidden_range=(low, high))

    @property
    def observed_is_visible(self) -> Mask:
        """Whether an estimator may see each observed cell, which it may unless that is held out."""
        return self._is_outside_hidden_range(self.hashes)

    def is_visible(self, cell_ids: Ints) -> Mask:
        """Mark the cells, given by id, that an estimator may see because they are not held out."""
        return self._is_outside_hidden_range(uniform_hash(cell_ids, self.seed))

    def _is_outside_hidden_range(self, hashes: Floats) -> Mask:
        low, high = self.hidden_range
        return (hashes < low) | (hashes >= high)

    def sample_unobserved(self, n_draws: int, rng: np.random.Generator) -> CellSample:
        """Draw cells uniformly, and keep the unobserved ones, whether held out or not."""
        cell_ids, cells_per_sample = self.grid.sample(n_draws, rng)
        nearest = self.cell_ids.searchsorted(cell_ids).clip(max=len(self.cell_ids) - 1)
        return CellSample(cell_ids[self.cell_ids[nearest] != cell_ids], cells_per_sample)
