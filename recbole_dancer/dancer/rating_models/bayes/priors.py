"""The priors that are sampled along with the parameters: every variance, and the vectors' means."""

from itertools import pairwise
from typing import Self

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.dancer.rating_models.bayes.kernels import (
    RowGroups,
    draw_effects,
    draw_linear_trend,
)
from recbole_dancer.data.features import Tags

# Scales of the hyperpriors, in units of the ratings' variance.
_TAG_EFFECT_VARIANCE = 0.01
_IMPLICIT_EFFECT_VARIANCE = 0.1
_INITIAL_IMPLICIT_PRECISION = 30.0
_TREND_PRECISION = 10.0  # fixed, since two terms cannot inform a variance


def draw_precision(rng: np.random.Generator, values: Floats, prior_variance: float) -> Floats:
    """Draw the precision of zero-mean normal `values`, one for each column.

    Its Gamma prior is as strong as one extra value whose square is `prior_variance`.
    """
    sum_of_squares = np.square(values).sum(axis=0, dtype=np.float64)
    return np.asarray(rng.gamma((1 + len(values)) / 2, 2 / (prior_variance + sum_of_squares)))


class FeatureEffects:
    """Effects that are each added to a set of members, such as the items that have one tag.

    The effects of one feature column share a prior N(0, v), so a useless column shrinks away.
    """

    def __init__(self, effect: Ints, member: Ints, column_of_effect: Ints) -> None:
        """Add `effect[n]` to `member[n]`, for each n. Effects are numbered in order of column."""
        n_effects = len(column_of_effect)
        self._members = member[np.argsort(effect, kind="stable")].astype(np.uint32)
        n_members = np.bincount(effect, minlength=n_effects)
        self._member_bounds = np.r_[0, n_members.cumsum()].astype(np.uint32)

        column_ends = column_of_effect.searchsorted(np.unique(column_of_effect), "right")
        self._column_ranges = list(pairwise([0, *column_ends]))
        self._column_precision = np.full(len(column_ends), 1 / _TAG_EFFECT_VARIANCE)
        self.values = np.zeros(n_effects)

    @classmethod
    def from_tags(cls, tags: Tags) -> Self:
        """Return one effect for each tag, whose members are the users or items that have it."""
        by_column = np.argsort(tags.column, kind="stable")
        effect_of_tag = np.argsort(by_column)
        return cls(effect_of_tag[tags.tag], tags.owner, tags.column[by_column])

    def draw(self, rng: np.random.Generator, curvature: Floats, slope: Floats) -> Floats:
        """Redraw the effects and their variances, and return the change d in each member's sum.

        The log likelihood of that change is `sum(slope d - curvature d^2 / 2)`.
        """
        change = np.zeros(len(slope))
        for column, (start, end) in enumerate(self._column_ranges):
            effects = self.values[start:end]  # a view, which the kernel updates
            change += draw_effects(
                self._member_bounds[start : end + 1],
                self._members,
                curvature,
                slope - curvature * change,
                self._column_precision[column],
                rng.standard_normal(len(effects)),
                effects,
            )
            self._column_precision[column] = draw_precision(rng, effects, _TAG_EFFECT_VARIANCE)
        return change


class PriorMean:
    """The prior mean of each user's vector, from implicit feedback and from the user's tags.

        m_u = alpha + beta log(1 + n_u) + sum(y_i) / sqrt(n_u) + the effects of u's tags

    The sum is over the n_u items that u rated, as in SVD++. For items, swap the roles. `values`
    and `tag_part`, the last term alone, have the shape (1 + factors, users).
    """

    def __init__(
        self, groups: RowGroups, partners: RowGroups, width: int, tags: Tags | None = None
    ) -> None:
        self.values = np.zeros((width, len(groups)))

        log_count = np.log1p(groups.counts)
        self._centred_log_count = log_count - log_count[groups.has_rows].mean()
        self._trend = np.zeros((width, 2))  # alpha and beta

        self._partners = partners
        self._inverse_root_count = 1 / np.sqrt(np.maximum(groups.counts, 1))
        self._implicit_effects = np.zeros((width, len(partners)))  # y
        self._implicit_precision = np.full(width, _INITIAL_IMPLICIT_PRECISION)

        self._tag_effects = [FeatureEffects.from_tags(tags) for _ in range(width)] if tags else []
        self.tag_part = np.zeros((width, len(groups))) if tags else None

    def draw(self, rng: np.random.Generator, k: int, curvature: Floats, slope: Floats) -> None:
        """Redraw coordinate k of the prior means, one term after another.

        A change d in them has log likelihood `sum(slope d - curvature d^2 / 2)`.
        """
        shocks = rng.standard_normal(2)
        change = draw_linear_trend(
            self._centred_log_count, curvature, slope, _TREND_PRECISION, shocks, self._trend[k]
        )
        change += self._draw_implicit_effects(rng, k, curvature, slope - curvature * change)
        if self.tag_part is not None:
            tag_change = self._tag_effects[k].draw(rng, curvature, slope - curvature * change)
            self.tag_part[k] += tag_change
            change += tag_change
        self.values[k] += change

        effects_in_use = self._implicit_effects[k, self._partners.has_rows]
        self._implicit_precision[k] = draw_precision(rng, effects_in_use, _IMPLICIT_EFFECT_VARIANCE)

    def _draw_implicit_effects(
        self, rng: np.random.Generator, k: int, curvature: Floats, slope: Floats
    ) -> Floats:
        """Redraw coordinate k of each y_i, and return the change in each sum(y_i) / sqrt(n_u)."""
        scale = self._inverse_root_count
        return scale * draw_effects(
            self._partners.bounds,
            self._partners.partner,
            curvature * scale**2,
            slope * scale,
            self._implicit_precision[k],
            rng.standard_normal(len(self._partners)),
            self._implicit_effects[k],
        )
