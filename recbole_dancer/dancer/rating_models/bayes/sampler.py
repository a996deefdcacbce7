"""The Gibbs sampler of BayesTMTF."""

import numpy as np

from recbole_dancer.arrays import Array, Floats, Ints
from recbole_dancer.dancer.rating_models.bayes import BayesSettings, factors_for
from recbole_dancer.dancer.rating_models.bayes.calendar import calendar_terms
from recbole_dancer.dancer.rating_models.bayes.features import Tastes
from recbole_dancer.dancer.rating_models.bayes.groups import Groups
from recbole_dancer.dancer.rating_models.bayes.implicit import ImplicitMean
from recbole_dancer.dancer.rating_models.bayes.noise import Noise
from recbole_dancer.dancer.rating_models.bayes.summary import OF_TAGS, Summary
from recbole_dancer.dancer.rating_models.bayes.vectors import Vectors
from recbole_dancer.dancer.rating_models.bayes.weighting import ChainResiduals, temper
from recbole_dancer.data.features import Tags
from recbole_dancer.notices import logger

_BURN_IN_SHARE = 0.15
# An age bin has so many rows that its vector barely moves, yet a draw reads them all.
_SWEEPS_PER_AGE_DRAW = 4
# Scales of the hyperpriors, in units of the ratings' variance.
_VECTOR_VARIANCE = 0.03
_AGE_VARIANCE = 0.003


class GibbsSampler:
    """r = b + b_u + b_i + b_t + p_u . (q_i + a_t) + calendar terms + tastes for tags + noise.

    The arrays have one entry for each row. `user`, `item` and `age` are positions, any of which
    may have no rows; `time` is in Unix seconds; `weight` is positive. `sweeps` is the planned
    length of the chain, and sets its burn-in. Results do not depend on `threads`.
    """

    def __init__(
        self,
        user: Ints,
        item: Ints,
        age: Ints,
        time: Floats | None,
        rating: Floats,
        weight: Floats,
        *,
        n_users: int,
        n_items: int,
        n_ages: int,
        seed: int,
        threads: int = 1,
        n_factors: int | None = None,
        sweeps: int = BayesSettings.epochs,
        user_tags: Tags | None = None,
        item_tags: Tags | None = None,
        taste_tags: Tags | None = None,
    ) -> None:
        rating, weight = rating.astype(np.float64), weight.astype(np.float64)
        _check_rows(user, item, age, time, rating, weight)
        self._rng = np.random.default_rng(seed)
        self._centre = rating.mean()
        self._scale = rating.std() if np.ptp(rating) > 0 else 1.0
        self._residual = ((rating - self._centre) / self._scale).astype(np.float32)
        self._weight = temper(weight).astype(np.float32)
        self._correction = ChainResiduals(age, n_ages, weight) if np.ptp(weight) > 0 else None

        if n_factors is None:
            n_factors = factors_for(len(rating), max(n_users, n_items))
            logger.info("BayesTMTF takes %d factors for a log of this size.", n_factors)
        width = 1 + n_factors
        users = Groups(user, n_users, item, age, threads)
        items = Groups(item, n_items, user, age, threads)
        self._means = {
            "user": ImplicitMean(users, items, width, user_tags),
            "item": ImplicitMean(items, users, width, item_tags),
        }
        self._tastes = Tastes(user, item, taste_tags, n_users, n_items) if taste_tags else None
        self._vectors = {
            "user": Vectors(users, width, _VECTOR_VARIANCE, self._means["user"]),
            "item": Vectors(items, width, _VECTOR_VARIANCE, self._means["item"]),
            "age": Vectors(Groups(age, n_ages, user, age, threads), width, _AGE_VARIANCE),
        }
        self._calendar = {} if time is None else calendar_terms(user, item, time)
        self._noise = Noise(user, item, n_users, n_items)

        self._sweeps, self._burn_in = 0, int(sweeps * _BURN_IN_SHARE)
        self._bytes_per_draw = sum(vectors.values.nbytes for vectors in self._vectors.values())
        self._summary = Summary(sweeps - self._burn_in, self._bytes_per_draw)

    def sweep(self) -> float:
        """Redraw the parameters; return this draw's mean squared error on the rows."""
        rng, residual = self._rng, self._residual
        precision = self._noise.row_precision * self._weight
        users, items, ages = self._vectors.values()
        users.draw(rng, items.with_offset(1), ages.with_offset(0), precision, residual)
        for vectors in (items, ages) if self._sweeps % _SWEEPS_PER_AGE_DRAW == 0 else (items,):
            vectors.draw(rng, users.with_offset(1), np.zeros_like(ages.values), precision, residual)
        for term in self._calendar.values():
            term.draw(rng, precision, residual)
        if self._tastes:
            self._tastes.draw(rng, precision, residual)
        # Unweighted: heavy rows are fitted most closely, and would make the noise look small.
        self._noise.draw(rng, residual)

        self._sweeps += 1
        if self._sweeps > self._burn_in:
            self._add_draw(self._summary)
            if self._correction is not None:
                self._correction.add(precision, residual)
        return float(np.square(residual).mean(dtype=np.float64) * self._scale**2)

    def posterior(self) -> dict[str, Array]:
        """Fresh arrays for the functions of `posterior`; during burn-in, of the latest draw."""
        summary = self._summary
        if len(summary) == 0:
            summary = Summary(1, self._bytes_per_draw)
            self._add_draw(summary)
        arrays = summary.arrays({name: side.groups.seen for name, side in self._vectors.items()})
        if self._tastes:
            arrays["tastes"] = self._tastes.table(arrays["tastes"])
            arrays["has_tag"] = self._tastes.has_tag
        if self._correction is not None:
            arrays["age_means"][:, :, 0] += self._correction.offsets()[:, None]
        arrays |= {f"{name}_keys": term.keys.copy() for name, term in self._calendar.items()}
        return arrays | {"centre": np.array(self._centre), "scale": np.array(self._scale)}

    def _add_draw(self, summary: Summary) -> None:
        others: dict[str, Floats] = {
            "user_noise": self._noise.users.inverse_mean / self._noise.level,
            "item_noise": self._noise.items.inverse_mean,
        }
        for name, term in self._calendar.items():
            others[f"{name}_mean"] = term.mean
            others[f"{name}_variance"] = term.variance
            others[f"{name}_prior_variance"] = np.array(1 / term.precision)
        if self._tastes:
            others["tastes"] = self._tastes.effects.values
        vectors = {name: side.values for name, side in self._vectors.items()}
        for name, mean in self._means.items():
            if mean.of_tags is not None:
                vectors[name + OF_TAGS] = mean.of_tags.T.astype(np.float32)
        summary.add(vectors, others)


def _check_rows(
    user: Ints, item: Ints, age: Ints, time: Floats | None, rating: Floats, weight: Floats
) -> None:
    columns = [column for column in (user, item, age, time, rating, weight) if column is not None]
    if len(rating) == 0 or any(len(column) != len(rating) for column in columns):
        raise ValueError("The columns must have the same length, of at least one row.")
    if not all(np.isfinite(column).all() for column in columns) or weight.min() <= 0:
        raise ValueError("Times, ratings and weights must be finite, and weights positive.")
