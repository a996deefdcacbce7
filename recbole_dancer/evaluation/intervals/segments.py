"""Segments of users who got similar lists.

A swing among one segment's users moves a personalised system's score, even where the demand of
all users together stays flat.
"""

import numpy as np
from scipy import sparse

from recbole_dancer.arrays import Ints

_MOST_SEGMENTS = 8
_PLACES = 10  # at the top of a list, which say enough about it
_ROUNDS = 3
_SAMPLE = 2000  # of lists, on which the segments' centres are found


def segment_lists(lists: Ints) -> Ints:
    """Return a segment for each list, by k-means on the items that it holds.

    `lists` is (lists, places). Equal lists share a segment.
    """
    lists = lists[:, :_PLACES]
    n_lists, n_places = lists.shape
    starts = np.arange(n_lists + 1) * n_places
    holds = sparse.csr_array((np.ones(lists.size), lists.ravel(), starts))
    rng = np.random.default_rng(0)
    sample = rng.permutation(n_lists)[:_SAMPLE]
    distinct = np.sort(np.unique(lists[sample], axis=0, return_index=True)[1])
    centres = holds[sample[distinct[:_MOST_SEGMENTS]]]
    for _ in range(_ROUNDS):
        segment = _nearest(holds[sample], centres)
        members = sparse.csr_array((np.ones(len(sample)), (segment, np.arange(len(sample)))))
        centres = members @ holds[sample]
    return _nearest(holds, centres)


def _nearest(holds: sparse.csr_array, centres: sparse.csr_array) -> Ints:
    """Return the centre with the greatest cosine to each list."""
    lengths = np.sqrt(centres.power(2).sum(axis=1)).clip(min=1)
    return np.argmax((holds @ centres.T).toarray() / lengths, axis=1)
