"""BayesTMTF: TMTF with implicit feedback and calendar terms, fitted by Gibbs sampling."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.data.features import Kind
from recbole_dancer.errors import SettingsError
from recbole_dancer.models.bayes import posterior
from recbole_dancer.models.contract import (
    MODELS,
    IterativeModel,
    WholeFitSettings,
    check_exact_factors,
)

if TYPE_CHECKING:
    from recbole_dancer.debiasing.losses import Loss
    from recbole_dancer.debiasing.training_set import TrainingSet
    from recbole_dancer.settings import Settings as RunSettings

_KINDS: tuple[Kind, ...] = ("category", "number")
_MOST_TAGS = 5000
_MOST_TASTES, _TASTE_CELLS = 200, 20_000_000  # tags, and users x tags


@dataclass(frozen=True)
class BayesSettings(WholeFitSettings):
    embedding_size: int = 10
    epochs: int = 100  # Gibbs sweeps


@MODELS.add
class BayesTMTF(IterativeModel):
    """The posterior mean. docs/bayes.md describes the model."""

    Settings = BayesSettings
    losses, takes_weights = ("naive", "dancer"), True
    in_lineup, cost = ("rating",), 10
    reads_features = True

    def epochs(self, data: "TrainingSet", settings: BayesSettings) -> Iterator[float]:
        from recbole_dancer.models.bayes.sampler import GibbsSampler

        rows, items, users = data.rows, data.catalogue, data.user_features
        n_tastes = min(_MOST_TASTES, _TASTE_CELLS // rows.n_users)
        sampler = GibbsSampler(
            rows.user, rows.item, rows.age, data.time, rows.rating, rows.weight,
            n_users=rows.n_users, n_items=len(items) if items else rows.n_items, n_ages=rows.n_ages,
            n_factors=settings.embedding_size, sweeps=settings.epochs,
            seed=data.seed, threads=data.threads,
            user_tags=users.tags(_KINDS, _MOST_TAGS) if users else None,
            item_tags=items.tags(_KINDS, _MOST_TAGS) if items else None,
            taste_tags=items.tags(_KINDS, n_tastes) if items else None,
        )  # fmt: skip
        for done in range(1, settings.epochs + 1):
            loss = sampler.sweep()
            if done == settings.epochs or (
                settings.eval_step > 0 and done % settings.eval_step == 0
            ):
                self.state = sampler.posterior()
            yield loss

    def score(self, user: Ints, item: Ints, age: Ints, time: Floats) -> Floats:
        return posterior.predict_mean(self.state, user, item, age, time)

    def score_all(self, users: Ints, ages: Ints, time: float) -> Floats:
        return posterior.score_all(self.state, users, ages, time)

    def item_vectors(self) -> Floats:
        means = self.state["item_means"][:, :, 1:]
        return means.reshape(len(means), -1)

    def spread(self, user: Ints, item: Ints, age: Ints, time: Floats) -> Floats:
        return posterior.predict(self.state, user, item, age, time)[1]

    @classmethod
    def defaults(cls, task: str, solver: str | None) -> dict[str, Any]:
        return {**super().defaults(task, solver), "weight_power": 1.0}  # it tempers them itself

    @classmethod
    def check(cls, settings: BayesSettings, run: "RunSettings", loss: "type[Loss]") -> None:
        check_exact_factors(cls.name, settings.embedding_size)
        if run.age_correction is not None:
            raise SettingsError(
                f"{cls.name} corrects its ages whenever it is weighted. Unset age_correction."
            )
