"""Top-k metrics from the rank of each held-out item: plain, IPS-weighted and reweighted."""

from dataclasses import dataclass

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.compiled import compiled
from recbole_dancer.evaluation.estimates import Estimate, mean_of_user_ratios, per_user
from recbole_dancer.evaluation.names import parts

UNRANKED = np.iinfo(np.int32).max


@compiled()
def ranks_of(scores: Floats, query: Ints, item: Ints, tie_order: Ints) -> Ints:
    """The rank, from 1, of each `item` in row `query` of `scores`.

    Equal scores are ordered by `tie_order`, one fixed random order of the items. An item without a
    score, because it is masked or NaN, comes last.
    """
    ranks = np.empty(len(item), np.int32)
    for n in range(len(item)):
        row, ticket = scores[query[n]], tie_order[item[n]]
        own = row[item[n]]
        ahead = 0
        for j in range(len(row)):
            ahead += (row[j] > own) | ((row[j] == own) & (tie_order[j] < ticket))
        ranks[n] = ahead + 1 if own > -np.inf else UNRANKED
    return ranks


def gain(name: str, rank: Ints, k: int) -> Floats:
    """What one held-out item at this rank scores, were it the user's only one."""
    rank = rank.astype(np.int64)
    value = {"NDCG": 1 / np.log2(rank + 1), "MRR": 1 / rank}.get(name, 1.0)
    return np.where(rank <= k, value, 0.0)


def _ideal_gain(size: Ints, k: int) -> Floats:
    """Of a list that opens with all of its `size` held-out items."""
    return np.cumsum(gain("NDCG", np.arange(1, k + 1), k))[np.minimum(size, k) - 1]


@dataclass(frozen=True)
class RowWeights:
    """Weights for the Reweighted metrics: each user's weighted gains over their `count`."""

    weight: Floats
    count: Floats  # per user; 0 for a user who drops out
    per_user: bool  # average each user's ratio, or pool them
    covered: float = 1.0  # the share of the reference distribution that these rows can stand for


@dataclass(frozen=True)
class ScoredRanks:
    """Held-out items with their ranks. Weighted metrics score each item on its own rank."""

    user: Ints
    query: Ints  # rows ranked in one list: a user's, or one step of a sequence
    rank: Ints
    n_users: int
    weight: Floats  # 1 / exposure, over its mean in the log
    reweighting: RowWeights | None = None

    def estimate(self, metric: str) -> Estimate:
        (prefix, name), k = parts(metric), int(metric.partition("@")[2])
        if not prefix:
            return self._plain(name, k)
        gains = gain(name, self.rank, k)
        if prefix == "Reweighted":
            assert self.reweighting is not None
            combine = mean_of_user_ratios if self.reweighting.per_user else Estimate.of
            return combine(self._sum(self.reweighting.weight * gains), self.reweighting.count)
        weighted = self._sum(self.weight * gains)
        if prefix == "UserSNIPS":
            return mean_of_user_ratios(weighted, self._sum(self.weight))
        return Estimate.of(weighted, self._sum(self.weight if prefix == "SNIPS" else None))

    def corrected_ndcg(self, k: int) -> Estimate:
        """NDCG with each item's gain times its weight. Unlike SNIPSNDCG it keeps NDCG's scale.

        The weights are scaled to a mean of 1 among these items, each counted as NDCG counts it.
        """
        _, first, query = np.unique(self.query, return_index=True, return_inverse=True)
        worth = 1 / _ideal_gain(np.bincount(query), k)[query]
        gains = self.weight * worth * gain("NDCG", self.rank, k)
        return Estimate.of(
            self._sum(gains), self._sum(self.weight * worth) * len(first) / worth.sum()
        )

    def hits(self, k: int) -> Ints:
        """(lists, k + 1): which of the top k places are hits, then how many items were held out."""
        line, listed = np.unique(self.query, return_inverse=True)[1], self.rank <= k
        hits = np.zeros((line.max(initial=-1) + 1, k + 1), dtype=np.int32)
        hits[line[listed], self.rank[listed] - 1] = 1
        hits[:, k] = np.bincount(line)
        return hits

    def _plain(self, name: str, k: int) -> Estimate:
        """RecBole's own definitions, list by list, so that they too get an interval."""
        _, first, query = np.unique(self.query, return_index=True, return_inverse=True)
        gains, size = gain(name, self.rank, k), np.bincount(query)
        if name in ("Hit", "MRR"):
            value = np.zeros(len(size))
            np.maximum.at(value, query, gains)
        else:
            ideal = _ideal_gain(size, k)
            value = np.bincount(query, gains) / {"Recall": size, "NDCG": ideal}.get(name, k)
        owner = self.user[first]
        return Estimate.of(
            per_user(owner, value, self.n_users), per_user(owner, None, self.n_users)
        )

    def _sum(self, values: Floats | None) -> Floats:
        return per_user(self.user, values, self.n_users)
