"""The offsets and factors of all users, of all items, or of all age bins."""

import numpy as np

from recbole_dancer.arrays import Floats
from recbole_dancer.dancer.rating_models.bayes import kernels
from recbole_dancer.dancer.rating_models.bayes.kernels import RowGroups
from recbole_dancer.dancer.rating_models.bayes.priors import PriorMean, draw_precision


class LatentVectors:
    """One vector (offset, factors...) for each group, with prior N(mean, diag(1 / precision)).

    Without a `prior_mean`, the mean is zero. `prior_variance` is the scale of the precisions'
    hyperprior, and where the chain starts.
    """

    def __init__(
        self,
        groups: RowGroups,
        width: int,
        prior_variance: float,
        prior_mean: PriorMean | None = None,
    ) -> None:
        self.groups = groups
        self.values = np.zeros((len(groups), width), np.float32)
        self._prior_mean = prior_mean
        self._prior_variance = prior_variance
        self._precision = np.full(width, 1 / prior_variance)

    @property
    def tag_part(self) -> Floats | None:
        """The (width, groups) part of the prior mean that tags predict, if there are tags."""
        return None if self._prior_mean is None else self._prior_mean.tag_part

    def as_regressors(self, intercept: float) -> Floats:
        """Return a copy of the vectors in which `intercept` replaces each offset."""
        regressors = self.values.copy()
        regressors[:, 0] = intercept
        return regressors

    def draw(
        self,
        rng: np.random.Generator,
        by_partner: Floats,
        by_age: Floats,
        row_precision: Floats,
        residual: Floats,
    ) -> None:
        """Redraw each vector as a block, and then the prior. `residual` is updated in place.

        Given the other parameters, a vector is the coefficients of a Bayesian linear regression,
        in which a row's regressors are `by_partner[partner] + by_age[age]`.
        """
        n_groups, width = self.values.shape
        previous_values = self.values.copy()
        design = self.groups.design(by_partner, by_age)
        gram = np.empty((width, width, n_groups), np.float32)
        gradient = np.empty((width, n_groups), np.float32)
        self.groups.run_in_threads(
            kernels.fill_normal_equations, design, row_precision, residual, gram, gradient
        )

        mean: Floats = np.zeros(1)
        if self._prior_mean is not None:
            self._draw_prior_mean(rng, self._prior_mean, gram, gradient)
            mean = self._prior_mean.values.T

        gradient += (self._precision * (mean - self.values)).T
        shocks = rng.standard_normal((n_groups, width), np.float32)
        self.groups.run_in_threads(
            kernels.draw_vectors, gram, gradient, self._precision, shocks, self.values
        )
        steps = self.values - previous_values
        self.groups.run_in_threads(kernels.update_residuals, design, steps, residual)

        deviations = (self.values - mean)[self.groups.has_rows]
        self._precision = draw_precision(rng, deviations, self._prior_variance)

    def _draw_prior_mean(
        self, rng: np.random.Generator, prior_mean: PriorMean, gram: Floats, gradient: Floats
    ) -> None:
        """Redraw the prior mean one coordinate at a time, jointly with the vectors' coordinate.

        A mean drawn given the vectors would barely move: most items have few ratings, so their
        vectors mostly echo the previous mean. So each coordinate of the vectors is integrated out
        while its mean is drawn, and is redrawn right after.
        """
        for k, precision in enumerate(self._precision):
            means = prior_mean.values[k]  # a view, which `prior_mean.draw` updates
            curvature, slope = kernels.prior_mean_likelihood(
                k, gram, gradient, self.values, precision, means
            )
            prior_mean.draw(rng, k, curvature, slope)
            shocks = rng.standard_normal(len(means))
            kernels.draw_coordinate(k, gram, gradient, self.values, precision, means, shocks)
