"""Bursts of single items, which a bootstrap over users cannot see.

When an item takes off, hundreds of interactions are one event, and a list that happened to hold
the item looks better for all of them. So an interval also varies each item's count in each window,
by as much as that departs from the item's usual share. A burst may outlast a window, so all of an
item's windows vary together. Different items vary independently: demand_shifts.py covers what they
share.
"""

from dataclasses import dataclass

import numpy as np

from recbole_dancer.arrays import Floats, Ints

# Items beyond this many share a group, with alternating signs, which keeps their total variance.
_N_GROUPS = 256
# A count may vary by this many times its Poisson variance before that is a burst. The bootstrap
# over users covers so much already.
_CHANCE_VARIANCES = 3.0


@dataclass(frozen=True)
class Bursts:
    """How each held-out interaction takes part in a burst of its item."""

    group: Ints  # Each group of items gets one independent random shock.
    loading: Floats  # the relative change in the interaction's count under a shock of one SD

    @classmethod
    def measure(cls, window: Ints, item: Ints) -> "Bursts":
        """Measure the bursts among some held-out interactions, from each one's window and item."""
        window = np.unique(window, return_inverse=True)[1]
        item = np.unique(item, return_inverse=True)[1]
        counts = np.zeros((window.max(initial=0) + 1, item.max(initial=0) + 1))
        np.add.at(counts, (window, item), 1)
        excess = _excess_counts(counts)

        rank_by_excess = np.argsort(-np.abs(excess).sum(axis=0)).argsort()[item]
        sign = np.where(rank_by_excess // _N_GROUPS % 2 == 1, -1, 1)
        loading = sign * excess[window, item] / counts[window, item]
        return cls(rank_by_excess % _N_GROUPS, loading)

    def take(self, rows: Ints) -> "Bursts":
        """Return the entries of some of the held-out interactions."""
        return Bursts(self.group[rows], self.loading[rows])

    def shocks(self, numerator: Floats, denominator: Floats) -> Floats:
        """Return (2, groups): how far one SD of each group's burst moves the two sums of a ratio.

        The arguments hold each held-out interaction's term in those sums.
        """
        return np.array(
            [
                np.bincount(self.group, self.loading * terms, _N_GROUPS)
                for terms in (numerator, denominator)
            ]
        )


def _excess_counts(counts: Floats) -> Floats:
    """Return how far each of these (windows, items) counts departs from usual, beyond chance.

    An item's usual share is its median in the other half of the windows. A single window has
    nothing to be compared with, and so shows no burst.
    """
    excess = np.zeros(counts.shape)
    n_windows = len(counts)
    if n_windows == 1:
        return excess
    sizes = counts.sum(axis=1)
    is_late = 2 * np.arange(n_windows) >= n_windows
    for window in range(n_windows):
        other_half = is_late != is_late[window]
        usual = sizes[window] * np.median(counts[other_half] / sizes[other_half, None], axis=0)
        gap = counts[window] - usual
        poisson_variance = counts[window] + usual * sizes[window] / sizes[other_half].sum()
        excess_variance = np.square(gap) - _CHANCE_VARIANCES * poisson_variance
        excess[window] = np.sign(gap) * np.sqrt(excess_variance.clip(min=0))
    return excess
