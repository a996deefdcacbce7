"""Rating noise, whose size differs between users and between items."""

import numpy as np
from scipy.special import gammaln

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.dancer.rating_models.bayes.priors import draw_precision

_MIN_SHAPE = 2.0  # above 1, the noise variance has a finite mean
_MAX_SHAPE = 500.0  # here all groups are practically alike
_INITIAL_SHAPE = 5.0
_LOG_SHAPE_STEP = 0.4  # the standard deviation of a Metropolis proposal


class PrecisionMultipliers:
    """A factor on the noise precision of each user's (or item's) rows.

    Their prior is Gamma(shape, rate=shape), whose mean is 1. `inverse_mean` is the expected
    inverse of each factor under the distribution of the latest draw.
    """

    def __init__(self, group_of_row: Ints, n_groups: int) -> None:
        self.values = np.ones(n_groups)
        self.inverse_mean = np.ones(n_groups)
        self._group_of_row = group_of_row
        self._shape = _INITIAL_SHAPE
        self._half_counts = np.bincount(group_of_row, minlength=n_groups) / 2
        # gammaln is slow, so it is evaluated only once for each distinct count.
        self._distinct_half_counts, self._groups_per_count = np.unique(
            self._half_counts, return_counts=True
        )

    def by_row(self) -> Floats:
        """Return the factor that applies to each row."""
        return self.values[self._group_of_row]

    def draw(self, rng: np.random.Generator, scaled_squares: Floats) -> Floats:
        """Redraw the shape and the factors, and return each row's new factor over its old one.

        `scaled_squares` are the rows' squared residuals times their current noise precision.
        """
        previous = self.values
        half_sums = np.bincount(self._group_of_row, scaled_squares, len(previous)) / previous / 2
        self._draw_shape(rng, half_sums)
        shape = self._shape + self._half_counts
        rate = self._shape + half_sums
        self.values = rng.gamma(shape, 1 / rate)
        self.inverse_mean = rate / (shape - 1)
        return (self.values / previous)[self._group_of_row]

    def _draw_shape(self, rng: np.random.Generator, half_sums: Floats) -> None:
        """Take one Metropolis step for the Gamma shape, which itself has a log-uniform prior."""
        proposal = self._shape * rng.lognormal(sigma=_LOG_SHAPE_STEP)
        gain = self._log_evidence(proposal, half_sums) - self._log_evidence(self._shape, half_sums)
        if _MIN_SHAPE <= proposal <= _MAX_SHAPE and gain > -rng.exponential():
            self._shape = proposal

    def _log_evidence(self, shape: float, half_sums: Floats) -> float:
        """Return the log likelihood of a shape, up to a constant, with the factors integrated out.

        `half_sums` is half of each group's sum of squared, standardised residuals.
        """
        by_count = shape * np.log(shape) - gammaln(shape)
        by_count += gammaln(shape + self._distinct_half_counts)
        by_group = (shape + self._half_counts) * np.log(shape + half_sums)
        return np.sum(self._groups_per_count * by_count) - by_group.sum()


class RatingNoise:
    """A row's noise precision is an overall level times its user's and its item's multiplier."""

    def __init__(self, user: Ints, item: Ints, n_users: int, n_items: int) -> None:
        self.users = PrecisionMultipliers(user, n_users)
        self.items = PrecisionMultipliers(item, n_items)
        self.level = 1.0
        self.row_precision: Floats = np.ones(len(user), np.float32)

    def draw(self, rng: np.random.Generator, residual: Floats) -> None:
        """Redraw the overall noise precision and both sets of multipliers, given the residuals."""
        multiplier = self.users.by_row() * self.items.by_row()
        self.level = float(draw_precision(rng, residual * np.sqrt(multiplier), prior_variance=1.0))
        precision = self.level * multiplier
        squares = np.square(residual)
        precision *= self.users.draw(rng, precision * squares)
        precision *= self.items.draw(rng, precision * squares)
        self.row_precision = precision.astype(np.float32)
