"""The users who are most likely to pick an item next: their rate of picks, times its share."""

import numpy as np

from recbole_dancer.arrays import Array, Floats, Ints, pad_to_width
from recbole_dancer.data.popularity import decay
from recbole_dancer.models.contract import SCORES_AT_ONCE
from recbole_dancer.models.lists import ListRequest
from recbole_dancer.models.scorer import Scorer
from recbole_dancer.models.served import ServedModel
from recbole_dancer.models.top import top_items

_HALF_LIFE = 0.5  # of the time that the log spans


def likeliest_users(
    scorer: Scorer, items: Ints, time: float, request: ListRequest, is_dated: bool
) -> tuple[Array, ...]:
    """Return the item's index, the place from 0, the user and their share of the item's picks."""
    served = scorer.served
    blocks = []
    users, names = np.arange(1, len(served.user_ids) + 1), np.array(served.user_ids.all, object)
    step = max(1, SCORES_AT_ONCE // len(served.items))
    for start in range(0, len(users), step):
        own = slice(start, start + step)
        queries = served.queries(users[own], time, real_time=False, is_dated=is_dated)
        scores = scorer.listable_scores(queries, names[own], request)
        blocks.append(_shares(scores, items, scorer.served.model.description.gives_log_odds))
    picks = np.concatenate(blocks).T * _rates_of_picks(served, time)[1:]
    picks /= np.nansum(picks, 1, keepdims=True) + 1e-300
    line, place, user = top_items(np.nan_to_num(picks, nan=-np.inf), request.k, None)
    return line, place, user + 1, picks[line, user]


def _rates_of_picks(served: ServedModel, time: float) -> Floats:
    """Return, by position, how many items each user has picked of late, on any scale."""
    width = len(served.user_ids) + 1
    if not served.store.is_live or served.facts.last_time is None:
        return pad_to_width(np.diff(served.facts.seen.starts), width).clip(1).astype(float)
    index = served.store.index
    rows = index.events[1 : index.size]
    rows = rows[(rows["time"] <= time) & (rows["weight"] > 0)]
    ages = rows["time"].max(initial=0) - rows["time"]
    half_life = _HALF_LIFE * ages.max(initial=1)
    return np.bincount(rows["user"], decay(ages, half_life), width)


def _shares(scores: Floats, items: Ints, are_log_odds: bool) -> Floats:
    """Return (users, items): each item's share of a user's next pick, or NaN if it is barred."""
    if are_log_odds:
        masses = np.exp(scores - scores.max(1, keepdims=True, initial=-1e30))
    else:
        masses = scores.clip(0)
    shares = masses[:, items] / (masses.sum(1, keepdims=True) + 1e-30)
    return np.where(scores[:, items] > -np.inf, shares, np.nan)
