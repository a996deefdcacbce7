"""Matrix factorisation by sampled softmax, with the same result on any number of threads.

Each epoch splits the users and the items into groups at random. A block, which is one group of
users with one group of items, draws its negatives from its own items. That is sound, because a
softmax that is restricted to some items is again a softmax. Blocks with neither group in common
write to no shared row, and so they can run in parallel.
"""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.compiled import group_order
from recbole_dancer.errors import DivergedError
from recbole_dancer.rankers.solvers.softmax_kernels import draw_negatives, run_sgd

_GROUPS_BY_MAX_CLICKS = {20_000: 1, 200_000: 2, 2_000_000: 4, np.inf: 8}
_MIN_ITEMS_PER_GROUP = 50
_INITIAL_SCALE = 0.02  # It is small, because a rare item keeps much of its start, as noise.
_NO_USER = -1


@dataclass(frozen=True)
class SoftmaxConfig:
    embedding_size: int
    n_negatives: int
    nearest_share: float | None
    """The share of the clicks, around each click, whose items serve as its negatives. With None,
    negatives are drawn uniformly from the items."""
    epochs: int
    learning_rate: float
    """The rate of the first epoch. It then falls linearly towards 0."""
    penalty: float
    seed: int
    threads: int


def fit_softmax(
    user: Ints, item: Ints, shape: tuple[int, int], config: SoftmaxConfig
) -> tuple[Floats, Floats]:
    """Return user and item embeddings, fitted to clicks that are in order of time.

    `shape` is (users, items). A user or an item without a click gets zeros.
    """
    rng = np.random.default_rng(config.seed)
    active_users, user = _renumber(user)
    active_items, item = _renumber(item)
    size = config.embedding_size
    user_factors = _INITIAL_SCALE * rng.standard_normal((len(active_users), size), np.float32)
    item_factors = _INITIAL_SCALE * rng.standard_normal((len(active_items), size), np.float32)

    n_groups = _number_of_groups(len(user), len(active_items))
    groups = np.arange(n_groups)
    with ThreadPoolExecutor(min(config.threads, n_groups)) as executor:

        def prepare(number: int) -> Future[_Epoch]:
            return executor.submit(
                _Epoch, number, user, item, user_factors, item_factors, n_groups, rng, config
            )

        next_epoch = prepare(0)
        for number in range(config.epochs):
            epoch = next_epoch.result()
            if number + 1 < config.epochs:  # Its clicks are sorted while this epoch trains.
                next_epoch = prepare(number + 1)
            for shift in range(n_groups):
                list(executor.map(epoch.train_block, groups, np.roll(groups, shift)))
    if not (np.isfinite(user_factors).all() and np.isfinite(item_factors).all()):
        raise DivergedError("Training diverged. Lower learning_rate.")

    n_users, n_items = shape
    all_user_factors = np.zeros((n_users, size), np.float32)
    all_item_factors = np.zeros((n_items, size), np.float32)
    all_user_factors[active_users] = user_factors
    all_item_factors[active_items] = item_factors
    return all_user_factors, all_item_factors


def _renumber(ids: Ints) -> tuple[Ints, Ints]:
    """Return the distinct ids in order, and the index of each of `ids` among them."""
    is_used = np.bincount(ids) > 0
    new_ids = is_used.cumsum(dtype=np.int32) - 1
    return np.flatnonzero(is_used), new_ids.take(ids)


def _number_of_groups(n_clicks: int, n_items: int) -> int:
    """Return how many groups to split users and items into, whatever the number of threads."""
    n_groups = next(n for max_clicks, n in _GROUPS_BY_MAX_CLICKS.items() if n_clicks <= max_clicks)
    return max(1, min(n_groups, n_items // _MIN_ITEMS_PER_GROUP))


class _Epoch:
    """One pass over the clicks, with its own random groups of users and of items."""

    def __init__(
        self,
        number: int,
        user: Ints,
        item: Ints,
        user_factors: Floats,
        item_factors: Floats,
        n_groups: int,
        rng: np.random.Generator,
        config: SoftmaxConfig,
    ) -> None:
        self._number = number
        self._user_factors = user_factors
        self._item_factors = item_factors
        self._config = config
        group_of_user = (rng.permutation(len(user_factors)) % n_groups).astype(np.int8)
        self._group_of_item = (rng.permutation(len(item_factors)) % n_groups).astype(np.int8)

        # The clicks are sorted by item group, and stay in order of time within each group.
        item_group_of_click = self._group_of_item.take(item)
        self._group_starts = np.r_[0, np.bincount(item_group_of_click, minlength=n_groups).cumsum()]
        order = group_order(item_group_of_click, self._group_starts)
        self._user = user.take(order)
        self._item = item.take(order)
        self._user_group_of_click = group_of_user.take(self._user)

    def train_block(self, user_group: int, item_group: int) -> None:
        """Take a gradient step on each click of these two groups."""
        config = self._config
        rng = np.random.default_rng([config.seed, self._number, user_group, item_group])

        # Negatives are drawn from a pool: by default, all users' clicks on this group of items.
        clicks = slice(self._group_starts[item_group], self._group_starts[item_group + 1])
        pool_user = self._user[clicks]
        pool_item = self._item[clicks]
        index_in_pool = np.flatnonzero(self._user_group_of_click[clicks] == user_group)
        user = pool_user[index_in_pool]
        item = pool_item[index_in_pool]
        if config.nearest_share is None:
            pool_item = np.flatnonzero(self._group_of_item == item_group).astype(np.int32)
            pool_user = np.full_like(pool_item, _NO_USER)
            window = len(pool_item)
        else:
            window = int(np.ceil(config.nearest_share * len(pool_item)))
        draws = rng.random((len(user), config.n_negatives), np.float32)
        negatives = draw_negatives(user, item, index_in_pool, pool_user, pool_item, window, draws)

        # The clicks are shuffled only now, as those near in time draw from nearby memory.
        order = rng.permutation(len(user))
        learning_rate = config.learning_rate * (1 - self._number / config.epochs)
        run_sgd(
            user.take(order),
            item.take(order),
            negatives.take(order, axis=0),
            self._user_factors,
            self._item_factors,
            learning_rate,
            config.penalty,
        )
