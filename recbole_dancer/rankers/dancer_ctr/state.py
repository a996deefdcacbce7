"""What a fitted DancerCTR holds. All effects are in log odds."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from recbole_dancer.arrays import Floats, Ints, index_or_unknown
from recbole_dancer.dancer.scores import sigmoid
from recbole_dancer.data.event_store.fitted import FittedEvents
from recbole_dancer.data.state import SparseMatrix, stored_as

HALF_LIVES = (np.inf, 2.0, 0.25)  # of the items' sums, in horizons: all time, and two recent ones
# The (items, attributes) tables in whose terms users have preferences: the catalogue's tags, and
# factors of who clicked on what and of who clicked more than expected.
ATTRIBUTE_TABLES = ("tags", "by_clicks", "by_residuals")
# Each preference is estimated under a strong prior and under a weak one. The blend weighs the two.
PREFERENCE_PRECISIONS = (10.0, 0.5)
N_AGE_BINS = 10

_MIN_PROBABILITY = 1e-6


def age_bins(age: Floats, horizon: float) -> Ints:
    """Return the bin of each age. The first ends at 1/16 horizon, and each is twice the last."""
    horizons = np.nan_to_num(age, neginf=0).clip(min=0) / horizon
    return np.log2(1 + 16 * horizons).clip(max=N_AGE_BINS - 1).astype(int)


@dataclass(frozen=True, kw_only=True)
class MainEffects:
    """What the user, the item, its age and its position each add to the log odds of a click."""

    intercept: float = stored_as("level")
    users: Floats
    items: Floats
    ages: Floats
    """By the bins of `age_bins`."""
    positions: Floats
    """Two rows: some positions in a list, and the effect of each."""
    user_variance: float
    item_variance: float
    first_shown: Floats = stored_as("born")
    """The time of each item's first impression, from which its age counts."""
    horizon: float

    def of_users(self, users: Ints) -> Floats:
        """Return the users' effects. One who came after the fit gets that of the unknown user."""
        return self.users[index_or_unknown(users, len(self.users))]

    def of_ages(self, age: Floats) -> Floats:
        """Return the effect of each item age, in seconds."""
        return self.ages[age_bins(age, self.horizon)]

    def of_positions(self, position: Floats) -> Floats:
        """Return the effect of each position in a list. An unknown position, NaN, has none."""
        known_positions, effects = self.positions
        return np.nan_to_num(np.interp(position, known_positions, effects))

    def expected_clicks(self, user: Ints, item: Ints, position: Floats | None = None) -> Floats:
        """Return each impression's probability of a click, from its user, item and position alone.

        Recent trends and users' preferences are measured against these probabilities.
        """
        item_effects = self.items[index_or_unknown(item, len(self.items))]
        logits = self.of_users(user) + item_effects + self.intercept
        if position is not None:
            logits += self.of_positions(position)
        return sigmoid(logits).clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY).astype(np.float32)


class Blend(NamedTuple):
    """The weights of the terms of the log odds. A vector has them in the fields' order."""

    intercept: float
    user: float
    item: float
    trends: Floats
    """One weight for each recent half-life."""
    preferences: Floats
    """(attribute tables, precisions)"""

    @classmethod
    def from_vector(cls, vector: Floats) -> "Blend":
        intercept, user, item, *others = vector
        trends, preferences = np.split(np.array(others), [len(HALF_LIVES) - 1])
        return cls(intercept, user, item, trends, preferences.reshape(len(ATTRIBUTE_TABLES), -1))

    def to_vector(self) -> Floats:
        return np.hstack([self.intercept, self.user, self.item, self.trends, *self.preferences])


@dataclass(frozen=True, kw_only=True)
class DancerCTRState:
    effects: MainEffects = stored_as("")
    attributes: dict[str, SparseMatrix] = stored_as("tastes")
    """An (items, attributes) matrix for each name in `ATTRIBUTE_TABLES`."""
    item_embeddings: Floats = stored_as("item_factors")
    """The factors "by_clicks" as a dense array, for similar items."""
    impressions: FittedEvents = stored_as("")
    """The training impressions with their expected clicks, and each item's sums."""
    blend: Floats
    """`Blend.to_vector`"""
