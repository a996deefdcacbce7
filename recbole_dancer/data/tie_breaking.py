"""An order for items with equal scores that depends neither on their ids nor on the rows' order."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.data.log import Log

_PRIME = 1_000_003  # It is small enough that sums of remainders stay exact in float64.


@dataclass(frozen=True)
class Fingerprints:
    """Hashes that tell users and items apart by their interactions, whatever their ids."""

    user: Ints  # of the times of the user's rows
    item: Ints  # of the times and the users of the item's rows

    @classmethod
    def from_log(cls, log: Log) -> "Fingerprints":
        """Hash each user's and each item's rows, by sums that ignore the rows' order."""
        time_hash = _modulo_prime(log.time_or_zero) + 1
        user_hash = _modulo_prime(np.bincount(log.user, time_hash, log.n_users))
        item_hash = np.bincount(log.item, time_hash * user_hash[log.user] % _PRIME, log.n_items)
        return cls(user_hash, item_hash.astype(np.int64))


def tie_break_keys(fingerprints: Fingerprints, birth: Floats, seed: int) -> Ints:
    """Return a distinct pseudo-random key for each item from 1, after a key of 0 for index 0.

    Of items with equal scores, the one with the lower key goes first. The keys are a hash of the
    item's fingerprint and birth, and items that are equal in both are shuffled.
    """
    birth_hash = _modulo_prime(np.where(np.isfinite(birth), birth, 0))
    item_hash = pd.util.hash_array(fingerprints.item + (birth_hash + seed % _PRIME) * _PRIME**2)
    shuffled = np.random.default_rng(seed).permutation(len(birth))
    rank = np.lexsort((shuffled, item_hash)).argsort()
    return np.r_[0, 1 + rank]


def _modulo_prime(values: Floats) -> Ints:
    return values.astype(np.int64) % _PRIME
