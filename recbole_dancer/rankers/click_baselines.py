"""Published models that take popularity out of clicks. Their adapters in `plugin/` train them."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.dancer.rating_models.weighted_baselines import WeightedMF, weighted_search_space
from recbole_dancer.dancer.solvers.fold_in import fold_in_user
from recbole_dancer.errors import SettingsError
from recbole_dancer.models.abilities import HasItemEmbeddings
from recbole_dancer.models.contract import MODELS
from recbole_dancer.models.description import ModelSettings
from recbole_dancer.models.search_space import Open, SearchSpace, grids
from recbole_dancer.rankers.base import Forecaster, ForecastSettings

if TYPE_CHECKING:
    from recbole_dancer.models.training_set import LossProperties
    from recbole_dancer.settings import Settings as RunSettings

_MAX_STAGES = 1000


@MODELS.add
class RelMF(WeightedMF):
    """Saito et al. 2020: the log loss of relevance in every cell, from clicks over exposures."""

    name = "Rel-MF"
    description = replace(
        WeightedMF.description,
        tasks=("ranking",),
        defaults={
            **WeightedMF.description.defaults,
            "reg_weight": 4.0,
            "weight_clip": 0.1,
            "learning_rate": 0.01,
            # It draws its own cells, so it needs no negative samples.
            "loss_type": None,
            "train_neg_sample_args": None,
        },
        search_space=partial(
            weighted_search_space,
            {
                "weight_clip": Open([0.03, 0.1, 0.3], most=1.0),
                "reg_weight": Open([1.0, 4.0, 16.0]),
            },
        ),
    )


@dataclass(frozen=True)
class PairwiseSettings(ModelSettings):
    epochs: int = 30
    stopping_step: int = 4
    embedding_size: int = 32
    learning_rate: float = 0.01
    reg_weight: float = 0.7


class ScaledMF(HasItemEmbeddings, Forecaster):
    """match(p_u . q_i) times a factor of the item and the time, which `forecast` holds."""

    description = replace(
        Forecaster.description,
        trains_by_gradient=True,
        defaults={"loss_type": "BPR"},
        lineups=(),
        cost=60,
    )

    @staticmethod
    def match(product: Floats) -> Floats:
        raise NotImplementedError

    def score_all(self, users: Ints, ages: Ints, time: float) -> Floats:
        return self._scores(self.state["user_factors"][users], time)

    def score_history(self, history: Ints, ages: Ints, time: float) -> Floats:
        items, others = self.state["item_factors"], self.state["user_factors"][1:].astype(float)
        prior = others.mean(0), 1 / (others.var(0) + 1e-9)
        user = fold_in_user(items, np.zeros(len(items)), history, *prior)
        # A softmax gives its direction. Its length, which weighs taste against the factor of the
        # item, is that of the users who were trained with that factor.
        length = np.sqrt(np.square(others).sum(1).mean())
        return self._scores(user * length / (np.linalg.norm(user) + 1e-9), time)

    def _scores(self, users: Floats, time: float) -> Floats:
        return self.match(users @ self.state["item_factors"].T) * self.forecast(time)


@dataclass(frozen=True)
class PDASettings(PairwiseSettings):
    stages: int = 10
    """The periods into which the log is cut."""
    popularity_power: float = 0.1
    """The paper's gamma."""
    popularity_drift: float = 0.2
    """The paper's alpha."""


@MODELS.add
class PDA(ScaledMF):
    """Zhang et al. 2021: ELU'(p_u . q_i) * (the item's popularity in this stage) ** gamma"""

    description = replace(
        ScaledMF.description,
        settings_class=PDASettings,
        search_space=SearchSpace(
            grids(
                {
                    "popularity_power": Open([0.05, 0.1, 0.25], most=4.0),
                    "stages": Open([10, 30], most=_MAX_STAGES),
                    "popularity_drift": Open([0.0, 0.2, 0.5], most=10.0),
                    "reg_weight": Open([0.25, 0.7, 2.0]),
                }
            )
        ),
    )

    @staticmethod
    def match(product: Floats) -> Floats:
        return np.exp(np.minimum(product, 0)) + np.maximum(product, 0)

    @classmethod
    def check(cls, settings: PDASettings, run: "RunSettings", loss: "LossProperties") -> None:
        ranges = {
            "stages": (1, _MAX_STAGES),
            "popularity_power": (0, 4),
            "popularity_drift": (0, 10),
        }
        for key, (least, most) in ranges.items():
            if not least <= (value := getattr(settings, key)) <= most:
                raise SettingsError(f"{key}={value}: choose from {least} to {most}.")


@dataclass(frozen=True)
class TIDESettings(PairwiseSettings, ForecastSettings):
    initial_quality: float = 0.1
    """Where each item's quality starts."""
    conformity: bool = True
    """If false, it trains with conformity and ranks without it."""


@MODELS.add
class TIDE(ScaledMF):
    """Zhao et al. 2022: softplus(p_u . q_i) * tanh(quality_i + beta_i * recent clicks on i)"""

    description = replace(
        ScaledMF.description,
        settings_class=TIDESettings,
        search_space=SearchSpace(
            grids(
                {
                    "half_life": [None, "1d", "7d", "30d", "365d"],
                    "initial_quality": Open([0.03, 0.1, 0.3], most=3.0),
                    "reg_weight": Open([0.25, 0.7, 2.0]),
                }
            )
        ),
    )

    @staticmethod
    def match(product: Floats) -> Floats:
        return np.logaddexp(0, product)

    @classmethod
    def check(cls, settings: TIDESettings, run: "RunSettings", loss: "LossProperties") -> None:
        super().check(settings, run, loss)
        if not 0 < (quality := settings.initial_quality) <= 3:
            raise SettingsError(f"initial_quality={quality}: it is above 0, and up to 3.")
