"""The paper's five factor models. Here ALS fits them; `plugin/models/factors.py` uses Adam."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.dancer import scores
from recbole_dancer.dancer.rating_models.averages import item_means
from recbole_dancer.dancer.scores import SCORE_FUNCTIONS, Form
from recbole_dancer.dancer.solvers.fold_in import fold_in_user
from recbole_dancer.data.event_store.queries import Queries
from recbole_dancer.data.log import is_binary
from recbole_dancer.errors import SettingsError
from recbole_dancer.models.abilities import HasItemEmbeddings, TrainsInEpochs
from recbole_dancer.models.base import FoldIn, FoldInModel
from recbole_dancer.models.contract import MODELS, check_exact_factors
from recbole_dancer.models.description import ModelDescription, ModelSettings
from recbole_dancer.models.rating_rows import Rows
from recbole_dancer.models.search_space import (
    Candidate,
    Grid,
    Open,
    Power,
    Scaled,
    SearchSpace,
    Stage,
    rounded,
)

if TYPE_CHECKING:
    from recbole_dancer.models.training_set import LossProperties, TrainingSet
    from recbole_dancer.settings import Settings as RunSettings

_AUXILIARY_SWEEPS = 8  # of the fits behind a correction, and of those on folds
_RANKING = {"solver": "adam", "reg_weight": 0.7, "loss_type": "BPR"}
_BY_SOLVER: dict[str, dict[str, Any]] = {
    "als": {"offset_reg_weight": 4.0},
    "adam": {"epochs": 100, "stopping_step": 4, "learning_rate": 0.005, "stop_unweighted": False},
}


@dataclass(frozen=True)
class FactorSettings(ModelSettings):
    epochs: int = 10
    stopping_step: int = 2
    stop_unweighted: bool = True  # large weights make the weighted error too noisy to stop on
    solver: str | None = "als"
    embedding_size: int = 32
    reg_weight: float = 12.0
    offset_reg_weight: float | None = None  # by default `reg_weight`
    cg_steps: int = 2
    age_correction: bool | None = None
    loss_type: str | None = None
    """For ranking, `BPR` or `BCE`. On labels, `MSE` replaces the log loss."""
    initial_offset: float | None = None
    """Where the global offset starts: by default at the mean rating, and in the paper at 0."""

    @property
    def offset_reg(self) -> float:
        return self.reg_weight if self.offset_reg_weight is None else self.offset_reg_weight


def uses_log_loss(has_labels: bool, loss_type: str | None, loss: "LossProperties") -> bool:
    """An imputing loss has targets far outside 0 to 1, where the log loss has no lower bound."""
    return has_labels and loss_type != "MSE" and not loss.imputes


def factor_search_space(
    settings: FactorSettings, loss: "LossProperties", ratings: Floats | None
) -> SearchSpace:
    """Return what tuning tries for a factor model. `ratings` is None for ranking."""
    start: Candidate = {"reg_weight": settings.reg_weight}
    if ratings is None:
        return SearchSpace([Grid("reg_weight", Open([0.25, 0.5, 1.0, 2.0])), Power()], start)
    # The penalty that suits a log grows with the spread of its ratings.
    logistic = uses_log_loss(is_binary(ratings), settings.loss_type, loss)
    spread = 1 if logistic else float(ratings.std())
    penalties = [rounded(n * (spread or 1)) for n in (3, 6, 12, 24, 48)]
    stages: list[Stage] = [
        Grid("reg_weight", Open(penalties)),
        Grid("offset_reg_weight", Open([1.0, 3.0, 8.0])),
        Power(penalty="reg_weight"),
        Scaled("reg_weight", [0.7, 0.85, 1.2, 1.5]),
    ]
    if settings.solver == "adam":
        stages = [
            Grid("reg_weight", Open(penalties[:-1])),
            Grid("learning_rate", Open([0.002, 0.005, 0.015])),
            Grid("offset_reg_weight", Open([1.0, 3.0])),
            Power(penalty="reg_weight"),
            Scaled("reg_weight", [0.75, 1.4]),
        ]
    # One penalty serves both at first. Alone, the factors can vanish at almost no cost, and
    # the search would stall on that plateau.
    start["offset_reg_weight"] = None
    fixed = {"age_correction": True} if loss.corrects_ages else {}
    return SearchSpace(stages, start, fixed, _for_fold if settings.solver == "als" else None)


def _for_fold(candidate: Candidate, share: float) -> Candidate:
    """The best penalty on factors grows as the root of the number of rows."""
    reg = candidate["reg_weight"] * float(np.sqrt(share))
    return {**candidate, "reg_weight": reg, "epochs": _AUXILIARY_SWEEPS}


class FactorModel(TrainsInEpochs, HasItemEmbeddings, FoldInModel):
    form: ClassVar[Form]

    description = ModelDescription(
        tasks=("rating", "ranking"),
        losses=("naive", "static", "dancer", "dr"),
        takes_weights=True,
        settings_class=FactorSettings,
        task_defaults={"ranking": _RANKING},
        solver_defaults=_BY_SOLVER,
        defaults={"debias": "dancer"},
        search_space=factor_search_space,
    )

    @classmethod
    def start(cls, data: "TrainingSet", settings: FactorSettings, rates: bool) -> dict[str, Floats]:
        rows = data.rows
        logistic = rates and uses_log_loss(data.has_labels, settings.loss_type, data.loss)
        known = {"user_known": rows.user_known, "item_known": rows.item_known}
        level = float(scores.logit(rows.mean)) if logistic else rows.mean * rates
        level = level if settings.initial_offset is None else settings.initial_offset
        theta = scores.initial_parameters(
            cls.form, rows.user_known, rows.item_known, rows.n_ages, settings.embedding_size,
            level, data.seed,
        )  # fmt: skip
        if logistic:
            theta["logistic"] = np.ones(1, np.float32)
        if rates and not cls.form.offsets:
            fallback = {**known, "item_means": item_means(rows)}
            theta.update({name: values.astype(np.float32) for name, values in fallback.items()})
        return theta

    @classmethod
    def prepare(cls, data: "TrainingSet", settings: FactorSettings) -> tuple[Any, Rows, Floats]:
        """For either solver: the ALS settings, the rows to fit, and the age correction."""
        from recbole_dancer.dancer.age_correction import out_of_fold_shifts
        from recbole_dancer.dancer.doubly_robust import doubly_robust_rows
        from recbole_dancer.dancer.solvers.als import AlsConfig

        als = AlsConfig(
            cls.form, settings.embedding_size, settings.reg_weight, settings.offset_reg,
            _AUXILIARY_SWEEPS, settings.cg_steps, data.threads, data.seed,
            uses_log_loss(data.has_labels, settings.loss_type, data.loss),
        )  # fmt: skip
        rows = data.rows
        cells = data.sampled_cells() if data.loss.imputes else None

        def as_fitted(own: Rows) -> Rows:
            if cells is None:
                return own
            per_row = cells.cells_per_row * len(rows) / max(len(own), 1)
            return doubly_robust_rows(als, own, replace(cells, cells_per_row=per_row))

        shifts = np.zeros(rows.n_ages)
        if settings.age_correction:
            shifts = out_of_fold_shifts(als, rows, data.weights(power=1.0), as_fitted)
        return als, as_fitted(rows), shifts.astype(np.float32)

    def epochs(self, data: "TrainingSet", settings: FactorSettings) -> Iterator[float]:
        """One sweep each, from `state` if there is one."""
        from recbole_dancer.dancer.solvers.als import AlternatingLeastSquares

        theta = self.state or self.start(data, settings, rates=True)
        als, rows, shifts = self.prepare(data, settings)
        solver, total_weight = AlternatingLeastSquares(als, rows), float(rows.weight.sum())
        del rows  # the solver has sorted copies
        for _ in range(settings.epochs):
            loss = solver.sweep(theta)
            self.state = {**theta, "age_offsets": theta["age_offsets"] + shifts}
            yield loss / total_weight

    def predict(self, user: Ints, item: Ints, age: Ints, time: Floats) -> Floats:
        values = scores.score_in_blocks(self.form, self.state, user, item, age)
        return scores.finished(self.state, values, user, item)

    def _score_at_ages(self, users: Ints, ages: Ints) -> Floats:
        items = np.arange(len(ages))
        values = scores.score_all(self.form, self.state, users, items, ages)
        return scores.finished(self.state, values, users[:, None], items)

    def score_as_fitted(self, queries: Queries) -> Floats:
        """One product serves all queries. Items that change bin between them are scored again."""
        first, last = queries.ages_at(queries.times.min()), queries.ages_at(queries.times.max())
        table, ageing = (
            self._score_at_ages(queries.fitted_users, first),
            np.flatnonzero(first != last),
        )
        ages = queries.ages_at(queries.times[:, None], ageing)
        line, place = np.nonzero((ages != first[ageing]) & self.description.uses_age)
        item, time = ageing[place], queries.times[line]
        table[line, item] = self.predict(queries.fitted_users[line], item, ages[line, place], time)
        return table

    def fold_in(self, history: FoldIn, query: Queries) -> Floats:
        """The likeliest p_u, if items are picked by softmax and the user is like those seen."""
        ages = query.ages_at(query.shared_time)
        vectors, offsets = scores.item_terms(self.form, self.state, np.arange(len(ages)), ages)
        others = self.state["user_factors"][1:].astype(float)
        user = fold_in_user(
            vectors, offsets, history.items, others.mean(0), 1 / (others.var(0) + 1e-9)
        )
        return vectors @ user + offsets

    @classmethod
    def check(cls, settings: FactorSettings, run: "RunSettings", loss: "LossProperties") -> None:
        able = ("BPR", "BCE") if run.task == "ranking" else ("BCE", "MSE")
        if settings.loss_type not in (None, "BPR", *able):
            raise SettingsError(f"loss_type={settings.loss_type}: choose {' or '.join(able)}.")
        if settings.loss_type == "BCE" and loss.imputes:
            raise SettingsError(f"debias={loss.name} fits squared error. Unset loss_type.")
        if settings.solver == "als" and cls.form.age_factors != "none":
            check_exact_factors(cls.name, settings.embedding_size)


@MODELS.add
class MF(FactorModel):
    """p_u . q_i + b + b_u + b_i"""

    form = SCORE_FUNCTIONS["MF"]
    description = replace(FactorModel.description, uses_age=False, lineups=("rating",), cost=15)


@MODELS.add
class TMF(FactorModel):
    """p_u . q_i + b + b_u + b_i + b_t"""

    form = SCORE_FUNCTIONS["TMF"]
    description = replace(FactorModel.description, lineups=("rating",), cost=20)


@MODELS.add
class TTF(FactorModel):
    """p_u . (q_i * a_t)"""

    form = SCORE_FUNCTIONS["TTF"]
    description = replace(FactorModel.description, cost=30)


@MODELS.add
class TTFPlusPlus(FactorModel):
    """p_u . (q_i + a_t)"""

    name = "TTF++"
    form = SCORE_FUNCTIONS["TTF++"]
    description = replace(FactorModel.description, cost=30)


@MODELS.add
class TMTF(FactorModel):
    """p_u . (q_i + a_t) + b + b_u + b_i + b_t"""

    form = SCORE_FUNCTIONS["TMTF"]
    description = replace(FactorModel.description, lineups=("rating",), cost=30)
