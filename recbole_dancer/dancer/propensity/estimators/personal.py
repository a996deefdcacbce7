"""Propensities from a factor model of who rated what at which age (the paper's Section 7.1).

Each epoch sees every observed cell and fresh unobserved ones. If a share r of those is drawn, the
odds in the sample are exactly 1 / r times the grid's, so training adds log(1 / r) to each logit.
A running average of the epochs' parameters predicts, so that the sampling's noise cancels.
"""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from scipy.special import expit, logit

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.dancer.propensity.activity import UserActivity
from recbole_dancer.dancer.propensity.estimator import ESTIMATORS, PropensityEstimator
from recbole_dancer.dancer.propensity.grid import Cells, uniform_hash
from recbole_dancer.dancer.propensity.observations import (
    FLOOR,
    Observations,
    negative_log_likelihood,
)
from recbole_dancer.dancer.scores import SCORE_FUNCTIONS, Form
from recbole_dancer.dancer.solvers.logistic import LogisticFactors
from recbole_dancer.settings import ProtocolSettings

_SIZE = 32
_DRAWS_PER_ONE = 8
_MAX_DRAWS = 2_000_000  # at a time, which bounds memory
_MAX_EPOCHS, _PATIENCE, _MIN_GAIN = 40, 2, 5e-4
_AVERAGING = 0.5  # the latest epoch's weight in the average
_STOPPING_SHARE = 1 / 8  # of the visible cells: the paper's 7:1

_Covariate: TypeAlias = Callable[[Cells], Floats]


@dataclass
class FactorEstimator(PropensityEstimator):
    reg_weight: float = 4.0
    seed: int | None = None  # varies the start and the sampling, and leaves each cell in its fold

    form: ClassVar[Form]
    suits_clicks = False

    @classmethod
    def configured(cls, settings: ProtocolSettings, keywords: Mapping[str, Any]) -> Self:
        return super().configured(
            settings, {"reg_weight": settings.propensity_reg_weight, **keywords}
        )

    def covariate(self, observations: Observations) -> _Covariate:
        return lambda cells: np.zeros(len(cells), np.float32)

    def predict(self, cells: Cells) -> Floats:
        return self._chance(self._best, cells)

    def fit(self, observations: Observations) -> None:
        """Keeps the best epoch, and in `stopping_nll` its NLL on the cells that chose it."""
        seed = observations.seed if self.seed is None else self.seed
        grid, rng, observed = observations.grid, np.random.default_rng(seed), observations.number
        self._covariate = self.covariate(observations)
        start = logit(np.clip(len(observed) / grid.size, FLOOR, 1 - FLOOR))
        model = LogisticFactors(self.form, grid.shape, _SIZE, start, self.reg_weight, seed)

        n_draws = min(_DRAWS_PER_ONE * 2 * len(observed), _MAX_DRAWS)
        zeros, stands_for = observations.draw_unobserved(n_draws, rng)
        stopping = [grid.cells(_share(observations, n, stopping=True)) for n in (observed, zeros)]
        ones = _share(observations, observed, stopping=False)

        self._best = average = copy.deepcopy(model)
        self.stopping_nll, waited = np.inf, 0
        for epoch in range(_MAX_EPOCHS):
            for numbers, outcome, shift, share in _batches(observations, ones, rng):
                cells, order = grid.cells(numbers), rng.permutation(len(numbers))
                busy, c = self._covariate(cells)[order], cells.take(order)
                model.learn(c.user, c.item, c.period, busy, outcome[order], shift, share)
            if not all(map(len, stopping)):  # too few cells to tell one epoch from the next
                self._best, self.stopping_nll = model, np.nan
                return
            average.move_toward(model, _AVERAGING if epoch else 1.0)
            of_ones, of_zeros = (self._chance(average, cells) for cells in stopping)
            nll = negative_log_likelihood(of_ones, of_zeros, stands_for)
            waited = 0 if nll < self.stopping_nll * (1 - _MIN_GAIN) else waited + 1
            if nll < self.stopping_nll:
                self._best, self.stopping_nll = copy.deepcopy(average), nll
            if waited == _PATIENCE:
                return

    def _chance(self, model: LogisticFactors, cells: Cells) -> Floats:
        return expit(model.logit(cells.user, cells.item, cells.period, self._covariate(cells)))


@ESTIMATORS.add
class MF(FactorEstimator):
    form, is_static = SCORE_FUNCTIONS["MF"], True


@ESTIMATORS.add
class TMF(FactorEstimator):
    form = SCORE_FUNCTIONS["TMF"]


@ESTIMATORS.add
class TTF(FactorEstimator):
    form = SCORE_FUNCTIONS["TTF"]


@ESTIMATORS.add
class TTFPlusPlus(FactorEstimator):
    name, form = "TTF++", SCORE_FUNCTIONS["TTF++"]


@ESTIMATORS.add
class TMTF(FactorEstimator):
    form = SCORE_FUNCTIONS["TMTF"]


@ESTIMATORS.add
class Activity(FactorEstimator):
    """TMTF, and how busy the user was while the item had that age."""

    form = SCORE_FUNCTIONS["TMTF"]

    def covariate(self, observations: Observations) -> _Covariate:
        """Zero at a typical observed cell, so that its slope need not drag every offset along."""
        activity = UserActivity(observations)
        typical = activity(observations.observed)
        middle = np.float32(typical.mean() if len(typical) else 0)
        return lambda cells: activity(cells) - middle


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
