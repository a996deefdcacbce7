"""Weighted alternating least squares (ALS) for the paper's Equation 11:

    sum over rows of weight * (score - rating)^2  +  lambda * (|P|^2 + |Q|^2 + |A|^2 + |B|^2)

Factors and offsets each have their own lambda, and the global offset is not penalised. Work is cut
into the same chunks whatever the number of threads, so that number never changes the result.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.compiled import group_order
from recbole_dancer.dancer.scores import (
    LOG_LOSS_SCALE,
    FactorParameters,
    ScoreFunction,
    logit,
    sigmoid,
)
from recbole_dancer.dancer.solvers import als_kernels
from recbole_dancer.dancer.solvers.als_kernels import GroupedRows, Side
from recbole_dancer.models.rating_rows import RatingRows

_ROWS_PER_CHUNK = 20_000
_MAX_CHUNKS = 64
_MIN_CURVATURE = 0.1  # of the log loss, since a full Newton step can overshoot
_MIN_PENALTY = 1e-6  # keeps the equations of an age without rows solvable

Task = TypeVar("Task")
Result = TypeVar("Result")


@dataclass(frozen=True)
class AlsConfig:
    """Everything about an ALS fit but its rows."""

    score_function: ScoreFunction
    n_factors: int
    reg_weight: float
    offset_reg_weight: float
    sweeps: int
    cg_steps: int = 3  # conjugate-gradient steps for each user and item, in each sweep
    threads: int = 1
    seed: int = 0
    logistic: bool = False  # the log loss, times LOG_LOSS_SCALE, in place of the squared error

    def initial_parameters(self, rows: RatingRows) -> FactorParameters:
        """Return random parameters that predict about the rows' mean rating."""
        mean_score = float(logit(rows.mean)) if self.logistic else rows.mean
        return self.score_function.initial_parameters(
            rows.user_known, rows.item_known, rows.n_ages, self.n_factors, mean_score, self.seed
        )

    def fit(self, rows: RatingRows) -> FactorParameters:
        """Fit a new model to these rows, with all of the sweeps."""
        theta = self.initial_parameters(rows)
        solver = AlternatingLeastSquares(self, rows)
        for _ in range(self.sweeps):
            solver.sweep(theta)
        return theta

    def predict(self, theta: FactorParameters, user: Ints, item: Ints, age: Ints) -> Floats:
        """Return each row's predicted rating, or under the log loss its probability."""
        scores = self.score_function.score_in_blocks(theta, user, item, age)
        return sigmoid(scores) if self.logistic else scores


class _ChunkedRows(NamedTuple):
    """Rows grouped by user or by item, and the ranges of groups that threads take in turn."""

    rows: GroupedRows
    chunks: list[tuple[int, int]]


class AlternatingLeastSquares:
    """Minimises Equation 11 over one set of rows, a sweep at a time."""

    def __init__(self, config: AlsConfig, rows: RatingRows) -> None:
        self._config = config
        self._age_mode = als_kernels.AGE_MODES[config.score_function.age_factors]
        if config.logistic:
            self._labelled_rows = rows  # each sweep groups a new approximation of them
        else:
            self._group_rows(rows)
        # These two have an entry for each factor, and a last one for the offset.
        penalty = [config.reg_weight] * config.n_factors + [config.offset_reg_weight]
        self._penalty = np.maximum(np.array(penalty, np.float32), np.float32(_MIN_PENALTY))
        self._is_learned = np.ones(config.n_factors + 1, np.float32)
        if not config.score_function.has_offsets:
            self._is_learned[-1] = 0

    def sweep(self, theta: FactorParameters) -> float:
        """Refit the users, the items and the ages in turn, in place (Equation 11).

        Returns the weighted sum of squared errors, as it was before the last of those steps.
        """
        if self._config.logistic:
            self._group_rows(self._quadratic_approximation(theta))
        users = Side(theta.user_factors, theta.user_offsets)
        items = Side(theta.item_factors, theta.item_offsets)
        ages = Side(theta.age_factors, theta.age_offsets + theta.offset)
        self._refit_side(self._by_user, users, items, ages, solves_users=True)
        self._refit_side(self._by_item, items, users, ages, solves_users=False)

        gram, right_side, squared_error = self._age_equations(users, items, ages)
        if self._config.score_function.uses_age:
            self._refit_ages(theta, gram, right_side)
        else:
            theta.offset += right_side.sum() / gram.sum()
        return squared_error

    def _group_rows(self, rows: RatingRows) -> None:
        """Keep copies of the rows that are sorted by user and by item."""
        groupings = [(rows.user, rows.item, rows.n_users), (rows.item, rows.user, rows.n_items)]
        self._by_user, self._by_item = self._map_in_threads(
            lambda grouping: _group_and_chunk(rows, *grouping), groupings
        )

    def _quadratic_approximation(self, theta: FactorParameters) -> RatingRows:
        """Return rows whose weighted squared error approximates the labels' log loss at `theta`.

        It has the same gradient and, above a floor, the same curvature, as in iteratively
        reweighted least squares.
        """
        rows = self._labelled_rows
        scores = self._config.score_function.score_in_blocks(theta, rows.user, rows.item, rows.age)
        probability = sigmoid(scores)
        curvature = np.maximum(probability * (1 - probability), _MIN_CURVATURE)
        return replace(
            rows,
            rating=scores + (rows.rating - probability) / curvature,
            weight=rows.weight * curvature * LOG_LOSS_SCALE / 2,
        )

    def _refit_side(
        self, grouped: _ChunkedRows, solved: Side, fixed: Side, ages: Side, *, solves_users: bool
    ) -> None:
        """Refit the factors and offsets of all users, or of all items, with the rest held fixed."""

        def refit_chunk(chunk: tuple[int, int]) -> None:
            """Refit the users or items in one range of indices."""
            als_kernels.solve_side(
                *chunk,
                grouped.rows,
                solved,
                fixed,
                ages,
                self._age_mode,
                solves_users,
                self._penalty,
                self._is_learned,
                self._config.cg_steps,
            )

        self._map_in_threads(refit_chunk, grouped.chunks)

    def _age_equations(self, users: Side, items: Side, ages: Side) -> tuple[Floats, Floats, float]:
        """Return each age's X'WX and X'W(residual) over all rows, and their squared error."""
        rows, chunks = self._by_user
        by_chunk = self._map_in_threads(
            lambda chunk: als_kernels.age_equations(
                *chunk, rows, users, items, ages, self._age_mode
            ),
            chunks,
        )
        grams, right_sides, squared_errors = zip(*by_chunk, strict=True)
        return np.sum(grams, axis=0), np.sum(right_sides, axis=0), float(np.sum(squared_errors))

    def _refit_ages(self, theta: FactorParameters, gram: Floats, right_side: Floats) -> None:
        """Solve each age's ridge regression exactly, given its X'WX and X'W(residual)."""
        score_function = self._config.score_function
        width = right_side.shape[1]  # the age factors, if any, and then the age offset
        current = np.column_stack([theta.age_factors, theta.age_offsets])[:, -width:]
        learned = slice(0, width if score_function.has_age_offsets else width - 1)
        penalty = self._penalty[-width:][learned]
        gradient = right_side[:, learned] - penalty * current[:, learned]
        curvature = gram[:, learned, learned] + np.diag(penalty)
        step = np.linalg.solve(curvature, gradient[..., None])[..., 0]
        if score_function.has_age_factors:
            theta.age_factors += step[:, : width - 1]
        if score_function.has_age_offsets:
            theta.age_offsets += step[:, -1]
            # What all ages share moves to the global offset, where it is not penalised.
            has_rows = gram[:, -1, -1] > 0
            shared = theta.age_offsets[has_rows].mean()
            theta.age_offsets[has_rows] -= shared
            theta.offset += shared

    def _map_in_threads(
        self, function: Callable[[Task], Result], tasks: Sequence[Task]
    ) -> list[Result]:
        if self._config.threads == 1 or len(tasks) == 1:
            return [function(task) for task in tasks]
        with ThreadPoolExecutor(self._config.threads) as pool:
            return list(pool.map(function, tasks))


def _group_and_chunk(rows: RatingRows, group: Ints, partner: Ints, n_groups: int) -> _ChunkedRows:
    """Sort the rows by group, and cut the groups into chunks with about equally many rows."""
    starts = np.concatenate([[0], np.cumsum(np.bincount(group, minlength=n_groups))])
    order = group_order(np.ascontiguousarray(group, dtype=np.int32), starts)
    grouped = GroupedRows(
        starts=starts,
        partner=partner[order].astype(np.int32, copy=False),
        age=rows.age[order].astype(np.uint8),
        rating=rows.rating[order].astype(np.float32, copy=False),
        weight=rows.weight[order].astype(np.float32, copy=False),
    )
    n_chunks = min(_MAX_CHUNKS, len(rows) // _ROWS_PER_CHUNK + 1)
    inner_bounds = np.searchsorted(starts, np.linspace(0, len(rows), n_chunks + 1)[1:-1])
    return _ChunkedRows(grouped, list(pairwise([0, *inner_bounds.tolist(), n_groups])))
