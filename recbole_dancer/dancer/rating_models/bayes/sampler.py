"""The Gibbs sampler of BayesTMTF."""

import numpy as np

from recbole_dancer.arrays import Floats
from recbole_dancer.dancer.rating_models.bayes.kernels import RowGroups
from recbole_dancer.dancer.rating_models.bayes.noise import RatingNoise
from recbole_dancer.dancer.rating_models.bayes.offsets import (
    CalendarOffsets,
    UserTagOffsets,
    choose_calendar_offsets,
)
from recbole_dancer.dancer.rating_models.bayes.posterior import (
    CalendarPosterior,
    CalendarPosteriors,
    Posterior,
    TagPosterior,
    VectorPosterior,
)
from recbole_dancer.dancer.rating_models.bayes.priors import PriorMean
from recbole_dancer.dancer.rating_models.bayes.summary import ChainSummary
from recbole_dancer.dancer.rating_models.bayes.vectors import LatentVectors
from recbole_dancer.dancer.rating_models.bayes.weighting import ChainAgeCorrection, temper
from recbole_dancer.data.features import Tags
from recbole_dancer.models.rating_rows import RatingRows
from recbole_dancer.notices import logger

_BURN_IN_SHARE = 0.15
# An age bin has so many rows that its vector barely moves, yet a draw reads them all.
_SWEEPS_PER_AGE_DRAW = 4
# Scales of the hyperpriors, in units of the ratings' variance.
_VECTOR_VARIANCE = 0.03
_AGE_VARIANCE = 0.003

_MIN_FACTORS = 10
_MAX_FACTORS = 32
_MAX_GRAM_ENTRIES = 250_000_000  # 1 GB


def default_n_factors(n_rows: int, n_vectors: int) -> int:
    """Return how many factors a log supports: 10 up to 100,000 ratings, and 32 from a million.

    A sweep holds a square matrix for each of `n_vectors` users or items, which bounds them too.
    """
    supported = round(np.sqrt(n_rows / 1000))
    affordable = np.sqrt(_MAX_GRAM_ENTRIES / n_vectors) - 1
    return int(np.clip(min(supported, affordable), _MIN_FACTORS, _MAX_FACTORS))


class GibbsSampler:
    """Draws the parameters of BayesTMTF from their posterior, one block at a time.

        y = b + b_u + b_i + b_t + p_u . (q_i + a_t) + calendar offsets + tag offsets + noise

    Any user, item or age bin may have no rows. Weights are positive, and `time` is each row's, in
    Unix seconds. `n_sweeps` is the planned length of the chain, and sets its burn-in. `user_tags`
    and `item_tags` inform the vectors' prior means, and each user gets an offset for each of the
    items' `offset_tags`. Results do not depend on `threads`.
    """

    def __init__(
        self,
        rows: RatingRows,
        time: Floats | None,
        *,
        n_sweeps: int,
        seed: int,
        threads: int = 1,
        n_factors: int | None = None,
        user_tags: Tags | None = None,
        item_tags: Tags | None = None,
        offset_tags: Tags | None = None,
    ) -> None:
        _check_rows(rows, time)
        self._rng = np.random.default_rng(seed)

        rating = rows.rating.astype(np.float64)
        self._centre = rating.mean()
        self._scale = rating.std() if np.ptp(rating) > 0 else 1.0
        self._residual = ((rating - self._centre) / self._scale).astype(np.float32)

        full_weight = rows.weight.astype(np.float64)
        self._tempered_weight = temper(full_weight).astype(np.float32)
        self._age_correction = None
        if np.ptp(full_weight) > 0:
            self._age_correction = ChainAgeCorrection(rows.age, rows.n_ages, full_weight)

        if n_factors is None:
            n_factors = default_n_factors(len(rows), max(rows.n_users, rows.n_items))
            logger.info("BayesTMTF uses embeddings of size %d for a log of this size.", n_factors)
        width = 1 + n_factors
        by_user = RowGroups(rows.user, rows.n_users, rows.item, rows.age, threads)
        by_item = RowGroups(rows.item, rows.n_items, rows.user, rows.age, threads)
        by_age = RowGroups(rows.age, rows.n_ages, rows.user, rows.age, threads)
        user_prior_mean = PriorMean(by_user, by_item, width, user_tags)
        item_prior_mean = PriorMean(by_item, by_user, width, item_tags)
        self._vectors = {
            "user": LatentVectors(by_user, width, _VECTOR_VARIANCE, user_prior_mean),
            "item": LatentVectors(by_item, width, _VECTOR_VARIANCE, item_prior_mean),
            "age": LatentVectors(by_age, width, _AGE_VARIANCE),
        }

        self._calendar: dict[str, CalendarOffsets] = {}
        if time is not None:
            self._calendar = choose_calendar_offsets(rows.user, rows.item, time)
        self._tag_offsets = None
        if offset_tags:
            self._tag_offsets = UserTagOffsets(
                rows.user, rows.item, offset_tags, rows.n_users, rows.n_items
            )
        self._noise = RatingNoise(rows.user, rows.item, rows.n_users, rows.n_items)

        self._sweeps_done = 0
        self._burn_in = int(n_sweeps * _BURN_IN_SHARE)
        self._bytes_per_draw = sum(vectors.values.nbytes for vectors in self._vectors.values())
        self._summary = ChainSummary(n_sweeps - self._burn_in, self._bytes_per_draw)

    def sweep(self) -> float:
        """Redraw all parameters once, and return this draw's mean squared error on the rows."""
        row_precision = self._noise.row_precision * self._tempered_weight
        self._draw_vectors(row_precision)
        for offsets in self._calendar.values():
            offsets.draw(self._rng, row_precision, self._residual)
        if self._tag_offsets is not None:
            self._tag_offsets.draw(self._rng, row_precision, self._residual)
        # Unweighted: heavy rows are fitted most closely, and would make the noise look small.
        self._noise.draw(self._rng, self._residual)

        self._sweeps_done += 1
        if self._sweeps_done > self._burn_in:
            self._record_draw(self._summary)
            if self._age_correction is not None:
                self._age_correction.add_draw(row_precision, self._residual)
        return float(np.square(self._residual).mean(dtype=np.float64) * self._scale**2)

    def _draw_vectors(self, row_precision: Floats) -> None:
        """Redraw the users' vectors, then the items', and in some sweeps the age bins'."""
        users, items, ages = self._vectors.values()
        # (b_u, p_u) multiplies (1, q_i + a_t).
        item_regressors = items.as_regressors(intercept=1)
        age_regressors = ages.as_regressors(intercept=0)
        users.draw(self._rng, item_regressors, age_regressors, row_precision, self._residual)

        # (b_i, q_i) and (b_t, a_t) each multiply (1, p_u).
        user_regressors = users.as_regressors(intercept=1)
        nothing_by_age = np.zeros_like(ages.values)
        items.draw(self._rng, user_regressors, nothing_by_age, row_precision, self._residual)
        if self._sweeps_done % _SWEEPS_PER_AGE_DRAW == 0:
            ages.draw(self._rng, user_regressors, nothing_by_age, row_precision, self._residual)

    def _record_draw(self, summary: ChainSummary) -> None:
        """Add the current parameters to a summary, under the names that `posterior` reads."""
        vectors = {}
        for name, side in self._vectors.items():
            vectors[name] = side.values
            if side.tag_part is not None:
                vectors[f"{name}_tag_part"] = side.tag_part.T.astype(np.float32)

        averaged: dict[str, Floats] = {
            "user_noise": self._noise.users.inverse_mean / self._noise.level,
            "item_noise": self._noise.items.inverse_mean,
        }
        for name, offsets in self._calendar.items():
            averaged[f"{name}_mean"] = offsets.mean
            averaged[f"{name}_variance"] = offsets.variance
            averaged[f"{name}_prior_variance"] = np.array(1 / offsets.precision)
        if self._tag_offsets is not None:
            averaged["tag_offsets"] = self._tag_offsets.effects.values
        summary.add_draw(vectors, averaged)

    def posterior(self) -> Posterior:
        """Return the posterior from the draws so far, or during burn-in from the latest one."""
        summary = self._summary
        if summary.n_draws == 0:
            summary = ChainSummary(1, self._bytes_per_draw)
            self._record_draw(summary)

        ages = self._vector_posterior(summary, "age")
        if self._age_correction is not None:
            ages.means[:, :, 0] += self._age_correction.shifts()[:, None]
        calendar = {
            name: CalendarPosterior(
                keys=offsets.keys.copy(),
                mean=summary.average(f"{name}_mean"),
                variance=summary.average(f"{name}_variance"),
                prior_variance=summary.average(f"{name}_prior_variance"),
            )
            for name, offsets in self._calendar.items()
        }
        tags = None
        if self._tag_offsets is not None:
            user_offsets = self._tag_offsets.as_table(summary.average("tag_offsets"))
            tags = TagPosterior(user_offsets, self._tag_offsets.item_has_tag)
        return Posterior(
            centre=np.array(self._centre),
            scale=np.array(self._scale),
            stretch_shares=summary.stretch_shares,
            users=self._vector_posterior(summary, "user"),
            items=self._vector_posterior(summary, "item"),
            ages=ages,
            user_noise=summary.average("user_noise"),
            item_noise=summary.average("item_noise"),
            calendar=CalendarPosteriors(**calendar),
            tags=tags,
        )

    def _vector_posterior(self, summary: ChainSummary, name: str) -> VectorPosterior:
        """Return the posterior of the "user", "item" or "age" vectors."""
        side = self._vectors[name]
        tag_part = None if side.tag_part is None else summary.stretch_means(f"{name}_tag_part")
        return summary.vector_posterior(name, side.groups.has_rows, tag_part)


def _check_rows(rows: RatingRows, time: Floats | None) -> None:
    """Raise a ValueError unless there are rows, all finite and with positive weights."""
    columns = [rows.user, rows.item, rows.age, rows.rating, rows.weight]
    if time is not None:
        columns.append(time)
    if len(rows) == 0 or any(len(column) != len(rows) for column in columns):
        raise ValueError("The columns must have the same length, of at least one row.")
    if not all(np.isfinite(column).all() for column in columns) or rows.weight.min() <= 0:
        raise ValueError("Times, ratings and weights must be finite, and weights positive.")
