"""iALS (Hu, Koren and Volinsky 2008), fitted by the library implicit."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.data.histories import Histories
from recbole_dancer.errors import SettingsError
from recbole_dancer.models.abilities import HasItemEmbeddings
from recbole_dancer.models.contract import MAX_EXACT_FACTORS, MODELS, check_exact_factors
from recbole_dancer.models.description import WholeFitSettings
from recbole_dancer.models.search_space import Open, SearchSpace, grids
from recbole_dancer.rankers.base import Ranker

if TYPE_CHECKING:
    from recbole_dancer.models.training_set import LossProperties, TrainingSet
    from recbole_dancer.settings import Settings as RunSettings


@dataclass(frozen=True)
class ImplicitSettings(WholeFitSettings):
    epochs: int = 10
    embedding_size: int = 32
    reg_weight: float = 30.0
    alpha: float = 5.0
    """What a pair in the log weighs, against 1 for any other."""
    count_power: float = 0.25
    """That weight is multiplied by the pair's count, over the median count, to this power."""


def _confidence(own: Histories, power: float) -> Floats:
    return (own.units / np.median(own.units)) ** power


@MODELS.add
class ImplicitALS(HasItemEmbeddings, Ranker):
    """p_u . q_i, by weighted least squares on every pair: 1 if it is in the log, and else 0."""

    name = "iALS"
    description = replace(
        Ranker.description,
        settings_class=ImplicitSettings,
        cost=10,
        search_space=SearchSpace(
            grids(
                {
                    "reg_weight": Open([3.0, 30.0, 100.0]),
                    "alpha": Open([2.0, 5.0, 20.0]),
                    "count_power": Open([0.0, 0.25, 0.5], most=1.0),
                    "embedding_size": Open([8, 32, 96], most=MAX_EXACT_FACTORS),
                }
            )
        ),
    )

    def fit(self, data: "TrainingSet", settings: ImplicitSettings) -> None:
        from implicit.cpu.als import AlternatingLeastSquares
        from scipy import sparse
        from threadpoolctl import threadpool_limits

        own = Histories.from_events(data.events)
        pairs = sparse.csr_matrix(
            own.matrix(_confidence(own, settings.count_power), data.events.n_items)
        )
        with threadpool_limits(1, "blas"):  # implicit runs threads of its own
            solver = AlternatingLeastSquares(
                settings.embedding_size, settings.reg_weight, settings.alpha,
                iterations=settings.epochs, num_threads=data.threads, random_state=data.seed,
            )  # fmt: skip
            solver.fit(pairs, show_progress=False)
        self.state = {
            "user_factors": solver.user_factors,
            "item_factors": solver.item_factors,
            "penalty_and_alpha": np.array([settings.reg_weight, settings.alpha]),
        }

    def score_all(self, users: Ints, ages: Ints, time: float) -> Floats:
        return self.state["user_factors"][users] @ self.state["item_factors"].T

    def score_history(self, history: Ints, ages: Ints, time: float) -> Floats:
        """One exact step of the solver, for this user alone."""
        items, (penalty, alpha) = self.state["item_factors"], self.state["penalty_and_alpha"]
        had = items[np.unique(history)].astype(float)
        gram = items.T @ items + (alpha - 1) * had.T @ had + penalty * np.eye(items.shape[1])
        return items @ np.linalg.lstsq(gram, alpha * had.sum(0), rcond=None)[0]

    @property
    def n_items(self) -> int:
        return len(self.state["item_factors"])

    @classmethod
    def check(cls, settings: ImplicitSettings, run: "RunSettings", loss: "LossProperties") -> None:
        check_exact_factors(cls.name, settings.embedding_size)
        if not 0 <= settings.count_power <= 1:
            raise SettingsError(f"count_power={settings.count_power}: choose from 0 to 1.")
        if not 0 < settings.alpha <= 1e6:
            raise SettingsError(
                f"alpha={settings.alpha}: it must be above 0, and at most a million."
            )
