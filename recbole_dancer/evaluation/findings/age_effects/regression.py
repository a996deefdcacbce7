"""Regression on many sparse fixed effects, with standard errors clustered by user and by item."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse, stats
from scipy.sparse.linalg import cg

from recbole_dancer.arrays import Floats, Ints

# The ridge keeps the equations solvable. It acts as a prior so wide that a contrast which the data
# cannot identify gets an enormous error, and any other is left as it is.
_RIDGE = 1e-6
_SHRINKAGE = 0.5  # worth half a row
_MAX_NEWTON_STEPS = 50
_MAX_STEP = 2.0  # in any row's log rate
_NEGLIGIBLE_GAIN = 1e-3  # in twice the log-likelihood


@dataclass(frozen=True)
class Coefficient:
    """An estimate with its standard error."""

    value: float
    error: float
    degrees_of_freedom: float

    def interval(self, alpha: float) -> tuple[float, float]:
        """Return the two-sided t interval at the confidence level 1 - alpha."""
        margin = float(stats.t.isf(alpha / 2, self.degrees_of_freedom)) * self.error
        return self.value - margin, self.value + margin


class Contrast(NamedTuple):
    """A linear combination c'b of a regression's coefficients."""

    value: float
    sensitivity: Floats  # to each row's score: X (X'WX)^-1 c
    prior_variance: float  # It is enormous if the data cannot identify the contrast.


class Regression:
    """A linear or Poisson regression on numeric columns and on fixed effects.

    `terms` is the (rows, columns) matrix of numeric regressors. Each of `groupings` gives every row
    a group, such as its user, and adds one effect for each group. So does each of `shrunk`, but its
    effects are pulled a little towards 0. That settles them where nothing else can tell them from
    another effect. The coefficients are in that order.
    """

    def __init__(
        self, terms: Floats | sparse.csr_array, *groupings: Ints, shrunk: Sequence[Ints] = ()
    ) -> None:
        blocks = [sparse.csr_array(terms), *map(indicators, groupings)]
        n_unshrunk = sum(block.shape[1] for block in blocks)
        self._design = sparse.hstack([*blocks, *map(indicators, shrunk)], format="csr")
        self.coefficients = np.zeros(self._design.shape[1])
        self._penalty = np.full(len(self.coefficients), _RIDGE)
        self._penalty[n_unshrunk:] = _SHRINKAGE

    def fit_least_squares(self, target: Floats, weight: Floats) -> Floats:
        """Fit by weighted least squares, and return each row's score, weight * residual."""
        self._set_gram_matrix(weight)
        self.coefficients = self._solve(self._design.T @ (weight * target))
        return weight * (target - self._design @ self.coefficients)

    def fit_poisson(self, count: Ints, baseline: Floats) -> Floats:
        """Fit E[count] = baseline * exp(X b) by Newton's method, and return each count - E."""
        expected = baseline * np.exp(self._design @ self.coefficients)
        for _ in range(_MAX_NEWTON_STEPS):
            self._set_gram_matrix(expected)
            gradient = self._design.T @ (count - expected) - self._penalty * self.coefficients
            step = self._solve(gradient)
            largest_change = np.abs(self._design @ step).max()
            self.coefficients += step * _MAX_STEP / max(largest_change, _MAX_STEP)
            expected = baseline * np.exp(self._design @ self.coefficients)
            if gradient @ step < _NEGLIGIBLE_GAIN:
                break
        return count - expected

    def contrast(self, term_weights: Floats) -> Contrast:
        """Return the sum of the first fitted coefficients under these weights."""
        weights = np.pad(term_weights, (0, len(self.coefficients) - len(term_weights)))
        solution = self._solve(weights)
        return Contrast(
            value=float(weights @ self.coefficients),
            sensitivity=self._design @ solution,
            prior_variance=_RIDGE * float(solution @ solution),
        )

    def _set_gram_matrix(self, weight: Floats) -> None:
        """Store X'WX plus the penalty, for these weights of the rows."""
        gram = self._design.T @ (sparse.diags(weight) @ self._design)
        self._gram = (gram + sparse.diags(self._penalty)).tocsr()

    def _solve(self, right_side: Floats) -> Floats:
        """Solve the normal equations by conjugate gradients, with a Jacobi preconditioner."""
        jacobi = sparse.diags(1 / self._gram.diagonal())
        return cg(self._gram, right_side, M=jacobi, rtol=1e-7, maxiter=2000)[0]


def indicators(group: Ints) -> sparse.csr_array:
    """Return the one-hot encoding of these groups, with a column for each up to the largest."""
    return sparse.csr_array((np.ones(len(group)), group, np.arange(len(group) + 1)))


def with_clustered_error(
    contrast: Contrast, by_row: Floats, by_user: Floats, by_item: Floats
) -> Coefficient:
    """Give a contrast its two-way clustered error, from each row's, user's and item's influence.

    V = V_user + V_item - V_row, and no less than any of the three. Where a few users or items
    carry most of the influence, the degrees of freedom are few and the interval widens.
    """
    row_variance = float(by_row @ by_row)
    user_variance = float(by_user @ by_user)
    item_variance = float(by_item @ by_item)
    two_way = user_variance + item_variance - row_variance
    variance = max(two_way, user_variance, item_variance, row_variance) + contrast.prior_variance

    # This is Satterthwaite's count, set to give 1 when a single cluster carries everything.
    degrees_of_freedom = 1.0
    fourth_powers = float(np.sum(by_user**4) + np.sum(by_item**4))
    if fourth_powers:
        degrees_of_freedom = 3 * (user_variance + item_variance) ** 2 / fourth_powers - 2
    return Coefficient(contrast.value, variance**0.5, degrees_of_freedom)


def with_shared_swings(
    estimate: Coefficient, contrast: Contrast, by_row: Floats, block: Ints
) -> Coefficient:
    """Widen an estimate's error by the swings that all users share within a block of time.

    `by_row` is each row's influence. The degrees of freedom are at most the effective number of
    blocks less one, since few blocks may hide the swings by chance.
    """
    leverage = np.bincount(block, contrast.sensitivity**2)
    n_blocks = max(float(leverage.sum() ** 2 / (leverage @ leverage)), 2.0)
    by_block = np.bincount(block, by_row)
    block_variance = float(by_block @ by_block) * n_blocks / (n_blocks - 1)
    shared_variance = max(block_variance - float(by_row @ by_row), 0.0)
    error = (estimate.error**2 + shared_variance) ** 0.5
    return Coefficient(estimate.value, error, min(estimate.degrees_of_freedom, n_blocks - 1))
