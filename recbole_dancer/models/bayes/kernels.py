"""The sampler's inner loops.

Standard normal `shocks` come in as arguments and each group is summed by one call, so a draw
does not depend on how the groups are shared among threads.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from recbole_dancer.arrays import Floats, Ints

_kernel = njit(cache=True, nogil=True, fastmath=True, error_model="numpy")

# Rows in one matrix product: few enough to stay in cache, and for BLAS to start no threads.
_BATCH = 128


class Design(NamedTuple):
    """Rows sorted by group. Group g has the places `bounds[g]:bounds[g + 1]`.

    Place j is row `rows[j]` of the log, and its regressors are `table[partner[j]] + shift[age[j]]`.
    """

    bounds: Ints
    rows: Ints
    partner: Ints
    age: Ints
    table: Floats
    shift: Floats


@_kernel
def normal_equations(
    start: int,
    stop: int,
    design: Design,
    precision: Floats,
    residual: Floats,
    gram: Floats,
    gradient: Floats,
) -> None:
    """Set `gram[g] = sum(precision x x')` and `gradient[g] = sum(precision residual x)`."""
    bounds, rows, partner, age, table, shift = design
    width = table.shape[1]
    scaled = np.empty((_BATCH, width), np.float32)
    product = np.empty((width, width), np.float32)
    for group in range(start, stop):
        gram[group] = 0
        gradient[group] = 0
        for first in range(bounds[group], bounds[group + 1], _BATCH):
            size = min(_BATCH, bounds[group + 1] - first)
            for j in range(size):
                row, other, age_bin = rows[first + j], partner[first + j], age[first + j]
                root = np.sqrt(precision[row])
                error = root * residual[row]
                for k in range(width):
                    scaled[j, k] = root * (table[other, k] + shift[age_bin, k])
                    gradient[group, k] += error * scaled[j, k]
            np.dot(scaled[:size].T, scaled[:size], product)
            for k in range(width):
                for m in range(width):
                    gram[group, k, m] += product[k, m]


@_kernel
def draw_vectors(
    start: int,
    stop: int,
    gram: Floats,
    gradient: Floats,
    prior_precision: Floats,
    shocks: Floats,
    vectors: Floats,
) -> None:
    """Move `vectors[g]` by N(P^-1 gradient[g], P^-1), for P = gram[g] + diag(prior_precision)."""
    width = len(prior_precision)
    lower = np.empty((width, width))
    inverse_pivot = np.empty(width)
    step = np.empty(width)
    for group in range(start, stop):
        for k in range(width):
            pivot = gram[group, k, k] + prior_precision[k]
            total = np.float64(gradient[group, k])
            for m in range(k):
                pivot -= lower[k, m] ** 2
                total -= lower[k, m] * step[m]
            # The prior bounds an exact pivot from below; a rounded one may fall short.
            inverse_pivot[k] = 1 / np.sqrt(max(pivot, prior_precision[k]))
            step[k] = total * inverse_pivot[k]
            for j in range(k + 1, width):
                total = np.float64(gram[group, k, j])
                for m in range(k):
                    total -= lower[j, m] * lower[k, m]
                lower[j, k] = total * inverse_pivot[k]
        for k in range(width - 1, -1, -1):
            total = step[k] + shocks[group, k]
            for m in range(k + 1, width):
                total -= lower[m, k] * step[m]
            step[k] = total * inverse_pivot[k]
            vectors[group, k] += step[k]


@_kernel
def move_coordinate(k: int, steps: Floats, gram: Floats, gradient: Floats, vectors: Floats) -> None:
    """Add `steps` to coordinate k of the vectors, and keep their gradients current."""
    for group, step in enumerate(steps):
        vectors[group, k] += step
        for m in range(gradient.shape[1]):
            gradient[group, m] -= step * gram[group, k, m]


@_kernel
def apply_steps(start: int, stop: int, design: Design, steps: Floats, residual: Floats) -> None:
    """Take `x . steps[g]` from the residual of each row of group g."""
    bounds, rows, partner, age, table, shift = design
    for group in range(start, stop):
        for j in range(bounds[group], bounds[group + 1]):
            other, age_bin = partner[j], age[j]
            change = np.float32(0)
            for k in range(table.shape[1]):
                change += steps[group, k] * (table[other, k] + shift[age_bin, k])
            residual[rows[j]] -= change


@_kernel
def draw_effects(
    bounds: Ints,
    members: Ints,
    curvature: Floats,
    slope: Floats,
    prior_precision: float,
    shocks: Floats,
    effects: Floats,
) -> Floats:
    """Redraw each effect in turn; return the change d of each member's sum of effects.

    Effect j counts for `members[bounds[j]:bounds[j + 1]]`. The log likelihood is
    `sum(slope d - curvature d^2 / 2)`, and an effect's prior is N(0, 1 / prior_precision).
    """
    change = np.zeros_like(slope)
    for j in range(len(effects)):
        precision, pull = prior_precision, -prior_precision * effects[j]
        for place in range(bounds[j], bounds[j + 1]):
            member = members[place]
            precision += curvature[member]
            pull += slope[member] - curvature[member] * change[member]
        step = pull / precision + shocks[j] / np.sqrt(precision)
        effects[j] += step
        for place in range(bounds[j], bounds[j + 1]):
            change[members[place]] += step
    return change
