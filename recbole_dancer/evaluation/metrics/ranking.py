"""Top-k metrics from the rank of each held-out item: plain, IPS-weighted and reweighted."""

from dataclasses import dataclass, replace

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.compiled import compiled
from recbole_dancer.evaluation.intervals.bursts import Bursts
from recbole_dancer.evaluation.intervals.demand_shifts import MatchedDemand
from recbole_dancer.evaluation.intervals.estimates import Estimate, sum_per_user
from recbole_dancer.evaluation.metrics.names import split_metric_name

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


def rank_gain(name: str, rank: Ints, k: int) -> Floats:
    """What one held-out item at this rank scores, were it the user's only one."""
    rank = rank.astype(np.int64)
    value = {"NDCG": 1 / np.log2(rank + 1), "MRR": 1 / rank}.get(name, 1.0)
    return np.where(rank <= k, value, 0.0)


def _ideal_gain(size: Ints, k: int) -> Floats:
    """Of a list that opens with all of its `size` held-out items."""
    return np.cumsum(rank_gain("NDCG", np.arange(1, k + 1), k))[np.minimum(size, k) - 1]


@dataclass(frozen=True)
class RowWeights:
    """Each held-out item's weight in the Reweighted metrics.

    Without `counts`, the metric is the weighted mean of all gains. With it, each user's weighted
    gains are divided by their number of items that count, and the users are averaged.
    """

    weight: Floats
    counts: Floats | None = None  # 1, or 0 for an item of a user who drops out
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
    bursts: Bursts | None = None
    demand: MatchedDemand | None = None

    def estimate(self, metric: str) -> Estimate:
        (prefix, name), k = split_metric_name(metric), int(metric.partition("@")[2])
        if not prefix:
            return self._plain(name, k)
        gains = rank_gain(name, self.rank, k)
        if prefix == "IPS":
            return self._ratio(self.weight * gains, np.ones(len(gains)))
        if prefix == "SNIPS":
            return self._weighted_mean(gains, self.weight)
        if prefix == "UserSNIPS":
            return self._weighted_mean(gains, self.weight * self._per_user(self.weight))
        assert self.reweighting is not None
        weight, counts = self.reweighting.weight, self.reweighting.counts
        if counts is None:
            return self._weighted_mean(gains, weight)
        share = self._per_user(counts)
        return self._ratio(weight * share * gains, counts * share)

    def corrected_ndcg(self, k: int) -> Estimate:
        """Return NDCG with each item's gain times its weight. Unlike SNIPSNDCG, it keeps the scale.

        The weights are scaled to a mean of 1 among these items, each counted as NDCG counts it.
        """
        _, query, sizes = np.unique(self.query, return_inverse=True, return_counts=True)
        worth = 1 / _ideal_gain(sizes, k)[query]
        weight = self.weight * worth
        return self._ratio(
            weight * rank_gain("NDCG", self.rank, k), weight * len(sizes) / worth.sum()
        )

    def hit_matrix(self, k: int) -> Ints:
        """(lists, k + 1): which of the top k places are hits, then how many items were held out."""
        line, listed = np.unique(self.query, return_inverse=True)[1], self.rank <= k
        hits = np.zeros((line.max(initial=-1) + 1, k + 1), dtype=np.int32)
        hits[line[listed], self.rank[listed] - 1] = 1
        hits[:, k] = np.bincount(line)
        return hits

    def _plain(self, name: str, k: int) -> Estimate:
        """Return RecBole's own figure, as the mean over lists of what each of their items adds."""
        _, query, sizes = np.unique(self.query, return_inverse=True, return_counts=True)
        gains = rank_gain(name, self.rank, k)
        if name in ("Hit", "MRR"):  # only a list's best item counts
            best = np.lexsort((self.rank, query))[sizes.cumsum() - sizes]
            gains *= np.bincount(best, minlength=len(gains))
        elif name == "Precision":
            gains /= k
        else:
            gains /= (sizes if name == "Recall" else _ideal_gain(sizes, k))[query]
        return self._ratio(gains, 1 / sizes[query], ceiling=1.0)

    def _weighted_mean(self, gains: Floats, weight: Floats) -> Estimate:
        return self._ratio(weight * gains, weight, ceiling=1.0)

    def _per_user(self, values: Floats) -> Floats:
        """Return for each item 1 over its user's sum of these values, or 0 if that sum is 0."""
        total = self._sum(values)[self.user]
        return 1 / np.where(total > 0, total, np.inf)

    def _ratio(
        self, numerator: Floats, denominator: Floats, ceiling: float | None = None
    ) -> Estimate:
        """Return the ratio of two sums, from each held-out item's part in them."""
        shocks = self.bursts.shocks(numerator, denominator) if self.bursts else None
        over_users = Estimate.from_user_sums(
            self._sum(numerator), self._sum(denominator), ceiling=ceiling
        )
        swings = self.demand.swings(numerator, denominator) if self.demand else None
        return replace(over_users, shocks=shocks, swings=swings)

    def _sum(self, values: Floats) -> Floats:
        return sum_per_user(self.user, values, self.n_users)
