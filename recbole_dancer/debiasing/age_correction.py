"""Two corrections that rest on out-of-fold predictions: of the age offsets, and doubly robust."""

from dataclasses import dataclass, replace

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.data.splits import folds
from recbole_dancer.factors.als import AlsConfig
from recbole_dancer.factors.rows import Rows
from recbole_dancer.factors.scores import FORMS, score_in_blocks

_FOLDS = 5
_MOST_OVERWEIGHT = 1.25  # leaves room for the noise in right weights
_ONE_FOLD_ABOVE = 1_000_000  # rows; a fifth of so many settles a few offsets


def age_correction(als: AlsConfig, rows: Rows, full_weight: Floats) -> Floats:
    """What to add to each age's offset, from residuals of models that did not see their rows.

    Weights cost variance in the many factors, yet most of the bias sits in the few offsets. So the
    factors are fitted under tempered weights, and the offsets corrected under full ones.
    """
    held_out = folds(len(rows), _FOLDS, als.seed)[: 1 if len(rows) > _ONE_FOLD_ABOVE else None]
    residual = np.full(len(rows), np.nan)
    for held in held_out if len(rows) > 1 else ():
        own, theta = rows.take(held), als.fit(rows.take(~held))
        predicted = score_in_blocks(als.form, theta, own.user, own.item, own.age)
        residual[held] = own.rating - predicted.clip(rows.rating.min(), rows.rating.max())
    scored = np.isfinite(residual)
    age = rows.age[scored] if als.form.knows_age else np.zeros(scored.sum(), dtype=int)
    shifts = age_shifts(age, residual[scored], full_weight[scored], rows.n_ages)
    return shifts if als.form.knows_age else np.full(rows.n_ages, shifts[0])


def age_shifts(age: Ints, residual: Floats, weight: Floats, n_ages: int) -> Floats:
    """Each age's weighted mean residual, shrunk by its noise.

    The means are split into a level, a trend and a remainder, and each part is scaled by
    max(0, 1 - noise / size). Real bias passes almost whole; weights too wild to measure
    any change nothing.
    """
    total = np.bincount(age, weight, n_ages)
    seen = np.flatnonzero(total > 0)
    shifts = np.zeros(n_ages)
    if not len(seen):
        return shifts
    means = np.bincount(age, weight * residual, n_ages)[seen] / total[seen]
    effective_rows = total[seen] ** 2 / np.bincount(age, weight**2, n_ages)[seen]
    error = np.sqrt(max(float(np.mean(residual**2)), 1e-12) / effective_rows)
    # In units of their errors the means have unit noise, as has each orthogonal part of them.
    basis, _ = np.linalg.qr(np.vander(seen, 2, increasing=True) / error[:, None], mode="complete")
    parts = basis.T @ (means / error)
    for part in (parts[:1], parts[1:2], parts[2:]):
        part *= max(0.0, 1 - len(part) / max(part @ part, 1e-12))
    shifts[seen] = basis @ parts * error
    return shifts


@dataclass(frozen=True)
class SampledCells:
    """Uniform cells of the grid, which holds `cells_per_row` cells for each observed row."""

    user: Ints
    item: Ints
    age: Ints
    cells_per_row: float


def doubly_robust_rows(als: AlsConfig, rows: Rows, cells: SampledCells) -> Rows:
    """Rows whose weighted squared error is the doubly robust loss, up to a constant.

    With g the imputed rating, that loss is the sum over all cells of (score - g)^2 plus, over
    observed ones, ((score - y)^2 - (score - g)^2) / p. Its gradient is that of a fit to g
    everywhere but at observed cells, whose target is g + (y - g) / p. Every weight is thus
    positive, and they sum to the number of rows. TMF imputes, out of fold.

    Right propensities give a user's or an item's rows the weight of its cells. Wrong ones can give
    them many times that, and the correction would overshoot as many times, so it is capped.
    """
    imputer = replace(als, form=FORMS["TMF"], sweeps=min(als.sweeps, 6))
    row_guess, cell_guess = np.full(len(rows), rows.mean), np.zeros(len(cells.user))
    held_out = folds(len(rows), _FOLDS, als.seed + 1)
    for held in held_out:
        own, theta = rows.take(held), imputer.fit(rows.take(~held) if len(rows) > 1 else rows)
        row_guess[held] = score_in_blocks(imputer.form, theta, own.user, own.item, own.age)
        cell_guess += score_in_blocks(imputer.form, theta, cells.user, cells.item, cells.age)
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
