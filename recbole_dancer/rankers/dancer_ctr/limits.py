"""How many of one user's impressions and clicks of one item DancerCTR heeds."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats, Mask
from recbole_dancer.data.events import Events

_USUAL_USERS = 0.9  # the share of the users whose busiest pair sets what is usual
_MARGIN = 2  # A limit is this many times what is usual.


class PairLimits(NamedTuple):
    """A pair's impressions count in order of time, until it has reached either limit.

    Whether one counts does not depend on its own outcome, so click rates stay unbiased.
    """

    impressions: float
    clicks: float

    @classmethod
    def of(cls, shown: Events) -> "PairLimits":
        """Take the limits from the log, as some sites show the same item again on every page."""
        return cls(_limit(shown, np.ones(len(shown))), _limit(shown, shown.weights))

    def admit(self, shown: Events) -> Mask:
        """Mark the impressions that count."""
        clicks_by_pair = pd.Series(shown.weights).groupby(shown.pair)
        earlier_impressions = clicks_by_pair.cumcount().to_numpy()
        earlier_clicks = clicks_by_pair.cumsum().to_numpy() - shown.weights
        return (earlier_impressions < self.impressions) & (earlier_clicks < self.clicks)


def _limit(shown: Events, amounts: Floats) -> float:
    """Return a multiple of the most that a usual user has for any one item."""
    highest_by_user = np.zeros(shown.n_users)
    np.maximum.at(highest_by_user, shown.user, np.bincount(shown.pair, amounts)[shown.pair])
    highest = highest_by_user[highest_by_user > 0]
    usual = float(np.quantile(highest, _USUAL_USERS, method="higher")) if len(highest) else 1.0
    return _MARGIN * usual
