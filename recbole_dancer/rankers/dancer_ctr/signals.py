"""What DancerCTR reads off impressions, whose weight is the click and quantity its chance."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from recbole_dancer.arrays import Array, Floats, Ints, index_or_unknown, pad_to_width
from recbole_dancer.dancer.scores import sigmoid
from recbole_dancer.data.events import Events
from recbole_dancer.rankers.solvers.sparse_matrix import links_in

if TYPE_CHECKING:
    from scipy import sparse

HALF_LIVES = (np.inf, 2.0, 0.25)  # in horizons
TASTES = ("tags", "by_clicks", "by_residuals")  # tables of items, in whose terms users have tastes
TASTE_PRECISIONS = (10.0, 0.5)  # a strong prior and a weak one; the log weighs the two
AGE_BINS, ROWS_AT_ONCE = 10, 10_000
_RECENT_CLICKS = 20.0  # an item's recent rate starts from so many that were as expected


def expected(state: Mapping[str, Array], user: Ints, item: Ints, position: Floats | None) -> Floats:
    """Return the chance of each click from the fitted user, item and position alone."""
    users, items = state["users"], state["items"]
    logit = (
        users[index_or_unknown(user, len(users))]
        + items[index_or_unknown(item, len(items))]
        + state["level"]
    )
    if position is not None:
        logit += position_effects(state, position)
    return sigmoid(logit).clip(1e-6, 1 - 1e-6).astype(np.float32)


def age_bins(state: Mapping[str, Array], age: Floats) -> Ints:
    """Each is twice as long as the one before, and the first ends after a 16th of a horizon."""
    horizons = np.nan_to_num(age, neginf=0).clip(0) / state["horizon"]
    return np.log2(1 + 16 * horizons).clip(max=AGE_BINS - 1).astype(int)


def age_effects(state: Mapping[str, Array], age: Floats) -> Floats:
    return state["ages"][age_bins(state, age)]


def position_effects(state: Mapping[str, Array], position: Floats) -> Floats:
    """Return what each place in a list adds to the log odds. An unknown place adds nothing."""
    return np.nan_to_num(np.interp(position, *state["positions"]))


def item_shifts(state: Mapping[str, Array], counts: Floats) -> Floats:
    """Return how far each item's log odds have moved since the fit, and then lately.

    `counts` has the clicks, their expected number and the impressions, for each half-life.
    """

    def shift(own: Floats, prior: float) -> Floats:
        clicks, due, shown = own.astype(float)
        misses, missed = (shown - clicks).clip(0), (shown - due).clip(0)
        return np.log((clicks + prior) / (due + prior) * (missed + prior) / (misses + prior))

    lasting, *recent = counts.astype(float).reshape(len(HALF_LIVES), 3, -1)
    prior, at_fit = 1 / state["item_variance"][0], state["live.counts"][:3]
    since_fit = shift(lasting, prior) - pad_to_width(shift(at_fit, prior), counts.shape[1])
    for own in recent:  # these are set against the item's own lasting rate
        own[1] *= (lasting[0] + 1) / (lasting[1] + 1)
    return np.array([since_fit, *(shift(own, _RECENT_CLICKS) for own in recent)])


def by_user(shown: Events) -> "list[sparse.csr_array]":
    """Return (users, items) sums of each click less its chance, and of that chance's variance."""
    from scipy import sparse

    assert shown.quantity is not None
    chance, shape = shown.quantity, (shown.n_users, shown.n_items)
    sums = shown.weights - chance, chance * (1 - chance)
    return [sparse.csr_array((own, (shown.user, shown.item)), shape) for own in sums]


def taste_tables(state: Mapping[str, Array]) -> "list[sparse.csr_array]":
    return [own for name in TASTES if (own := links_in(state, f"tastes.{name}")) is not None]


def tastes(
    table: "sparse.csr_array", residual: "sparse.csr_array", curvature: "sparse.csr_array"
) -> Floats:
    """Return (priors, users, tags): one Newton step from no taste, for each tag by itself."""
    gradient, curvature = (residual @ table).toarray(), (curvature @ table.power(2)).toarray()
    return np.array([gradient / (curvature + precision) for precision in TASTE_PRECISIONS])
