"""What BayesTMTF takes from features: where a vector starts, and each user's taste for a tag."""

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.dancer.rating_models.bayes.hyperpriors import draw_precision
from recbole_dancer.dancer.rating_models.bayes.kernels import draw_effects
from recbole_dancer.data.features import Tags

_PRIOR_VARIANCE = 0.01


class Effects:
    """Effect j is added to each of its members. Those of one column share a prior N(0, v)."""

    def __init__(self, effect: Ints, member: Ints, column: Ints) -> None:
        """A pair for each membership; `column` is per effect, and does not fall."""
        self._members = member[np.argsort(effect, kind="stable")].astype(np.uint32)
        sizes = np.bincount(effect, minlength=len(column))
        self._bounds = np.r_[0, sizes.cumsum()].astype(np.uint32)
        self._ends = np.unique(np.r_[0, column.searchsorted(np.unique(column), "right")])
        self._precision = np.full(len(self._ends) - 1, 1 / _PRIOR_VARIANCE)
        self.values = np.zeros(len(column))

    def draw(self, rng: np.random.Generator, curvature: Floats, slope: Floats) -> Floats:
        """Each member's change d, whose log likelihood is sum(slope d - curvature d^2 / 2)."""
        change = np.zeros(len(slope))
        for n, (start, end) in enumerate(zip(self._ends, self._ends[1:], strict=False)):
            own = self.values[start:end]
            change += draw_effects(
                self._bounds[start : end + 1], self._members, curvature, slope - curvature * change,
                self._precision[n], rng.standard_normal(len(own)), own,
            )  # fmt: skip
            self._precision[n] = draw_precision(rng, own, _PRIOR_VARIANCE)
        return change

    @classmethod
    def of_tags(cls, tags: Tags) -> "Effects":
        order = np.argsort(tags.column, kind="stable")
        return cls(np.argsort(order)[tags.tag], tags.owner, tags.column[order])


class Tastes:
    """An offset for each user and each tag of the items that they rated."""

    def __init__(self, user: Ints, item: Ints, tags: Tags, n_users: int, n_items: int) -> None:
        self.has_tag = np.zeros((n_items, len(tags)), bool)
        self.has_tag[tags.owner, tags.tag] = True
        order = np.argsort(tags.column, kind="stable")
        rows = [np.flatnonzero(self.has_tag[item, tag]) for tag in order]
        keys = np.concatenate(
            [n * n_users + user[own].astype(np.int64) for n, own in enumerate(rows)]
        )
        keys, effect = np.unique(keys, return_inverse=True)
        self._tag, self._user = order[keys // n_users], keys % n_users
        self.effects = Effects(effect, np.concatenate(rows), tags.column[self._tag])
        self._shape = n_users, len(tags)

    def draw(self, rng: np.random.Generator, row_precision: Floats, residual: Floats) -> None:
        precision = row_precision.astype(float)
        residual -= self.effects.draw(rng, precision, precision * residual).astype(np.float32)

    def table(self, values: Floats) -> Floats:
        """(users, tags)"""
        table = np.zeros(self._shape, np.float32)
        table[self._user, self._tag] = values
        return table
