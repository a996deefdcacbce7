"""How far DancerRank lowers the items that have neither a row nor a release date.

Nothing says whether such an item existed at an earlier cut, so the weights cannot be learned on
it. Each is unlikely, but among thousands some look like anyone's favourites and crowd the list.
"""

import numpy as np

from recbole_dancer.data.events import Events
from recbole_dancer.data.histories import Histories
from recbole_dancer.models.blend.ahead import Ahead

_USERS = 32


def untried_weight(ahead: Ahead, events: Events, horizon: float, repeats: bool) -> float:
    """Return the weight, at most 0, that holds their joint odds to the rate of first picks."""
    assert ahead.content is not None
    rows = np.bincount(events.item, minlength=events.n_items)
    is_untried = ahead.content.is_untried(rows > 0)
    if not is_untried[1:].any():
        return 0.0
    late = events.take(slice(events.time.searchsorted(events.end - horizon), None))
    is_first_picked = (rows > 0) & (rows == np.bincount(late.item, minlength=len(rows)))
    rate = (np.isnan(ahead.content.release[is_first_picked]).sum() + 1) / len(late)

    users = np.random.default_rng(0).permutation(np.unique(late.user))[:_USERS]
    own = Histories.restored(ahead.state).take(users)
    scores = ahead.as_fitted(own, len(ahead.state["moments"]) - 1)
    odds = np.exp(scores - scores.max(1, keepdims=True))
    odds[own.line, own.item] *= repeats
    tried = odds[:, rows > 0].sum(1)
    expected = odds[tried > 0][:, is_untried].sum(1) / tried[tried > 0]
    return float(np.log(rate / max(rate, expected.sum() / max(len(expected), 1))))
