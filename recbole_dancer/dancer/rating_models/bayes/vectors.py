"""The offsets and factors of all users, of all items, or of all age bins."""

import numpy as np

from recbole_dancer.arrays import Floats
from recbole_dancer.dancer.rating_models.bayes import kernels
from recbole_dancer.dancer.rating_models.bayes.groups import Groups
from recbole_dancer.dancer.rating_models.bayes.hyperpriors import draw_precision
from recbole_dancer.dancer.rating_models.bayes.implicit import ImplicitMean


class Vectors:
    """One vector (offset, factors...) for each group, with prior N(mean, diag(1 / precision)).

    The prior mean is `implicit`, or zero without it. `prior_variance` is the scale of the
    hyperprior, and where the chain starts.
    """

    def __init__(
        self,
        groups: Groups,
        width: int,
        prior_variance: float,
        implicit: ImplicitMean | None = None,
    ) -> None:
        self.groups = groups
        self.values = np.zeros((len(groups), width), np.float32)
        self._implicit = implicit
        self._prior_variance = prior_variance
        self._precision = np.full(width, 1 / prior_variance)

    def with_offset(self, offset: float) -> Floats:
        """A copy of the vectors with a constant in the offset's place, to serve as regressors."""
        table = self.values.copy()
        table[:, 0] = offset
        return table

    def draw(
        self,
        rng: np.random.Generator,
        table: Floats,
        shift: Floats,
        row_precision: Floats,
        residual: Floats,
    ) -> None:
        """Redraw each vector as a block, then the prior precisions. `residual` is kept current.

        A row's regressors are `table[partner] + shift[age]`.
        """
        groups, before = self.groups, self.values.copy()
        design = kernels.Design(
            groups.bounds, groups.rows, groups.partner, groups.age, table, shift
        )
        gradient = np.empty(before.shape[::-1], np.float32)
        gram = np.empty((len(gradient), *gradient.shape), np.float32)
        groups.run(kernels.normal_equations, design, row_precision, residual, gram, gradient)

        mean: Floats = np.zeros(1)
        if self._implicit is not None:
            self._draw_prior_mean(rng, self._implicit, gram, gradient)
            mean = self._implicit.values.T

        gradient += (self._precision * (mean - self.values)).T
        shocks = rng.standard_normal(before.shape, np.float32)
        groups.run(kernels.draw_vectors, gram, gradient, self._precision, shocks, self.values)
        groups.run(kernels.apply_steps, design, self.values - before, residual)
        deviations = (self.values - mean)[groups.seen]
        self._precision = draw_precision(rng, deviations, self._prior_variance)

    def _draw_prior_mean(
        self, rng: np.random.Generator, implicit: ImplicitMean, gram: Floats, gradient: Floats
    ) -> None:
        """For each coordinate, draw the mean with that coordinate integrated out, then it.

        A mean drawn given the vectors would barely move: most items have few ratings, so their
        vectors are mostly echoes of the previous mean.
        """
        for k, (prior, mean) in enumerate(zip(self._precision, implicit.values, strict=True)):
            own = k, gram, gradient, self.values, prior, mean
            implicit.draw(rng, k, *kernels.mean_likelihood(*own))
            kernels.draw_coordinate(*own, rng.standard_normal(len(mean)))
