"""Rating noise, which differs between users and between items."""

import numpy as np
from scipy.special import gammaln

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.dancer.rating_models.bayes.hyperpriors import draw_precision

# Above 1 the noise variance has a finite mean; at the upper end all groups are alike.
_SHAPE_RANGE = (2.0, 500.0)


class Multipliers:
    """A factor on the noise precision of each group's rows, with prior Gamma(shape, shape)."""

    def __init__(self, key: Ints, size: int) -> None:
        self.key = key
        self._half_counts = np.bincount(key, minlength=size) / 2
        self._distinct = np.unique(self._half_counts, return_counts=True)
        self._shape = 5.0
        self.values = np.ones(size)
        self.inverse_mean = np.ones(size)

    def draw(self, rng: np.random.Generator, squares: Floats) -> Floats:
        """Redraw the shape and the factors; return each row's new factor over its old one.

        `squares` are the rows' squared residuals times their current noise precision.
        """
        before = self.values
        half_sums = np.bincount(self.key, squares, len(before)) / before / 2
        self._draw_shape(rng, half_sums)
        shape, rate = self._shape + self._half_counts, self._shape + half_sums
        self.values = rng.gamma(shape, 1 / rate)
        self.inverse_mean = rate / (shape - 1)
        return (self.values / before)[self.key]

    def _draw_shape(self, rng: np.random.Generator, half_sums: Floats) -> None:
        """One Metropolis step under a log-uniform prior, with the factors integrated out."""

        def log_evidence(shape: float) -> float:
            half_counts, groups = self._distinct  # few, and gammaln is slow
            by_count = shape * np.log(shape) - gammaln(shape) + gammaln(shape + half_counts)
            by_group = (shape + self._half_counts) * np.log(shape + half_sums)
            return np.sum(groups * by_count) - by_group.sum()

        proposal = self._shape * rng.lognormal(sigma=0.4)
        gain = log_evidence(proposal) - log_evidence(self._shape)
        if _SHAPE_RANGE[0] <= proposal <= _SHAPE_RANGE[1] and gain > -rng.exponential():
            self._shape = proposal


class Noise:
    """A row's noise precision is an overall level times its user's and its item's multiplier."""

    def __init__(self, user: Ints, item: Ints, n_users: int, n_items: int) -> None:
        self.users = Multipliers(user, n_users)
        self.items = Multipliers(item, n_items)
        self.level = 1.0
        self.row_precision: Floats = np.ones(len(user), np.float32)

    def draw(self, rng: np.random.Generator, residual: Floats) -> None:
        """Redraw the level and both sets of multipliers."""
        relative = self.users.values[self.users.key] * self.items.values[self.items.key]
        self.level = float(draw_precision(rng, residual * np.sqrt(relative), prior_variance=1.0))
        precision = self.level * relative
        squares = np.square(residual)
        for multipliers in (self.users, self.items):
            precision *= multipliers.draw(rng, precision * squares)
        self.row_precision = precision.astype(np.float32)
