"""Feeding a trained model the events that happen between a replay's queries."""

from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd

from recbole_dancer.data.event_store.queries import Queries, QueryEvents
from recbole_dancer.io.readers.log import RawLog
from recbole_dancer.models.served import ServedModel
from recbole_dancer.models.updates import Updater

# What a model gets after its fit: all later events, only the querying user's, or none.
Feed = Literal["updates", "history", "nothing"]


class Playback:
    """Gives a model each later event once its time has passed, as far as the feed allows."""

    def __init__(self, served: ServedModel, later: RawLog, feed: Feed) -> None:
        self._updater = Updater(served)
        self._feed = feed
        rows = self._updater.encode(later.log)
        self._rows = rows[np.argsort(rows["time"], kind="stable")]
        self._times = self._rows["time"].copy()
        self._n_played = 0
        self._rows_by_user = {}
        if feed == "updates":
            for log in later.excluded_rows:
                served.store.append_excluded(self._updater.encode(log))
        elif feed == "history":
            self._rows_by_user = pd.Series(self._times).groupby(self._rows["user"]).indices

    def play_until(self, query: Queries) -> Queries:
        """Play the events before one query's time, and return it as a real-time query."""
        query = replace(query, is_real_time=np.ones(1, bool), infers_real_time=False)
        (user,) = query.users
        if user in self._rows_by_user:
            history = self._rows[self._rows_by_user[user]]
            is_fitted_item = history["item"] < query.n_fitted_items
            return replace(query, history=QueryEvents.from_histories([history[is_fitted_item]]))
        if self._feed == "updates":
            n_due = int(self._times.searchsorted(query.shared_time))
            if n_due > self._n_played:
                self._updater.append(self._rows[self._n_played : n_due])
                self._n_played = n_due
        return query
