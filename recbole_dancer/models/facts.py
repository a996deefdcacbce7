"""What a saved model remembers of its log, so that it answers without it."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats, Ints, Mask, pad_to_width, stable_argsort
from recbole_dancer.data.ages import earliest_per_group
from recbole_dancer.data.event_store.summary import ColdStartScores, SeenItems
from recbole_dancer.data.features import Features, IndexedFeatures
from recbole_dancer.data.log import Log, indices_of
from recbole_dancer.data.periods import Binning
from recbole_dancer.data.splits import LEFT_OUT, Part
from recbole_dancer.data.trust import tenure_to_be_established, unconfirmed_items
from recbole_dancer.models.profile import LogProfile

if TYPE_CHECKING:
    from recbole_dancer.data.split_log import SplitLog

_PRIOR_RATINGS = 10  # An item's cold-start rating starts as this many average ratings.


@dataclass(frozen=True, kw_only=True)
class LogFacts:
    """The users, items and times of a model's log, as they were at the end of its fit.

    Arrays over users and items have one more entry than there are ids, at 0, for any unknown one.
    """

    user_ids: list[str]
    item_ids: list[str]
    scale: list[float] | None
    """The lowest rating and the highest, or None for a ranking model."""
    last_time: float | None
    """It is None for a log without times."""
    binning: Binning

    user_first_seen: Floats
    birth: Floats
    item_trained: Mask
    tie_order: Ints
    """Each item's tie-break key, as in the evaluation. Of equal scores, the lower key is first."""
    unconfirmed: Ints
    """The items that too few users have shown to exist, by the rule in `data/trust.py`."""
    established_after: float
    """How many seconds after their first event a user is established, under that rule."""

    seen: SeenItems
    cold_start: ColdStartScores
    catalogue: Features | None
    user_features: Features | None
    profile: LogProfile = field(default_factory=LogProfile)

    @property
    def predicts_ratings(self) -> bool:
        """Whether the model predicts ratings or labels, and does not just rank."""
        return self.scale is not None

    @classmethod
    def from_split(
        cls,
        data: "SplitLog",
        roles: Ints,
        before: int,
        predicts_ratings: bool,
        adds_catalogue_items: bool = False,
    ) -> "LogFacts":
        """Return what is known when the part `before` is predicted.

        Args:
            data: The log.
            roles: Each row's part, or `LEFT_OUT`.
            before: A user has seen the items of all parts before this one, trained on or not.
            predicts_ratings: Whether the model predicts ratings, and does not just rank.
            adds_catalogue_items: Whether the model can score items that have no row.
        """
        log = data.log
        is_training = roles == Part.TRAIN
        user = log.user[is_training] + 1
        item = log.item[is_training] + 1
        time = log.time_or_zero[is_training]
        n_users = log.n_users + 1
        n_items = log.n_items + 1

        rows_per_item = np.bincount(item, minlength=n_items)
        scale = None
        cold_start_scores = rows_per_item / rows_per_item.sum()
        if predicts_ratings and log.rating is not None:
            scale = [data.scale.low, data.scale.high]
            cold_start_scores = _shrunk_means(item, log.rating[is_training], rows_per_item)

        catalogue = data.side_information.items
        is_in_catalogue = None
        if catalogue is not None:
            is_in_catalogue = np.r_[True, catalogue.indices_of(log.item_ids) >= 0]
        tenure = tenure_to_be_established(user, time, n_users)
        is_unconfirmed = unconfirmed_items(
            user, item, time, n_items, tenure, is_in_catalogue, trusts_one_user=scale is None
        )

        is_known = (roles != LEFT_OUT) & (roles < before) & log.is_positive
        facts = cls(
            user_ids=log.user_ids.tolist(),
            item_ids=log.item_ids.tolist(),
            scale=scale,
            last_time=None if log.time is None else float(log.time.max()),
            binning=data.timeline.binning,
            user_first_seen=np.concatenate([[np.inf], data.timeline.first_seen]),
            birth=np.concatenate([[np.inf], data.timeline.birth]),
            item_trained=rows_per_item > 0,
            tie_order=np.arange(n_items) if predicts_ratings else data.tie_order,
            unconfirmed=np.flatnonzero(is_unconfirmed),
            established_after=tenure,
            seen=_seen_items(log.take(is_known), np.bincount(user, minlength=n_users) > 0),
            cold_start=ColdStartScores(cold_start_scores),
            catalogue=catalogue,
            user_features=data.side_information.users,
        )
        if adds_catalogue_items and data.catalogue:
            facts = facts._with_catalogue_items(data.catalogue)
        excluded_rows = _earlier_excluded_rows(data, roles, before)
        return facts._with_excluded_rows(excluded_rows) if excluded_rows else facts

    def with_recent_popularity(self, dates: Floats, shares: Floats) -> "LogFacts":
        """Return a copy whose cold-start scores are these (dates, items) shares of popularity."""
        shares = pad_to_width(shares, len(self.birth))
        cold_start = ColdStartScores(shares[-1].copy(), shares[:-1].astype(np.float32), dates)
        return replace(self, cold_start=cold_start)

    def _with_catalogue_items(self, catalogue: IndexedFeatures) -> "LogFacts":
        """Return a copy with the catalogue's items that have no row.

        One that has no release date exists from the end of the log.
        """
        n_known = len(self.birth)
        n_items = len(catalogue)
        new_births = np.zeros(n_items - n_known)
        if self.last_time is not None:
            new_births = np.nan_to_num(catalogue.release[n_known:], nan=self.last_time)
        scores = self.cold_start.latest
        return replace(
            self,
            item_ids=catalogue.ids,
            birth=np.concatenate([self.birth, new_births]),
            item_trained=pad_to_width(self.item_trained, n_items, False),
            tie_order=np.concatenate([self.tie_order, np.arange(n_known, n_items)]),
            cold_start=ColdStartScores(pad_to_width(scores, n_items, fill=scores[0])),
        )

    def _with_excluded_rows(self, rows: Log) -> "LogFacts":
        """Return a copy that remembers rows which no model saw. A weight of 0 bars the item."""
        item = indices_of(rows.item_ids, self.item_ids)[rows.item] + 1
        pairs = pd.DataFrame({"user": rows.user_ids[rows.user], "item": item})
        is_barring = np.zeros(len(rows), bool) if rows.weight is None else rows.weight == 0

        def items_by_user(is_selected: Mask) -> dict[str, list[int]]:
            distinct = pairs[is_selected & (item > 0)].drop_duplicates()
            return distinct.groupby("user", sort=False)["item"].agg(list).to_dict()

        seen = replace(
            self.seen, in_excluded_rows=items_by_user(~is_barring), barred=items_by_user(is_barring)
        )
        return replace(self, seen=seen)


def _shrunk_means(item: Ints, rating: Floats, rows_per_item: Ints) -> Floats:
    """Return each item's mean rating, shrunk towards the mean of all ratings."""
    totals = np.bincount(item, rating, len(rows_per_item)) + _PRIOR_RATINGS * rating.mean()
    return totals / (rows_per_item + _PRIOR_RATINGS)


def _seen_items(positives: Log, is_trained: Mask) -> SeenItems:
    """Return each user's items in these rows, oldest first."""
    by_time = np.argsort(positives.time_or_zero, kind="stable")
    by_user_and_time = by_time[stable_argsort(positives.user[by_time])]
    rows_per_user = np.bincount(positives.user, minlength=positives.n_users)
    starts = np.concatenate([[0, 0], np.cumsum(rows_per_user)])
    return SeenItems(is_trained, starts, positives.item[by_user_and_time].astype(np.int32) + 1)


def _earlier_excluded_rows(data: "SplitLog", roles: Ints, before: int) -> Log | None:
    """Return the rows that the log leaves out, but for any that follow the part `before`.

    In a split by time, a row follows it if it is no earlier than its user's first row of that part.
    """
    excluded = data.excluded_rows
    if not (excluded and data.split.by_time):
        return excluded
    log = data.log
    predicted = log.take(roles == before)
    first_times = earliest_per_group(predicted.user, predicted.time_or_zero, log.n_users)
    first_times = np.append(first_times, np.inf)  # This is at -1, for users whom the log lacks.
    user_of_row = indices_of(excluded.user_ids, log.user_ids)[excluded.user]
    return excluded.take(excluded.time_or_zero < first_times[user_of_row])
