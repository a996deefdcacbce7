"""What DancerCTR reads off impressions, beyond its main effects: items' trends, users' preferences.

Both compare the clicks with those that the main effects expected.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from recbole_dancer.arrays import Floats, Ints, pad_to_width
from recbole_dancer.data.events import Events
from recbole_dancer.data.state import SparseMatrix
from recbole_dancer.rankers.dancer_ctr.state import (
    HALF_LIVES,
    PREFERENCE_PRECISIONS,
    DancerCTRState,
)

ROWS_AT_ONCE = 10_000  # Preferences are dense, and so are computed for this many rows at a time.

_TREND_PSEUDO_CLICKS = 20.0  # An item's recent rate starts from this many that were as expected.


@dataclass(frozen=True)
class Impressions:
    """Items that were shown to users, whether they clicked, and how likely that was."""

    user: Ints
    item: Ints
    clicked: Floats
    expected_click: Floats
    shape: tuple[int, int]  # (users, items)

    @classmethod
    def from_events(cls, events: Events) -> "Impressions":
        """Read events that `with_expected_clicks` has annotated."""
        assert events.quantity is not None
        shape = (events.n_users, events.n_items)
        return cls(events.user, events.item, events.weights, events.quantity, shape)

    def residuals(self) -> "Residuals":
        """Sum the impressions of each pair of a user and an item."""
        from scipy import sparse

        pairs = (self.user, self.item)
        variances = self.expected_click * (1 - self.expected_click)
        return Residuals(
            surplus=sparse.csr_array((self.clicked - self.expected_click, pairs), self.shape),
            variance=sparse.csr_array((variances, pairs), self.shape),
        )


def with_expected_clicks(shown: Events, expected_clicks: Floats) -> Events:
    """Return impressions as the event store keeps them, with each one's probability of a click.

    The store has one slot for either a quantity or that probability, as no event needs both.
    """
    return replace(shown, quantity=expected_clicks)


class Residuals(NamedTuple):
    """(users, items) sums of the clicks less their probabilities, and of the variance of that."""

    surplus: SparseMatrix
    variance: SparseMatrix

    def of_users(self, users: Ints) -> "Residuals":
        return Residuals(self.surplus[users], self.variance[users])

    def preferences(self, attributes: SparseMatrix) -> Floats:
        """Return (precisions, users, attributes): each user's preference for each attribute.

        Each is in log odds. It is one Newton step from 0, for that attribute by itself.
        """
        gradient = (self.surplus @ attributes).toarray()
        curvature = (self.variance @ attributes.power(2)).toarray()
        return np.array([gradient / (curvature + precision) for precision in PREFERENCE_PRECISIONS])


class ItemTrends(NamedTuple):
    """How far each item's log odds of a click have moved."""

    since_fit: Floats  # (items,)
    recent: Floats  # (recent half-lives, items), relative to the item's rate over all time


class _ItemSums(NamedTuple):
    """Each item's totals over its impressions, decayed at one half-life."""

    clicks: Floats
    expected_clicks: Floats
    impressions: Floats

    def log_odds_ratio(self, pseudo_count: float) -> Floats:
        """Return the log of the observed odds of a click over the expected odds, smoothed."""
        misses = (self.impressions - self.clicks).clip(min=0)
        expected_misses = (self.impressions - self.expected_clicks).clip(min=0)
        click_ratio = (self.clicks + pseudo_count) / (self.expected_clicks + pseudo_count)
        return np.log(click_ratio * (expected_misses + pseudo_count) / (misses + pseudo_count))


def item_trends(state: DancerCTRState, counts: Floats) -> ItemTrends:
    """Return how items' click rates have moved, from the store's counts at some time."""
    all_time, *recent_sums = _sums_by_half_life(counts)
    all_time_at_fit = _sums_by_half_life(state.impressions.counts)[0]
    pseudo_count = 1 / state.effects.item_variance
    at_fit = pad_to_width(all_time_at_fit.log_odds_ratio(pseudo_count), counts.shape[1])
    since_fit = all_time.log_odds_ratio(pseudo_count) - at_fit

    all_time_ratio = (all_time.clicks + 1) / (all_time.expected_clicks + 1)
    recent = []
    for sums in recent_sums:
        relative_sums = sums._replace(expected_clicks=sums.expected_clicks * all_time_ratio)
        recent.append(relative_sums.log_odds_ratio(_TREND_PSEUDO_CLICKS))
    return ItemTrends(since_fit, np.array(recent))


def _sums_by_half_life(counts: Floats) -> list[_ItemSums]:
    """Name the rows of the store's counts, of which each half-life has three."""
    return [_ItemSums(*rows) for rows in np.split(counts.astype(float), len(HALF_LIVES))]
