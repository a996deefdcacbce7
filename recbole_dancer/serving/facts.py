"""What a saved model remembers of its log, so that it answers without it."""

from dataclasses import dataclass

import numpy as np

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.data.ages import Timeline, times
from recbole_dancer.data.log import Log

_PRIOR_RATINGS = 10  # an item's fallback rating starts as this many average ones


@dataclass(frozen=True)
class LogFacts:
    """Arrays over users and items have one more entry, at 0, for those that are unknown."""

    user_ids: list[str]
    item_ids: list[str]
    scale: list[float] | None  # lowest and highest rating; None for a ranking model
    last_time: float | None  # None for a log without times
    age_edges: Floats  # seconds
    birth: Floats
    user_trained: Mask
    item_trained: Mask
    history_starts: Ints  # user u's items are history[history_starts[u]:history_starts[u + 1]]
    history: Ints
    fallback: Floats  # per item: its shrunk mean rating, or its share of recent popularity
    tie_order: Ints | None = None  # of items with equal scores, as in the evaluation

    @classmethod
    def of(cls, log: Log, timeline: Timeline, training: Mask, rates: bool) -> "LogFacts":
        """History covers every row, trained on or not: none of those items is new to its user."""
        user, item = log.user[training] + 1, log.item[training] + 1
        count = np.bincount(item, minlength=log.n_items + 1)
        scale, fallback = None, count / count.sum()
        if rates and log.rating is not None:
            rating = log.rating[training]
            scale = [float(rating.min()), float(rating.max())]
            total = np.bincount(item, rating, len(count)) + _PRIOR_RATINGS * rating.mean()
            fallback = total / (count + _PRIOR_RATINGS)
        pairs = np.sort(log.user.astype(np.int64) << 32 | log.item + 1)
        sizes = np.bincount(log.user, minlength=log.n_users)
        return cls(
            user_ids=log.user_ids.tolist(),
            item_ids=log.item_ids.tolist(),
            scale=scale,
            last_time=None if log.time is None else float(times(log).max()),
            age_edges=timeline.edges,
            birth=np.concatenate([[np.inf], timeline.birth]),
            user_trained=np.bincount(user, minlength=log.n_users + 1) > 0,
            item_trained=count > 0,
            history_starts=np.concatenate([[0, 0], np.cumsum(sizes)]),
            history=pairs.astype(np.int32),
            fallback=fallback,
        )
