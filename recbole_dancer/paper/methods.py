"""A row of one of the paper's tables, and how it is tuned: on the same budget as every other."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from typing_extensions import TypedDict

from recbole_dancer.dancer.losses import Loss, loss_named
from recbole_dancer.evaluation.intervals.estimates import Estimate
from recbole_dancer.experiments.tuning.comparison import ModelConfig
from recbole_dancer.experiments.tuning.search import Search, Tuning
from recbole_dancer.models.search_space import Axis, Candidate, Compass, Grid, Stage


class RankedTrial(TypedDict):
    """Settings that tuning tried, with their validation loss."""

    settings: dict[str, Any]
    loss: float | None


@dataclass(frozen=True)
class Method(ModelConfig):
    axes: tuple[Axis, ...] = ()
    budget: int = 12  # trials
    tunes_weights: bool = False  # its last trial then goes to the age correction
    estimates_propensities: bool = False  # where the true ones are known

    @property
    def loss(self) -> type[Loss]:
        return loss_named(self.fixed.get("debias", "naive"))

    def tune(self, loss_of: Callable[[Candidate], float]) -> Tuning:
        if not self.axes:
            return Tuning({})
        last = [Grid("age_correction", [True])] if self.tunes_weights and self.budget > 1 else []
        stages: list[Stage] = [Compass(self.axes, self.budget - len(last)), *last]
        search = Search(lambda candidates: [Estimate.exact(loss_of(each)) for each in candidates])
        return Tuning(search.run(stages, {}), search.trials)


@dataclass(frozen=True)
class Run:
    """One seed's result. In the simulation it has mean predictions per age, too."""

    metrics: dict[str, float]
    by_age: list[float] = field(default_factory=list)
    showcases: list[list[float]] = field(default_factory=list)
    estimates: dict[str, Estimate] = field(default_factory=dict)  # in the simulation


def best_first(tuning: Tuning) -> list[RankedTrial]:
    ranked = sorted(tuning.trials, key=lambda t: math.inf if math.isnan(t.score) else t.score)
    return [{"settings": trial.settings, "loss": trial.score} for trial in ranked]
