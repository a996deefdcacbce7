"""The losses of IPS, SNIPS, DR-JL, MRDR and StableDR. docs/methods/baselines.md has the sources.

Each loss is a mean over all (user, item, period) cells, estimated from a batch of observed rows.
`density` is the share of the cells that has a row. An imputed error is the error of a prediction
against the rating that a second model imputes.
"""

from functools import cached_property
from typing import Any, NamedTuple

import torch
from recbole.config import Config
from recbole.data.interaction import Interaction
from torch import Tensor

from recbole_dancer.plugin.data import fields
from recbole_dancer.plugin.models.adapter import Penalty
from recbole_dancer.plugin.models.factors import Cells, take_rows
from recbole_dancer.plugin.models.paper import MF

_POOL_CELLS_PER_ROW = 16  # In the pool from which each batch's cells are drawn.
_BATCH_CELLS_PER_ROW = 4
_IMPUTATION_REG_FOR_LOG_LOSS = 3.0
_IMPUTATION_REG_FOR_SQUARED_ERROR = 30.0
_MAX_LOG_TILT = 10  # Keeps StableDR's adjusted propensities finite.


def ips(error: Tensor, propensity: Tensor, density: float) -> Tensor:
    """Return the inverse-propensity estimate of the mean error over all cells."""
    return density * (error / propensity).mean()


def snips(error: Tensor, propensity: Tensor) -> Tensor:
    """Return the self-normalised estimate: the mean error under the weights 1 / propensity."""
    return (error / propensity).sum() / (1 / propensity).sum()


def doubly_robust(
    error: Tensor,
    imputed_error: Tensor,
    imputed_cell_error: Tensor,
    propensity: Tensor,
    density: float,
) -> Tensor:
    """Return the mean imputed error of random cells, corrected by IPS on the observed rows."""
    return imputed_cell_error.mean() + ips(error - imputed_error, propensity, density)


def joint_imputation(
    error: Tensor, imputed_error: Tensor, propensity: Tensor, density: float
) -> Tensor:
    """Return DR-JL's loss for the imputation model: the squared miss of the imputed error."""
    return ips((imputed_error - error).square(), propensity, density)


def more_robust_imputation(
    error: Tensor, imputed_error: Tensor, propensity: Tensor, density: float
) -> Tensor:
    """Return MRDR's loss for the imputation model.

    It is the part of the doubly robust estimate's variance that the imputation controls, times
    `density` to keep its scale.
    """
    variance = (1 - propensity) / propensity * (imputed_error - error).square()
    return density * ips(variance, propensity, density)


def stabilising(adjusted: Tensor, propensity: Tensor, excess: Tensor, weight: float) -> Tensor:
    """Return StableDR's loss for its `adjusted` propensities.

    `excess` is each row's imputed error less the mean over all cells. The loss is the divergence
    of the adjusted weights from the original ones, plus `weight` times the squared violation of
    the constraint that the weighted mean of `excess` be 0.
    """
    mean_log_ratio = snips((propensity / adjusted).log(), adjusted)
    divergence = mean_log_ratio - snips(propensity / adjusted, propensity).log()
    return divergence + weight * snips(excess, adjusted).square()


class _CellPool(NamedTuple):
    """A uniform sample of all cells, and the constants that relate it to the observed rows."""

    cells: Tensor  # (3, n): the user, the item and the period.
    density: float
    propensity_scale: float  # A row's propensity times its `train_weight`.


class _ObservedRows(NamedTuple):
    cells: Cells
    rating: Tensor
    propensity: Tensor


class _PropensityAdapter(MF):
    """MF under a loss that needs each row's propensity itself, and not only its relative weight."""

    def __init__(self, config: Config, dataset: Any) -> None:
        super().__init__(config, dataset)
        self._training_set = dataset.training_set

    @cached_property
    def pool(self) -> _CellPool:
        """The sampled cells. They are drawn only for training, and not for a loaded model."""
        sample = self._training_set.sampled_cells(_POOL_CELLS_PER_ROW)
        columns = [torch.from_numpy(ids).long() for ids in (sample.user, sample.item, sample.age)]
        density = 1 / sample.cells_per_row
        propensity_scale = density / self._training_set.weight_over_cells
        return _CellPool(torch.stack(columns).to(self.device), density, propensity_scale)

    def observed_rows(self, interaction: Interaction) -> _ObservedRows:
        """Return a batch's cells, its ratings, and the propensities that its weights stand for."""
        propensity = self.pool.propensity_scale / interaction[fields.WEIGHT]
        return _ObservedRows(self.cells_of(interaction), interaction[self.RATING], propensity)


class IPSAdapter(_PropensityAdapter):
    def calculate_loss(self, interaction: Interaction) -> Tensor:
        rows = self.observed_rows(interaction)
        error = self.error(self.score_cells(rows.cells), rows.rating)
        return ips(error, rows.propensity, self.pool.density)


class SNIPSAdapter(_PropensityAdapter):
    def calculate_loss(self, interaction: Interaction) -> Tensor:
        rows = self.observed_rows(interaction)
        error = self.error(self.score_cells(rows.cells), rows.rating)
        return snips(error, rows.propensity)


class DRJLAdapter(_PropensityAdapter):
    """MF with a second MF that imputes ratings, and learns beside it."""

    imputation_loss = staticmethod(joint_imputation)

    def __init__(self, config: Config, dataset: Any) -> None:
        super().__init__(config, dataset)
        start = {name: getattr(self, name).detach().clone() for name in self.builtin_parameters}
        start["item_factors"] *= -1  # Otherwise its first imputations would be the predictions.
        self.imputer = torch.nn.ParameterDict(start)
        self.builtin_parameters = [*self.builtin_parameters, "imputer"]

    def penalties(self) -> list[Penalty]:
        """Return the penalties of the prediction model, and then those of the imputation model."""
        reg_weight = self.settings.imputation_reg_weight
        if reg_weight is None and self.uses_log_loss:
            reg_weight = _IMPUTATION_REG_FOR_LOG_LOSS
        elif reg_weight is None:
            reg_weight = _IMPUTATION_REG_FOR_SQUARED_ERROR
        return super().penalties() + self.penalties_on(dict(self.imputer), reg_weight, reg_weight)

    def impute(self, cells: Cells) -> Tensor:
        """Return the imputation model's rating, or on labels its probability, for each cell."""
        p_u = take_rows(self.imputer["user_factors"], cells.user)
        q_i = take_rows(self.imputer["item_factors"], cells.item)
        b_u = take_rows(self.imputer["user_offsets"], cells.user)
        b_i = take_rows(self.imputer["item_offsets"], cells.item)
        scores = (p_u * q_i).sum(dim=1) + self.imputer["offset"] + b_u + b_i
        return scores.sigmoid() if self.uses_log_loss else scores

    def calculate_loss(self, interaction: Interaction) -> Tensor:
        """Return the sum of both models' losses. Each holds the other fixed, so one step serves."""
        rows = self.observed_rows(interaction)
        n_cells = _BATCH_CELLS_PER_ROW * len(rows.rating)
        drawn = torch.randint(self.pool.cells.shape[1], (n_cells,))
        random_cells = Cells(*self.pool.cells[:, drawn])

        score = self.score_cells(rows.cells)
        imputed = self.impute(rows.cells)
        error = self.error(score, rows.rating)
        imputed_error = self.error(score, imputed.detach())
        imputed_cell_error = self.error(
            self.score_cells(random_cells), self.impute(random_cells).detach()
        )
        imputation_loss = self.imputation_loss(
            error.detach(), self.error(score.detach(), imputed), rows.propensity, self.pool.density
        )
        return imputation_loss + self.prediction_loss(
            error, imputed_error, imputed_cell_error, rows.propensity
        )

    def prediction_loss(
        self, error: Tensor, imputed_error: Tensor, imputed_cell_error: Tensor, propensity: Tensor
    ) -> Tensor:
        density = self.pool.density
        return doubly_robust(error, imputed_error, imputed_cell_error, propensity, density)


class MRDRAdapter(DRJLAdapter):
    imputation_loss = staticmethod(more_robust_imputation)


class StableDRAdapter(DRJLAdapter):
    """The propensities may come from any estimator, so it learns only one number to tilt them."""

    def __init__(self, config: Config, dataset: Any) -> None:
        super().__init__(config, dataset)
        self.tilt = torch.nn.Parameter(torch.zeros(1))
        self.builtin_parameters = [*self.builtin_parameters, "tilt"]

    def prediction_loss(
        self, error: Tensor, imputed_error: Tensor, imputed_cell_error: Tensor, propensity: Tensor
    ) -> Tensor:
        """Return the SNIPS loss under tilted propensities, plus the loss that trains the tilt."""
        excess = (imputed_error - imputed_cell_error.mean()).detach()
        adjusted = propensity * (self.tilt * excess).clamp(-_MAX_LOG_TILT, _MAX_LOG_TILT).exp()
        tilt_loss = stabilising(adjusted, propensity, excess, self.settings.stability_weight)
        return tilt_loss + snips(error, adjusted.detach())
