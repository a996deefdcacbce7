"""Which items are held back from lists, until enough users have shown that they exist."""

from typing import TYPE_CHECKING

import numpy as np

from recbole_dancer.arrays import Array, Floats, Ints, pad_to_width
from recbole_dancer.data.features import Features
from recbole_dancer.data.trust import (
    ANY_USERS_NEEDED,
    ESTABLISHED_USERS_NEEDED,
    tenure_to_be_established,
)
from recbole_dancer.io.values.ids import integer_spelling
from recbole_dancer.models.facts import LogFacts
from recbole_dancer.models.ids import Ids
from recbole_dancer.notices import logger

if TYPE_CHECKING:
    from recbole_dancer.data.event_store.index import EventIndex
    from recbole_dancer.data.event_store.supporters import Supporters


class Confirmations:
    """It watches the items that neither the fit has confirmed nor the catalogue lists.

    `data/trust.py` has the rule. Only a model that `is_live` can learn from later rows.
    """

    def __init__(self, facts: LogFacts, items: Ids, is_live: bool) -> None:
        self._items = items
        self._is_live = is_live
        self._tenure = facts.established_after
        self._trusts_one_user = facts.scale is None
        self._is_doubtful = np.zeros(len(facts.birth), bool)
        # Without a catalogue, only a live model is swayed by an item's freshness.
        if facts.unconfirmed is not None and (is_live or facts.catalogue is not None):
            self._is_doubtful[facts.unconfirmed] = True
        if is_live:
            self._is_doubtful[1:] |= ~facts.item_trained[1:]
        self._supporters: Supporters | None = None
        self.use_catalogue(facts.catalogue)

    def use_catalogue(self, catalogue: Features | None) -> None:
        self._catalogue = catalogue
        self._listed_ids: set[str] | None = None
        is_doubtful = pad_to_width(self._is_doubtful, len(self._items) + 1, self._is_live)
        self._watched = self._not_in_catalogue(np.flatnonzero(is_doubtful))

    def watch_new_items(self, first: int) -> None:
        """Watch the items from this position on, which have just got their positions."""
        if self._is_live:
            new_items = self._not_in_catalogue(np.arange(first, len(self._items) + 1))
            self._watched = np.concatenate([self._watched, new_items])

    def add(self, index: "EventIndex", rows: Array) -> None:
        """Note rows that have just been added to a live model's index."""
        from recbole_dancer.data.event_store.supporters import Supporters

        if self._supporters is None:
            tenure = self._tenure
            if tenure is None:  # an earlier release saved the model
                fitted = index.rows[1 : index.first_added]
                n_users = len(index.last_of_user)
                tenure = tenure_to_be_established(fitted["user"], fitted["time"], n_users)
            self._supporters = Supporters(index, self._is_doubtful, tenure)
        self._supporters.add(rows)

    def held_back(self, times: Floats) -> tuple[Ints, Ints]:
        """Return the pairs of a query's index and an item that is unconfirmed at its time."""
        if not len(self._watched) or not len(times):
            return np.zeros(0, int), np.zeros(0, int)
        confirmed_at = self._confirmation_times()
        columns = np.flatnonzero(confirmed_at >= times.min())
        query, column = np.nonzero(confirmed_at[columns] >= times[:, None])
        return query, self._watched[columns[column]]

    def barred_at(self, time: float) -> Ints:
        """Return the items that no list may hold at this time, as the catalogue lacks them."""
        if self._catalogue is None:
            return np.zeros(0, int)
        return self.held_back(np.array([time]))[1]

    def warn_of_barred(self, items: Ints, time: float, description: str) -> None:
        """Warn if any of these items is barred. `description` says which items they are."""
        barred = np.intersect1d(items, self.barred_at(time))
        if len(barred):
            logger.warning(
                "Lists leave out %s of %s, such as %r, which the catalogue lacks and fewer than %d "
                "established users have had. To offer them, add their ids to the catalogue; their "
                "other cells may be empty.",
                f"{len(barred):,}",
                description,
                self._items[int(barred[0])],
                ESTABLISHED_USERS_NEEDED,
            )

    def _confirmation_times(self) -> Floats:
        """Return the time of the row that confirmed each watched item, or infinity."""
        items = self._watched
        if self._supporters is None:
            return np.full(len(items), np.inf)
        established = self._supporters.established
        if self._catalogue is not None:
            return established.time_of(ESTABLISHED_USERS_NEEDED, items)
        by_anyone = self._supporters.everyone.time_of(ANY_USERS_NEEDED, items)
        if not self._trusts_one_user:
            return by_anyone
        return np.minimum(by_anyone, established.time_of(1, items))

    def _not_in_catalogue(self, items: Ints) -> Ints:
        if self._catalogue is None or not len(items):
            return items
        if self._listed_ids is None:
            self._listed_ids = set(map(integer_spelling, self._catalogue.ids))
        ids = map(integer_spelling, self._items.named(items))
        return items[[item_id not in self._listed_ids for item_id in ids]]
