"""A logistic regression on random effects, each set shrunk as far as its own spread suggests."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.dancer.scores import sigmoid

_SWEEPS = 15
_INITIAL_VARIANCE = 0.1
_MIN_VARIANCE = 1e-4
_MAX_STEP = 1  # in log odds


@dataclass
class RandomEffects:
    """A set of effects on the log odds, with the common prior N(0, variance).

    They belong to entities, such as users or items. An entity's total is the sum of the effects in
    its row of `membership`, so that an item can have the effects of several categories.
    """

    membership: sparse.csr_array  # (entities, effects)
    values: Floats  # (effects,)
    variance: float
    is_variance_fixed: bool

    @classmethod
    def from_membership(
        cls, membership: sparse.csr_array, variance: float | None = None
    ) -> "RandomEffects":
        """Return effects of 0. Without `variance`, the fit estimates it."""
        return cls(
            membership,
            values=np.zeros(membership.shape[1]),
            variance=_INITIAL_VARIANCE if variance is None else variance,
            is_variance_fixed=variance is not None,
        )

    @classmethod
    def one_per_entity(cls, n_entities: int, variance: float | None = None) -> "RandomEffects":
        """Return an effect of 0 for each entity. Without `variance`, the fit estimates it."""
        return cls.from_membership(sparse.eye_array(n_entities, format="csr"), variance)

    @property
    def entity_totals(self) -> Floats:
        return self.membership @ self.values

    def take_newton_step(self, gradient: Floats, curvature: Floats) -> Floats:
        """Update the effects and their variance, and return the change in each entity's total.

        `gradient` and `curvature` are (entities,): the first derivative of the log likelihood by
        each entity's total, and the negative of the second.
        """
        information = self.membership.T @ (curvature * self.membership.sum(axis=1))
        precision = information + 1 / self.variance
        penalised_gradient = self.membership.T @ gradient - self.values / self.variance
        change = (penalised_gradient / precision).clip(-_MAX_STEP, _MAX_STEP)
        self.values += change
        if not self.is_variance_fixed:  # MacKay's update, with one pseudo-effect as a prior
            n_determined = (information / precision).sum() + 1
            sum_of_squares = self.values @ self.values + _INITIAL_VARIANCE / 10
            self.variance = max(sum_of_squares / n_determined, _MIN_VARIANCE)
        return self.membership @ change


class Grouping(NamedTuple):
    """A way to group the rows, such as by item, and the effects that those entities have."""

    entity_of_row: Ints
    effects: Sequence[RandomEffects]


def fit_random_effects(labels: Floats, offsets: Floats, groupings: Sequence[Grouping]) -> None:
    """Fit the effects in place, by Newton steps on one set at a time.

    The model is P(label = 1) = sigmoid(offset + the totals of the row's entities).
    """
    logits = offsets.astype(float)
    for _ in range(_SWEEPS):
        for entity_of_row, effect_sets in groupings:
            n_entities = effect_sets[0].membership.shape[0]
            probabilities = sigmoid(logits)
            gradient = np.bincount(entity_of_row, labels - probabilities, n_entities)
            curvature = np.bincount(entity_of_row, probabilities * (1 - probabilities), n_entities)
            change = np.zeros(n_entities)
            for effects in effect_sets:
                change += effects.take_newton_step(gradient - curvature * change, curvature)
            logits += change[entity_of_row]
