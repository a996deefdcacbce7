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
from recbole_dancer.models.search_space import Candidate, CompassSearch, Grid, SearchAxis, Stage
from recbole_dancer.settings import UserSettings


class RankedTrial(TypedDict):
    """Settings that tuning tried, with their validation loss."""

    settings: dict[str, Any]
    loss: float | None


@dataclass(frozen=True)
class Method(ModelConfig):
    """A model with its loss and fixed settings, and the settings that tuning searches."""

    axes: tuple[SearchAxis, ...] = ()
    budget: int = 12  # trials
    tunes_weights: bool = False  # its last trial then goes to the age correction
    estimates_propensities: bool = False  # where the true ones are known

    @property
    def loss(self) -> type[Loss]:
        return loss_named(self.fixed.get("debias", "naive"))

    def tune(self, validation_loss: Callable[[Candidate], float]) -> Tuning:
        """Search this method's axes for the lowest validation loss, within its budget."""
        if not self.axes:
            return Tuning({})
        stages: list[Stage]
        if self.tunes_weights and self.budget > 1:
            stages = [CompassSearch(self.axes, self.budget - 1), Grid("age_correction", [True])]
        else:
            stages = [CompassSearch(self.axes, self.budget)]
        search = Search(
            lambda candidates: [Estimate.exact(validation_loss(trial)) for trial in candidates]
        )
        best = search.run(stages, {})
        return Tuning(best, search.trials)


@dataclass(frozen=True)
class Run:
    """A method's test result under one seed. All but `metrics` is only for the simulation."""

    metrics: dict[str, float]
    by_age: list[float] = field(default_factory=list)  # the mean prediction in each age bin
    showcases: list[list[float]] = field(default_factory=list)  # the same for Figure 5's items
    estimates: dict[str, Estimate] = field(default_factory=dict)  # which give intervals


def best_first(tuning: Tuning) -> list[RankedTrial]:
    """Return a search's trials in order of rising loss. Those whose loss is NaN come last."""
    ranked = sorted(
        tuning.trials, key=lambda trial: math.inf if math.isnan(trial.score) else trial.score
    )
    return [{"settings": trial.settings, "loss": trial.score} for trial in ranked]


def unless_set_by_user(settings: Candidate, user_settings: UserSettings) -> Candidate:
    """Return the settings without the keys that the user has set, so that the user's prevail."""
    return {key: value for key, value in settings.items() if key not in user_settings}
