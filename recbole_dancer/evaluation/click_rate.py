"""What lists would earn if they were shown, from impressions whose propensities are known.

A click is taken to need both that the user looks at the place, and that the item attracts them.
docs/impressions.md has the estimators.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.data.log import Log
from recbole_dancer.evaluation.estimates import Estimate, effective_sample_size, per_user

_FOLDS, _PRIOR_CLICKS = 5, 3.0  # of the guess at each item's attraction
_FEWEST_RANDOM_CLICKS, _SLOPE_PRECISIONS = 30, (1.0, 10.0)
_SURE = 3.0  # standard deviations
_STEP = 1e-4  # for a derivative


@dataclass(frozen=True)
class Earnings:
    """One system's click rate per place of its lists."""

    k: int
    rate: Estimate  # doubly robust
    self_normalised: Estimate
    logged: Estimate  # of the lists in the log
    never_shown: float  # the share of the places whose items the log could not have shown there
    effective_rows: float
    rows: int
    items: int
    adjusts_for_position: bool

    @property
    def estimates(self) -> dict[str, Estimate]:
        return {f"clickrate@{self.k}": self.rate, f"snipsclickrate@{self.k}": self.self_normalised}


class ClickRates:
    """Every user counts by their number of impressions, as they do in the log's own click rate."""

    def __init__(self, shown: Log, n_lists: float) -> None:
        assert shown.rating is not None and shown.propensity is not None
        self.shown, self._click, self._propensity = shown, shown.rating, shown.propensity
        self._least_lists = n_lists
        self._place = np.zeros(len(shown), int)  # from 0
        if shown.position is not None and not np.isnan(shown.position).any():
            self._place = np.unique(shown.position, return_inverse=True)[1]
        self._slopes, self._influence = self._fit_examination()

    def of(self, lists: Ints) -> Earnings:
        """`lists` is (users, k). It has items from 0, `n_items` for any other, and -1 for none."""
        shown, k = self.shown, lists.shape[1]
        hits = lists[shown.user] == shown.item[:, None]
        rank, weight = hits.argmax(1), hits.any(1) / self._propensity
        sums = self._sums(lists, rank, weight, self._slopes)
        total = sums.sum(1)
        # The slopes were estimated from these same rows, and so add to each user's part.
        for step, influence in zip(_STEP * np.eye(2), self._influence.T, strict=False):
            moved = self._sums(lists, rank, weight, self._slopes + step)
            sums += np.outer((moved.sum(1) - total) / _STEP, self._per_user(influence))
        size, is_compared = self._per_user(None), self._place < k
        places = self._n_requests * np.average((lists >= 0).sum(1), weights=size)
        return Earnings(
            k,
            Estimate.of(sums[0], size, ceiling=1.0),
            Estimate.of(sums[1], size, ceiling=1.0),
            Estimate.of(self._per_user(self._click * is_compared), self._per_user(is_compared)),
            never_shown=float(np.clip(1 - weight.sum() / max(places, 1e-12), 0, 1)),
            effective_rows=effective_sample_size(weight),
            rows=len(shown),
            items=shown.n_items,
            adjusts_for_position=bool(self._influence.size),
        )

    def _sums(self, lists: Ints, rank: Ints, weight: Floats, slopes: Floats) -> Floats:
        """Return (2, users): each user's part in the doubly robust and the self-normalised rate."""
        shown, k, size = self.shown, lists.shape[1], self._per_user(None)
        looks = np.exp(self._terms(np.arange(max(k, self._place.max() + 1))) @ slopes)
        moved = looks[rank] / looks[self._place]  # from where the item stood to where it would
        guess, fold = self._attractions(looks[self._place]), np.arange(len(lists)) % _FOLDS
        guessed = (guess[fold[:, None], lists] * looks[:k] * (lists >= 0)).mean(1)
        filled = (lists >= 0).mean(1)

        def weighted_mean(values: Floats) -> Floats:
            """Return Σ weight * value / Σ weight, as each user's part to first order."""
            total = max(weight.sum(), 1e-12)
            mean = weight @ values / total
            deviation = self._per_user(weight * (values - mean)) / total
            return mean * size * filled + deviation * (size @ filled)

        missed = self._click - guess[fold[shown.user], shown.item] * looks[self._place]
        robust = size * guessed + weighted_mean(missed * moved)
        return np.array([robust, weighted_mean(self._click * moved)])

    def _attractions(self, looks: Floats) -> Floats:
        """Return (folds, items): each item's shrunk rate for a random user of the other folds."""
        shown, weight = self.shown, 1 / self._propensity
        cell, width = shown.user % _FOLDS * (shown.n_items + 1) + shown.item, shown.n_items + 1
        sums = np.array([
            np.bincount(cell, weight * own, _FOLDS * width).reshape(_FOLDS, width)
            for own in (self._click, looks, weight * looks)
        ])  # fmt: skip
        clicks, views, squares = sums.sum(1, keepdims=True) - sums
        mean = (clicks.sum(1, keepdims=True) + 0.5) / (views.sum(1, keepdims=True) + 1)
        worth = views / squares.clip(1e-12)  # of a weighted view, in plain ones
        return (worth * clicks + _PRIOR_CLICKS) / (worth * views + _PRIOR_CLICKS / mean)

    @cached_property
    def _n_requests(self) -> float:
        """How many lists the log holds, at the least. It need not say where each begins."""
        item, weight = self.shown.item, 1 / self._propensity
        # An item's weights add up to the number of lists that could have held it.
        spread = np.sqrt(np.bincount(item, weight * (weight - 1)))
        could_hold = (np.bincount(item, weight) - _SURE * spread).max()
        by_place = np.bincount(self._place).max() * bool(self._place.any())
        return float(max(self._least_lists, could_hold, by_place))

    def _fit_examination(self) -> tuple[Floats, Floats]:
        """Return the slopes of log(looks) in `_terms`, and each row's influence on them.

        It is a Poisson regression on the rows whose places were random. Without any, they are 0.
        """
        is_random = (self._propensity < 1) & (np.ptp(self._propensity) == 0)  # then all were drawn
        if self.shown.is_random is not None:
            is_random = self.shown.is_random == 1
        if not self._place.any() or self._click[is_random].sum() < _FEWEST_RANDOM_CLICKS:
            return np.zeros(2), np.zeros((len(self._click), 0))
        clicks, rows = (np.bincount(self._place, own * is_random) for own in (self._click, 1))
        design = np.c_[np.ones(len(rows)), self._terms(np.arange(len(rows)))]
        penalty = np.diag([0, *_SLOPE_PRECISIONS])
        weights = np.array([np.log(clicks.sum() / rows.sum()), 0, 0])
        for _ in range(30):
            mean = np.exp(design @ weights)
            inverse = np.linalg.inv((design.T * rows * mean) @ design + penalty)
            weights += (inverse @ (design.T @ (clicks - rows * mean) - penalty @ weights)).clip(
                -1, 1
            )
        surprise = (self._click - mean[self._place]) * is_random
        influence = (design @ inverse)[self._place, 1:] * surprise[:, None]
        return weights[1:], influence - influence.mean(0)

    def _terms(self, place: Ints) -> Floats:
        """A place past the log's last is taken to be looked at as often as that one."""
        logarithm = np.log(1 + place.clip(max=self._place.max()))
        return np.c_[logarithm, logarithm**2]

    def _per_user(self, values: Floats | None) -> Floats:
        return per_user(self.shown.user, values, self.shown.n_users)
