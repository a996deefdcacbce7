"""Implicit feedback: who rated what sets the prior mean of a user's or an item's vector."""

import numpy as np

from recbole_dancer.arrays import Floats
from recbole_dancer.dancer.rating_models.bayes.features import Effects
from recbole_dancer.dancer.rating_models.bayes.groups import Groups
from recbole_dancer.dancer.rating_models.bayes.hyperpriors import draw_precision
from recbole_dancer.dancer.rating_models.bayes.kernels import draw_effects, draw_line
from recbole_dancer.data.features import Tags

_TREND_PRECISION = 10.0
_EFFECT_VARIANCE = 0.1
_INITIAL_PRECISION = 30.0


class ImplicitMean:
    """m_u = alpha + beta log(1 + n_u) + sum(y_i) / sqrt(n_u), over the n_u items that u rated.

    Each of the user's tags adds an effect. For items, swap the roles. Arrays have one row for each
    coordinate of the vectors.
    """

    def __init__(
        self, groups: Groups, partners: Groups, width: int, tags: Tags | None = None
    ) -> None:
        self._tags = [Effects.of_tags(tags) for _ in range(width)] if tags else []
        self.of_tags = np.zeros((width, len(groups))) if tags else None  # their part of `values`
        self._partners = partners
        self._scale = 1 / np.sqrt(np.maximum(groups.counts, 1))
        activity = np.log1p(groups.counts)
        self._activity = activity - activity[groups.seen].mean()
        self._trend = np.zeros((width, 2))
        self._effects = np.zeros((width, len(partners)))
        self._precision = np.full(width, _INITIAL_PRECISION)
        self.values = np.zeros((width, len(groups)))

    def draw(self, rng: np.random.Generator, k: int, curvature: Floats, slope: Floats) -> None:
        """Redraw coordinate k. A change d has log likelihood sum(slope d - curvature d^2 / 2)."""
        shocks = rng.standard_normal(2)
        change = draw_line(
            self._activity, curvature, slope, _TREND_PRECISION, shocks, self._trend[k]
        )
        change += self._scale * draw_effects(
            self._partners.bounds,
            self._partners.partner,
            curvature * self._scale**2,
            (slope - curvature * change) * self._scale,
            self._precision[k],
            rng.standard_normal(len(self._partners)),
            self._effects[k],
        )
        if self.of_tags is not None:
            step = self._tags[k].draw(rng, curvature, slope - curvature * change)
            self.of_tags[k] += step
            change += step
        self.values[k] += change
        effects = self._effects[k, self._partners.seen]
        self._precision[k] = draw_precision(rng, effects, _EFFECT_VARIANCE)
