"""A log in memory: who rated or clicked what, and when."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats, Ints, Mask, Texts
from recbole_dancer.timezones import DEFAULT_TIMEZONE


class EventTypeCount(NamedTuple):
    """How many rows a kind of event has, and the times of the first and the last."""

    rows: int
    first: float
    last: float


@dataclass(frozen=True)
class Log:
    """One entry per row in each of the row arrays, in the order of the source."""

    user: Ints  # int32 positions in `user_ids`
    item: Ints  # int32 positions in `item_ids`
    user_ids: Texts  # as the user typed them
    item_ids: Texts
    rating: Floats | None = None  # None for clicks; NaN only until a log for lists is loaded
    time: Floats | None = None  # Unix seconds, float64
    timezone: str = DEFAULT_TIMEZONE  # It places dates that have no offset.
    propensity: Floats | None = None  # in (0, 1]; NaN in rows of a file that had none
    release: Floats | None = None  # Unix seconds per item, NaN where unknown
    weight: Floats | None = None  # of the row's kind of event; the least is 1
    quantity: Floats | None = None
    stars: Floats | None = None  # the ratings from which a threshold made labels
    # Whether the rows are impressions, whose ratings say which were clicked.
    is_impression_log: bool = False
    position: Floats | None = None  # of an impression in its list
    is_random: Floats | None = None  # 1 where the item was drawn at random, 0 where it was not
    is_promoted: Mask | None = None  # of a backtest's whole log: picks that are no targets
    left_out: dict[str, int] = field(default_factory=dict)  # rows of the source, by reason
    row: Ints | None = None  # each row's number as it was loaded, which it keeps in any selection

    def __len__(self) -> int:
        return len(self.user)

    @property
    def n_users(self) -> int:
        return len(self.user_ids)

    @property
    def n_items(self) -> int:
        return len(self.item_ids)

    def take(self, rows: Ints | Mask | slice) -> "Log":
        """Some of the rows. Users and items keep their positions."""
        columns = {name: getattr(self, name) for name in ROW_ARRAYS}
        return replace(self, **{k: v[rows] for k, v in columns.items() if v is not None})

    def with_binary_labels(self, least: float) -> "Log":
        """Ratings from `least` up become 1, and the others 0."""
        assert self.rating is not None
        return replace(self, rating=(self.rating >= least).astype(float), stars=self.rating)

    def renumbered(self) -> "Log":
        """Return the log with only the users and items that have rows, in order of appearance."""
        (user, users), (item, items) = pd.factorize(self.user), pd.factorize(self.item)
        return replace(
            self,
            user=user.astype(np.int32),
            item=item.astype(np.int32),
            user_ids=self.user_ids[users],
            item_ids=self.item_ids[items],
            release=None if self.release is None else self.release[items],
        )

    def with_ids(self, user_ids: Texts, item_ids: Texts) -> "Log":
        """Return the rows numbered by these ids, with -1 for an id that is not among them."""
        user, item = indices_of(self.user_ids, user_ids), indices_of(self.item_ids, item_ids)
        release = self.release
        if release is not None:
            release = np.r_[release, np.nan][indices_of(item_ids, self.item_ids)]
        ids: dict[str, Any] = {"user_ids": user_ids, "item_ids": item_ids}
        return replace(self, user=user[self.user], item=item[self.item], release=release, **ids)

    def frame(self) -> pd.DataFrame:
        """Return the columns user, item and timestamp, with the ids as they were typed."""
        ids = {"user": self.user_ids[self.user], "item": self.item_ids[self.item]}
        return pd.DataFrame({**ids, "timestamp": np.nan if self.time is None else self.time})

    @property
    def time_or_zero(self) -> Floats:
        """Each row's time. A log without times is one instant, at time 0."""
        return np.zeros(len(self)) if self.time is None else self.time

    @property
    def is_positive(self) -> Mask:
        """Mark the rows that the user chose: all, but for impressions that they passed over."""
        return np.asarray(self.rating) == 1 if self.is_impression_log else np.ones(len(self), bool)

    @property
    def is_organic(self) -> Mask:
        """Mark the rows that no promotion caused."""
        return np.ones(len(self), bool) if self.is_promoted is None else ~self.is_promoted

    @property
    def pair(self) -> Ints:
        """One number for each row's user and item."""
        return self.user.astype(np.int64) * self.n_items + self.item


ROW_ARRAYS = (
    *("user", "item", "rating", "time", "propensity", "weight", "quantity", "stars"),
    *("position", "is_random", "is_promoted", "row"),
)


def concatenate(logs: Sequence[Log]) -> Log:
    """The rows of several logs, one after another, under one list of users and items."""
    user_maps, user_ids = _merge_ids([log.user_ids for log in logs])
    item_maps, item_ids = _merge_ids([log.item_ids for log in logs])
    release = np.full(len(item_ids), np.nan)
    for log, positions in zip(logs, item_maps, strict=True):
        if log.release is not None:
            release[positions] = np.fmin(release[positions], log.release)

    def column(name: str, missing: float = np.nan) -> Floats | None:
        parts = [(getattr(log, name), len(log)) for log in logs]
        if all(values is None for values, _ in parts):
            return None
        return np.concatenate([np.full(n, missing) if v is None else v for v, n in parts])

    return Log(
        user=np.concatenate([to[log.user] for to, log in zip(user_maps, logs, strict=True)]),
        item=np.concatenate([to[log.item] for to, log in zip(item_maps, logs, strict=True)]),
        user_ids=user_ids,
        item_ids=item_ids,
        rating=column("rating"),
        time=column("time"),
        timezone=logs[0].timezone,
        propensity=column("propensity"),
        weight=column("weight", 1),
        quantity=column("quantity", 1),
        is_impression_log=any(log.is_impression_log for log in logs),
        position=column("position"),
        is_random=column("is_random"),
        release=None if np.isnan(release).all() else release,
        left_out=dict(sum((Counter(log.left_out) for log in logs), Counter())),
    )


def _merge_ids(lists: Sequence[Texts]) -> tuple[list[Ints], Texts]:
    positions, merged = pd.factorize(np.concatenate(lists))
    ends = np.cumsum([len(ids) for ids in lists])
    return list(np.split(positions.astype(np.int32), ends[:-1])), np.asarray(merged, dtype=object)


def is_binary(rating: Floats | None) -> bool:
    """Whether the ratings are clicks and non-clicks."""
    return rating is not None and bool(((rating == 0) | (rating == 1)).all())


def indices_of(ids: Sequence[str] | Texts, among: Sequence[str] | Texts) -> Ints:
    """Return where each id stands among the others, or -1."""
    return pd.Index(among, dtype=object).get_indexer(pd.Index(ids, dtype=object)).astype(np.int32)
