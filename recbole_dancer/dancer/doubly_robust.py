"""The doubly robust loss, as weighted rows that any least-squares solver can fit."""

from dataclasses import replace

import numpy as np

from recbole_dancer.dancer.scores import SCORE_FUNCTIONS
from recbole_dancer.dancer.solvers.als import AlsConfig
from recbole_dancer.data.splits import random_folds
from recbole_dancer.models.rating_rows import Rows
from recbole_dancer.models.training_set import SampledCells

_FOLDS = 5
_MOST_OVERWEIGHT = 1.25  # leaves room for the noise in right weights


def doubly_robust_rows(als: AlsConfig, rows: Rows, cells: SampledCells) -> Rows:
    """Rows whose weighted squared error is the doubly robust loss, up to a constant.

    With g the imputed rating, that loss is the sum over all cells of (score - g)^2 plus, over
    observed ones, ((score - y)^2 - (score - g)^2) / p. Its gradient is that of a fit to g
    everywhere but at observed cells, whose target is g + (y - g) / p. Every weight is thus
    positive, and they sum to the number of rows. TMF imputes, out of fold.

    Right propensities give a user's or an item's rows the weight of its cells. Wrong ones can give
    them many times that, and the correction would overshoot as many times, so it is capped.
    """
    imputer = replace(als, form=SCORE_FUNCTIONS["TMF"], sweeps=min(als.sweeps, 6))
    row_guess, cell_guess = np.full(len(rows), rows.mean), np.zeros(len(cells.user))
    held_out = random_folds(len(rows), _FOLDS, als.seed + 1)
    for held in held_out:
        own, theta = rows.take(held), imputer.fit(rows.take(~held) if len(rows) > 1 else rows)
        row_guess[held] = imputer.predict(theta, own.user, own.item, own.age)
        cell_guess += imputer.predict(theta, cells.user, cells.item, cells.age)
    row_weight = 1 / max(cells.cells_per_row, 1)
    cell_weight = (1 - row_weight) * len(rows) / max(len(cell_guess), 1)
    weight = rows.weight.astype(np.float64)
    for of_row, of_cell, size in (
        (rows.user, cells.user, rows.n_users),
        (rows.item, cells.item, rows.n_items),
    ):
        due = cell_weight * np.bincount(of_cell, None, size)
        due += row_weight * np.bincount(of_row, None, size)
        carried = np.bincount(of_row, weight, size)
        weight *= np.minimum(1, _MOST_OVERWEIGHT * due[of_row] / carried[of_row])
    target = row_guess + (rows.rating - row_guess) * weight / row_weight
    return replace(
        rows,
        user=np.concatenate([rows.user, cells.user]),
        item=np.concatenate([rows.item, cells.item]),
        age=np.concatenate([rows.age, cells.age]),
        rating=np.concatenate([target, cell_guess / len(held_out)]),
        weight=np.repeat([row_weight, cell_weight], [len(rows), len(cell_guess)]),
    )
