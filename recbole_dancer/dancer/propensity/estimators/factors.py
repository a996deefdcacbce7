"""Propensities from a factor model of who rated what at which age (Section 7.1).

Each epoch sees every observed cell and fresh unobserved ones. If a share r of those is drawn, the
odds in the sample are exactly 1 / r times the grid's, so training adds log(1 / r) to each logit.
A running average of the epochs' parameters predicts, so that the sampling's noise cancels.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, Self, TypeAlias

import numpy as np
from scipy.special import expit, logit

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.dancer.propensity.estimator import (
    ESTIMATORS,
    EstimationOptions,
    PropensityEstimator,
)
from recbole_dancer.dancer.propensity.grid import Cells, uniform_hash
from recbole_dancer.dancer.propensity.likelihood import clip_probability, negative_log_likelihood
from recbole_dancer.dancer.propensity.observations import Observations
from recbole_dancer.dancer.scores import SCORE_FUNCTIONS, ScoreFunction
from recbole_dancer.dancer.solvers.logistic import LogisticFactors

Covariate: TypeAlias = Callable[[Cells], Floats]

_N_FACTORS = 32
_DRAWS_PER_OBSERVED = 8  # cells drawn in an epoch, for each observed cell
_MAX_DRAWS = 2_000_000  # at a time, which bounds memory
_LATEST_EPOCH_WEIGHT = 0.5  # in the running average

_VALIDATION_SHARE = 1 / 8  # of the visible cells: the paper's 7:1
_VALIDATION_DRAWS_PER_OBSERVED = 16
_MAX_EPOCHS = 40
_PATIENCE = 2  # epochs without a gain
_MIN_RELATIVE_GAIN = 5e-4


@dataclass
class FactorEstimator(PropensityEstimator):
    """p = sigmoid(score(u, i, t)). Unlike the paper's, each score has user and item offsets."""

    reg_weight: float = 4.0
    seed: int | None = None  # varies the start and the sampling, and leaves each cell in its fold

    score_function: ClassVar[ScoreFunction]
    suits_clicks = False

    @classmethod
    def from_options(cls, options: EstimationOptions) -> Self:
        keywords = {"reg_weight": options.reg_weight, **options.keywords}
        return super().from_options(replace(options, keywords=keywords))

    def fit_covariate(self, observations: Observations) -> Covariate:
        """Return a feature of cells that enters the logit with a learned slope. Here it is 0."""
        return lambda cells: np.zeros(len(cells), np.float32)

    def predict(self, cells: Cells) -> Floats:
        return self._predict_with(self._best_model, cells)

    def fit(self, observations: Observations) -> None:
        """Minimise Equation 12, and keep the best epoch. `validation_nll` is that epoch's loss."""
        seed = observations.seed if self.seed is None else self.seed
        rng = np.random.default_rng(seed)
        grid = observations.grid
        self._covariate = self.fit_covariate(observations)
        base_logit = logit(clip_probability(observations.density))
        model = LogisticFactors(
            self.score_function, grid.shape, _N_FACTORS, base_logit, self.reg_weight, seed
        )

        n_draws = min(_VALIDATION_DRAWS_PER_OBSERVED * len(observations.cell_ids), _MAX_DRAWS)
        sample = observations.sample_unobserved(n_draws, rng)
        training_observed, validation_observed = _split_cells(observations, observations.cell_ids)
        _, validation_unobserved = _split_cells(observations, sample.cell_ids)
        if not len(validation_observed) or not len(validation_unobserved):
            # There are too few cells to tell one epoch from the next.
            self._train_epoch(model, observations, training_observed, rng)
            self._best_model = model
            self.validation_nll = np.nan
            return
        observed_cells = grid.decode(validation_observed)
        unobserved_cells = grid.decode(validation_unobserved)

        average = copy.deepcopy(model)
        self._best_model = average
        self.validation_nll = np.inf
        epochs_without_gain = 0
        for epoch in range(_MAX_EPOCHS):
            self._train_epoch(model, observations, training_observed, rng)
            average.move_toward(model, _LATEST_EPOCH_WEIGHT if epoch > 0 else 1.0)
            nll = negative_log_likelihood(
                self._predict_with(average, observed_cells),
                self._predict_with(average, unobserved_cells),
                sample.cells_per_sample,
            )
            has_gained = nll < self.validation_nll * (1 - _MIN_RELATIVE_GAIN)
            epochs_without_gain = 0 if has_gained else epochs_without_gain + 1
            if nll < self.validation_nll:
                self._best_model = copy.deepcopy(average)
                self.validation_nll = nll
            if epochs_without_gain == _PATIENCE:
                return

    def _train_epoch(
        self,
        model: LogisticFactors,
        observations: Observations,
        observed_ids: Ints,
        rng: np.random.Generator,
    ) -> None:
        """Train once on each of these observed cells, and on fresh unobserved ones, in batches."""
        grid = observations.grid
        n_draws = min(_DRAWS_PER_OBSERVED * len(observations.cell_ids), grid.size)
        n_batches = math.ceil(n_draws / _MAX_DRAWS)
        batch_of_observed = rng.integers(n_batches, size=len(observed_ids))
        for batch in range(n_batches):
            positives = observed_ids[batch_of_observed == batch]
            sample = observations.sample_unobserved(n_draws // n_batches, rng)
            negatives, _ = _split_cells(observations, sample.cell_ids)
            cells = grid.decode(np.concatenate([positives, negatives]))
            order = rng.permutation(len(cells))
            shuffled = cells.take(order)
            model.train_batch(
                shuffled.user,
                shuffled.item,
                shuffled.period,
                covariate=self._covariate(cells)[order],  # which is faster on sorted cells
                is_positive=order < len(positives),
                logit_shift=np.log(sample.cells_per_sample / n_batches),
                epoch_share=1 / n_batches,
            )

    def _predict_with(self, model: LogisticFactors, cells: Cells) -> Floats:
        return expit(model.logits(cells.user, cells.item, cells.period, self._covariate(cells)))


def _split_cells(observations: Observations, cell_ids: Ints) -> tuple[Ints, Ints]:
    """Split cell ids into training and validation cells, dropping those of the held-out fold."""
    visible = cell_ids[observations.is_visible(cell_ids)]
    validates: Mask = uniform_hash(visible, observations.seed + 1) < _VALIDATION_SHARE
    return visible[~validates], visible[validates]


@ESTIMATORS.add
class MF(FactorEstimator):
    """p = sigmoid(p_u . q_i + b + b_u + b_i)"""

    score_function = SCORE_FUNCTIONS["MF"]
    is_static = True


@ESTIMATORS.add
class TMF(FactorEstimator):
    """p = sigmoid(p_u . q_i + b + b_u + b_i + b_t)"""

    score_function = SCORE_FUNCTIONS["TMF"]


@ESTIMATORS.add
class TTF(FactorEstimator):
    """p = sigmoid(p_u . (q_i * a_t) + b + b_u + b_i)"""

    score_function = SCORE_FUNCTIONS["TTF"]


@ESTIMATORS.add
class TTFPlusPlus(FactorEstimator):
    """p = sigmoid(p_u . (q_i + a_t) + b + b_u + b_i)"""

    name = "TTF++"
    score_function = SCORE_FUNCTIONS["TTF++"]


@ESTIMATORS.add
class TMTF(FactorEstimator):
    """p = sigmoid(p_u . (q_i + a_t) + b + b_u + b_i + b_t)"""

    score_function = SCORE_FUNCTIONS["TMTF"]
