"""Item weights that restore an earlier item distribution (de Myttenaere et al.).

An offline test draws a user, then one of their items with P(i | u, w) = w_i / sum of the user's w.
The weights minimise the divergence of the resulting P(i | w) from P(i) at the reference date.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from typing_extensions import TypedDict

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.data.log import Log
from recbole_dancer.errors import SettingsError
from recbole_dancer.evaluation.intervals.estimates import effective_sample_size, sum_per_user
from recbole_dancer.evaluation.metrics.ranking import RowWeights
from recbole_dancer.io.values.times import format_date, parse_date

_MAX_STEPS = 500
_STUCK, _NO_WEIGHT = 1.05, 0.01  # an item that is drawn too often, though its weight is this low
_PROMOTED = 2.0  # times its chance at the reference
_LOG_BOUND = 30.0  # where no weights are exact, some head for 0 or infinity


class ItemWeights(TypedDict):
    """How well item weights restore the reference distribution, and at what cost."""

    divergence_before: float
    divergence_after: float
    new_item_share: float
    users_dropped: int
    pairs: int
    effective_sample_size: float


def reference_time(log: Log, reference_date: object) -> float:
    """The reference date in Unix seconds, checked against the log's span."""
    if log.time is None:
        raise SettingsError("A reference date needs a log with times, and this one has none.")
    time = parse_date(reference_date, "reference_date", log.timezone)  # type: ignore[arg-type]
    if not log.time.min() <= time <= log.time.max():
        raise SettingsError(
            f"The reference date {format_date(time)} is outside the log, which runs from "
            f"{format_date(log.time.min())} to {format_date(log.time.max())}."
        )
    return time


def interaction_matrix(log: Log, until: float = np.inf) -> sparse.csr_array:
    """(users, items) ones: the items that each user had by then."""
    rows = slice(None) if log.time is None else log.time <= until
    user, item = log.user[rows], log.item[rows]
    matrix = sparse.csr_array((np.ones(len(user)), (user, item)), (log.n_users, log.n_items))
    matrix.data[:] = 1
    return matrix


def item_distribution(owned: sparse.csr_array, weights: Floats | None = None) -> Floats:
    """P(i | w). A user whose items all have weight 0 is never drawn."""
    weights = np.ones(owned.shape[1]) if weights is None else weights
    inverse = _inverse(owned @ weights)
    return weights * (inverse @ owned) / np.count_nonzero(inverse)


def divergence(reference: Floats, current: Floats) -> float:
    """Return the Kullback-Leibler divergence of the two distributions, in nats."""
    held = reference > 0
    return max(0.0, float(reference[held] @ np.log(reference[held] / current[held])))


def divergence_gradient(owned: sparse.csr_array, reference: Floats, weights: Floats) -> Floats:
    """Of `divergence` with respect to the logarithm of each weight."""
    inverse = _inverse(owned @ weights)
    pull = owned @ (weights * reference * _inverse(item_distribution(owned, weights)))
    return weights * ((pull * inverse**2) @ owned) / np.count_nonzero(inverse) - reference


def scale_weights(owned: sparse.csr_array, reference: Floats) -> Floats:
    """The full solution: repeat w_i <- w_i P(i | t0) / P(i | w). Newer items get weight 0."""
    held = reference > 0
    weights, previous = held.astype(float), np.inf
    for _ in range(_MAX_STEPS):
        current = item_distribution(owned, weights)
        gap = divergence(reference, current)
        if gap < 1e-12 or previous - gap < 1e-5 * gap:
            break
        logs = np.log(weights[held] * reference[held] / current[held])
        weights[held] = np.exp(np.clip(logs - np.median(logs), -_LOG_BOUND, _LOG_BOUND))
        previous = gap
    return weights


def descend_weights(owned: sparse.csr_array, reference: Floats, n_items: int) -> Floats:
    """Descend on the `n_items` most changed items, as de Myttenaere et al. do. Others keep 1."""
    change = np.abs(item_distribution(owned) - reference)
    chosen = np.argsort(-change, kind="stable")[:n_items]
    # The divergence curves in proportion to an item's probability; this evens that out.
    unit = 1 / np.sqrt(np.maximum(reference, change)[chosen] + 1e-12)
    weights = np.ones(len(reference))

    def cost(steps: Floats) -> tuple[float, Floats]:
        weights[chosen] = np.exp(steps * unit)
        gap = divergence(reference, item_distribution(owned, weights))
        return gap, divergence_gradient(owned, reference, weights)[chosen] * unit

    bounds = np.column_stack([-_LOG_BOUND / unit, _LOG_BOUND / unit])
    options = {"maxiter": 100, "ftol": 1e-12, "gtol": 1e-9}
    best = minimize(cost, 0 * unit, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    weights[chosen] = np.exp(best.x * unit)
    return weights


@dataclass(frozen=True)
class Reweighting:
    interactions: sparse.csr_array  # now
    reference: Floats  # P(i) at the reference date
    weights: Floats
    drawable: sparse.csr_array  # `owned`, less the users who are set aside

    @classmethod
    def fit(
        cls, log: Log, reference: float, n_items: int | None = None, until: float = np.inf
    ) -> "Reweighting":
        owned, target = (
            interaction_matrix(log, until),
            item_distribution(interaction_matrix(log, reference)),
        )
        weights, drawn = scale_weights(owned, target), owned
        # No weight can keep an item from being drawn for a user who has nothing else.
        is_stuck = (item_distribution(owned, weights) > _STUCK * target) & (weights < _NO_WEIGHT)
        is_stuck &= item_distribution(owned) > _PROMOTED * target
        is_new = np.diff(interaction_matrix(log, reference).indptr) == 0
        is_aside = is_new & (owned @ (is_stuck * 1.0) > 0) & (owned @ (weights * ~is_stuck) == 0)
        if is_aside.any():
            drawn = sparse.csr_array(sparse.diags_array(1.0 - is_aside) @ owned)
            weights = scale_weights(drawn, target)
        weights = weights if n_items is None else descend_weights(drawn, target, n_items)
        return cls(owned, target, weights, drawn)

    def summarise(self) -> ItemWeights:
        owned, reference = self.interactions, self.reference
        size = np.diff(owned.indptr)
        rows = self.for_random_rows(np.repeat(np.arange(len(size)), size), owned.indices)
        return {
            "divergence_before": divergence(reference, item_distribution(owned)),
            "divergence_after": divergence(
                reference, item_distribution(self.drawable, self.weights)
            ),
            "new_item_share": float(np.mean(reference[owned.indices] == 0)),
            "users_dropped": int(np.sum((size > 0) & (self.drawable @ self.weights == 0))),
            "pairs": owned.nnz,
            "effective_sample_size": effective_sample_size(rows.weight),
        }

    def for_random_rows(self, user: Ints, item: Ints) -> RowWeights:
        """n_u w_i / (sum of w over the user's n_u items), for items held out at random.

        The item was drawn with chance 1 / n_u, so this has the reweighted test's mean.
        Normalising over the held-out items alone would cancel the weight of a single one.
        """
        inverse, size = _inverse(self.drawable @ self.weights), np.diff(self.interactions.indptr)
        weight = size[user] * self.weights[item] * inverse[user]
        return RowWeights(weight, counts=(inverse[user] > 0).astype(float))

    def for_later_rows(self, user: Ints, item: Ints) -> RowWeights:
        """For a time split, which draws no item: correct the test period's own distribution.

        An item without a test row cannot be restored, so the rest are scaled up in proportion.
        """
        n_users, n_items = self.interactions.shape
        draw = 1 / sum_per_user(user, None, n_users)[user]
        weight = draw * (self.reference * _inverse(np.bincount(item, draw, n_items)))[item]
        return RowWeights(weight, covered=float(weight.sum()))


def _inverse(values: Floats) -> Floats:
    return np.divide(1, values, out=np.zeros(len(values)), where=values > 0)
