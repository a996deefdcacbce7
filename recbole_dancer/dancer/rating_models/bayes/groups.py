"""The rows of a log, sorted by user, item or age bin."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numpy as np

from recbole_dancer.arrays import Ints

# A group's fixed cost in the kernels, as a number of rows.
_GROUP_COST = 30


class Groups:
    """Group g holds the rows `rows[bounds[g]:bounds[g + 1]]`, of which there may be none.

    `partner` and `age` follow the order of `rows`. Unsigned indices spare the kernels a test for
    negative ones.
    """

    def __init__(self, key: Ints, size: int, partner: Ints, age: Ints, threads: int) -> None:
        # The kernels check no bounds, so a bad position must not reach them.
        if key.min() < 0 or key.max() >= size:
            raise ValueError(f"Positions span {key.min()} to {key.max()}, not 0 to {size - 1}.")
        self.counts = np.bincount(key, minlength=size)
        self.seen = self.counts > 0
        self.bounds = np.append(0, self.counts.cumsum()).astype(np.uint32)
        self.rows = np.argsort(key, kind="stable").astype(np.uint32)
        self.partner = partner[self.rows].astype(np.uint32)
        self.age = age[self.rows].astype(np.uint32)
        work = (self.counts + _GROUP_COST).cumsum()
        cuts = np.searchsorted(work, work[-1] * np.arange(1, threads) / threads)
        self._shares = list(pairwise([0, *cuts.tolist(), size]))

    def __len__(self) -> int:
        return len(self.counts)

    def run(self, kernel: Callable[..., None], *arguments: Any) -> None:
        """Call `kernel(start, stop, *arguments)` over all groups, one share for each thread."""
        own, *others = self._shares
        with ThreadPoolExecutor(len(self._shares)) as pool:
            jobs = [pool.submit(kernel, *share, *arguments) for share in others]
            kernel(*own, *arguments)
            for job in jobs:
                job.result()
