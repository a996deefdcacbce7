"""The outline of a model's log, against which a later export of it is checked."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from recbole_dancer.data.log import EventTypeCount, Log

_MOST_STRETCHES, _LEAST_STRETCH = 200, 100  # the second is in rows
_LAST_ROWS = 20  # so few may vanish from a sound export, as when an order is cancelled


@dataclass(frozen=True)
class LogProfile:
    """Plain data, which a saved model holds as JSON."""

    columns: list[str] = field(default_factory=list)  # in words, of the optional ones
    # Times that part the rows into stretches of about equal size, and the users and rows in each.
    times: list[float] = field(default_factory=list)
    users: list[int] = field(default_factory=list)
    rows: list[int] = field(default_factory=list)
    sure_end: float | None = None  # the log's end, but for its very last rows
    ratings: list[float] | None = None  # the lowest and the highest
    kinds: dict[str, EventTypeCount] = field(default_factory=dict)
    left_out: dict[str, int] | None = None
    n_rows: int = 0

    @classmethod
    def of(cls, log: Log, kinds: Mapping[str, EventTypeCount]) -> "LogProfile":
        has = {
            "times": log.time is not None,
            "propensities": log.propensity is not None,
            "quantities": log.quantity is not None,
            "kinds of event": bool(kinds),
            "rows that are no clicks": log.is_impression_log
            or bool({"not_positive", "not_clicked"} & log.left_out.keys()),
        }
        columns = [name for name, is_there in has.items() if is_there]
        stars = log.rating if log.stars is None else log.stars
        ratings = None if stars is None else [float(stars.min()), float(stars.max())]
        outline = cls(
            columns, ratings=ratings, kinds=dict(kinds), left_out=log.left_out, n_rows=len(log)
        )
        if log.time is None:
            return outline
        time = np.sort(log.time)
        count = min(len(time) // _LEAST_STRETCH + 1, _MOST_STRETCHES)
        times = np.unique(time[np.arange(count + 1) * (len(time) - 1) // count]).tolist()
        sure_end = float(time[-1 - min(_LAST_ROWS, len(time) // _LAST_ROWS)])
        users, rows = activity_between(log, times)
        return replace(outline, times=times, users=users, rows=rows, sure_end=sure_end)

    @classmethod
    def restored(cls, saved: Mapping[str, Any]) -> "LogProfile":
        kinds = {name: EventTypeCount(*count) for name, count in saved["kinds"].items()}
        return cls(**{**saved, "kinds": kinds})


def activity_between(log: Log, times: list[float]) -> tuple[list[int], list[int]]:
    """Count the distinct users and the rows after each of these times, up to and at the next."""
    assert log.time is not None
    stretch = np.searchsorted(times, log.time)
    visits = pd.unique(stretch * log.n_users + log.user) // log.n_users
    users, rows = (np.bincount(own, minlength=len(times) + 1)[1:-1] for own in (visits, stretch))
    return users.tolist(), rows.tolist()
