"""Published ways to train MF on ratings or labels. Their adapters in `plugin/` have the losses."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

from recbole_dancer.arrays import Floats
from recbole_dancer.dancer.rating_models.factors import FactorModel, FactorSettings
from recbole_dancer.dancer.scores import SCORE_FUNCTIONS
from recbole_dancer.errors import SettingsError
from recbole_dancer.models.contract import MODELS
from recbole_dancer.models.search_space import Open, Power, SearchSpace, grids

if TYPE_CHECKING:
    from recbole_dancer.dancer.losses import Loss
    from recbole_dancer.dancer.training_set import TrainingSet
    from recbole_dancer.settings import Settings as RunSettings


class WeightedMF(FactorModel):
    """The papers know no age and take their weights whole, so tuning leaves the power alone."""

    form, knows_age, by_gradient, cost = SCORE_FUNCTIONS["MF"], False, True, 60
    tasks, losses = ("rating",), ("static",)

    def epochs(self, data: "TrainingSet", settings: FactorSettings) -> Iterator[float]:
        raise NotImplementedError("Its adapter trains it.")

    @classmethod
    def defaults(cls, task: str, solver: str | None) -> dict[str, Any]:
        own = {"solver": "adam", "debias": "static", "weight_power": 1.0}
        return {**super().defaults(task, "adam"), **own}

    @classmethod
    def check(cls, settings: FactorSettings, run: "RunSettings", loss: "type[Loss]") -> None:
        super().check(settings, run, loss)
        if settings.solver != "adam" or settings.age_correction:
            raise SettingsError(
                f"{cls.name} is MF trained by Adam, with no age correction. For "
                "that, or another solver, use MF."
            )

    @classmethod
    def search(
        cls, settings: FactorSettings, loss: "type[Loss]", ratings: Floats | None
    ) -> SearchSpace:
        space = super().search(settings, loss, ratings)
        stages = [
            stage
            for stage in space.stages
            if getattr(stage, "key", None) not in (Power.key, *cls.search_space)
        ]
        return replace(space, stages=[*stages, *grids(cls.search_space)], fixed={})


@MODELS.add
class IPS(WeightedMF):
    """Schnabel et al. 2016: each row's error over its propensity."""


@MODELS.add
class SNIPS(WeightedMF):
    """Swaminathan and Joachims 2015: as IPS, with each batch's weights scaled to a sum of 1."""


@dataclass(frozen=True)
class JointSettings(FactorSettings):
    imputation_reg_weight: float | None = None
    """The imputation model's penalty: 30 for squared error, and 3 for the log loss."""


@MODELS.add
class DRJL(WeightedMF):
    """Wang et al. 2019: the doubly robust loss, with an imputation model that learns beside it."""

    name = "DR-JL"
    Settings = JointSettings
    search_space: ClassVar = {"imputation_reg_weight": Open([0.3, 3.0, 30.0])}

    @classmethod
    def check(cls, settings: Any, run: "RunSettings", loss: "type[Loss]") -> None:
        super().check(settings, run, loss)
        for key in cls.search_space:
            if not 0 <= (getattr(settings, key) or 0) <= 1e9:
                raise SettingsError(f"{key}={getattr(settings, key)}: choose from 0 to 1e9.")


@MODELS.add
class MRDR(DRJL):
    """Guo et al. 2021: DR-JL, with the imputation that gives its loss the least variance."""


@dataclass(frozen=True)
class StableSettings(JointSettings):
    stability_weight: float = 100.0
    """The paper's eta."""


@MODELS.add
class StableDR(DRJL):
    """Li, Zheng and Wu 2023: SNIPS, under weights that are moved to balance the imputed error."""

    Settings = StableSettings
    search_space: ClassVar = {**DRJL.search_space, "stability_weight": Open([10.0, 100.0, 1000.0])}
