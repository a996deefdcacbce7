"""Compiled sums over the rows of a CSR matrix, which is passed as `indptr`, `indices`, `data`."""

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.compiled import compiled, kernel, unsigned


@kernel
def add_damped_similarity(
    indptr: Ints,
    indices: Ints,
    data: Floats,
    history_starts: Ints,
    history_items: Ints,
    history_weights: Floats,
    weight: float,
    repeat_weight: float,
    out: Floats,
) -> None:
    """Add weight * arcsinh(s / rms(s)) to each user's row of the (users, items) array `out`.

    s is the similarity of every item to the user's history: the weighted sum of the history's rows
    in a CSR matrix of item-item weights. The items of the history itself also get `repeat_weight`
    times that value. User u has the history entries from `history_starts[u]` up to the next start.
    """
    n_items = len(indptr) - 1
    similarity = np.zeros(out.shape[1], np.float32)
    touched = np.empty(out.shape[1] + 1, unsigned)  # the items whose similarity is not 0
    packed = np.empty_like(similarity)  # their values, side by side for vector instructions
    for user in range(len(out)):
        scores = out[user]
        history = range(history_starts[user], history_starts[user + 1])
        n_touched = 0
        for n in history:
            source = history_items[n]
            source_weight = history_weights[n]
            for entry in range(unsigned(indptr[source]), unsigned(indptr[source + 1])):
                item = unsigned(indices[entry])
                # Always writing, and advancing only for a new item, is faster than a branch.
                touched[unsigned(n_touched)] = item
                n_touched += similarity[item] == 0
                similarity[item] += max(source_weight * data[entry], np.float32(1e-30))

        for n in range(n_touched):
            packed[n] = similarity[touched[n]]
        sum_of_squares = np.float32(0)
        for n in range(n_touched):
            sum_of_squares += packed[n] ** 2
        scale = np.float32(1 / (np.sqrt(sum_of_squares / n_items) + 1e-6))

        if repeat_weight:
            for n in history:
                seen_item = history_items[n]
                if seen_item < len(scores):
                    scores[seen_item] += repeat_weight * np.arcsinh(scale * similarity[seen_item])

        # This is arcsinh, in separate loops so that the square roots can use vector instructions.
        for n in range(n_touched):
            x = scale * packed[n]
            packed[n] = x + np.sqrt(x * x + np.float32(1))
        for n in range(n_touched):
            packed[n] = np.log(packed[n])
        for n in range(n_touched):
            scores[touched[n]] += np.float32(weight) * packed[n]
            similarity[touched[n]] = 0


@compiled()
def add_weighted_rows(
    indptr: Ints,
    indices: Ints,
    data: Floats,
    rows: Ints,
    weights: Floats,
    index_of_column: Ints,
    out: Floats,
) -> None:
    """Add the weighted sum of some rows of a CSR matrix to the vector `out`.

    Column j goes to `out[index_of_column[j]]`. A row past the matrix's end counts as empty.
    """
    for n, row in enumerate(rows):
        if row + 1 < len(indptr):
            for entry in range(indptr[row], indptr[row + 1]):
                out[index_of_column[indices[entry]]] += weights[n] * data[entry]


@compiled()
def add_row_dot_products(
    indptr: Ints, indices: Ints, data: Floats, rows: Ints, vector: Floats, out: Floats
) -> None:
    """Add to `out[n]` the dot product of `vector` with row `rows[n]` of a CSR matrix.

    A row past the matrix's end counts as empty.
    """
    for n, row in enumerate(rows):
        if row + 1 < len(indptr):
            for entry in range(indptr[row], indptr[row + 1]):
                out[n] += data[entry] * vector[indices[entry]]
