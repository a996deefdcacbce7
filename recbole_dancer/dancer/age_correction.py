"""The age correction: each age's offset moves by its mean held-out residual under full weights.

Weights cost variance in the many factors, yet most of the bias sits in the few offsets. So a model
fits its factors under tempered weights, and its offsets are corrected under full ones.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.dancer.solvers.als import AlsConfig
from recbole_dancer.data.splits import random_folds
from recbole_dancer.models.rating_rows import RatingRows

_N_FOLDS = 5
_MAX_ROWS_FOR_ALL_FOLDS = 1_000_000  # one fold of more rows is enough to settle a few offsets
_TINY = 1e-12


def age_shifts(
    age: Ints,
    residual: Floats,
    weight: Floats,
    n_ages: int,
    *,
    per_age: bool = True,
    sensitivity: Floats | float = 1.0,
    noise_variance: float | None = None,
) -> Floats:
    """Return what to add to each age bin's offset: its weighted mean residual, shrunk by its error.

    A clearly measured bias is corrected almost in full. If the weights vary too much to measure
    one, the shift is about 0. Unless `per_age`, all ages share one shift. `sensitivity` is how much
    of a bias in the offset shows in each row's residual. `noise_variance` is by default the
    residuals' mean square.
    """
    group = age if per_age else np.zeros_like(age)
    total_weight = np.bincount(group, weight * sensitivity, minlength=n_ages)
    used = np.flatnonzero(total_weight > 0)
    shifts = np.zeros(n_ages)
    if len(used) == 0:
        return shifts

    if noise_variance is None:
        noise_variance = float(np.mean(residual**2))
    residual_sum = np.bincount(group, weight * residual, minlength=n_ages)[used]
    squared_weight_sum = np.bincount(group, weight**2, minlength=n_ages)[used]
    means = residual_sum / total_weight[used]
    standard_errors = np.sqrt(max(noise_variance, _TINY) * squared_weight_sum) / total_weight[used]
    shifts[used] = _shrink_level_trend_and_rest(used, means, standard_errors)
    return shifts if per_age else np.full(n_ages, shifts[0])


def _shrink_level_trend_and_rest(ages: Ints, means: Floats, standard_errors: Floats) -> Floats:
    """Split the ages' means into a level, a linear trend and the rest, and shrink each toward 0.

    Each part is multiplied by max(0, 1 - its expected square from noise alone / its square).
    """
    # In units of their errors the means have unit noise, as has each orthogonal part of them.
    level_and_trend = np.vander(ages, 2, increasing=True) / standard_errors[:, None]
    basis, _ = np.linalg.qr(level_and_trend, mode="complete")
    coordinates = basis.T @ (means / standard_errors)
    for part in (coordinates[:1], coordinates[1:2], coordinates[2:]):
        part *= max(0.0, 1 - len(part) / max(part @ part, _TINY))
    return basis @ coordinates * standard_errors


def held_out_age_shifts(
    rows: RatingRows, predicted: Floats, per_age: bool, logistic: bool
) -> Floats:
    """Return the shift of each age bin's offset, from predictions of rows that were held out.

    If the predictions are probabilities from a `logistic` model, it is a Newton step on the logit.
    """
    sensitivity = predicted * (1 - predicted) if logistic else 1.0
    residual = rows.rating - predicted
    return age_shifts(
        rows.age, residual, rows.weight, rows.n_ages, per_age=per_age, sensitivity=sensitivity
    )


def out_of_fold_shifts(
    als: AlsConfig,
    rows: RatingRows,
    full_weight: Floats,
    to_training_rows: Callable[[RatingRows], RatingRows] = lambda rows: rows,
) -> Floats:
    """Return the shift of each age bin's offset, from factor models fitted on the other folds.

    The models are fitted under the rows' weights, after `to_training_rows`. Their residuals are
    averaged under `full_weight`.
    """
    folds = random_folds(len(rows), _N_FOLDS, als.seed) if len(rows) > 1 else []
    if len(rows) > _MAX_ROWS_FOR_ALL_FOLDS:
        folds = folds[:1]
    predicted = np.full(len(rows), np.nan)
    for in_fold in folds:
        theta = als.fit(to_training_rows(rows.take(~in_fold)))
        held_out = rows.take(in_fold)
        predicted[in_fold] = als.predict(theta, held_out.user, held_out.item, held_out.age)

    is_predicted = np.isfinite(predicted)
    return held_out_age_shifts(
        replace(rows, weight=full_weight).take(is_predicted),
        predicted[is_predicted].clip(rows.rating.min(), rows.rating.max()),
        per_age=als.score_function.uses_age,
        logistic=als.logistic,
    )
