"""What a propensity model may see: which of a grid's cells were observed, bar a hidden share."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.data.ages import times
from recbole_dancer.data.log import Log
from recbole_dancer.propensity.grid import Cells, Grid, uniform_hash

Predictor: TypeAlias = Callable[[Cells], Floats]

FLOOR = 1e-6  # the paper's clip on probabilities


@dataclass(frozen=True)
class Observations:
    """Every cell has a hash in [0, 1). Those in `hidden` are neither ones nor zeros."""

    grid: Grid
    number: Ints  # of the observed cells, sorted
    cells: Cells
    time: Floats
    hashes: Floats
    cell_of_row: Ints  # for each row of the log, its place in `number`
    seed: int
    hidden: tuple[float, float] = (0.0, 0.0)

    @classmethod
    def of(cls, grid: Grid, log: Log, seed: int) -> "Observations":
        cells = grid.cells_of(log)
        number, place = np.unique(grid.number(cells), return_inverse=True)
        row = np.empty(len(number), dtype=np.int32)
        row[place] = np.arange(len(log))
        place = place.astype(np.int32)
        return cls(
            grid, number, cells.take(row), times(log)[row], uniform_hash(number, seed), place, seed
        )

    def hiding(self, low: float, high: float) -> "Observations":
        return replace(self, hidden=(low, high))

    @property
    def visible_share(self) -> float:
        return 1 - (self.hidden[1] - self.hidden[0])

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
