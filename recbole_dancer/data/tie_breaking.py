"""Telling users and items apart by what they did, and not by their ids or their rows' order."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.data.log import Log

_PRIME = 1_000_003  # small enough that sums of remainders stay exact


@dataclass(frozen=True)
class Fingerprints:
    """A hash for each user of when they chose, and for each item of when and by whom."""

    user: Ints
    item: Ints

    @classmethod
    def from_log(cls, log: Log) -> "Fingerprints":
        moment = _remainders(log.time_or_zero) + 1
        user = _remainders(np.bincount(log.user, moment, log.n_users))
        item = np.bincount(log.item, moment * user[log.user] % _PRIME, log.n_items)
        return cls(user, item.astype(np.int64))


def tie_order(marks: Fingerprints, birth: Floats, seed: int) -> Ints:
    """For items with equal scores: a ticket each, after one for position 0. The lower goes first.

    It favours no item. Those with the same mark and birth are shuffled.
    """
    born = _remainders(np.where(np.isfinite(birth), birth, 0))
    mixed = pd.util.hash_array(marks.item + (born + seed % _PRIME) * _PRIME**2)
    shuffled = np.random.default_rng(seed).permutation(len(birth))
    return np.r_[0, 1 + np.lexsort((shuffled, mixed)).argsort()]


def _remainders(values: Floats) -> Ints:
    return values.astype(np.int64) % _PRIME
