"""The rating guesses behind doubly robust metrics. They owe nothing to the model under test."""

from dataclasses import replace

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.debiasing.age_correction import age_shifts
from recbole_dancer.solvers.als import AlsConfig
from recbole_dancer.solvers.rows import Rows
from recbole_dancer.solvers.scores import FORMS, score_in_blocks

_OFFSETS_ONLY = AlsConfig(FORMS["TMF"], size=1, reg=1e6, offset_reg=5.0, sweeps=5)
_QUANTILES = (np.arange(9) + 0.5) / 9


class Imputer:
    """User, item and age offsets, with each age's level set under the rows' full weights."""

    def __init__(self, rows: Rows) -> None:
        self._theta = _OFFSETS_ONLY.fit(replace(rows, weight=np.ones(len(rows))))
        residual = rows.rating - self(rows.user, rows.item, rows.age)
        shifts = age_shifts(rows.age, residual, rows.weight, rows.n_ages)
        self._theta["age_offsets"] += shifts
        residual -= shifts[rows.age]
        order = np.argsort(residual)
        reached = np.cumsum(rows.weight[order]) / rows.weight.sum()
        self.errors: Floats = residual[order[reached.searchsorted(_QUANTILES)]]

    def __call__(self, user: Ints, item: Ints, age: Ints) -> Floats:
        return score_in_blocks(_OFFSETS_ONLY.form, self._theta, user, item, age).astype(float)
