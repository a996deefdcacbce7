"""The imputation model of the doubly robust metrics. It is independent of the model under test."""

from collections.abc import Callable

import numpy as np

from recbole_dancer.arrays import Floats
from recbole_dancer.dancer.age_correction import age_shifts
from recbole_dancer.dancer.propensity.held_out import HeldOutWeights
from recbole_dancer.dancer.propensity.weighted_log import WeightedLog
from recbole_dancer.dancer.scores import SCORE_FUNCTIONS
from recbole_dancer.dancer.solvers.als import AlsConfig
from recbole_dancer.data.log import Log
from recbole_dancer.evaluation.metrics.ratings import ImputedRatings
from recbole_dancer.models.rating_rows import RatingRows
from recbole_dancer.settings import ProtocolSettings

# This is TMF with its embeddings regularised away, which leaves the offsets.
_OFFSETS_ONLY = AlsConfig(
    SCORE_FUNCTIONS["TMF"], n_factors=1, reg_weight=1e6, offset_reg_weight=5.0, sweeps=5
)
_ERROR_QUANTILES = (np.arange(9) + 0.5) / 9


class Imputer:
    """Guesses a rating as the sum of a user's, an item's and an age bin's offset.

    Each age bin's level is set under the full evaluation weights. So is the distribution of the
    guesses' errors, which turns a guess into an expected loss.
    """

    def __init__(self, weighted_log: WeightedLog, settings: ProtocolSettings) -> None:
        data = weighted_log.data
        self._timeline = data.timeline
        log = data.log.take(data.is_training)
        assert log.rating is not None
        age_bin = data.period_bin[data.is_training]
        n_bins = len(data.timeline.bins)
        weight = 1 / weighted_log.evaluation_propensities(settings).values[data.is_training]

        shape = (log.n_users, log.n_items, n_bins)
        unweighted = RatingRows(log.user, log.item, age_bin, log.rating, np.ones(len(log)), *shape)
        self._parameters = _OFFSETS_ONLY.fit(unweighted)
        residual = log.rating - self._guess(log)
        shifts = age_shifts(age_bin, residual, weight, n_bins)
        self._parameters.age_offsets += shifts
        residual -= shifts[age_bin]
        self._errors = _weighted_quantiles(residual, weight, _ERROR_QUANTILES)

    def impute(
        self, held_out: HeldOutWeights, predict: Callable[[Log], Floats] | None
    ) -> ImputedRatings:
        """Guess the ratings of the held-out rows, and of a sample of the cells they stand for.

        `predict` is the model under test. If it is None, the guesses stand in for its predictions.
        """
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
        """Return the imputed rating of each row."""
        cells = (log.user, log.item, self._timeline.period_bin(log))
        return _OFFSETS_ONLY.predict(self._parameters, *cells).astype(float)


def _weighted_quantiles(values: Floats, weight: Floats, quantiles: Floats) -> Floats:
    """Return the values at which the cumulative share of the weight reaches these quantiles."""
    order = np.argsort(values)
    cumulative_share = np.cumsum(weight[order]) / weight.sum()
    return values[order[cumulative_share.searchsorted(quantiles)]]
