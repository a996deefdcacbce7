"""A model's weighted loss for each rating apart, from which it can be reweighted by rating."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from recbole_dancer.arrays import Floats
from recbole_dancer.evaluation.intervals.demand_shifts import CachedFloats
from recbole_dancer.evaluation.intervals.estimates import Estimate, resample
from recbole_dancer.evaluation.metrics.names import RATING_BASES, split_metric_name
from recbole_dancer.evaluation.metrics.ratings import ScoredRatings

_MEAN_LOSSES = (*RATING_BASES, "LogLoss")
_MAX_LEVELS = 21  # A scale with more ratings is rounded to this many.


@dataclass(frozen=True)
class LossByRating:
    """The sums behind a SNIPS metric, for each level of the held-out ratings.

    Under a *strength* r, the top rating is r times as likely to be logged as the bottom one, beyond
    what the propensities say, and the ratings between them geometrically so. A row's weight is then

        w * r ** -((rating - bottom) / (top - bottom))

    Each method takes an array of strengths, and answers for every one.
    """

    metric: str  # in lower case, such as "snipsmse"
    bottom: float
    top: float
    levels: CachedFloats
    losses: list[Estimate]  # for each level, Σ w L over Σ w
    squared_weights: CachedFloats  # for each level, Σ w²

    @classmethod
    def from_scored(cls, scored: ScoredRatings, metric: str) -> "LossByRating | None":
        """Return the sums for the SNIPS form of a metric, or None unless that is a mean loss."""
        name = split_metric_name(metric).base
        rating = scored.rating
        bottom = min(scored.scale.low, float(rating.min()))
        top = max(scored.scale.high, float(rating.max()))
        if name not in _MEAN_LOSSES or bottom == top:
            return None
        if len(np.unique(rating)) > _MAX_LEVELS:
            step = (top - bottom) / (_MAX_LEVELS - 1)
            rating = bottom + step * np.round((rating - bottom) / step)
        levels, level = np.unique(rating, return_inverse=True)

        snips_metric = f"snips{name.lower()}"
        losses = [
            replace(scored, weight=scored.weight * (level == index)).estimate(snips_metric)
            for index in range(len(levels))
        ]
        squared_weights = np.bincount(level, np.square(scored.weight))
        return cls(snips_metric, bottom, top, levels.astype(float), losses, squared_weights)

    @classmethod
    def mean_of(cls, runs: Sequence["LossByRating"]) -> "LossByRating":
        """Average several runs on the same rows, such as one per seed."""
        by_level = zip(*(run.losses for run in runs), strict=True)
        return replace(runs[0], losses=[Estimate.mean_of(losses) for losses in by_level])

    @property
    def n_users(self) -> int:
        """The number of users who have rows, up to the number of groups that are resampled."""
        return int(np.count_nonzero(self._user_weights))

    def scores(self, strengths: Floats) -> Floats:
        """Return the metric. At a strength of 1 it is the reported one."""
        loss_sums = np.array([loss.numerator.sum() for loss in self.losses])
        return self._metric(strengths, loss_sums, self._level_weights)

    def resampled_scores(self, strengths: Floats) -> Floats | None:
        """Return (strengths, resamples) of the metric, or None if one user gave all the rows.

        Models that were scored on the same rows get the same resamples of users.
        """
        sums = [loss.numerator for loss in self.losses] + [loss.denominator for loss in self.losses]
        # Within a resample all have one denominator, which cancels in the metric.
        draws = resample([Estimate(values, self._user_weights) for values in sums])
        return None if draws is None else self._metric(strengths, *np.split(draws, 2))

    def mean_ratings(self, strengths: Floats) -> Floats:
        """Return the mean rating over all cells, rated or not, that each strength implies."""
        weights = self._factors(strengths) * self._level_weights
        return weights @ self.levels / weights.sum(axis=1)

    def effective_rows(self, strengths: Floats) -> Floats:
        """Return the effective sample size, (Σ w)² / Σ w²."""
        factors = self._factors(strengths)
        return (factors @ self._level_weights) ** 2 / (factors**2 @ self.squared_weights)

    @property
    def _level_weights(self) -> Floats:
        return np.array([loss.denominator.sum() for loss in self.losses])

    @property
    def _user_weights(self) -> Floats:
        return np.sum([loss.denominator for loss in self.losses], axis=0)

    def _factors(self, strengths: Floats) -> Floats:
        """Return (strengths, levels) of the factors by which the rows' weights are multiplied."""
        position = (self.levels - self.bottom) / (self.top - self.bottom)
        return strengths[:, None] ** -position

    def _metric(self, strengths: Floats, loss_sums: Floats, weight_sums: Floats) -> Floats:
        """Return the metric from each level's Σ w L and Σ w, which lie along the first axis."""
        factors = self._factors(strengths)
        mean_loss = (factors @ loss_sums) / (factors @ weight_sums)
        return np.sqrt(mean_loss) if self.losses[0].root else mean_loss
