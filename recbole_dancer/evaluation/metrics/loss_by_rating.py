"""A model's weighted loss as it would be if people favoured rating what they like."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial import chebyshev
from scipy import sparse

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.data.log import Log
from recbole_dancer.evaluation.intervals.demand_shifts import CachedFloats
from recbole_dancer.evaluation.intervals.estimates import Estimate, effective_sample_size, resample
from recbole_dancer.evaluation.metrics.names import RATING_BASES, split_metric_name
from recbole_dancer.evaluation.metrics.ratings import ScoredRatings

MAX_STRENGTH = 100

_MEAN_LOSSES = (*RATING_BASES, "LogLoss")
# Figures are smooth in the log of the strength, so 21 Chebyshev points fix five digits of them.
_NODES = chebyshev.chebpts2(21)
_NODE_STRENGTHS = float(MAX_STRENGTH) ** _NODES
_SCALE_STEPS = 180  # Training ratings are counted in these steps, which fit the usual scales.
_PRIOR_ROWS = 5  # An item's ratings are shrunk toward all ratings by this many rows.


@dataclass(frozen=True)
class LossByRating:
    """A SNIPS metric on held-out ratings, for any strength of the preference for liked items.

    Under a *strength* r, the top rating of an item is r times as likely to be logged as its bottom
    one, and the ratings between them geometrically so. A row's weight w then becomes

        w * f / (the mean of f over the item's logged ratings),  f = r ** -position

    where the position runs from 0 at the bottom rating to 1 at the top. Estimated propensities
    already count that well-liked items are rated more often, and the mean keeps that from counting
    twice. Each method takes an array of strengths from 1 / MAX_STRENGTH to MAX_STRENGTH.
    """

    metric: str  # in lower case, such as "snipsmse"
    bottom: float
    top: float
    # These three have an entry for each of _NODE_STRENGTHS.
    losses: list[Estimate]
    node_mean_ratings: CachedFloats
    node_effective_rows: CachedFloats

    @classmethod
    def from_scored(
        cls, scored: ScoredRatings, metric: str, item: Ints, training: Log
    ) -> "LossByRating | None":
        """Return the SNIPS form of a metric at every strength, or None unless it is a mean loss.

        `item` is each scored row's, and `training` has the rows that give the items' means.
        """
        name = split_metric_name(metric).base
        rating = scored.rating
        bottom = min(scored.scale.low, float(rating.min()))
        top = max(scored.scale.high, float(rating.max()))
        if name not in _MEAN_LOSSES or bottom == top or not len(training):
            return None
        position = (rating - bottom) / (top - bottom)
        item_means = _mean_factors(training, bottom, top)

        snips_metric = f"snips{name.lower()}"
        losses = []
        mean_ratings = []
        effective_rows = []
        for node, strength in enumerate(_NODE_STRENGTHS):
            weight = scored.weight * strength**-position / item_means[item, node]
            losses.append(replace(scored, weight=weight).estimate(snips_metric))
            mean_ratings.append(np.average(rating, weights=weight))
            effective_rows.append(effective_sample_size(weight))
        return cls(
            snips_metric, bottom, top, losses, np.array(mean_ratings), np.array(effective_rows)
        )

    @classmethod
    def mean_of(cls, runs: Sequence["LossByRating"]) -> "LossByRating":
        """Average several runs on the same rows, such as one per seed."""
        by_node = zip(*(run.losses for run in runs), strict=True)
        return replace(runs[0], losses=[Estimate.mean_of(losses) for losses in by_node])

    @property
    def n_users(self) -> int:
        """The number of users who have rows, up to the number of groups that are resampled."""
        return self.losses[0].n_users

    def scores(self, strengths: Floats) -> Floats:
        """Return the metric. At a strength of 1 it is the reported one."""
        return _interpolate(np.array([loss.value for loss in self.losses]), strengths)

    def resampled_scores(self, strengths: Floats) -> Floats | None:
        """Return (strengths, resamples) of the metric, or None if one user gave all the rows.

        Models that were scored on the same rows get the same resamples of users.
        """
        draws = resample(self.losses)
        return None if draws is None else _interpolate(draws, strengths)

    def mean_ratings(self, strengths: Floats) -> Floats:
        """Return the mean rating over all cells, rated or not, that each strength implies."""
        return _interpolate(self.node_mean_ratings, strengths)

    def effective_rows(self, strengths: Floats) -> Floats:
        """Return the effective sample size, (Σ w)² / Σ w²."""
        return np.exp(_interpolate(np.log(self.node_effective_rows), strengths))


def _mean_factors(training: Log, bottom: float, top: float) -> Floats:
    """Return (items, nodes): the mean of r ** -position over each item's training ratings."""
    assert training.rating is not None
    position = np.clip((training.rating - bottom) / (top - bottom), 0, 1)
    step = np.round(position * _SCALE_STEPS).astype(np.int32)
    shape = (training.n_items, _SCALE_STEPS + 1)
    counts = sparse.csr_array((np.ones(len(step)), (training.item, step)), shape)
    sums = counts @ _NODE_STRENGTHS ** -np.linspace(0, 1, _SCALE_STEPS + 1)[:, None]
    overall_mean = sums.sum(axis=0) / len(step)
    return (sums + _PRIOR_ROWS * overall_mean) / (counts.sum(axis=1)[:, None] + _PRIOR_ROWS)


def _interpolate(node_values: Floats, strengths: Floats) -> Floats:
    """Return the values at these strengths, from those at the nodes along the first axis."""
    degree = len(_NODES) - 1
    coefficients = np.linalg.solve(chebyshev.chebvander(_NODES, degree), node_values)
    return chebyshev.chebvander(np.log(strengths) / np.log(MAX_STRENGTH), degree) @ coefficients
