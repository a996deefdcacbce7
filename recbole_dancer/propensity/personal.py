"""Propensities from a factor model of who rated what at which age (the paper's Section 7.1).

Each epoch sees every observed cell and fresh unobserved ones. If a share r of those is drawn, the
odds in the sample are exactly 1 / r times the grid's, so training adds log(1 / r) to each logit.
A running average of the epochs' parameters predicts, so that the sampling's noise cancels.
"""

import copy
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np
from scipy.special import expit, logit

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.factors.logistic import LogisticFactors
from recbole_dancer.factors.scores import FORMS
from recbole_dancer.propensity.activity import Activity
from recbole_dancer.propensity.grid import Cells, uniform_hash
from recbole_dancer.propensity.observations import (
    FLOOR,
    Observations,
    Predictor,
    negative_log_likelihood,
)

MODELS = (*FORMS, "Activity")

_SIZE = 32
_DRAWS_PER_ONE = 8
_MAX_DRAWS = 2_000_000  # at a time, which bounds memory
_MAX_EPOCHS, _PATIENCE, _MIN_GAIN = 40, 2, 5e-4
_AVERAGING = 0.5  # the latest epoch's weight in the average
_STOPPING_SHARE = 1 / 8  # of the visible cells: the paper's 7:1

_Covariate: TypeAlias = Callable[[Cells], Floats]


def fit_personal(
    name: str, observations: Observations, reg: float, seed: int | None = None
) -> tuple[Predictor, float]:
    """The model at its best epoch, and its NLL on the cells that decided when to stop.

    `seed` varies the start and the sampling, and leaves every cell in its part of the split.
    """
    seed = observations.seed if seed is None else seed
    grid, rng = observations.grid, np.random.default_rng(seed)
    covariate = (
        _centred(Activity(observations), observations) if name == "Activity" else _no_covariate
    )
    base_rate = np.clip(len(observations.number) / grid.size, FLOOR, 1 - FLOOR)
    form = FORMS["TMTF" if name == "Activity" else name]
    model = LogisticFactors(form, grid.shape, _SIZE, logit(base_rate), reg, seed)

    def predictor(fitted: LogisticFactors) -> Predictor:
        return lambda c: expit(fitted.logit(c.user, c.item, c.period, covariate(c)))

    n_draws = min(_DRAWS_PER_ONE * 2 * len(observations.number), _MAX_DRAWS)
    zeros, stands_for = observations.draw_unobserved(n_draws, rng)
    stopping = [
        grid.cells(_share(observations, n, stopping=True)) for n in (observations.number, zeros)
    ]
    ones = _share(observations, observations.number, stopping=False)
    average = copy.deepcopy(model)
    best, best_nll, waited = average, np.inf, 0
    for epoch in range(_MAX_EPOCHS):
        for numbers, outcome, shift, share in _batches(observations, ones, rng):
            cells, order = grid.cells(numbers), rng.permutation(len(numbers))
            busy, cells = covariate(cells)[order], cells.take(order)
            model.learn(cells.user, cells.item, cells.period, busy, outcome[order], shift, share)
        if not (len(stopping[0]) and len(stopping[1])):
            return predictor(model), float("nan")  # too few cells to tell one epoch from the next
        average.move_toward(model, _AVERAGING if epoch else 1.0)
        predict = predictor(average)
        nll = negative_log_likelihood(predict(stopping[0]), predict(stopping[1]), stands_for)
        waited = 0 if nll < best_nll * (1 - _MIN_GAIN) else waited + 1
        if nll < best_nll:
            best, best_nll = copy.deepcopy(average), nll
        if waited == _PATIENCE:
            break
    return predictor(best), best_nll


def _share(observations: Observations, numbers: Ints, *, stopping: bool) -> Ints:
    """The visible cells among `numbers` that train, or those that decide when to stop."""
    visible = numbers[observations.is_visible(uniform_hash(numbers, observations.seed))]
    return visible[(uniform_hash(visible, observations.seed + 1) < _STOPPING_SHARE) == stopping]


def _batches(observations: Observations, ones: Ints, rng: np.random.Generator) -> Iterator[tuple]:
    """One epoch: cell numbers, outcomes, the logit's correction, and the batch's share of it."""
    n_draws = min(_DRAWS_PER_ONE * len(observations.number), observations.grid.size)
    n_batches = -(-n_draws // _MAX_DRAWS)
    batch = rng.integers(n_batches, size=len(ones))
    for k in range(n_batches):
        zeros, stands_for = observations.draw_unobserved(n_draws // n_batches, rng)
        own = ones[batch == k]
        numbers = np.concatenate([own, _share(observations, zeros, stopping=False)])
        outcome = np.arange(len(numbers)) < len(own)
        yield numbers, outcome, np.log(stands_for / n_batches), 1 / n_batches


def _centred(covariate: _Covariate, observations: Observations) -> _Covariate:
    """Zero at a typical observed cell, so that its slope need not drag every offset along."""
    visible = covariate(observations.cells.take(observations.is_visible(observations.hashes)))
    middle = np.float32(visible.mean() if len(visible) else 0)
    return lambda cells: covariate(cells) - middle


def _no_covariate(cells: Cells) -> Floats:
    return np.zeros(len(cells), np.float32)
