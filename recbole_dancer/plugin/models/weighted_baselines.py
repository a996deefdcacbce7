"""The losses of IPS, SNIPS, DR-JL, MRDR and StableDR; see docs/methods/baselines.md.

`e` is a row's error, `guessed` the imputed error, and `p` the propensity. Each loss is a mean over
all cells, estimated from a batch of rows, and `density` is the share of the cells that has a row.
"""

from functools import cached_property
from typing import Any

import torch
from recbole.data.interaction import Interaction
from torch import Tensor

from recbole_dancer.dancer import scores
from recbole_dancer.plugin.data import fields
from recbole_dancer.plugin.models.factors import FactorAdapter, take

_CELLS_PER_ROW = 16  # in the pool from which batches of cells are drawn
_CELLS_PER_BATCH_ROW = 4


def ips(e: Tensor, p: Tensor, density: float) -> Tensor:
    return density * (e / p).mean()


def snips(e: Tensor, p: Tensor) -> Tensor:
    return (e / p).sum() / (1 / p).sum()


def doubly_robust(
    e: Tensor, guessed: Tensor, guessed_anywhere: Tensor, p: Tensor, density: float
) -> Tensor:
    return guessed_anywhere.mean() + ips(e - guessed, p, density)


def joint_imputation(e: Tensor, guessed: Tensor, p: Tensor, density: float) -> Tensor:
    return ips((guessed - e).square(), p, density)


def more_robust_imputation(e: Tensor, guessed: Tensor, p: Tensor, density: float) -> Tensor:
    """The part of the variance that the imputation controls, times `density` to keep its scale."""
    return density * ips((1 - p) / p * (guessed - e).square(), p, density)


def stabilising(moved: Tensor, p: Tensor, excess: Tensor, weight: float) -> Tensor:
    """How far the `moved` propensities are from `p`, and from balancing the imputed error.

    `excess` is each row's imputed error less the mean of all cells'. The constraint is that its
    inverse-propensity weighted sum be 0.
    """
    divergence = snips((p / moved).log(), moved) - snips(p / moved, p).log()  # of their weights
    return divergence + weight * snips(excess, moved).square()


class _WeightedAdapter(FactorAdapter):
    def __init__(self, config: Any, dataset: Any) -> None:
        super().__init__(config, dataset)
        self._data = dataset.training_set

    @cached_property
    def cells(self) -> tuple[Tensor, float, float]:
        """Sampled (user, item, age); the density; and p times a row's `train_weight`."""
        drawn = self._data.sampled_cells(_CELLS_PER_ROW)
        columns = [torch.from_numpy(own).long() for own in (drawn.user, drawn.item, drawn.age)]
        density = 1 / drawn.cells_per_row
        return torch.stack(columns).to(self.device), density, density / self._data.weight_over_cells

    def batch(self, interaction: Interaction) -> tuple[tuple[Tensor, ...], Tensor, Tensor]:
        """The rows, their ratings and their propensities."""
        rows = tuple(interaction[field] for field in (self.USER_ID, self.ITEM_ID, fields.AGE_BIN))
        return rows, interaction[self.RATING], self.cells[2] / interaction[fields.WEIGHT]

    def scores_of(self, rows: Any, theta: Any = None) -> Tensor:
        user, item, age = rows
        return scores.score(self.form, theta or self.theta(), user, item, age, take)


class IPSAdapter(_WeightedAdapter):
    def calculate_loss(self, interaction: Interaction) -> Tensor:
        rows, rating, p = self.batch(interaction)
        return ips(self.error(self.scores_of(rows), rating), p, self.cells[1])


class SNIPSAdapter(_WeightedAdapter):
    def calculate_loss(self, interaction: Interaction) -> Tensor:
        rows, rating, p = self.batch(interaction)
        return snips(self.error(self.scores_of(rows), rating), p)


class JointAdapter(_WeightedAdapter):
    """A second MF imputes. Each model's loss holds the other fixed, so one step serves both."""

    imputation_loss = staticmethod(joint_imputation)

    def __init__(self, config: Any, dataset: Any) -> None:
        super().__init__(config, dataset)
        start = {name: getattr(self, name).detach().clone() for name in self.form.learned}
        start["item_factors"] *= -1  # or its first guesses would be the predictions
        self.imputer = torch.nn.ParameterDict(start)

    def penalties(self) -> list[tuple[list[Tensor], float]]:
        if (reg := self.settings.imputation_reg_weight) is None:
            reg = 3.0 if self.logistic_loss else 30.0
        return super().penalties() + self.penalised(dict(self.imputer), reg, reg)

    def imputed(self, rows: Any) -> Tensor:
        values = self.scores_of(rows, {**self.theta(), **self.imputer})
        return values.sigmoid() if self.logistic_loss else values

    def calculate_loss(self, interaction: Interaction) -> Tensor:
        (rows, rating, p), (pool, density, _) = self.batch(interaction), self.cells
        cells = pool[:, torch.randint(pool.shape[1], (_CELLS_PER_BATCH_ROW * len(p),))]
        score, guess = self.scores_of(rows), self.imputed(rows)
        e, guessed = self.error(score, rating), self.error(score, guess.detach())
        anywhere = self.error(self.scores_of(cells), self.imputed(cells).detach())
        imputing = self.imputation_loss(e.detach(), self.error(score.detach(), guess), p, density)
        return imputing + self.prediction_loss(e, guessed, anywhere, p)

    def prediction_loss(self, e: Tensor, guessed: Tensor, anywhere: Tensor, p: Tensor) -> Tensor:
        return doubly_robust(e, guessed, anywhere, p, self.cells[1])


class MoreRobustAdapter(JointAdapter):
    imputation_loss = staticmethod(more_robust_imputation)


class StableAdapter(JointAdapter):
    """The propensities may come from any estimator, so what it learns is a tilt of them."""

    def __init__(self, config: Any, dataset: Any) -> None:
        super().__init__(config, dataset)
        self.tilt = torch.nn.Parameter(torch.zeros(1))

    def prediction_loss(self, e: Tensor, guessed: Tensor, anywhere: Tensor, p: Tensor) -> Tensor:
        excess = (guessed - anywhere.mean()).detach()
        moved = p * (self.tilt * excess).clamp(-10, 10).exp()
        stability = stabilising(moved, p, excess, self.settings.stability_weight)
        return stability + snips(e, moved.detach())
