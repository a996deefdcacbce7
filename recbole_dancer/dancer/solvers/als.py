"""Weighted alternating least squares for the paper's Equation 11:

    sum over rows of weight * (score - rating)^2  +  reg * (|P|^2 + |Q|^2 + |A|^2 + |B|^2)

The global offset is not penalised. Work is cut into the same chunks whatever the number of
threads, so that number never changes the result.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.compiled import group_order
from recbole_dancer.dancer.scores import (
    LOG_LOSS_SCALE,
    Form,
    initial_parameters,
    logit,
    score_in_blocks,
    sigmoid,
)
from recbole_dancer.dancer.solvers import als_kernels
from recbole_dancer.models.rating_rows import Rows

_CHUNK_ROWS = 20_000
_MAX_CHUNKS = 64
_MIN_CURVE = 0.1  # a full Newton step can overshoot
_MIN_REG = 1e-6  # keeps the equations of an age without rows solvable


@dataclass(frozen=True)
class AlsConfig:
    """Everything about a fit but its rows."""

    form: Form
    size: int
    reg: float
    offset_reg: float
    sweeps: int
    cg_steps: int = 3
    threads: int = 1
    seed: int = 0
    logistic: bool = False  # the log loss, times LOG_LOSS_SCALE, in place of the squared error

    def start(self, rows: Rows) -> dict[str, Floats]:
        known = rows.user_known, rows.item_known
        level = float(logit(rows.mean)) if self.logistic else rows.mean
        return initial_parameters(self.form, *known, rows.n_ages, self.size, level, self.seed)

    def predict(self, theta: dict[str, Floats], user: Ints, item: Ints, age: Ints) -> Floats:
        values = score_in_blocks(self.form, theta, user, item, age)
        return sigmoid(values) if self.logistic else values

    def fit(self, rows: Rows) -> dict[str, Floats]:
        theta = self.start(rows)
        solver = AlternatingLeastSquares(self, rows)
        for _ in range(self.sweeps):
            solver.sweep(theta)
        return theta


class _Side:
    """The rows, grouped by user or by item."""

    def __init__(self, rows: Rows, group: Ints, other: Ints, size: int) -> None:
        starts = np.concatenate([[0], np.cumsum(np.bincount(group, minlength=size))])
        order = group_order(np.ascontiguousarray(group, dtype=np.int32), starts)
        self.arrays = (
            starts,
            other[order].astype(np.int32, copy=False),
            rows.age[order].astype(np.uint8),
            rows.rating[order].astype(np.float32, copy=False),
            rows.weight[order].astype(np.float32, copy=False),
        )
        n_chunks = min(_MAX_CHUNKS, len(rows) // _CHUNK_ROWS + 1)
        inner = np.searchsorted(starts, np.linspace(0, len(rows), n_chunks + 1)[1:-1])
        self.chunks = list(pairwise([0, *inner.tolist(), size]))


class AlternatingLeastSquares:
    def __init__(self, als: AlsConfig, rows: Rows) -> None:
        self._als = als
        self._mode = als_kernels.AGE_MODES[als.form.age_factors]
        if als.logistic:
            self._labels = rows
        else:
            self._group(rows)
        penalty = np.array([als.reg] * als.size + [als.offset_reg], dtype=np.float32)
        self._penalty = np.maximum(penalty, np.float32(_MIN_REG))
        self._free = np.array([1] * als.size + [als.form.offsets], dtype=np.float32)

    def sweep(self, theta: dict[str, Floats]) -> float:
        """Refit users, items and ages in place. Returns the weighted squared error on the way."""
        if self._als.logistic:
            self._group(self._working_rows(theta))
        self._refit_side(theta, "user", "item")
        self._refit_side(theta, "item", "user")
        return self._refit_ages(theta)

    def _group(self, rows: Rows) -> None:
        groupings = [(rows.user, rows.item, rows.n_users), (rows.item, rows.user, rows.n_items)]
        by_user, by_item = self._map(lambda grouping: _Side(rows, *grouping), groupings)
        self._sides = {"user": by_user, "item": by_item}

    def _working_rows(self, theta: dict[str, Floats]) -> Rows:
        """Those whose squared error has the slope and, above a floor, the curve of the log loss."""
        rows = self._labels
        score = score_in_blocks(self._als.form, theta, rows.user, rows.item, rows.age)
        chance = sigmoid(score)
        curve = np.maximum(chance * (1 - chance), _MIN_CURVE)
        weight = rows.weight * curve * LOG_LOSS_SCALE / 2
        return replace(rows, rating=score + (rows.rating - chance) / curve, weight=weight)

    def _refit_side(self, theta: dict[str, Floats], own: str, other: str) -> None:
        self._over_chunks(
            als_kernels.solve_side,
            own,
            *_terms(theta, own, other),
            self._mode,
            own == "user",
            self._penalty,
            self._free,
            self._als.cg_steps,
        )

    def _refit_ages(self, theta: dict[str, Floats]) -> float:
        form = self._als.form
        terms = _terms(theta, "user", "item")
        parts = self._over_chunks(als_kernels.age_equations, "user", *terms, self._mode)
        gram, moment, loss = (np.sum(values, axis=0) for values in zip(*parts, strict=True))
        if not form.knows_age:
            theta["offset"] += moment.sum() / gram.sum()
            return float(loss)
        width = moment.shape[1]  # the age factors, if any, and then the age offset
        current = np.column_stack([theta["age_factors"], theta["age_offsets"]])[:, -width:]
        free = slice(0, width if form.age_offsets else width - 1)
        penalty = self._penalty[-width:][free]
        slope = moment[:, free] - penalty * current[:, free]
        step = np.linalg.solve(gram[:, free, free] + np.diag(penalty), slope[..., None])[..., 0]
        if form.age_factors != "none":
            theta["age_factors"] += step[:, : width - 1]
        if form.age_offsets:
            theta["age_offsets"] += step[:, -1]
            # What all ages share costs nothing in the global offset.
            used = gram[:, -1, -1] > 0
            shared = theta["age_offsets"][used].mean()
            theta["age_offsets"][used] -= shared
            theta["offset"] += shared
        return float(loss)

    def _over_chunks(self, kernel: Callable[..., Any], name: str, *shared: Any) -> list[Any]:
        side = self._sides[name]
        return self._map(lambda chunk: kernel(*chunk, *side.arrays, *shared), side.chunks)

    def _map(self, function: Callable[[Any], Any], tasks: list[Any]) -> list[Any]:
        if self._als.threads == 1 or len(tasks) == 1:
            return [function(task) for task in tasks]
        with ThreadPoolExecutor(self._als.threads) as pool:
            return list(pool.map(function, tasks))


def _terms(theta: dict[str, Floats], own: str, other: str) -> tuple[Floats, ...]:
    sides = [theta[f"{side}_{term}"] for side in (own, other) for term in ("factors", "offsets")]
    return (*sides, theta["age_factors"], theta["age_offsets"] + theta["offset"])
