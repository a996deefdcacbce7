"""Factors by sampled softmax, on several threads and with the same result on any number.

Each epoch deals the users and the items into groups at random. A cell, one group of each, draws
its rivals from its own items, which is sound because a softmax restricted to some items is again a
softmax. Cells with neither group in common then run side by side and share no write.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.compiled import group_order
from recbole_dancer.errors import DivergedError
from recbole_dancer.rankers.solvers.softmax_kernels import descend, draw_rivals

_GROUPS_BY_CLICKS = {20_000: 1, 200_000: 2, 2_000_000: 4, np.inf: 8}
_ITEMS_PER_GROUP = 50  # at least
_START_SCALE = 0.02  # a rare item keeps much of its start, as noise


@dataclass(frozen=True)
class SoftmaxConfig:
    size: int
    rivals: int
    nearest: float | None  # the share of clicks, around each, that give its rivals; None: any item
    epochs: int
    rate: float  # at first; it falls evenly to nothing
    penalty: float
    seed: int
    threads: int


def fit_softmax(
    user: Ints, item: Ints, shape: tuple[int, int], config: SoftmaxConfig
) -> tuple[Floats, Floats]:
    """User and item factors from clicks in order of time. Those without a click get zeros."""
    rng = np.random.default_rng(config.seed)
    (users, user), (items, item) = _renumbered(user), _renumbered(item)
    p, q = (
        _START_SCALE * rng.standard_normal((len(ids), config.size), np.float32)
        for ids in (users, items)
    )
    n_groups = next(groups for most, groups in _GROUPS_BY_CLICKS.items() if len(user) <= most)
    n_groups = max(1, min(n_groups, len(items) // _ITEMS_PER_GROUP))
    with ThreadPoolExecutor(min(config.threads, n_groups)) as threads:
        for epoch in range(config.epochs):
            deal = _Deal(user, item, p, q, n_groups, rng, config, epoch)
            for shift in range(n_groups):
                groups = np.arange(n_groups)
                list(threads.map(deal.train, groups, np.roll(groups, shift)))
    if not (np.isfinite(p).all() and np.isfinite(q).all()):
        raise DivergedError("Training diverged. Lower learning_rate.")
    user_factors, item_factors = (np.zeros((n, config.size), np.float32) for n in shape)
    user_factors[users], item_factors[items] = p, q
    return user_factors, item_factors


def _renumbered(ids: Ints) -> tuple[Ints, Ints]:
    """The distinct ids, and each one's place among them."""
    is_used = np.bincount(ids) > 0
    return np.flatnonzero(is_used), (is_used.cumsum(dtype=np.int32) - 1).take(ids)


class _Deal:
    """One epoch's groups."""

    def __init__(
        self, user: Ints, item: Ints, p: Floats, q: Floats, n_groups: int,
        rng: np.random.Generator, config: SoftmaxConfig, epoch: int,
    ) -> None:  # fmt: skip
        self._p, self._q, self._config, self._epoch = p, q, config, epoch
        user_group, self._item_group = (
            (rng.permutation(len(side)) % n_groups).astype(np.int8) for side in (p, q)
        )
        group = self._item_group.take(item)
        self._starts = np.r_[0, np.bincount(group, minlength=n_groups).cumsum()]
        order = group_order(group, self._starts)
        self._user, self._item = user.take(order), item.take(order)
        self._group_of_user = user_group.take(self._user)

    def train(self, user_group: int, item_group: int) -> float:
        config, own = self._config, slice(*self._starts[item_group : item_group + 2])
        rng = np.random.default_rng([config.seed, self._epoch, user_group, item_group])
        pool_user, pool_item = self._user[own], self._item[own]
        place = np.flatnonzero(self._group_of_user[own] == user_group)
        user, item = pool_user[place], pool_item[place]
        if config.nearest is None:
            pool_item = np.flatnonzero(self._item_group == item_group).astype(np.int32)
            pool_user = np.full_like(pool_item, -1)
        reach = int(np.ceil((config.nearest or 1) * len(pool_item)))
        draws = rng.random((len(place), config.rivals), np.float32)
        rivals = draw_rivals(user, item, place, pool_user, pool_item, reach, draws)
        # Shuffled only now, as clicks near in time draw from memory that is near too.
        order = rng.permutation(len(place))
        user, item, rivals = (column.take(order, axis=0) for column in (user, item, rivals))
        rate = config.rate * (1 - self._epoch / config.epochs)
        return descend(user, item, rivals, self._p, self._q, rate, config.penalty)
