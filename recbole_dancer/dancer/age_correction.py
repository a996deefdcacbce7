"""Moving each age's offset by its mean held-out residual under the full weights.

Weights cost variance in the many factors, yet most of the bias sits in the few offsets. So a model
fits its factors under tempered weights, and its offsets are corrected under full ones.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.dancer.solvers.als import AlsConfig
from recbole_dancer.data.splits import random_folds
from recbole_dancer.models.rating_rows import Rows

_FOLDS = 5
_ONE_FOLD_ABOVE = 1_000_000  # rows; a fifth of so many settles a few offsets


def by_level_and_trend(ages: Ints, means: Floats, error: Floats) -> Floats:
    """The level, the trend and the remainder of the means, each times max(0, 1 - noise / size)."""
    # In units of their errors the means have unit noise, as has each orthogonal part of them.
    basis, _ = np.linalg.qr(np.vander(ages, 2, increasing=True) / error[:, None], mode="complete")
    parts = basis.T @ (means / error)
    for part in (parts[:1], parts[1:2], parts[2:]):
        part *= max(0.0, 1 - len(part) / max(part @ part, 1e-12))
    return basis @ parts * error


def age_shifts(
    age: Ints,
    residual: Floats,
    weight: Floats,
    n_ages: int,
    *,
    per_age: bool = True,
    retained: Floats | float = 1.0,
    noise: float | None = None,
) -> Floats:
    """Each age's weighted mean residual, shrunk by its error.

    Real bias passes almost whole; weights too wild to measure any change nothing. Unless `per_age`,
    all ages share one shift. Residuals of a model that saw its rows come with the share of each
    that fitting `retained`. `noise` is their variance, by default their mean square.
    """
    group = age if per_age else np.zeros_like(age)
    total = np.bincount(group, weight * retained, n_ages)
    seen, shifts = np.flatnonzero(total > 0), np.zeros(n_ages)
    if len(seen):
        noise = max(float(np.mean(residual**2)) if noise is None else noise, 1e-12)
        means = np.bincount(group, weight * residual, n_ages)[seen] / total[seen]
        error = np.sqrt(noise * np.bincount(group, weight**2, n_ages)[seen]) / total[seen]
        shifts[seen] = by_level_and_trend(seen, means, error)
    return shifts if per_age else np.full(n_ages, shifts[0])


def held_out_age_shifts(rows: Rows, predicted: Floats, per_age: bool, logistic: bool) -> Floats:
    """`age_shifts` from held-out predictions. For chances it is a Newton step on their logits."""
    retained = predicted * (1 - predicted) if logistic else 1.0
    residual = rows.rating - predicted
    return age_shifts(
        rows.age, residual, rows.weight, rows.n_ages, per_age=per_age, retained=retained
    )


def out_of_fold_shifts(
    als: AlsConfig,
    rows: Rows,
    full_weight: Floats,
    as_fitted: Callable[[Rows], Rows] = lambda own: own,
) -> Floats:
    """`age_shifts` for a factor model, from copies of it that did not see their rows."""
    held_out = random_folds(len(rows), _FOLDS, als.seed)[
        : 1 if len(rows) > _ONE_FOLD_ABOVE else None
    ]
    predicted = np.full(len(rows), np.nan)
    for held in held_out if len(rows) > 1 else ():
        own, theta = rows.take(held), als.fit(as_fitted(rows.take(~held)))
        predicted[held] = als.predict(theta, own.user, own.item, own.age)
    scored = np.isfinite(predicted)
    predicted = predicted[scored].clip(rows.rating.min(), rows.rating.max())
    weighted = replace(rows, weight=full_weight).take(scored)
    return held_out_age_shifts(weighted, predicted, als.form.knows_age, als.logistic)
