"""What lists would earn if they were shown, from impressions whose propensities are known.

A click is taken to need both that the user examines the place, and that the item attracts them.
docs/methods/top-k.md has the estimators.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.data.log import Log
from recbole_dancer.evaluation.estimates import Estimate, effective_sample_size, per_user
from recbole_dancer.evaluation.examination import Examination

_FOLDS, _PRIOR_CLICKS = 5, 3.0  # of the reward model
_SURE = 3.0  # standard deviations
_STEP = 1e-4  # for a derivative
_MINOR = 0.05  # of the weight


@dataclass(frozen=True)
class Support:
    """How much the log can say of one system's lists."""

    rows: int
    items: int
    effective_rows: float
    never_shown: float  # the share of their places whose items the log could not have shown
    # The effective clicks on explored rows, expected and seen. None if those rows barely count.
    explored_clicks: tuple[float, float] | None
    is_displaced: bool  # whether places differ from the log's, with no way to allow for it


@dataclass(frozen=True)
class Earnings:
    """One system's click rate per place of its lists."""

    k: int
    rate: Estimate  # doubly robust
    self_normalised: Estimate
    # This system and the one that made the log, on as many places as both have.
    n_compared: int
    compared: Estimate
    incumbent: Estimate
    adjusts_for_position: bool
    support: Support

    @property
    def estimates(self) -> dict[str, Estimate]:
        return {f"clickrate@{self.k}": self.rate, f"snipsclickrate@{self.k}": self.self_normalised}


class ClickRates:
    """Every user counts by their number of impressions, as they do in the log's own click rate."""

    def __init__(self, shown: Log, n_lists: float) -> None:
        assert shown.rating is not None and shown.propensity is not None
        self.shown, self._click, self._propensity = shown, shown.rating, shown.propensity
        self._examination, self._least_lists = Examination(shown), n_lists
        self._size = self._per_user(None)
        # The incumbent is judged without the places that it gave to exploration, if it has others.
        is_sure = self._propensity == 1
        self._is_own = is_sure if is_sure.mean() > _MINOR else np.ones(len(shown), bool)

    def of(self, lists: Ints) -> Earnings:
        """`lists` is (users, k). It has items from 0, `n_items` for any other, and -1 for none."""
        examination, k = self._examination, lists.shape[1]
        n_own = max(round(self._is_own.sum() / self._n_lists), 1)
        sums = self._sums(lists, min(k, n_own), examination.weights)
        # The examination was estimated from these same rows, which adds to each user's part.
        total = sums.sum(1)
        for step, influence in examination.influences(_STEP):
            moved = self._sums(lists, min(k, n_own), examination.weights + step).sum(1)
            sums += np.outer((moved - total) / _STEP, self._per_user(influence))
        rate, plain, compared, own = (Estimate.of(part, self._size, ceiling=1.0) for part in sums)
        is_cut_blindly = k < n_own and not examination.has_places
        support = self._support(lists, is_cut_blindly)
        return Earnings(k, rate, plain, min(k, n_own), compared, own, examination.is_known, support)

    def _sums(self, lists: Ints, n_compared: int, weights: Floats) -> Floats:
        """Return (4, users): each user's part in the numerators of the four rates of `Earnings`."""
        place, k = self._examination.place, lists.shape[1]
        examined = self._examination.chances(weights, k)
        rewards, fold = self._rewards(examined[place]), np.arange(len(lists)) % _FOLDS
        residual = self._click - rewards[fold[self.shown.user], self.shown.item] * examined[place]

        def rates(top: Ints) -> tuple[Floats, Floats]:
            (rank, weight), is_filled = self._matches(top), top >= 0
            moved = examined[rank] / examined[place]  # from where the item stood to where it would
            direct = (rewards[fold[:, None], top] * examined[: top.shape[1]] * is_filled).mean(1)
            size = self._size * is_filled.mean(1)
            robust = self._size * direct + self._mean(residual * moved, weight, size)
            return robust, self._mean(self._click * moved, weight, size)

        # Exploration pushed the incumbent's items down, so those of its top places reach further.
        is_top = self._is_own & (place < n_compared / self._is_own.mean())
        attraction = self._mean(self._click / examined[place], is_top * examined[place], self._size)
        own = rates(lists)
        compared = own if n_compared == k else rates(lists[:, :n_compared])
        return np.array([*own, compared[0], attraction * examined[:n_compared].mean()])

    def _matches(self, lists: Ints) -> tuple[Ints, Floats]:
        """Return each row's rank from 0 in its user's list, and 1 / propensity if it is in that."""
        hits = lists[self.shown.user] == self.shown.item[:, None]
        return hits.argmax(1), hits.any(1) / self._propensity

    def _mean(self, values: Floats, weight: Floats, size: Floats) -> Floats:
        """Return Σ size * Σ weight * value / Σ weight, as each user's part to first order."""
        total = max(weight.sum(), 1e-12)
        mean = weight @ values / total
        return mean * size + self._per_user(weight * (values - mean)) * size.sum() / total

    def _rewards(self, examined: Floats) -> Floats:
        """Return (folds, items): each item's shrunk attraction among the other folds' users."""
        shown, weight, width = self.shown, 1 / self._propensity, self.shown.n_items + 1
        cell = shown.user % _FOLDS * width + shown.item
        sums = np.array([
            np.bincount(cell, weight * own, _FOLDS * width).reshape(_FOLDS, width)
            for own in (self._click, examined, weight * examined)
        ])  # fmt: skip
        clicks, views, squares = sums.sum(1, keepdims=True) - sums
        mean = (clicks.sum(1, keepdims=True) + 0.5) / (views.sum(1, keepdims=True) + 1)
        worth = views / squares.clip(1e-12)  # of a weighted view, in plain ones
        return (worth * clicks + _PRIOR_CLICKS) / (worth * views + _PRIOR_CLICKS / mean)

    def _support(self, lists: Ints, is_cut_blindly: bool) -> Support:
        (rank, weight), examination = self._matches(lists), self._examination
        places = self._n_lists * np.average((lists >= 0).sum(1), weights=self._size)
        explored, clicks = weight * (self._propensity < 1), None
        if explored.sum() > _MINOR * weight.sum():
            rates = (
                self._click[self._propensity < 1].mean(),
                np.average(self._click, weights=explored),
            )
            due, seen = effective_sample_size(explored) * np.array(rates)
            clicks = float(due), float(seen)
        return Support(
            len(self.shown),
            self.shown.n_items,
            effective_sample_size(weight),
            float(np.clip(1 - weight.sum() / max(places, 1e-12), 0, 1)),
            clicks,
            is_cut_blindly or examination.cannot_move(rank, weight),
        )

    @cached_property
    def _n_lists(self) -> float:
        """The number of lists, which a log need not state: the best of three lower bounds."""
        item, weight = self.shown.item, 1 / self._propensity
        # An item's weights add up to the number of lists that could have held it.
        spread = np.sqrt(np.bincount(item, weight * (weight - 1)))
        could_hold = (np.bincount(item, weight) - _SURE * spread).max()
        by_place = np.bincount(self._examination.place).max() * self._examination.has_places
        return float(max(self._least_lists, could_hold, by_place))

    def _per_user(self, values: Floats | None) -> Floats:
        return per_user(self.shown.user, values, self.shown.n_users)
