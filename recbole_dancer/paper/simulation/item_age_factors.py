"""Step 2 of the paper's simulation: p = sigmoid(q_i . a_t), the same for every user."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from recbole_dancer.arrays import Floats
from recbole_dancer.dancer.propensity.observations import FLOOR, Observations

_SIZE = 32
_PENALTIES = (3.0, 1.0, 0.3, 0.1)  # falling, so that each fit starts from the one before
_VALID_SHARE = 1 / 8
_STEPS = 40


def fit_item_age_factors(observations: Observations) -> Floats:
    """(items, periods) propensities, at the L2 penalty that best predicts held-out cells.

    Users share them, so Equation 12 needs only the counts of ones and of cells in that table.
    """
    _, n_items, n_periods = observations.grid.shape
    cells, validates = observations.grid.cells_per_item_period, observations.hashes < _VALID_SHARE
    train, valid = np.zeros((2, n_items, n_periods))
    for counts, own in ((train, ~validates), (valid, validates)):
        np.add.at(counts, (observations.cells.item[own], observations.cells.period[own]), 1)
    # Which unobserved cells validate is left to chance, so only their expected number is needed.
    zeros = cells - train - valid

    # Rows are the items and then the ages. The first factor starts at the overall rate.
    size = min(_SIZE, n_periods)  # the table has no higher rank
    theta = np.random.default_rng(observations.seed).normal(0, 0.1, (n_items + n_periods, size))
    level = logit(np.clip(len(observations.number) / observations.grid.size, FLOOR, 1 - FLOOR))
    theta[:n_items, 0], theta[n_items:, 0] = level / 3, 3

    best, best_loss = np.zeros(cells.shape), np.inf
    for penalty in _PENALTIES:
        theta = _refit(theta, train, zeros * (1 - _VALID_SHARE), penalty)
        logits = theta[:n_items] @ theta[n_items:].T
        if (loss := _nll(logits, valid, zeros * _VALID_SHARE)) >= best_loss:
            break
        best, best_loss = logits, loss
    return np.maximum(expit(best), FLOOR)


def _refit(theta: Floats, ones: Floats, zeros: Floats, penalty: float) -> Floats:
    n_items = len(ones)
    # An age is in far more terms than an item. Rescaling its factors evens out their curvature.
    unit = np.where(np.arange(len(theta)) < n_items, 1.0, np.sqrt(ones.shape[1] / n_items))[:, None]

    def loss_and_gradient(flat: Floats) -> tuple[float, Floats]:
        factors = flat.reshape(theta.shape) * unit
        q, a = factors[:n_items], factors[n_items:]
        logits = q @ a.T
        error = (ones + zeros) * expit(logits) - ones
        gradient = np.vstack([error @ a, error.T @ q]) + 2 * penalty * factors
        loss = _nll(logits, ones, zeros) + penalty * np.square(factors).sum()
        return loss, (gradient * unit).ravel()

    options = {"maxiter": _STEPS, "maxcor": 5}
    start = (theta / unit).ravel()
    fitted = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options)
    return fitted.x.reshape(theta.shape) * unit


def _nll(logits: Floats, ones: Floats, zeros: Floats) -> float:
    return float(((ones + zeros) * np.logaddexp(0, logits) - ones * logits).sum())
