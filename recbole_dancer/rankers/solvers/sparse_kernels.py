"""Compiled sums over the rows of a sparse matrix, which is given as its three arrays."""

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.compiled import compiled, unsigned


@compiled(fastmath=True, error_model="numpy")
def add_damped(
    starts: Ints, columns: Ints, values: Floats, own_starts: Ints, own_items: Ints,
    own_weights: Floats, weight: float, weight_again: float, out: Floats,
) -> None:  # fmt: skip
    """Add weight * arcsinh(likeness / its root mean square) to each user's row of `out`.

    The likeness is the weighted sum of the rows of the user's items. Those items themselves get
    `weight_again` times it too.
    """
    total, met = np.zeros(out.shape[1], np.float32), np.empty(out.shape[1] + 1, unsigned)
    packed = np.empty_like(total)  # the totals that were met, side by side for vector instructions
    for user in range(len(out)):
        count, row, own = 0, out[user], range(own_starts[user], own_starts[user + 1])
        for n in own:
            source, strength = own_items[n], own_weights[n]
            for entry in range(unsigned(starts[source]), unsigned(starts[source + 1])):
                met[unsigned(count)] = item = unsigned(columns[entry])
                count += total[item] == 0
                total[item] += max(strength * values[entry], np.float32(1e-30))
        for n in range(count):
            packed[n] = total[met[n]]
        squares = np.float32(0)
        for n in range(count):
            squares += packed[n] ** 2
        scale = np.float32(1 / (np.sqrt(squares / (len(starts) - 1)) + 1e-6))
        for n in own if weight_again else range(0):
            if own_items[n] < len(row):
                row[own_items[n]] += weight_again * np.arcsinh(scale * total[own_items[n]])
        # This is arcsinh, in separate loops so that the square roots can use vector instructions.
        for n in range(count):
            x = scale * packed[n]
            packed[n] = x + np.sqrt(x * x + np.float32(1))
        for n in range(count):
            packed[n] = np.log(packed[n])
        for n in range(count):
            row[met[n]] += np.float32(weight) * packed[n]
            total[met[n]] = 0


@compiled()
def add_rows(
    starts: Ints,
    columns: Ints,
    values: Floats,
    rows: Ints,
    weights: Floats,
    slot: Ints,
    out: Floats,
) -> None:
    """Add weighted rows of a sparse matrix to `out[slot]`. A row that it lacks is empty."""
    for n, row in enumerate(rows):
        if row + 1 < len(starts):
            for entry in range(starts[row], starts[row + 1]):
                out[slot[columns[entry]]] += weights[n] * values[entry]


@compiled()
def dot_rows(
    starts: Ints, columns: Ints, values: Floats, rows: Ints, vector: Floats, out: Floats
) -> None:
    """Add to `out` the dot product of a vector with each of these rows of a sparse matrix."""
    for n, row in enumerate(rows):
        if row + 1 < len(starts):
            for entry in range(starts[row], starts[row + 1]):
                out[n] += values[entry] * vector[columns[entry]]
