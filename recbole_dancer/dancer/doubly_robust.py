"""The doubly robust loss, as weighted rows that any least-squares solver can fit."""

from dataclasses import replace

import numpy as np

from recbole_dancer.arrays import Floats
from recbole_dancer.dancer.scores import SCORE_FUNCTIONS
from recbole_dancer.dancer.solvers.als import AlsConfig
from recbole_dancer.data.splits import random_folds
from recbole_dancer.models.rating_rows import RatingRows
from recbole_dancer.models.training_set import SampledCells

_N_FOLDS = 5
_MAX_IMPUTER_SWEEPS = 6
_MAX_OVERWEIGHT = 1.25  # leaves room for the noise in right weights


def doubly_robust_rows(als: AlsConfig, rows: RatingRows, cells: SampledCells) -> RatingRows:
    """Return rows whose weighted squared error is the doubly robust loss, up to a constant.

    With g the imputed rating, that loss is the sum over all cells of (score - g)^2 plus, over
    observed ones, ((score - y)^2 - (score - g)^2) / p. Its gradient is that of a fit to g
    everywhere but at observed cells, whose target is g + (y - g) / p. Every weight is thus
    positive, and they sum to the number of observed rows.
    """
    imputed_rows, imputed_cells = _impute(als, rows, cells)
    # In the new loss an observed row counts for its own cell, and the sample for all the others.
    row_weight = 1 / max(cells.cells_per_row, 1)
    cell_weight = (1 - row_weight) * len(rows) / max(len(imputed_cells), 1)
    capped_weight = _capped_weights(rows, cells, row_weight, cell_weight)
    row_targets = imputed_rows + (rows.rating - imputed_rows) * capped_weight / row_weight
    return replace(
        rows,
        user=np.concatenate([rows.user, cells.user]),
        item=np.concatenate([rows.item, cells.item]),
        age=np.concatenate([rows.age, cells.age]),
        rating=np.concatenate([row_targets, imputed_cells]),
        weight=np.repeat([row_weight, cell_weight], [len(rows), len(imputed_cells)]),
    )


def _impute(als: AlsConfig, rows: RatingRows, cells: SampledCells) -> tuple[Floats, Floats]:
    """Return TMF's imputed ratings for the observed rows, out of fold, and for the sampled cells.

    A cell gets the mean of the folds' models.
    """
    imputer = replace(
        als, score_function=SCORE_FUNCTIONS["TMF"], sweeps=min(als.sweeps, _MAX_IMPUTER_SWEEPS)
    )
    imputed_rows = np.full(len(rows), rows.mean)
    sum_over_folds = np.zeros(len(cells.user))
    folds = random_folds(len(rows), _N_FOLDS, als.seed + 1)
    for in_fold in folds:
        theta = imputer.fit(rows.take(~in_fold) if len(rows) > 1 else rows)
        held_out = rows.take(in_fold)
        imputed_rows[in_fold] = imputer.predict(theta, held_out.user, held_out.item, held_out.age)
        sum_over_folds += imputer.predict(theta, cells.user, cells.item, cells.age)
    return imputed_rows, sum_over_folds / len(folds)


def _capped_weights(
    rows: RatingRows, cells: SampledCells, row_weight: float, cell_weight: float
) -> Floats:
    """Scale down the weights of any user or item whose rows far outweigh all of its cells.

    Right propensities give a user's or an item's rows the weight of its cells. Wrong ones can give
    them many times that, and the correction would overshoot as many times.
    """
    weight = rows.weight.astype(np.float64)
    for id_of_row, id_of_cell, n_ids in (
        (rows.user, cells.user, rows.n_users),
        (rows.item, cells.item, rows.n_items),
    ):
        weight_of_cells = cell_weight * np.bincount(id_of_cell, minlength=n_ids)
        weight_of_cells += row_weight * np.bincount(id_of_row, minlength=n_ids)
        weight_of_rows = np.bincount(id_of_row, weight, minlength=n_ids)
        allowed = _MAX_OVERWEIGHT * weight_of_cells[id_of_row]
        weight *= np.minimum(1, allowed / weight_of_rows[id_of_row])
    return weight
