"""Regression on many sparse fixed effects, with standard errors clustered by user and by item."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse, stats
from scipy.sparse.linalg import cg

from recbole_dancer.arrays import Floats, Ints, Mask

# The ridge keeps the equations solvable. It acts as a prior so wide that a contrast which the data
# cannot identify gets an enormous error, and any other is left as it is.
_RIDGE = 1e-6
_SHRINKAGE = 0.5  # worth half a row
_MAX_NEWTON_STEPS = 50
_MAX_STEP = 2.0  # in any row's log rate
_NEGLIGIBLE_GAIN = 1e-3  # in twice the log-likelihood
_MAX_DENSE_COLUMNS = 1000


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
        blocks += map(indicators, shrunk)
        self._design = sparse.hstack(blocks, format="csr")
        self._transposed_design = self._design.T.tocsr()
        widths = np.array([block.shape[1] for block in blocks])
        block_of_column = np.repeat(np.arange(len(blocks)), widths)
        widest_grouping = 1 + widths[1:].argmax() if len(blocks) > 1 else -1
        self._is_in_widest_grouping = block_of_column == widest_grouping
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
        """Prepare to solve equations in X'WX plus the penalty, for these weights of the rows."""
        weighted_design = self._design.copy()
        weighted_design.data *= np.repeat(weight, np.diff(self._design.indptr))
        gram = self._transposed_design @ weighted_design + sparse.diags_array(self._penalty)
        if np.count_nonzero(~self._is_in_widest_grouping) <= _MAX_DENSE_COLUMNS:
            self._solve = _elimination_solver(gram.tocsr(), self._is_in_widest_grouping)
        else:
            self._solve = _iterative_solver(gram.tocsr())


def _iterative_solver(gram: sparse.csr_array) -> Callable[[Floats], Floats]:
    """Return a solver of `gram @ x = b` by conjugate gradients, with a Jacobi preconditioner."""
    jacobi = sparse.diags(1 / gram.diagonal())
    return lambda right_side: cg(gram, right_side, M=jacobi, rtol=1e-7, maxiter=2000)[0]


def _elimination_solver(gram: sparse.csr_array, is_eliminated: Mask) -> Callable[[Floats], Floats]:
    """Return an exact solver of `gram @ x = b`, which first eliminates one grouping's effects.

    No row is in two of its groups, so their block of the matrix is diagonal. What remains for the
    other coefficients is the Schur complement, which is small and is factorised once.
    """
    is_kept = ~is_eliminated
    diagonal = gram.diagonal()[is_eliminated]
    coupling = gram[is_kept][:, is_eliminated]
    scaled_coupling = coupling @ sparse.diags_array(1 / diagonal)
    complement = gram[is_kept][:, is_kept] - scaled_coupling @ coupling.T
    factors = linalg.lu_factor(complement.toarray(), check_finite=False)

    def solve(right_side: Floats) -> Floats:
        reduced = right_side[is_kept] - scaled_coupling @ right_side[is_eliminated]
        solution = np.empty(len(right_side))
        solution[is_kept] = linalg.lu_solve(factors, reduced, check_finite=False)
        remainder = right_side[is_eliminated] - solution[is_kept] @ coupling
        solution[is_eliminated] = remainder / diagonal
        return solution

    return solve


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
