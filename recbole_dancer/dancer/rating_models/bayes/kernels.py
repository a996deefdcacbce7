"""The sampler's compiled inner loops, and the grouping of rows that they read.

Standard normal `shocks` come in as arguments and each group is summed by one call, so a draw
does not depend on how the groups are shared among threads. `gram` (width, width, groups) and
`gradient` (width, groups) have the groups on their last axis, so that one instruction serves
several groups.

A Gaussian log likelihood is passed as a `curvature` and a `slope`: a change d in the current
values adds `sum(slope * d - curvature * d**2 / 2)` to it.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.compiled import kernel

# Few enough rows to stay in cache, and for BLAS to start no threads.
_ROWS_PER_PRODUCT = 128
_GROUPS_PER_BLOCK = 64  # solved side by side
_GROUP_OVERHEAD_IN_ROWS = 30  # a group costs the kernels as much as this many rows


class Design(NamedTuple):
    """A linear regression for each group of rows.

    Group g has the entries `bounds[g]:bounds[g + 1]`. Entry j is row `rows[j]` of the log, and its
    regressors are `by_partner[partner[j]] + by_age[age[j]]`.
    """

    bounds: Ints
    rows: Ints
    partner: Ints
    age: Ints
    by_partner: Floats
    by_age: Floats


class RowGroups:
    """The rows of a log, grouped by user, by item or by age bin.

    Group g holds the rows `rows[bounds[g]:bounds[g + 1]]`, of which there may be none. A row's
    partner is its item if the groups are users, and otherwise its user. `partner` and `age` follow
    the order of `rows`. Indices are unsigned, which spares the kernels a test for negative ones.
    """

    def __init__(self, group: Ints, n_groups: int, partner: Ints, age: Ints, threads: int) -> None:
        # The kernels check no bounds, so a bad index must not reach them.
        if group.min() < 0 or group.max() >= n_groups:
            raise ValueError(
                f"Indices span {group.min()} to {group.max()}, not 0 to {n_groups - 1}."
            )
        self.counts = np.bincount(group, minlength=n_groups)
        self.has_rows = self.counts > 0
        self.bounds = np.append(0, self.counts.cumsum()).astype(np.uint32)
        self.rows = np.argsort(group, kind="stable").astype(np.uint32)
        self.partner = partner[self.rows].astype(np.uint32)
        self.age = age[self.rows].astype(np.uint32)

        work_so_far = (self.counts + _GROUP_OVERHEAD_IN_ROWS).cumsum()
        splits = np.searchsorted(work_so_far, work_so_far[-1] * np.arange(1, threads) / threads)
        self._thread_ranges = list(pairwise([0, *splits.tolist(), n_groups]))

    def __len__(self) -> int:
        return len(self.counts)

    def design(self, by_partner: Floats, by_age: Floats) -> Design:
        """Return the regression in which a row's regressors are its partner's plus its age's."""
        return Design(self.bounds, self.rows, self.partner, self.age, by_partner, by_age)

    def run_in_threads(self, function: Callable[..., None], *arguments: Design | Floats) -> None:
        """Call `function(start, stop, *arguments)` on one range of the groups in each thread."""
        first_range, *other_ranges = self._thread_ranges
        with ThreadPoolExecutor(len(self._thread_ranges)) as pool:
            jobs = [pool.submit(function, start, stop, *arguments) for start, stop in other_ranges]
            function(*first_range, *arguments)
            for job in jobs:
                job.result()


@kernel
def fill_normal_equations(
    start: int,
    stop: int,
    design: Design,
    row_precision: Floats,
    residual: Floats,
    gram: Floats,
    gradient: Floats,
) -> None:
    """Fill in the weighted least-squares equations of groups `start` to `stop`.

    Over a group's rows with regressors x, `gram = sum(precision x x')` and
    `gradient = sum(precision residual x)`.
    """
    bounds, rows, partners, ages, by_partner, by_age = design
    width = by_partner.shape[1]
    # With the residual as a last column, one product gives both the Gram matrix and the gradient.
    scaled = np.empty((_ROWS_PER_PRODUCT, width + 1), np.float32)
    product = np.empty((width + 1, width + 1), np.float32)
    sums = np.empty((_GROUPS_PER_BLOCK, width + 1, width + 1), np.float32)
    for block in range(start, stop, _GROUPS_PER_BLOCK):
        n_groups = min(_GROUPS_PER_BLOCK, stop - block)
        sums[:] = 0
        for n in range(n_groups):
            begin = bounds[block + n]
            end = bounds[block + n + 1]
            for first in range(begin, end, _ROWS_PER_PRODUCT):
                n_rows = min(_ROWS_PER_PRODUCT, end - first)
                for j in range(n_rows):
                    row = rows[first + j]
                    partner = partners[first + j]
                    age = ages[first + j]
                    root_precision = np.sqrt(row_precision[row])
                    scaled[j, width] = root_precision * residual[row]
                    for k in range(width):
                        scaled[j, k] = root_precision * (by_partner[partner, k] + by_age[age, k])
                if first == begin:
                    np.dot(scaled[:n_rows].T, scaled[:n_rows], sums[n])
                else:
                    np.dot(scaled[:n_rows].T, scaled[:n_rows], product)
                    sums[n] += product
        for k in range(width):
            for m in range(width + 1):
                destination = gram[k, m, block:] if m < width else gradient[k, block:]
                for n in range(n_groups):
                    destination[n] = sums[n, k, m]


@kernel
def draw_vectors(
    start: int,
    stop: int,
    gram: Floats,
    gradient: Floats,
    prior_precision: Floats,
    shocks: Floats,
    vectors: Floats,
) -> None:
    """Move vectors `start` to `stop` by a draw from N(P^-1 gradient, P^-1), in place.

    P = gram + diag(prior_precision). With Cholesky's factor L of P, the move is
    L'^-1 (L^-1 gradient + shocks). The innermost loops run over a block of groups.
    """
    width = len(prior_precision)
    # L, with the inverse of each pivot on its diagonal. An extra last row gets L^-1 gradient.
    lower = np.zeros((width + 1, width, _GROUPS_PER_BLOCK))
    step = lower[width]
    total = np.zeros(_GROUPS_PER_BLOCK)
    for block in range(start, stop, _GROUPS_PER_BLOCK):
        n_groups = min(_GROUPS_PER_BLOCK, stop - block)
        # Factorise, column by column.
        for k in range(width):
            for j in range(k, width + 1):
                source = gram[k, j, block:] if j < width else gradient[k, block:]
                for n in range(n_groups):
                    total[n] = source[n]
                for m in range(k):
                    for n in range(_GROUPS_PER_BLOCK):
                        total[n] -= lower[j, m, n] * lower[k, m, n]
                if j == k:  # the prior bounds an exact pivot from below; a rounded one may not
                    for n in range(_GROUPS_PER_BLOCK):
                        lower[k, k, n] = 1 / np.sqrt(max(total[n], 0) + prior_precision[k])
                else:
                    for n in range(_GROUPS_PER_BLOCK):
                        lower[j, k, n] = total[n] * lower[k, k, n]
        # Substitute backward, adding the shocks.
        for k in range(width - 1, -1, -1):
            for n in range(_GROUPS_PER_BLOCK):
                total[n] = step[k, n]
            for m in range(k + 1, width):
                for n in range(_GROUPS_PER_BLOCK):
                    total[n] -= lower[m, k, n] * step[m, n]
            for n in range(n_groups):
                step[k, n] = (total[n] + shocks[block + n, k]) * lower[k, k, n]
                vectors[block + n, k] += step[k, n]


@kernel
def update_residuals(
    start: int, stop: int, design: Design, steps: Floats, residual: Floats
) -> None:
    """Update the residuals of groups `start` to `stop`, whose vectors have moved by `steps`."""
    bounds, rows, partners, ages, by_partner, by_age = design
    for group in range(start, stop):
        for j in range(bounds[group], bounds[group + 1]):
            partner = partners[j]
            age = ages[j]
            change = np.float32(0)
            for k in range(by_partner.shape[1]):
                change += steps[group, k] * (by_partner[partner, k] + by_age[age, k])
            residual[rows[j]] -= change


@kernel
def prior_mean_likelihood(
    k: int,
    gram: Floats,
    gradient: Floats,
    vectors: Floats,
    prior_precision: float,
    prior_mean: Floats,
) -> tuple[Floats, Floats]:
    """Return the curvature and slope of the log likelihood in each vector's k-th prior mean.

    Coordinate k of the vectors themselves is integrated out.
    """
    curvature = np.empty(len(prior_mean))
    slope = np.empty(len(prior_mean))
    for n in range(len(prior_mean)):
        prior_share = prior_precision / (gram[k, k, n] + prior_precision)
        curvature[n] = prior_share * gram[k, k, n]
        slope[n] = prior_share * gradient[k, n] + curvature[n] * (vectors[n, k] - prior_mean[n])
    return curvature, slope


@kernel
def draw_coordinate(
    k: int,
    gram: Floats,
    gradient: Floats,
    vectors: Floats,
    prior_precision: float,
    prior_mean: Floats,
    shocks: Floats,
) -> None:
    """Redraw coordinate k of every vector given its others, and update `gradient` to match."""
    steps = np.empty(len(prior_mean), np.float32)
    for n in range(len(prior_mean)):
        variance = 1 / (gram[k, k, n] + prior_precision)
        slope = gradient[k, n] + prior_precision * (prior_mean[n] - vectors[n, k])
        steps[n] = variance * slope + np.sqrt(variance) * shocks[n]
        vectors[n, k] += steps[n]
    for m in range(len(gradient)):
        for n in range(len(prior_mean)):
            gradient[m, n] -= steps[n] * gram[k, m, n]


@kernel
def draw_linear_trend(
    x: Floats,
    curvature: Floats,
    slope: Floats,
    prior_precision: float,
    shocks: Floats,
    trend: Floats,
) -> Floats:
    """Redraw both terms of `trend[0] + trend[1] * x` in place, and return its change at each x.

    A change d has log likelihood `sum(slope d - curvature d^2 / 2)`, and each term's prior is
    N(0, 1 / prior_precision).
    """
    level_precision = prior_precision
    cross_precision = 0.0
    tilt_precision = prior_precision
    level_gradient = -prior_precision * trend[0]
    tilt_gradient = -prior_precision * trend[1]
    for n in range(len(x)):
        level_precision += curvature[n]
        cross_precision += curvature[n] * x[n]
        tilt_precision += curvature[n] * x[n] ** 2
        level_gradient += slope[n]
        tilt_gradient += slope[n] * x[n]

    # Draw the tilt with the level integrated out, and then the level given the tilt.
    tilt_precision -= cross_precision * cross_precision / level_precision
    tilt_gradient -= cross_precision * level_gradient / level_precision
    tilt_step = tilt_gradient / tilt_precision + shocks[1] / np.sqrt(tilt_precision)
    level_gradient -= cross_precision * tilt_step
    level_step = level_gradient / level_precision + shocks[0] / np.sqrt(level_precision)
    trend[0] += level_step
    trend[1] += tilt_step
    return level_step + tilt_step * x


@kernel
def draw_offsets(
    cell_of_row: Ints,
    row_precision: Floats,
    residual: Floats,
    prior_precision: float,
    shocks: Floats,
    offsets: Floats,
) -> tuple[Floats, Floats]:
    """Redraw each cell's offset and update `residual`, in place. Each row is in one cell.

    Returns the means and the variances of the distributions that the offsets were drawn from.
    """
    # To save memory, these first gather each cell's slope and curvature.
    mean = np.zeros(len(offsets))
    variance = np.zeros(len(offsets))
    for row in range(len(cell_of_row)):
        variance[cell_of_row[row]] += row_precision[row]
        mean[cell_of_row[row]] += row_precision[row] * residual[row]
    steps = np.empty(len(offsets), np.float32)
    for cell in range(len(offsets)):
        slope = mean[cell]
        curvature = variance[cell]
        variance[cell] = 1 / (curvature + prior_precision)
        mean[cell] = variance[cell] * (slope + curvature * offsets[cell])
        steps[cell] = mean[cell] + np.sqrt(variance[cell]) * shocks[cell] - offsets[cell]
        offsets[cell] += steps[cell]
    for row in range(len(cell_of_row)):
        residual[row] -= steps[cell_of_row[row]]
    return mean, variance


@kernel
def draw_effects(
    bounds: Ints,
    members: Ints,
    curvature: Floats,
    slope: Floats,
    prior_precision: float,
    shocks: Floats,
    effects: Floats,
) -> Floats:
    """Redraw overlapping effects in turn, and return the change d in each member's sum of them.

    Effect j is added to `members[bounds[j]:bounds[j + 1]]`. The log likelihood is
    `sum(slope d - curvature d^2 / 2)`, and an effect's prior is N(0, 1 / prior_precision).
    """
    change = np.zeros_like(slope)
    for j in range(len(effects)):
        precision = prior_precision
        gradient = -prior_precision * effects[j]
        for entry in range(bounds[j], bounds[j + 1]):
            member = members[entry]
            precision += curvature[member]
            gradient += slope[member] - curvature[member] * change[member]
        step = gradient / precision + shocks[j] / np.sqrt(precision)
        effects[j] += step
        for entry in range(bounds[j], bounds[j + 1]):
            change[members[entry]] += step
    return change
