"""The rating guesses behind doubly robust metrics. They owe nothing to the model under test."""

from collections.abc import Callable

import numpy as np

from recbole_dancer.arrays import Floats
from recbole_dancer.dancer.age_correction import age_shifts
from recbole_dancer.dancer.propensity.held_out import HeldOutWeights
from recbole_dancer.dancer.propensity.weighted_log import WeightedLog
from recbole_dancer.dancer.scores import SCORE_FUNCTIONS, score_in_blocks
from recbole_dancer.dancer.solvers.als import AlsConfig
from recbole_dancer.data.log import Log
from recbole_dancer.evaluation.metrics.ratings import ImputedRatings
from recbole_dancer.models.rating_rows import Rows
from recbole_dancer.settings import ProtocolSettings

_OFFSETS_ONLY = AlsConfig(SCORE_FUNCTIONS["TMF"], size=1, reg=1e6, offset_reg=5.0, sweeps=5)
_QUANTILES = (np.arange(9) + 0.5) / 9


class Imputer:
    """User, item and age offsets, with each age's level set under the full evaluation weights."""

    def __init__(self, weighted_log: WeightedLog, settings: ProtocolSettings) -> None:
        data = weighted_log.data
        log, age = data.log.take(data.is_training), data.age_bin[data.is_training]
        assert log.rating is not None
        weight = 1 / weighted_log.evaluation_propensities(settings).values[data.is_training]
        shape = log.n_users, log.n_items, len(data.timeline.bins)
        self._timeline = data.timeline
        self._theta = _OFFSETS_ONLY.fit(
            Rows(log.user, log.item, age, log.rating, np.ones(len(log)), *shape)
        )
        residual = log.rating - self._guess(log)
        shifts = age_shifts(age, residual, weight, shape[2])
        self._theta["age_offsets"] += shifts
        residual -= shifts[age]
        order = np.argsort(residual)
        reached = np.cumsum(weight[order]) / weight.sum()
        self._errors = residual[order[reached.searchsorted(_QUANTILES)]]

    def impute(
        self, held_out: HeldOutWeights, predict: Callable[[Log], Floats] | None
    ) -> ImputedRatings:
        """Guess the held-out rows and sampled cells. Without `predict`, guesses stand in for it."""
        cells, stands_for = held_out.sampled_cells
        row_guess = self._guess(held_out.weighted_log.data.log.take(held_out.rows))
        cell_guess = self._guess(cells)
        return ImputedRatings(
            row_guess=row_guess,
            errors=self._errors,
            cell_user=cells.user,
            cell_guess=cell_guess,
            cell_prediction=predict(cells) if predict else cell_guess,
            cell_stands_for=stands_for,
            row_prediction=None if predict else row_guess,
        )

    def _guess(self, log: Log) -> Floats:
        query = log.user, log.item, self._timeline.age_bin(log)
        return score_in_blocks(_OFFSETS_ONLY.form, self._theta, *query).astype(float)
