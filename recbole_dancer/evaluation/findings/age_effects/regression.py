"""Regression on many sparse effects, with errors clustered by user and by item."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse, stats
from scipy.sparse.linalg import cg

from recbole_dancer.arrays import Array, Floats, Ints

# Keeps the equations solvable. It acts as a prior so wide that a contrast which the data cannot
# identify gets an enormous error, and any other is left as it is.
_RIDGE = 1e-6
_SHRINKAGE = 0.5  # worth half a row
_NEWTON_STEPS = 50
_LONGEST_STEP = 2.0


@dataclass(frozen=True)
class Coefficient:
    value: float
    error: float
    degrees_of_freedom: float

    def interval(self, alpha: float) -> tuple[float, float]:
        margin = float(stats.t.isf(alpha / 2, self.degrees_of_freedom)) * self.error
        return self.value - margin, self.value + margin


def indicators(group: Ints) -> sparse.csr_array:
    """One column for each value up to the largest, with a 1 in each row."""
    return sparse.csr_array((np.ones(len(group)), group, np.arange(len(group) + 1)))


class Regression:
    """The normal equations X'WX for X = [terms, indicators of each grouping].

    The effects of the `shrunk` groupings come last. They are pulled a little towards 0, which
    settles them where nothing else can tell them from another effect.
    """

    def __init__(
        self, terms: Floats | sparse.csr_array, *groupings: Ints, shrunk: Sequence[Ints] = ()
    ) -> None:
        blocks = [sparse.csr_array(terms), *map(indicators, groupings)]
        n_free = sum(block.shape[1] for block in blocks)
        self._design = sparse.hstack([*blocks, *map(indicators, shrunk)], format="csr")
        self.coefficients = np.zeros(self._design.shape[1])
        self._penalty = np.full(len(self.coefficients), _RIDGE)
        self._penalty[n_free:] = _SHRINKAGE

    def fit_least_squares(self, target: Floats, weight: Floats) -> Floats:
        """Returns each row's score, weight * residual."""
        self._weigh(weight)
        self.coefficients = self._solve(self._design.T @ (weight * target))
        return weight * (target - self._design @ self.coefficients)

    def fit_poisson(self, count: Ints, baseline: Floats) -> Floats:
        """Newton's method for E[count] = baseline * exp(X b). Returns the scores, count - E."""
        expected = baseline * np.exp(self._design @ self.coefficients)
        for _ in range(_NEWTON_STEPS):
            self._weigh(expected)
            gradient = self._design.T @ (count - expected) - self._penalty * self.coefficients
            step = self._solve(gradient)
            longest = np.abs(self._design @ step).max()
            self.coefficients += step * _LONGEST_STEP / max(longest, _LONGEST_STEP)
            expected = baseline * np.exp(self._design @ self.coefficients)
            if gradient @ step < 1e-3:  # twice the log-likelihood that the step could gain
                break
        return count - expected

    def contrast(self, of_terms: Floats) -> tuple[float, Floats, float]:
        """c'b; its sensitivity X (X'WX)^-1 c to each row's score; its variance under the prior."""
        padded = np.pad(of_terms, (0, len(self.coefficients) - len(of_terms)))
        solution = self._solve(padded)
        value = float(padded @ self.coefficients)
        return value, self._design @ solution, _RIDGE * float(solution @ solution)

    def _weigh(self, weight: Floats) -> None:
        gram = self._design.T @ (sparse.diags(weight) @ self._design)
        self._gram = (gram + sparse.diags(self._penalty)).tocsr()

    def _solve(self, right_side: Floats) -> Floats:
        jacobi = sparse.diags(1 / self._gram.diagonal())
        return cg(self._gram, right_side, M=jacobi, rtol=1e-7, maxiter=2000)[0]


def clustered(
    value: float, by_row: Floats, by_user: Array, by_item: Array, prior_variance: float
) -> Coefficient:
    """The two-way clustered error, from each row's, user's and item's influence on the value.

    V = V_user + V_item - V_row, and no less than any of the three. Where a few users or items
    carry most of the influence, the degrees of freedom are few and the interval widens.
    """
    row, user, item = (float(part @ part) for part in (by_row, by_user, by_item))
    variance = max(user + item - row, user, item, row) + prior_variance
    fourth_powers = float(np.sum(by_user**4) + np.sum(by_item**4))
    # Satterthwaite's count, set to give 1 when a single cluster carries everything.
    freedom = 3 * (user + item) ** 2 / fourth_powers - 2 if fourth_powers else 1.0
    return Coefficient(value, variance**0.5, freedom)
