"""The compiled loops of sampled softmax. They release the GIL."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, void
from numba.extending import intrinsic

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.compiled import kernel

NO_RIVAL = -1

_f32 = np.float32
_AHEAD = 4  # clicks, whose factors are fetched while this one is worked on
_PER_CACHE_LINE = 16


@intrinsic
def _prefetch(_: Any, address: Any) -> Any:
    """A hint to the processor, which changes no result."""

    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> None:
        pointer, whole = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, whole, whole, whole])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        # To be read, kept in every cache, and as data.
        builder.call(hint, [builder.inttoptr(arguments[0], pointer), whole(0), whole(3), whole(1)])

    return void(address), emit


@njit(inline="always")
def _fetch_row(table: Floats, row: int) -> None:
    for k in range(0, table.shape[1] + 1, _PER_CACHE_LINE):
        address = table.ctypes.data + np.uint64(4 * (row * table.shape[1] + k))
        _prefetch(address)  # type: ignore[call-arg]  # Numba passes the first argument


@kernel
def draw_rivals(
    user: Ints, item: Ints, place: Ints, pool_user: Ints, pool_item: Ints, reach: int,
    draws: Floats,
) -> Ints:  # fmt: skip
    """For each click, items from the `reach` entries of the pool around its `place`.

    `draws` is (clicks, rivals), uniform in [0, 1). The user's own entries say nothing about what
    was on offer, and the clicked item is no rival to itself.
    """
    rivals = np.empty(draws.shape, np.int32)
    for n in range(len(user)):
        first = min(max(place[n] - reach // 2, 0), len(pool_item) - reach)
        for k in range(draws.shape[1]):
            entry = first + min(int(draws[n, k] * reach), reach - 1)
            is_rival = pool_user[entry] != user[n] and pool_item[entry] != item[n]
            rivals[n, k] = pool_item[entry] if is_rival else NO_RIVAL
    return rivals


@kernel
def descend(
    user: Ints, item: Ints, rivals: Ints, user_factors: Floats, item_factors: Floats,
    rate: float, penalty: float,
) -> float:  # fmt: skip
    """One gradient step a click on -log softmax(p_u . q) over its item and rivals; the summed loss.

    The penalty shrinks the user's and the clicked item's factors.
    """
    size, step, keep = user_factors.shape[1], _f32(rate), _f32(1 - rate * penalty)
    offered, share = np.empty(rivals.shape[1] + 1, np.int32), np.empty(rivals.shape[1] + 1, _f32)
    slope, loss = np.empty(size, _f32), 0.0
    for n in range(len(user)):
        later = min(n + _AHEAD, len(user) - 1)
        _fetch_row(user_factors, user[later])
        _fetch_row(item_factors, item[later])
        for rival in rivals[later]:
            _fetch_row(item_factors, max(rival, 0))
        p, count = user_factors[user[n]], 1
        offered[0] = item[n]
        for rival in rivals[n]:
            offered[count] = rival
            count += rival != NO_RIVAL
        highest = _f32(-1e30)
        for c in range(count):
            q, logit = item_factors[offered[c]], _f32(0)
            for k in range(size):
                logit += p[k] * q[k]
            share[c], highest = logit, max(highest, logit)
        loss += highest - share[0]
        total = _f32(0)
        for c in range(count):
            share[c] = np.exp(share[c] - highest)
            total += share[c]
        loss += np.log(total)
        slope[:] = 0
        for c in range(count):
            q, error = item_factors[offered[c]], step * (share[c] / total - _f32(c == 0))
            shrink = keep if c == 0 else _f32(1)
            for k in range(size):
                slope[k] += error * q[k]
                q[k] = shrink * q[k] - error * p[k]
        for k in range(size):
            p[k] = keep * p[k] - slope[k]
    return loss
