"""A summary of the chain's draws, whose size does not grow with their number."""

import math
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from recbole_dancer.arrays import Floats, Mask
from recbole_dancer.dancer.rating_models.bayes.posterior import VectorPosterior

_MAX_STRETCHES = 8
_MAX_VECTOR_BYTES = 160_000_000  # of all stretches together


class ChainSummary:
    """The vectors' means over a few stretches of the chain, and all else averaged over the whole.

    The factors turn and rescale slowly without changing any rating, so one mean over a long chain
    would shrink them. Within a stretch they stay put, and predictions average over stretches.
    """

    def __init__(self, planned_draws: int, bytes_per_draw: int) -> None:
        self._n_stretches = int(np.clip(_MAX_VECTOR_BYTES // bytes_per_draw, 1, _MAX_STRETCHES))
        self._stretch_length = math.ceil(planned_draws / self._n_stretches)
        self._draws_per_stretch: list[int] = []
        self._stretch_means: dict[str, list[Floats]] = defaultdict(list)
        self._squared_deviations: dict[str, Floats] = {}  # from the mean of each draw's stretch
        self._sums: dict[str, Floats] = {}

    @property
    def n_draws(self) -> int:
        return sum(self._draws_per_stretch)

    @property
    def stretch_shares(self) -> Floats:
        """The share of the draws that is in each stretch."""
        return np.divide(self._draws_per_stretch, self.n_draws)

    def add_draw(self, vectors: Mapping[str, Floats], averaged: Mapping[str, Floats]) -> None:
        """Add one draw of the `vectors`, kept by stretch, and of the arrays that are `averaged`.

        Draws beyond the planned number join the last stretch.
        """
        stretch_is_full = self.n_draws % self._stretch_length == 0
        if stretch_is_full and len(self._draws_per_stretch) < self._n_stretches:
            self._draws_per_stretch.append(0)
            for name, values in vectors.items():
                self._stretch_means[name].append(np.zeros_like(values))
        self._draws_per_stretch[-1] += 1

        for name, values in vectors.items():  # Welford's running mean and variance
            mean = self._stretch_means[name][-1]
            deviation = values - mean
            mean += deviation / self._draws_per_stretch[-1]
            so_far = self._squared_deviations.get(name, 0)
            self._squared_deviations[name] = so_far + deviation * (values - mean)
        for name, values in averaged.items():
            self._sums[name] = self._sums.get(name, 0) + values.astype(np.float32)

    def average(self, name: str) -> Floats:
        """Return the mean of one of the averaged arrays over all draws."""
        return np.asarray(self._sums[name] / self.n_draws)

    def stretch_means(self, name: str) -> Floats:
        """Return the (n, stretches, width) means of one set of vectors in each stretch."""
        return np.stack(self._stretch_means[name], axis=1)

    def vector_posterior(
        self, name: str, has_rows: Mask, tag_part: Floats | None = None
    ) -> VectorPosterior:
        """Return the means and variances of one set of vectors.

        A vector without rows gets the mean of those that have some, and their spread as extra
        variance. It is moved by `tag_part`, the part of the means that tags predict, if given.
        """
        means = self.stretch_means(name)
        trained_means = means[has_rows]
        means[~has_rows] = trained_means.mean(axis=0)
        if tag_part is not None:
            means[~has_rows] += tag_part[~has_rows] - tag_part[has_rows].mean(axis=0)

        variance = self._squared_deviations[name] / self.n_draws
        spread_between_vectors = trained_means.var(axis=0).mean(axis=0)
        variance[~has_rows] = variance[has_rows].mean(axis=0) + spread_between_vectors
        return VectorPosterior(means, variance)
