"""A logistic regression on groups of effects, each shrunk as far as its own spread suggests."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.dancer.scores import sigmoid

_SWEEPS = 15
_FIRST_VARIANCE, _LEAST_VARIANCE = 0.1, 1e-4


@dataclass
class Effects:
    """Owner n gets the sum of `values` over row n of `members`. Each value is N(0, variance)."""

    members: sparse.csr_array
    values: Floats
    variance: Floats | float
    is_variance_known: bool

    @classmethod
    def of(cls, members: sparse.csr_array | int, variance: Floats | None = None) -> "Effects":
        """A number stands for so many owners, with an effect each."""
        members = sparse.eye_array(members, format="csr") if isinstance(members, int) else members
        own = _FIRST_VARIANCE if variance is None else variance
        return cls(members, np.zeros(members.shape[1]), own, variance is not None)

    @property
    def by_owner(self) -> Floats:
        return self.members @ self.values

    def step(self, slope: Floats, curvature: Floats) -> Floats:
        """Take a Newton step from each owner's slope and curvature, and return their changes."""
        information = self.members.T @ (curvature * self.members.sum(1))
        precision = information + 1 / self.variance
        change = ((self.members.T @ slope - self.values / self.variance) / precision).clip(-1, 1)
        self.values += change
        if not self.is_variance_known:  # MacKay's update
            determined = (information / precision).sum() + 1
            spread = (self.values @ self.values + _FIRST_VARIANCE / 10) / determined
            self.variance = max(spread, _LEAST_VARIANCE)
        return self.members @ change


def fit_effects(label: Floats, offset: Floats, *groups: tuple[Ints, list[Effects]]) -> Floats:
    """Fit the effects in place, and return each row's log odds.

    Each group has every row's owner, such as its item, and the effects that those owners have.
    """
    logit = offset.astype(float)
    for _ in range(_SWEEPS):
        for owner, effects in groups:
            chance, size = sigmoid(logit), effects[0].members.shape[0]
            slope = np.bincount(owner, label - chance, size)
            curvature, total = np.bincount(owner, chance * (1 - chance), size), np.zeros(size)
            for own in effects:
                total += own.step(slope - curvature * total, curvature)
            logit += total[owner]
    return logit
