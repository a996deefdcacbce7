"""Bursts of single items, which resampling the users cannot see.

When an item takes off, hundreds of interactions are one event, and a list that happened to hold
the item looks better for all of them. So an interval also varies each item's count in each window,
by as much as that departs from the item's usual share. A burst may outlast a window, so all of an
item's windows vary together. Different items vary independently: swings.py covers what they share.
"""

from dataclasses import dataclass

import numpy as np

from recbole_dancer.arrays import Floats, Ints

_GROUPS = 256  # further bursts share a group, with alternating signs, which keeps their variance
_CHANCE = 3.0  # times the variance of a count by chance, which resampling users covers


@dataclass(frozen=True)
class Bursts:
    """For each target: its burst's group, and its part in one standard deviation of that burst."""

    group: Ints
    load: Floats

    @classmethod
    def measure(cls, window: Ints, item: Ints) -> "Bursts":
        """Measure each window against the other half of them. A single one shows no burst."""
        window, item = (np.unique(own, return_inverse=True)[1] for own in (window, item))
        counts = np.zeros((window.max(initial=0) + 1, item.max(initial=0) + 1))
        np.add.at(counts, (window, item), 1)
        sizes, strays = counts.sum(1), np.zeros(counts.shape)
        is_late = 2 * np.arange(len(counts)) >= len(counts)
        for n in range(len(counts) if len(counts) > 1 else 0):
            others = is_late != is_late[n]
            usual = sizes[n] * np.median(counts[others] / sizes[others, None], 0)
            chance = counts[n] + usual * sizes[n] / sizes[others].sum()
            excess = np.square(counts[n] - usual) - _CHANCE * chance
            strays[n] = np.sign(counts[n] - usual) * np.sqrt(excess.clip(0))
        place = np.argsort(-np.abs(strays).sum(0)).argsort()[item]
        sign = np.where(place // _GROUPS % 2, -1, 1)
        return cls(place % _GROUPS, sign * strays[window, item] / counts[window, item])

    def take(self, targets: Ints) -> "Bursts":
        return Bursts(self.group[targets], self.load[targets])

    def shocks(self, numerator: Floats, denominator: Floats) -> Floats:
        """Return how far each group moves a ratio's two sums, from each target's part in them."""
        both = numerator, denominator
        return np.array([np.bincount(self.group, self.load * own, _GROUPS) for own in both])
