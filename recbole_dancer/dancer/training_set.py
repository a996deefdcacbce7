"""Builds a model's `TrainingSet`, with the rows weighted as the run's loss says."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.dancer.losses import inverse_weights, loss_named, propensities_for_loss
from recbole_dancer.dancer.propensity.diagnostics import weight_sum_ratio
from recbole_dancer.dancer.propensity.weighted_log import WeightedLog
from recbole_dancer.models.training_set import SampledCells, TrainingSet
from recbole_dancer.settings import Settings

_MAX_SAMPLED_CELLS = 20_000_000  # Bounds the memory that imputation takes.


def build_training_set(
    weighted_log: WeightedLog, settings: Settings, row_indices: Ints
) -> TrainingSet:
    """Return the training set that consists of these rows of the log."""
    weighting = _PropensityWeighting(weighted_log, settings, row_indices)
    loss = loss_named(settings.debias)
    return TrainingSet(weighted_log.data, settings, row_indices, weighting, loss)


@dataclass(frozen=True)
class _PropensityWeighting:
    """The `RowWeighting` that comes from a run's propensity estimator."""

    weighted_log: WeightedLog
    settings: Settings
    row_indices: Ints

    @cached_property
    def propensity(self) -> Floats:
        fitted = propensities_for_loss(self.weighted_log, self.settings)
        if fitted is None:
            return np.ones(len(self.row_indices))
        return fitted.values[self.row_indices]

    @property
    def weight_over_cells(self) -> float:
        fitted = propensities_for_loss(self.weighted_log, self.settings)
        if fitted is None:
            return 1.0
        return weight_sum_ratio(fitted) or 1.0

    def weights(self, power: float) -> Floats:
        return inverse_weights(self.propensity, power, self.settings.weight_clip)

    def sample_cells(self, per_row: int) -> SampledCells:
        """Draw about `per_row` cells for each training row, from the propensities' grid."""
        data = self.weighted_log.data
        n_rows = len(self.row_indices)
        loss = loss_named(self.settings.debias)
        grid = loss.propensities(self.weighted_log, self.settings).grid
        n_cells = min(per_row * n_rows, _MAX_SAMPLED_CELLS)
        cells, _ = grid.sample_as_log(n_cells, data.log, self.settings.seed)
        age = data.timeline.period_bin(cells)
        return SampledCells(cells.user + 1, cells.item + 1, age, grid.size / n_rows)
