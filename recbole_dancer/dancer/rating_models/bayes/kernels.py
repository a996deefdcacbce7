"""The sampler's inner loops.

Standard normal `shocks` come in as arguments and each group is summed by one call, so a draw
does not depend on how the groups are shared among threads. `gram` and `gradient` have the groups
on their last axis, so that one instruction serves several.
"""

from typing import NamedTuple

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.compiled import compiled

_kernel = compiled(fastmath=True, error_model="numpy")

# Rows in one matrix product: few enough to stay in cache, and for BLAS to start no threads.
_BATCH = 128
_SIDE_BY_SIDE = 64  # groups that are solved together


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
    """For each group, `gram = sum(precision x x')` and `gradient = sum(precision residual x)`."""
    bounds, rows, partner, age, table, shift = design
    width = table.shape[1]
    scaled = np.empty((_BATCH, width + 1), np.float32)  # the last column is the residual
    product = np.empty((width + 1, width + 1), np.float32)
    sums = np.empty((_SIDE_BY_SIDE, width + 1, width + 1), np.float32)
    for block in range(start, stop, _SIDE_BY_SIDE):
        count = min(_SIDE_BY_SIDE, stop - block)
        sums[:] = 0
        for n in range(count):
            begin, end = bounds[block + n], bounds[block + n + 1]
            for first in range(begin, end, _BATCH):
                size = min(_BATCH, end - first)
                for j in range(size):
                    row, other, age_bin = rows[first + j], partner[first + j], age[first + j]
                    root = np.sqrt(precision[row])
                    scaled[j, width] = root * residual[row]
                    for k in range(width):
                        scaled[j, k] = root * (table[other, k] + shift[age_bin, k])
                if first == begin:
                    np.dot(scaled[:size].T, scaled[:size], sums[n])
                else:
                    np.dot(scaled[:size].T, scaled[:size], product)
                    sums[n] += product
        for k in range(width):
            for m in range(width + 1):
                line = gram[k, m, block:] if m < width else gradient[k, block:]
                for n in range(count):
                    line[n] = sums[n, k, m]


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
    """Move each vector by N(P^-1 gradient, P^-1), for P = gram + diag(prior_precision)."""
    width, side = len(prior_precision), _SIDE_BY_SIDE
    # Cholesky's factor, with the inverse of each pivot, and below it the gradient.
    lower = np.zeros((width + 1, width, side))
    total, step = np.zeros(side), lower[width]
    for block in range(start, stop, side):
        count = min(side, stop - block)
        for k in range(width):
            for j in range(k, width + 1):
                line = gram[k, j, block:] if j < width else gradient[k, block:]
                for n in range(count):
                    total[n] = line[n]
                for m in range(k):
                    for n in range(side):
                        total[n] -= lower[j, m, n] * lower[k, m, n]
                if j == k:  # the prior bounds an exact pivot from below; a rounded one may not
                    for n in range(side):
                        lower[k, k, n] = 1 / np.sqrt(max(total[n], 0) + prior_precision[k])
                else:
                    for n in range(side):
                        lower[j, k, n] = total[n] * lower[k, k, n]
        for k in range(width - 1, -1, -1):
            for n in range(side):
                total[n] = step[k, n]
            for m in range(k + 1, width):
                for n in range(side):
                    total[n] -= lower[m, k, n] * step[m, n]
            for n in range(count):
                step[k, n] = (total[n] + shocks[block + n, k]) * lower[k, k, n]
                vectors[block + n, k] += step[k, n]


@_kernel
def mean_likelihood(
    k: int, gram: Floats, gradient: Floats, vectors: Floats, prior: float, mean: Floats
) -> tuple[Floats, Floats]:
    """The curvature and slope for the prior mean of coordinate k, with that integrated out."""
    curvature, slope = np.empty(len(mean)), np.empty(len(mean))
    for n in range(len(mean)):
        share = prior / (gram[k, k, n] + prior)
        curvature[n] = share * gram[k, k, n]
        slope[n] = share * gradient[k, n] + curvature[n] * (vectors[n, k] - mean[n])
    return curvature, slope


@_kernel
def draw_coordinate(
    k: int, gram: Floats, gradient: Floats, vectors: Floats, prior: float, mean: Floats,
    shocks: Floats,
) -> None:  # fmt: skip
    """Redraw coordinate k of the vectors, and keep their gradients current."""
    steps = np.empty(len(mean), np.float32)
    for n in range(len(mean)):
        variance = 1 / (gram[k, k, n] + prior)
        pull = gradient[k, n] + prior * (mean[n] - vectors[n, k])
        steps[n] = variance * pull + np.sqrt(variance) * shocks[n]
        vectors[n, k] += steps[n]
    for m in range(len(gradient)):
        for n in range(len(mean)):
            gradient[m, n] -= steps[n] * gram[k, m, n]


@_kernel
def draw_line(
    x: Floats, curvature: Floats, slope: Floats, prior_precision: float, shocks: Floats,
    line: Floats,
) -> Floats:  # fmt: skip
    """Redraw the two terms of `line[0] + line[1] x`; return its change, as `draw_effects` does."""
    a, b, c = prior_precision, 0.0, prior_precision
    first, second = -prior_precision * line[0], -prior_precision * line[1]
    for n in range(len(x)):
        a, b, c = a + curvature[n], b + curvature[n] * x[n], c + curvature[n] * x[n] ** 2
        first, second = first + slope[n], second + slope[n] * x[n]
    rest = c - b * b / a
    tilt = (second - b * first / a) / rest + shocks[1] / np.sqrt(rest)
    level = (first - b * tilt) / a + shocks[0] / np.sqrt(a)
    line[0], line[1] = line[0] + level, line[1] + tilt
    return level + tilt * x


@_kernel
def draw_offsets(
    cell: Ints, precision: Floats, residual: Floats, prior_precision: float, shocks: Floats,
    offsets: Floats,
) -> tuple[Floats, Floats]:  # fmt: skip
    """Redraw each cell's offset, and keep `residual` current; return the means and variances."""
    mean, variance = np.zeros(len(offsets)), np.zeros(len(offsets))
    for row in range(len(cell)):
        variance[cell[row]] += precision[row]
        mean[cell[row]] += precision[row] * residual[row]
    steps = np.empty(len(offsets), np.float32)
    for n in range(len(offsets)):
        curvature = variance[n]
        variance[n] = 1 / (curvature + prior_precision)
        mean[n] = variance[n] * (mean[n] + curvature * offsets[n])
        steps[n] = mean[n] + np.sqrt(variance[n]) * shocks[n] - offsets[n]
        offsets[n] += steps[n]
    for row in range(len(cell)):
        residual[row] -= steps[cell[row]]
    return mean, variance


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
