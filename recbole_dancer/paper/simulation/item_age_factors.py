"""Step 2 of the paper's simulation: p = sigmoid(q_i . a_t), the same for every user.

Since users share the propensities, Equation 12 needs only counts of cells by item and period.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from recbole_dancer.arrays import Floats, Mask
from recbole_dancer.dancer.propensity.likelihood import MIN_PROPENSITY, clip_probability
from recbole_dancer.dancer.propensity.observations import Observations

_MAX_FACTORS = 32
_PENALTIES = (3.0, 1.0, 0.3, 0.1)  # falling, so that each fit starts from the one before
_VALIDATION_SHARE = 1 / 8
_INITIAL_STD = 0.1
_INITIAL_AGE_FACTOR = 3  # each age's first factor; the items' makes up the overall logit
_LBFGS_OPTIONS = {"maxiter": 40, "maxcor": 5}


class _CellCounts(NamedTuple):
    """Two (items, periods) tables of how many cells were observed, and how many were not."""

    observed: Floats
    unobserved: Floats

    def negative_log_likelihood(self, logits: Floats) -> float:
        """Return the summed log loss of these cells, given the logit of each item and period."""
        n_cells = self.observed + self.unobserved
        return float((n_cells * np.logaddexp(0, logits) - self.observed * logits).sum())


def fit_item_age_factors(observations: Observations) -> Floats:
    """Return the (items, periods) propensities, at the penalty that best predicts unseen cells."""
    training, validation = _split_counts(observations)
    n_items, n_periods = training.observed.shape

    # The items' factors come first, and then the ages'.
    n_factors = min(_MAX_FACTORS, n_periods)  # the table has no higher rank
    rng = np.random.default_rng(observations.seed)
    factors = rng.normal(0, _INITIAL_STD, (n_items + n_periods, n_factors))
    factors[:n_items, 0] = logit(clip_probability(observations.density)) / _INITIAL_AGE_FACTOR
    factors[n_items:, 0] = _INITIAL_AGE_FACTOR

    best_logits = np.zeros((n_items, n_periods))
    best_loss = np.inf
    for penalty in _PENALTIES:
        factors = _fit_factors(factors, training, penalty)
        logits = factors[:n_items] @ factors[n_items:].T
        loss = validation.negative_log_likelihood(logits)
        if loss >= best_loss:
            break
        best_logits = logits
        best_loss = loss
    return np.maximum(expit(best_logits), MIN_PROPENSITY)


def _split_counts(observations: Observations) -> tuple[_CellCounts, _CellCounts]:
    """Count the cells that train, and the eighth of them that validates."""
    n_cells = observations.grid.cells_per_item_period

    def count_observed(is_counted: Mask) -> Floats:
        cells = observations.cells.take(is_counted)
        counts = np.zeros(n_cells.shape)
        np.add.at(counts, (cells.item, cells.period), 1)
        return counts

    validates = observations.hashes < _VALIDATION_SHARE
    in_training = count_observed(~validates)
    in_validation = count_observed(validates)
    # Which unobserved cells validate is left to chance, so only their expected number is needed.
    n_unobserved = n_cells - in_training - in_validation
    return (
        _CellCounts(in_training, n_unobserved * (1 - _VALIDATION_SHARE)),
        _CellCounts(in_validation, n_unobserved * _VALIDATION_SHARE),
    )


def _fit_factors(start: Floats, counts: _CellCounts, penalty: float) -> Floats:
    """Minimise the L2-penalised log loss by L-BFGS. Factors are the items' and then the ages'."""
    n_items, n_periods = counts.observed.shape
    # An age is in far more terms than an item. Rescaling its factors evens out their curvature.
    unit = np.ones((len(start), 1))
    unit[n_items:] = np.sqrt(n_periods / n_items)

    def loss_and_gradient(rescaled: Floats) -> tuple[float, Floats]:
        factors = rescaled.reshape(start.shape) * unit
        item_factors = factors[:n_items]
        age_factors = factors[n_items:]
        logits = item_factors @ age_factors.T
        error = (counts.observed + counts.unobserved) * expit(logits) - counts.observed
        gradient = np.vstack([error @ age_factors, error.T @ item_factors]) + 2 * penalty * factors
        loss = counts.negative_log_likelihood(logits) + penalty * np.square(factors).sum()
        return loss, (gradient * unit).ravel()

    rescaled_start = (start / unit).ravel()
    fitted = minimize(
        loss_and_gradient, rescaled_start, jac=True, method="L-BFGS-B", options=_LBFGS_OPTIONS
    )
    return fitted.x.reshape(start.shape) * unit
