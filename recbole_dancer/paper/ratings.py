"""Table 2: predicting logged ratings, as observed and debiased (the paper's Section 8)."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from recbole_dancer.arrays import Ints
from recbole_dancer.dancer.propensity.weighted_log import WeightedLog
from recbole_dancer.dancer.rating_models.factors import FactorModel
from recbole_dancer.data.splits import LEFT_OUT, Part
from recbole_dancer.errors import LogError
from recbole_dancer.experiments.experiment import DEFAULT_MODEL, Experiment
from recbole_dancer.experiments.tuning.search import Tuning
from recbole_dancer.models.contract import MODELS
from recbole_dancer.models.search_space import Axis, Candidate
from recbole_dancer.notices import logger
from recbole_dancer.paper.methods import Method, Run
from recbole_dancer.settings import UserSettings
from recbole_dancer.training.fit import Fit

_ROWS = ("Avg", "MF", "T-Avg", "TMF", "TTF", "TTF++", "TMTF")

# From the paper's name of a metric to the plugin's.
PLAIN = {"MSE": "MSE", "MAE": "MAE", "ACC": "ACC"}
DEBIASED = {f"SNIPS-{name}": f"UserSNIPS{name}" for name in PLAIN}

TRAINING: dict[str, Candidate] = {
    "als": {
        "solver": "als",
        "epochs": 25,
        "stopping_step": 1,
        "cg_steps": 3,
        "stop_unweighted": False,
    },
    "adam": {"solver": "adam", "epochs": 500, "stopping_step": 4, "train_batch_size": 512},
}
_RATE = Axis("learning_rate", start=0.003, step=3.0, low=1e-5, high=0.1)
_POWER = Axis("weight_power", start=0.25, step=0.25, low=0, high=1, linear=True)


@dataclass(frozen=True)
class Lineup:
    """Builds rating methods. A key that the user set is neither searched nor overridden."""

    user_settings: UserSettings
    solver: str
    budget: int = 12
    first_reg: float = 12.0  # where the search starts
    first_offset_reg: float = 3.0

    def method(self, name: str, model: str, **fixed: Any) -> Method:
        """The paper's recipe: weights at full strength, and one weight decay under Adam."""
        if not issubclass(kind := MODELS.named(model, "model"), FactorModel):
            return Method(name, model, {"solver": None, "epochs": 1}, is_random=False)
        axes = [Axis("reg_weight", self.first_reg, step=3.0)]
        if self.solver == "adam":
            axes.append(_RATE)
        elif kind.form.offsets:
            axes.append(Axis("offset_reg_weight", self.first_offset_reg, step=3.0))
        training = {k: v for k, v in TRAINING[self.solver].items() if k not in self.user_settings}
        fixed = {**training, "debias": "naive", "weight_power": 1.0, **fixed}
        free = tuple(axis for axis in axes if axis.key not in self.user_settings)
        return Method(name, model, fixed, axes=free, budget=self.budget)

    def with_tuned_weights(self, methods: list[Method]) -> list[Method]:
        """Adds a twin of each weighted method that also tunes the power and the age correction.

        Adam stands for the paper's own recipe, so it gets none.
        """
        twins = [
            replace(
                method,
                name=f"{method.name} (tuned weights)",
                axes=(*method.axes, _POWER),
                tunes_weights=True,
            )
            for method in methods
            if self.solver == "als" and method.loss.weighted
        ]
        return methods + twins

    def observed(self) -> list[Method]:
        return [self.method(model, model) for model in _ROWS]

    def debiased(self) -> list[Method]:
        weighted = {"debias": "dancer", "propensity_model": "logged"}
        return self.with_tuned_weights([self.method(name, name, **weighted) for name in _ROWS])


@dataclass(frozen=True)
class RatingBenchmark:
    experiment: Experiment
    metrics: dict[str, str]
    valid_metric: str  # stops training and chooses settings, for every method alike
    roles: Ints

    scores_type: ClassVar[type] = Run

    def fit(self, method: Method, settings: Candidate, **more: Any) -> Fit:
        metrics = {"metrics": list(self.metrics.values()), "valid_metric": self.valid_metric}
        overrides = {**metrics, **method.fixed, **settings, **more}
        return self.experiment.fit(method.model, overrides, self.roles)

    def tune(self, method: Method, earlier: Tuning | None) -> Tuning:
        return method.tune(lambda settings: self._validate(method, settings))

    def _validate(self, method: Method, settings: Candidate) -> float:
        valid = self.fit(method, settings).evaluate(Part.VALID)
        assert valid is not None
        return valid.scores.metrics[self.valid_metric.lower()]

    def test(self, method: Method, settings: Candidate, seed: int) -> Run:
        return Run(self.score(self.fit(method, settings, seed=seed)).metrics)

    def score(self, fit: Fit) -> Run:
        test = fit.evaluate(Part.TEST)
        assert test is not None
        names = {name: own.lower() for name, own in self.metrics.items()}
        return Run(
            {name: test.scores.metrics[own] for name, own in names.items()},
            estimates={name: test.scores.estimates[own] for name, own in names.items()},
        )

    def describe(self) -> dict[str, int]:
        counts = {f"{part.name.lower()}_rows": int((self.roles == part).sum()) for part in Part}
        return {**counts, "left_out_unseen_item": _unseen(self.experiment, self.roles)}


def observed_benchmark(experiment: Experiment) -> RatingBenchmark:
    return RatingBenchmark(experiment, PLAIN, "MSE", without_unseen_items(experiment))


def debiased_benchmark(experiment: Experiment) -> RatingBenchmark:
    return RatingBenchmark(experiment, DEBIASED, "UserSNIPSMSE", without_unseen_items(experiment))


def with_propensities(experiment: Experiment) -> tuple[Experiment, str]:
    """Section 8.1: one set of propensities serves training and evaluation, under every seed.

    They are the log's own if it has them, and otherwise TMTF's. Also returns their model's name.
    """
    data = experiment.data
    logged = data.log.propensity is not None and not np.isnan(data.log.propensity).any()
    name = experiment.user_settings.propensity_model or ("logged" if logged else "TMTF")
    settings = experiment.with_settings(
        experiment.user_settings.updated({"eval_propensity_model": name})
    ).settings(DEFAULT_MODEL)
    fitted = experiment.weighted_log.evaluation_propensities(settings)
    weighted_log = WeightedLog(replace(data, log=replace(data.log, propensity=fitted.values)))
    return experiment.with_log(weighted_log), fitted.estimator.name


def without_unseen_items(experiment: Experiment) -> Ints:
    """Each row's Part, or LEFT_OUT if its item has no training row."""
    log, part = experiment.data.log, experiment.data.split.part
    trained = np.bincount(log.item[part == Part.TRAIN], minlength=log.n_items) > 0
    roles = np.where(trained[log.item], part, LEFT_OUT).astype(np.int8)
    for needed, name in ((Part.VALID, "validation"), (Part.TEST, "test")):
        if not (roles == needed).any():
            raise LogError(f"No {name} row has an item that is also in training. Use more data.")
    if dropped := _unseen(experiment, roles):
        logger.info("As in the paper, left out %d held-out rows of items not in training.", dropped)
    return roles


def _unseen(experiment: Experiment, roles: Ints) -> int:
    return int(((roles == LEFT_OUT) & (experiment.data.split.part != LEFT_OUT)).sum())
