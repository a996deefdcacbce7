"""The compiled loops of sampled softmax. They release the GIL."""

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.compiled import kernel, prefetch, unsigned

NO_NEGATIVE = -1

_PREFETCH_DISTANCE = 4  # The embeddings of the click this far ahead are fetched in the meantime.
_FLOATS_PER_CACHE_LINE = 16


@kernel
def draw_negatives(
    user: Ints,
    item: Ints,
    index_in_pool: Ints,
    pool_user: Ints,
    pool_item: Ints,
    window: int,
    draws: Floats,
) -> Ints:
    """Return (clicks, negatives) items, drawn from the `window` pool entries around each click.

    `draws` has that shape too, and is uniform in [0, 1). A draw gives NO_NEGATIVE if it hits the
    clicked item, or an entry of the same user, which says nothing about what was on offer.
    """
    negatives = np.empty(draws.shape, np.int32)
    for click in range(len(user)):
        window_start = min(max(index_in_pool[click] - window // 2, 0), len(pool_item) - window)
        own_user = user[click]
        own_item = item[click]
        for k in range(draws.shape[1]):
            entry = unsigned(window_start + min(int(draws[click, k] * window), window - 1))
            drawn_item = pool_item[entry]
            is_valid = (pool_user[entry] != own_user) & (drawn_item != own_item)
            negatives[click, k] = drawn_item if is_valid else NO_NEGATIVE
    return negatives


@kernel
def run_sgd(
    user: Ints,
    item: Ints,
    negatives: Ints,
    user_factors: Floats,
    item_factors: Floats,
    learning_rate: float,
    penalty: float,
) -> None:
    """Update the factors in place by one gradient step for each click.

    A click's loss is -log softmax(p_u . q_i) over its item and its negatives. The penalty shrinks
    the factors of the user and of the clicked item.
    """
    n_factors = user_factors.shape[1]
    step = np.float32(learning_rate)
    weight_decay = np.float32(1 - learning_rate * penalty)
    candidates = np.empty(negatives.shape[1] + 1, unsigned)  # The clicked item comes first.
    odds = np.empty(negatives.shape[1] + 1, np.float32)
    user_step = np.empty(n_factors, np.float32)
    for click in range(len(user)):
        upcoming = min(click + _PREFETCH_DISTANCE, len(user) - 1)
        for column in range(0, n_factors + 1, _FLOATS_PER_CACHE_LINE):
            prefetch(user_factors, user[upcoming] * n_factors + column)
            prefetch(item_factors, item[upcoming] * n_factors + column)
            for k in range(negatives.shape[1]):
                prefetch(item_factors, negatives[upcoming, k] * n_factors + column)

        p = user_factors[user[click]]
        candidates[0] = item[click]
        n_candidates = 1
        for negative in negatives[click]:
            # Always writing, and advancing only for a real negative, is faster than a branch.
            candidates[n_candidates] = negative
            n_candidates += negative != NO_NEGATIVE

        # `odds` holds the logits first, and then their exponentials.
        highest_logit = np.float32(-1e30)
        for c in range(n_candidates):
            q = item_factors[candidates[c]]
            logit = np.float32(0)
            for k in range(n_factors):
                logit += p[k] * q[k]
            odds[c] = logit
            highest_logit = max(highest_logit, logit)
        total_odds = np.float32(0)
        for c in range(n_candidates):
            odds[c] = np.exp(odds[c] - highest_logit)
            total_odds += odds[c]

        user_step[:] = 0
        for c in range(n_candidates):
            q = item_factors[candidates[c]]
            label = np.float32(c == 0)
            scaled_error = step * (odds[c] / total_odds - label)
            item_decay = weight_decay if c == 0 else np.float32(1)
            for k in range(n_factors):
                user_step[k] += scaled_error * q[k]
                q[k] = item_decay * q[k] - scaled_error * p[k]
        for k in range(n_factors):
            p[k] = weight_decay * p[k] - user_step[k]
