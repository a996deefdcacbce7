"""Segments of users who got similar lists.

A shift in demand among one segment's users moves a personalised model's score, even where the
demand of all users together stays flat.
"""

import numpy as np
from scipy import sparse

from recbole_dancer.arrays import Ints

_MAX_SEGMENTS = 8
_TOP_POSITIONS = 10  # They say enough about a list.
_K_MEANS_ROUNDS = 3
_SAMPLED_LISTS = 2000  # The segments' centres are found on so many.


def segment_lists(lists: Ints) -> Ints:
    """Return a segment for each of these (lists, positions), by k-means on the items that it holds.

    Equal lists share a segment.
    """
    lists = lists[:, :_TOP_POSITIONS]
    n_lists, n_positions = lists.shape
    row_starts = np.arange(n_lists + 1) * n_positions
    item_vectors = sparse.csr_array((np.ones(lists.size), lists.ravel(), row_starts))

    sample = np.random.default_rng(0).permutation(n_lists)[:_SAMPLED_LISTS]
    sample_vectors = item_vectors[sample]
    distinct = np.sort(np.unique(lists[sample], axis=0, return_index=True)[1])
    centres = item_vectors[sample[distinct[:_MAX_SEGMENTS]]]
    for _ in range(_K_MEANS_ROUNDS):
        segment = _nearest_centres(sample_vectors, centres)
        members = sparse.csr_array((np.ones(len(sample)), (segment, np.arange(len(sample)))))
        centres = members @ sample_vectors
    return _nearest_centres(item_vectors, centres)


def _nearest_centres(vectors: sparse.csr_array, centres: sparse.csr_array) -> Ints:
    """Return the index of the centre with the greatest cosine similarity to each vector."""
    lengths = np.sqrt(centres.power(2).sum(axis=1)).clip(min=1)
    return np.argmax((vectors @ centres.T).toarray() / lengths, axis=1)
