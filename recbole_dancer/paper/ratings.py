"""Table 2: predicting logged ratings, as observed and debiased (the paper's Section 8)."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from recbole_dancer.arrays import Ints
from recbole_dancer.dancer.propensity.weighted_log import WeightedLog
from recbole_dancer.dancer.rating_models.factors import FactorModel
from recbole_dancer.data.splits import LEFT_OUT, Part
from recbole_dancer.errors import LogError
from recbole_dancer.experiments.experiment import DEFAULT_MODEL, Experiment
from recbole_dancer.experiments.tuning.search import Tuning
from recbole_dancer.models.contract import MODELS
from recbole_dancer.models.search_space import Candidate, SearchAxis
from recbole_dancer.notices import logger
from recbole_dancer.paper.methods import Method, Run, unless_set_by_user
from recbole_dancer.settings import UserSettings
from recbole_dancer.training.fit import Fit

_TABLE_2_MODELS = ("Avg", "MF", "T-Avg", "TMF", "TTF", "TTF++", "TMTF")

# From the paper's name of a metric to the plugin's.
PLAIN_METRICS = {"MSE": "MSE", "MAE": "MAE", "ACC": "ACC"}
DEBIASED_METRICS = {f"SNIPS-{name}": f"UserSNIPS{name}" for name in PLAIN_METRICS}

# The settings of a method's loss.
DANCER_LOSS: Candidate = {"debias": "dancer", "propensity_model": "logged"}
STATIC_LOSS: Candidate = {"debias": "static", "propensity_model": "Pop"}

SOLVER_SETTINGS: dict[str, Candidate] = {
    "als": {
        "solver": "als",
        "epochs": 25,
        "stopping_step": 1,
        "cg_steps": 3,
        "stop_unweighted": False,
    },
    "adam": {"solver": "adam", "epochs": 500, "stopping_step": 4, "train_batch_size": 512},
}
_LEARNING_RATE = SearchAxis("learning_rate", start=0.003, step=3.0, low=1e-5, high=0.1)
_WEIGHT_POWER = SearchAxis("weight_power", start=0.25, step=0.25, low=0, high=1, linear=True)


@dataclass(frozen=True)
class Lineup:
    """Builds rating methods. A key that the user set is neither searched nor overridden."""

    user_settings: UserSettings
    solver: str
    budget: int = 12  # trials for each method
    start_reg_weight: float = 12.0  # where the search starts
    start_offset_reg_weight: float = 3.0

    def method(self, name: str, model: str, loss_settings: Candidate | None = None) -> Method:
        """Return a method that is trained as in the paper, by default under the naive loss.

        Weights are at full strength, and under Adam one penalty serves factors and offsets.
        """
        model_class = MODELS.named(model, "model")
        if not issubclass(model_class, FactorModel):
            return Method(name, model, {"solver": None, "epochs": 1}, is_random=False)
        axes = [SearchAxis("reg_weight", self.start_reg_weight, step=3.0)]
        if self.solver == "adam":
            axes.append(_LEARNING_RATE)
        elif model_class.score_function.has_offsets:
            axes.append(SearchAxis("offset_reg_weight", self.start_offset_reg_weight, step=3.0))
        fixed = {
            **unless_set_by_user(SOLVER_SETTINGS[self.solver], self.user_settings),
            "debias": "naive",
            "weight_power": 1.0,
            **(loss_settings or {}),
        }
        searched = tuple(axis for axis in axes if axis.key not in self.user_settings)
        return Method(name, model, fixed, axes=searched, budget=self.budget)

    def with_tuned_weights(self, methods: list[Method]) -> list[Method]:
        """Add a twin of each weighted method, which also tunes the power and the age correction.

        Adam stands for the paper's own recipe, so it gets no twins.
        """
        if self.solver != "als":
            return methods
        twins = [
            replace(
                method,
                name=f"{method.name} (tuned weights)",
                axes=(*method.axes, _WEIGHT_POWER),
                tunes_weights=True,
            )
            for method in methods
            if method.loss.weighted
        ]
        return methods + twins

    def observed_methods(self) -> list[Method]:
        """Return the methods of Table 2's "Observed" half, which are trained without weights."""
        return [self.method(model, model) for model in _TABLE_2_MODELS]

    def debiased_methods(self) -> list[Method]:
        """Return the methods of Table 2's "Debiased" half, which are trained by DANCER."""
        methods = [self.method(model, model, DANCER_LOSS) for model in _TABLE_2_MODELS]
        return self.with_tuned_weights(methods)


@dataclass(frozen=True)
class RatingBenchmark:
    """The rows on which rating methods are trained, tuned and tested, and the metrics."""

    experiment: Experiment
    metrics: dict[str, str]  # from the paper's names to the plugin's
    valid_metric: str  # stops training and chooses settings, for every method alike
    roles: Ints  # each row's Part, or LEFT_OUT

    scores_type: ClassVar[type] = Run

    def fit(self, method: Method, settings: Candidate) -> Fit:
        """Train a method's model. `settings` override the method's fixed ones."""
        metrics = {"metrics": list(self.metrics.values()), "valid_metric": self.valid_metric}
        overrides = {**metrics, **method.fixed, **settings}
        return self.experiment.fit(method.model, overrides, self.roles)

    def tune(self, method: Method, earlier: Tuning | None) -> Tuning:
        """Choose a method's settings by `valid_metric` on the validation rows."""

        def validation_loss(settings: Candidate) -> float:
            validation = self.fit(method, settings).evaluate(Part.VALID)
            assert validation is not None
            return validation.scores.metrics[self.valid_metric.lower()]

        return method.tune(validation_loss)

    def test(self, method: Method, settings: Candidate, seed: int) -> Run:
        """Train a method under one seed, and return its metrics on the test rows."""
        fit = self.fit(method, {**settings, "seed": seed})
        return Run(self.evaluate_on_test_rows(fit).metrics)

    def evaluate_on_test_rows(self, fit: Fit) -> Run:
        """Return a fit's test metrics and their estimates, under the paper's names."""
        evaluation = fit.evaluate(Part.TEST)
        assert evaluation is not None
        keys = {name: plugin_name.lower() for name, plugin_name in self.metrics.items()}
        return Run(
            metrics={name: evaluation.scores.metrics[key] for name, key in keys.items()},
            estimates={name: evaluation.scores.estimates[key] for name, key in keys.items()},
        )

    def describe(self) -> dict[str, int]:
        """Return the number of rows in each part, and of those that the protocol leaves out."""
        counts = {f"{part.name.lower()}_rows": int((self.roles == part).sum()) for part in Part}
        return {**counts, "left_out_unseen_item": _count_left_out(self.experiment, self.roles)}


def observed_benchmark(experiment: Experiment) -> RatingBenchmark:
    """Return Table 2's "Observed" benchmark, whose metrics are unweighted."""
    roles = roles_without_unseen_items(experiment)
    return RatingBenchmark(experiment, PLAIN_METRICS, "MSE", roles)


def debiased_benchmark(experiment: Experiment) -> RatingBenchmark:
    """Return Table 2's "Debiased" benchmark, whose metrics are SNIPS for each user, averaged."""
    roles = roles_without_unseen_items(experiment)
    return RatingBenchmark(experiment, DEBIASED_METRICS, "UserSNIPSMSE", roles)


def with_shared_propensities(experiment: Experiment) -> tuple[Experiment, str]:
    """Return the experiment with propensities written into its log, and their estimator's name.

    As in Section 8.1, one set then serves training and evaluation, under every seed. Unless the
    user names an estimator, they are the log's own if it has them, and otherwise TMTF's.
    """
    data = experiment.data
    estimator = experiment.user_settings.propensity_model
    if estimator is None:
        are_logged = data.log.propensity is not None and not np.isnan(data.log.propensity).any()
        estimator = "logged" if are_logged else "TMTF"
    user_settings = experiment.user_settings.updated({"eval_propensity_model": estimator})
    settings = experiment.with_settings(user_settings).settings(DEFAULT_MODEL)
    fitted = experiment.weighted_log.evaluation_propensities(settings)
    log = replace(data.log, propensity=fitted.values)
    return experiment.with_log(WeightedLog(replace(data, log=log))), fitted.estimator.name


def roles_without_unseen_items(experiment: Experiment) -> Ints:
    """Return each row's Part, or LEFT_OUT if its item has no training row, as in the paper."""
    log = experiment.data.log
    part = experiment.data.split.part
    item_is_trained = np.bincount(log.item[part == Part.TRAIN], minlength=log.n_items) > 0
    roles = np.where(item_is_trained[log.item], part, LEFT_OUT).astype(np.int8)
    for needed_part, name in ((Part.VALID, "validation"), (Part.TEST, "test")):
        if not (roles == needed_part).any():
            raise LogError(f"No {name} row has an item that is also in training. Use more data.")
    n_left_out = _count_left_out(experiment, roles)
    if n_left_out:
        logger.info(
            "As in the paper, left out %d held-out rows of items not in training.", n_left_out
        )
    return roles


def _count_left_out(experiment: Experiment, roles: Ints) -> int:
    """Count the rows that `roles` leaves out, and that the experiment's own split does not."""
    return int(((roles == LEFT_OUT) & (experiment.data.split.part != LEFT_OUT)).sum())
