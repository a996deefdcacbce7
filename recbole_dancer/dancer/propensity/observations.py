"""What a propensity model may see: which of a grid's cells were observed, bar a hidden share."""

from dataclasses import dataclass, replace

import numpy as np

from recbole_dancer.arrays import Floats, Ints, Mask, Texts
from recbole_dancer.dancer.propensity.grid import Cells, Grid, uniform_hash
from recbole_dancer.data.log import Log

FLOOR = 1e-6  # the paper's clip on probabilities


@dataclass(frozen=True)
class Observations:
    """Every cell has a hash in [0, 1). Those in `hidden` are neither ones nor zeros.

    `observed`, `cell_counts`, `examples` and the ids are for any estimator, and hide those cells.
    """

    grid: Grid
    number: Ints  # of the observed cells, sorted
    cells: Cells
    time: Floats
    hashes: Floats
    cell_of_row: Ints  # for each row of the log, its place in `number`
    seed: int
    user_ids: Texts
    item_ids: Texts
    hidden: tuple[float, float] = (0.0, 0.0)

    @classmethod
    def from_log(cls, grid: Grid, log: Log, seed: int) -> "Observations":
        cells = grid.cells_of(log)
        number, place = np.unique(grid.number(cells), return_inverse=True)
        row = np.empty(len(number), dtype=np.int32)
        row[place] = np.arange(len(log))
        return cls(
            grid, number, cells.take(row), log.time_or_zero[row], uniform_hash(number, seed),
            place.astype(np.int32), seed, log.user_ids, log.item_ids,
        )  # fmt: skip

    @property
    def observed(self) -> Cells:
        return self.cells.take(self.is_visible(self.hashes))

    @property
    def cell_counts(self) -> Floats:
        """(items, periods): how many cells there are, observed or not."""
        return self.grid.cells_per_item_period * (1 - (self.hidden[1] - self.hidden[0]))

    def examples(self, n: int) -> tuple[Cells, Mask, Floats]:
        """For a classifier: cells, whether each was observed, and how many each stands for.

        They are all the observed cells, and the unobserved ones among `n` uniform draws.
        """
        zeros, stands_for = self.draw_unobserved(n, np.random.default_rng([self.seed, 4]))
        numbers = np.concatenate([self.number, zeros])
        visible = self.is_visible(uniform_hash(numbers, self.seed))
        outcome = (np.arange(len(numbers)) < len(self.number))[visible]
        return self.grid.cells(numbers[visible]), outcome, np.where(outcome, 1.0, stands_for)

    def hiding(self, low: float, high: float) -> "Observations":
        return replace(self, hidden=(low, high))

    def is_visible(self, hashes: Floats) -> Mask:
        return (hashes < self.hidden[0]) | (hashes >= self.hidden[1])

    def is_observed(self, numbers: Ints) -> Mask:
        place = self.number.searchsorted(numbers).clip(max=len(self.number) - 1)
        return self.number[place] == numbers

    def draw_unobserved(self, n: int, rng: np.random.Generator) -> tuple[Ints, float]:
        """The unobserved ones among `n` uniform cells, and how many cells each stands for."""
        numbers, stands_for = self.grid.draw(n, rng)
        return numbers[~self.is_observed(numbers)], stands_for


def negative_log_likelihood(observed: Floats, unobserved: Floats, stands_for: float = 1) -> float:
    """Equations 12 and 13, from the propensities of observed cells and of sampled others."""
    ones = np.log(np.clip(observed, FLOOR, 1 - FLOOR), dtype=np.float64).sum()
    zeros = np.log1p(-np.clip(unobserved.astype(np.float64), FLOOR, 1 - FLOOR)).sum()
    return float(-(ones + stands_for * zeros) / (len(observed) + stands_for * len(unobserved)))


def perplexity(nll: float) -> float:
    """Equation 14."""
    return float(np.exp(nll))
