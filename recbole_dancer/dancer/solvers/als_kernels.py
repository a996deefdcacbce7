"""The compiled loops of alternating least squares. They release the GIL and share no writes."""

import numpy as np
from numba import njit

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.compiled import kernel, unsigned

NONE, ADD, MULTIPLY = 0, 1, 2  # how age factors enter the score
AGE_MODES = {"none": NONE, "add": ADD, "multiply": MULTIPLY}

_inlined = njit(fastmath=True, error_model="numpy", inline="always")
_f32 = np.float32
_ROWS_TOGETHER = 4


@_inlined
def _dot(left: Floats, right: Floats) -> np.float32:
    total = _f32(0)
    for k in range(len(right)):
        total += left[k] * right[k]
    return total


@_inlined
def _normal_product(
    x: Floats, weight: Floats, target: Floats, with_target: np.float32, rows: int, v: Floats,
    out: Floats,
) -> None:  # fmt: skip
    """out = X' W (X v - with_target * target), where X has a last column of ones, not stored.

    Four rows go together, and so share each read of `v` and each write to `out`.
    """
    size = x.shape[1]
    for k in range(size + 1):
        out[k] = 0
    for block in range((rows + _ROWS_TOGETHER - 1) // _ROWS_TOGETHER):
        row = block * _ROWS_TOGETHER
        a = b = c = d = _f32(0)
        for k in range(size):
            a += x[row, k] * v[k]
            b += x[row + 1, k] * v[k]
            c += x[row + 2, k] * v[k]
            d += x[row + 3, k] * v[k]
        a = weight[row] * (a + v[size] - with_target * target[row])
        b = weight[row + 1] * (b + v[size] - with_target * target[row + 1])
        c = weight[row + 2] * (c + v[size] - with_target * target[row + 2])
        d = weight[row + 3] * (d + v[size] - with_target * target[row + 3])
        for k in range(size):
            out[k] += a * x[row, k] + b * x[row + 1, k] + c * x[row + 2, k] + d * x[row + 3, k]
        out[size] += a + b + c + d


@_inlined
def _ridge(
    x: Floats, weight: Floats, target: Floats, rows: int, penalty: Floats, free: Floats,
    steps: int, solution: Floats, residual: Floats, direction: Floats, product: Floats,
) -> None:  # fmt: skip
    """Improve `solution` by conjugate gradients. Coordinates with `free` 0 do not move."""
    _normal_product(x, weight, target, _f32(1), rows, solution, product)
    for k in range(len(solution)):
        residual[k] = -(product[k] + penalty[k] * solution[k]) * free[k]
        direction[k] = residual[k]
    norm = _dot(residual, residual)
    for _ in range(steps):
        if norm < 1e-12:
            break
        _normal_product(x, weight, target, _f32(0), rows, direction, product)
        for k in range(len(solution)):
            product[k] = (product[k] + penalty[k] * direction[k]) * free[k]
        curvature = _dot(direction, product)
        if curvature <= 0:
            break
        step = norm / curvature
        for k in range(len(solution)):
            solution[k] += step * direction[k]
            residual[k] -= step * product[k]
        previous, norm = norm, _dot(residual, residual)
        for k in range(len(solution)):
            direction[k] = residual[k] + norm / previous * direction[k]


@kernel
def solve_side(
    first: int, last: int, starts: Ints, other: Ints, age: Ints, rating: Floats, weight: Floats,
    factors: Floats, offsets: Floats, other_factors: Floats, other_offsets: Floats,
    age_factors: Floats, age_offsets: Floats, mode: int, side_is_user: bool,
    penalty: Floats, free: Floats, steps: int,
) -> None:  # fmt: skip
    """Refit the factors and offset of users (or items) `first` to `last`, all else held fixed."""
    size = factors.shape[1]
    longest = 0
    for entity in range(first, last):
        longest = max(longest, starts[entity + 1] - starts[entity])
    room = longest + _ROWS_TOGETHER  # rows past an entity's last have no weight
    x, target, own_weight = np.zeros((room, size), _f32), np.zeros(room, _f32), np.zeros(room, _f32)
    scratch = np.empty((4, size + 1), _f32)
    solution, residual, direction, product = scratch[0], scratch[1], scratch[2], scratch[3]
    for entity in range(first, last):
        begin, end = starts[entity], starts[entity + 1]
        if begin == end:
            continue
        for n in range(end - begin):
            j, t = unsigned(other[begin + n]), age[begin + n]
            rest = rating[begin + n] - other_offsets[j] - age_offsets[t]
            if mode == MULTIPLY:
                for k in range(size):
                    x[n, k] = other_factors[j, k] * age_factors[t, k]
            elif mode == ADD and side_is_user:
                for k in range(size):
                    x[n, k] = other_factors[j, k] + age_factors[t, k]
            else:
                for k in range(size):
                    x[n, k] = other_factors[j, k]
                if mode == ADD:
                    for k in range(size):
                        rest -= other_factors[j, k] * age_factors[t, k]
            target[n], own_weight[n] = rest, weight[begin + n]
        for n in range(end - begin, end - begin + _ROWS_TOGETHER):
            own_weight[n] = 0
        for k in range(size):
            solution[k] = factors[entity, k]
        solution[size] = offsets[entity]
        _ridge(
            x, own_weight, target, end - begin, penalty, free, steps, solution, residual, direction,
            product,
        )  # fmt: skip
        for k in range(size):
            factors[entity, k] = solution[k]
        offsets[entity] = solution[size]


@_inlined
def _add_outer_products(x: Floats, weight: Floats, gram: Floats) -> None:
    """gram += X' W X, for four rows."""
    for j in range(len(gram)):
        a, b = weight[0] * x[0, j], weight[1] * x[1, j]
        c, d = weight[2] * x[2, j], weight[3] * x[3, j]
        for k in range(len(gram)):
            gram[j, k] += a * x[0, k] + b * x[1, k] + c * x[2, k] + d * x[3, k]


@kernel
def age_equations(
    first: int, last: int, starts: Ints, item: Ints, age: Ints, rating: Floats, weight: Floats,
    user_factors: Floats, user_offsets: Floats, item_factors: Floats, item_offsets: Floats,
    age_factors: Floats, age_offsets: Floats, mode: int,
) -> tuple[Floats, Floats, float]:  # fmt: skip
    """Over these users' rows: each age's X'WX and X'W(residual), and the weighted squared error.

    The columns of X are the age factors' inputs, if the model has any, and then ones.
    """
    size = user_factors.shape[1]
    width = 1 if mode == NONE else size + 1
    gram, moment = np.zeros((len(age_offsets), width, width)), np.zeros((len(age_offsets), width))
    # Each age's rows wait until there are four, which then share each write to its matrix.
    waiting = np.ones((len(gram), _ROWS_TOGETHER, width), _f32)
    weights, n_waiting = np.zeros((len(gram), _ROWS_TOGETHER)), np.zeros(len(gram), np.int64)
    loss = 0.0
    for u in range(first, last):
        for row in range(starts[u], starts[u + 1]):
            i, t = unsigned(item[row]), age[row]
            x = waiting[t, n_waiting[t]]
            error = rating[row] - user_offsets[u] - item_offsets[i] - age_offsets[t]
            if mode != MULTIPLY:
                for k in range(size):
                    error -= user_factors[u, k] * item_factors[i, k]
            if mode != NONE:
                for k in range(size):
                    x[k] = user_factors[u, k] * (item_factors[i, k] if mode == MULTIPLY else 1)
                # In a loop that also writes, the order of a sum would depend on memory addresses.
                for k in range(size):
                    error -= x[k] * age_factors[t, k]
            loss += weight[row] * error * error
            for j in range(width):
                moment[t, j] += weight[row] * x[j] * error
            weights[t, n_waiting[t]] = weight[row]
            n_waiting[t] = (n_waiting[t] + 1) % _ROWS_TOGETHER
            if not n_waiting[t]:
                _add_outer_products(waiting[t], weights[t], gram[t])
    for t in range(len(gram)):
        weights[t, n_waiting[t] :] = 0
        _add_outer_products(waiting[t], weights[t], gram[t])
    return gram, moment, loss
