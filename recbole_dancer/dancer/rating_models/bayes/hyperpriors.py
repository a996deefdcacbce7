"""The weak hyperprior that every prior variance shares. Ratings are standardised beforehand."""

import numpy as np

from recbole_dancer.arrays import Floats


def draw_precision(rng: np.random.Generator, values: Floats, prior_variance: float) -> Floats:
    """The precision of zero-mean normal `values`, one for each column.

    Its Gamma prior counts for one more value, whose square is `prior_variance`.
    """
    squares = np.square(values).sum(axis=0, dtype=np.float64)
    return np.asarray(rng.gamma((1 + len(values)) / 2, 2 / (prior_variance + squares)))
