"""How many of one user's impressions and clicks of one item DancerCTR takes into account."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats, Mask
from recbole_dancer.data.events import Events

_USUAL_QUANTILE = 0.9  # What is usual is this quantile, over users, of their busiest pair.
_LIMIT_OVER_USUAL = 2


class PairLimits(NamedTuple):
    """The impressions of a user and an item count in order of time, until either limit is reached.

    Whether one counts does not depend on its own outcome, so click rates stay unbiased.
    """

    impressions: float
    clicks: float

    @classmethod
    def from_log(cls, shown: Events) -> "PairLimits":
        """Take the limits from the log, as some sites show the same item again on every page.

        Each event's weight is 1 for a click, and otherwise 0.
        """
        return cls(_limit(shown, np.ones(len(shown))), _limit(shown, shown.weights))

    def is_counted(self, shown: Events) -> Mask:
        """Mark the impressions that come before their pair has reached a limit."""
        clicks_by_pair = pd.Series(shown.weights).groupby(shown.pair)
        earlier_impressions = clicks_by_pair.cumcount().to_numpy()
        earlier_clicks = clicks_by_pair.cumsum().to_numpy() - shown.weights
        return (earlier_impressions < self.impressions) & (earlier_clicks < self.clicks)


def _limit(shown: Events, amounts: Floats) -> float:
    """Return the most of `amounts` that one pair may count: twice a usual user's highest total.

    A user's highest total is their largest sum of `amounts` on any one item.
    """
    pair_totals = np.bincount(shown.pair, amounts)[shown.pair]
    highest_by_user = np.zeros(shown.n_users)
    np.maximum.at(highest_by_user, shown.user, pair_totals)
    highest = highest_by_user[highest_by_user > 0]
    usual = float(np.quantile(highest, _USUAL_QUANTILE, method="higher")) if len(highest) else 1.0
    return _LIMIT_OVER_USUAL * usual
