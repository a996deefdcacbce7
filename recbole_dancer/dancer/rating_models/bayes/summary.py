"""A summary of the chain's draws whose size does not grow with their number."""

from collections import defaultdict

import numpy as np

from recbole_dancer.arrays import Array, Floats, Mask

OF_TAGS = "_of_tags"  # after a vector's name: the part of it that its features predict

_MAX_STRETCHES = 8
_MAX_VECTOR_BYTES = 160_000_000


class Summary:
    """The vectors' means over a few stretches of the chain, and all else averaged over the whole.

    The factors turn and rescale slowly without changing any rating, so one mean over a long chain
    would shrink them. Within a stretch they stay put, and predictions average over stretches.
    """

    def __init__(self, planned_draws: int, bytes_per_draw: int) -> None:
        self._n_stretches = int(np.clip(_MAX_VECTOR_BYTES // bytes_per_draw, 1, _MAX_STRETCHES))
        self._stretch_length = -(-planned_draws // self._n_stretches)
        self._counts: list[int] = []
        self._means: dict[str, list[Floats]] = defaultdict(list)
        self._scatter: dict[str, Floats] = {}
        self._sums: dict[str, Floats] = {}

    def __len__(self) -> int:
        return sum(self._counts)

    def add(self, vectors: dict[str, Floats], others: dict[str, Floats]) -> None:
        """Count one draw. Draws beyond the planned number join the last stretch."""
        if len(self) % self._stretch_length == 0 and len(self._counts) < self._n_stretches:
            self._counts.append(0)
            for name, values in vectors.items():
                self._means[name].append(np.zeros_like(values))
        self._counts[-1] += 1
        for name, values in vectors.items():
            mean = self._means[name][-1]
            deviation = values - mean
            mean += deviation / self._counts[-1]
            self._scatter[name] = self._scatter.get(name, 0) + deviation * (values - mean)
        for name, values in others.items():
            self._sums[name] = self._sums.get(name, 0) + values.astype(np.float32)

    def arrays(self, seen: dict[str, Mask]) -> dict[str, Array]:
        """The summary, in which a vector without rows is a typical one, but for its tags."""
        arrays: dict[str, Array] = {"stretch_shares": np.divide(self._counts, len(self))}
        arrays |= {name: np.asarray(total / len(self)) for name, total in self._sums.items()}
        for name, known in seen.items():
            means = np.stack(self._means[name], axis=1)
            variance = self._scatter[name] / len(self)
            population = means[known]
            means[~known] = population.mean(axis=0)
            if name + OF_TAGS in self._means:
                foretold = np.stack(self._means[name + OF_TAGS], axis=1)
                means[~known] += foretold[~known] - foretold[known].mean(axis=0)
            variance[~known] = variance[known].mean(axis=0) + population.var(axis=0).mean(axis=0)
            arrays[f"{name}_means"], arrays[f"{name}_variance"] = means, variance
        return arrays
