"""Feeding a trained model the events that happen between a replay's queries."""

from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd

from recbole_dancer.io.readers.log import RawLog
from recbole_dancer.models.lists import Request
from recbole_dancer.models.updates import Updates

# What a model gets after its fit: all later events, only the querying user's, or none.
Feed = Literal["updates", "history", "nothing"]


class Playback:
    """Gives a model each later event once its time has passed, as far as the feed allows."""

    def __init__(self, updates: Updates, later: RawLog, feed: Feed) -> None:
        self._updates = updates
        self._feed = feed
        rows = updates.number(later.log)
        self._rows = rows[np.argsort(rows["time"], kind="stable")]
        self._times = self._rows["time"].copy()
        self._n_played = 0
        self._rows_by_user = {}
        if feed == "updates":
            for log in later.set_aside:
                updates.set_aside(updates.number(log))
        elif feed == "history":
            self._rows_by_user = pd.Series(self._times).groupby(self._rows["user"]).indices

    def request_at(self, time: float, user: int, user_id: str, request: Request) -> Request:
        """Play the events before this time, and return the user's real-time request."""
        request = replace(request, on_request=True)
        if user in self._rows_by_user:
            history = self._rows[self._rows_by_user[user]]
            is_fitted_item = history["item"] <= len(self._updates.items.fitted)
            return replace(request, histories={user_id: history[is_fitted_item]})
        if self._feed == "updates":
            n_due = int(self._times.searchsorted(time))
            if n_due > self._n_played:
                self._updates.add(self._rows[self._n_played : n_due])
                self._n_played = n_due
        return request
