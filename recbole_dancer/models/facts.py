"""What a saved model remembers of its log, so that it answers without it."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats, Ints, Mask, stable_argsort
from recbole_dancer.data.ages import earliest_per_group
from recbole_dancer.data.features import Features, IndexedFeatures
from recbole_dancer.data.log import Log, indices_of
from recbole_dancer.data.popularity import latest_snapshot
from recbole_dancer.data.splits import LEFT_OUT, Part
from recbole_dancer.data.trust import tenure_to_be_established, unconfirmed_items
from recbole_dancer.models.profile import LogProfile

if TYPE_CHECKING:
    from recbole_dancer.data.split_log import SplitLog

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
    # Format 1 has none of the rest.
    tie_order: Ints | None = None  # of items with equal scores, as in the evaluation
    set_aside: dict[str, list[int]] = field(default_factory=dict)  # had, in rows that no model saw
    catalogue: Features | None = None
    # Nor has format 2 any of these.
    barred: dict[str, list[int]] = field(default_factory=dict)  # by an event of weight 0
    user_features: Features | None = None
    profile: LogProfile | None = None
    earlier_fallbacks: Floats | None = None  # (dates, items), of a ranking model
    fallback_dates: Floats | None = None  # one more: the last is that of `fallback`
    # Releases before 0.4 saved neither of these. See data/trust.py.
    established_after: float | None = None  # seconds from a user's first event
    unconfirmed: Ints | None = None  # the items that too few users have shown to exist

    @classmethod
    def of(
        cls, data: "SplitLog", roles: Ints, before: int, rates: bool, with_catalogue: bool = False
    ) -> "LogFacts":
        """Return what is known when the part `before` is predicted. `roles` has each row's part.

        A user has had the items of all earlier parts, trained on or not, and of no later one.
        `with_catalogue` adds the items that have no row, for a model that can score them.
        """
        log, timeline, training = data.log, data.timeline, roles == Part.TRAIN
        user, item = log.user[training] + 1, log.item[training] + 1
        count = np.bincount(item, minlength=log.n_items + 1)
        scale, fallback = None, count / count.sum()
        if rates and log.rating is not None:
            rating, scale = log.rating[training], [data.scale.low, data.scale.high]
            total = np.bincount(item, rating, len(count)) + _PRIOR_RATINGS * rating.mean()
            fallback = total / (count + _PRIOR_RATINGS)
        known = log.take((roles != LEFT_OUT) & (roles < before) & log.is_positive)
        in_time = np.argsort(known.time_or_zero, kind="stable")
        sizes = np.bincount(known.user, minlength=log.n_users)
        aside = data.excluded_rows
        if aside and data.split.by_time:
            later = log.take(roles == before)
            asked = np.r_[earliest_per_group(later.user, later.time_or_zero, log.n_users), np.inf]
            user_of_row = indices_of(aside.user_ids, log.user_ids)[aside.user]
            aside = aside.take(aside.time_or_zero < asked[user_of_row])
        time = log.time_or_zero[training]
        tenure = tenure_to_be_established(user, time, log.n_users + 1)
        catalogue = data.side_information.items
        is_listed = (
            None if catalogue is None else np.r_[True, catalogue.indices_of(log.item_ids) >= 0]
        )
        is_unconfirmed = unconfirmed_items(
            user, item, time, len(count), tenure, is_listed, trusts_one_user=scale is None
        )
        facts = cls(
            user_ids=log.user_ids.tolist(),
            item_ids=log.item_ids.tolist(),
            scale=scale,
            last_time=None if log.time is None else float(log.time_or_zero.max()),
            age_edges=timeline.edges,
            birth=np.concatenate([[np.inf], timeline.birth]),
            user_trained=np.bincount(user, minlength=log.n_users + 1) > 0,
            item_trained=count > 0,
            history_starts=np.concatenate([[0, 0], np.cumsum(sizes)]),
            history=known.item[in_time[stable_argsort(known.user[in_time])]].astype(np.int32) + 1,
            fallback=fallback,
            tie_order=None if rates else data.tie_order,
            catalogue=catalogue,
            user_features=data.side_information.users,
            established_after=tenure,
            unconfirmed=np.flatnonzero(is_unconfirmed),
        )
        if with_catalogue and data.catalogue:
            facts = facts._with_new_items(data.catalogue)
        return facts._remembering(aside) if aside else facts

    def _with_new_items(self, catalogue: IndexedFeatures) -> "LogFacts":
        """Those that have no row. One without a release date exists from the end of the log."""
        known, end = len(self.birth), self.last_time or 0.0
        birth = np.nan_to_num(catalogue.release[known:], nan=end) * (self.last_time is not None)
        unseen = np.zeros(len(birth), int)
        ties = None if self.tie_order is None else np.r_[self.tie_order, known : len(catalogue)]
        return replace(
            self,
            item_ids=catalogue.ids,
            birth=np.r_[self.birth, birth],
            item_trained=np.r_[self.item_trained, self.item_trained[unseen]],
            fallback=np.r_[self.fallback, self.fallback[unseen]],
            tie_order=ties,
        )

    def with_popularity(self, dates: Floats, shares: Floats) -> "LogFacts":
        """Take the fallback from each item's share of recent popularity, as of each date."""
        shares = np.pad(shares, ((0, 0), (0, len(self.birth) - shares.shape[1])))
        earlier = shares[:-1].astype(np.float32)
        return replace(
            self, fallback=shares[-1].copy(), earlier_fallbacks=earlier, fallback_dates=dates
        )

    def _remembering(self, rows: Log) -> "LogFacts":
        """Add rows that no model saw, under ids of their own. A weight of 0 bars the item."""
        item = indices_of(rows.item_ids, self.item_ids)[rows.item] + 1
        pairs = pd.DataFrame({"user": rows.user_ids[rows.user], "item": item})
        bars = np.False_ if rows.weight is None else rows.weight == 0
        had, barred = (
            pairs[(item > 0) & own].drop_duplicates().groupby("user", sort=False)["item"].agg(list)
            for own in (~bars, bars)
        )
        return replace(self, set_aside=had.to_dict(), barred=barred.to_dict())

    def fallback_at(self, time: Floats | float, item: Ints | slice = slice(None)) -> Floats:
        """Return the scores for a user without rows: of all items at one time, or row by row."""
        if (
            self.earlier_fallbacks is None
            or self.fallback_dates is None
            or not len(self.earlier_fallbacks)
        ):
            return self.fallback[item]
        place = latest_snapshot(self.fallback_dates, time)
        last = len(self.earlier_fallbacks)
        earlier = self.earlier_fallbacks[place.clip(max=last - 1), item]
        return np.where(place == last, self.fallback[item], earlier)

    @property
    def log_profile(self) -> LogProfile:
        """The profile, or as much of one as the formats before 3 hold."""
        columns = [] if self.last_time is None else ["times"]
        profile = self.profile or LogProfile(columns, sure_end=self.last_time)
        return replace(profile, n_rows=profile.n_rows or len(self.history))

    def unlistable(self, user: int, name: str, repeats: bool) -> Ints:
        """Return the items that this user may not be offered: those barred, and those had."""
        name = self.user_ids[user - 1] if user else name  # however the query spelt it
        had = [] if repeats else [self.items_of(user), self.set_aside.get(name, ())]
        return np.concatenate([self.barred.get(name, ()), *had]).astype(np.int64)

    def items_of(self, user: int) -> Ints:
        """Oldest first; in format 1, in no order."""
        return self.history[self.history_starts[user] : self.history_starts[user + 1]]
