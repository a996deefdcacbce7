"""BayesTMTF: TMTF with implicit feedback and calendar terms, fitted by Gibbs sampling."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.dancer.rating_models.bayes import posterior
from recbole_dancer.dancer.scores import sigmoid
from recbole_dancer.data.event_store.queries import Queries
from recbole_dancer.data.event_store.store import EventStore
from recbole_dancer.data.features import FeatureType
from recbole_dancer.errors import SettingsError
from recbole_dancer.models.abilities import (
    HasItemEmbeddings,
    PredictsStd,
    TempersWeights,
    TrainsInEpochs,
)
from recbole_dancer.models.base import score_by_time
from recbole_dancer.models.contract import MODELS, Model, check_exact_factors
from recbole_dancer.models.description import ModelDescription, WholeFitSettings
from recbole_dancer.models.rating_rows import Rows

if TYPE_CHECKING:
    from recbole_dancer.models.training_set import LossProperties, TrainingSet
    from recbole_dancer.settings import Settings as RunSettings

_KINDS: tuple[FeatureType, ...] = ("category", "number")
_AS_NORMAL = 1.702  # with it the sigmoid is within 0.01 of the normal distribution function
_ROWS_FOR_SPREAD = 20_000
_MATRIX_CELLS = 250_000_000  # 1 GB
_MOST_TAGS = 5000
_MOST_TASTES, _TASTE_CELLS = 200, 20_000_000  # tags, and users x tags


@dataclass(frozen=True)
class BayesSettings(WholeFitSettings):
    embedding_size: int | None = None  # by default the log chooses
    epochs: int = 100  # Gibbs sweeps


def factors_for(n_rows: int, n_vectors: int) -> int:
    """A longer log supports more: 10 up to 100,000 ratings, and 32 from a million.

    A sweep holds a square matrix for each of `n_vectors` users or items, which bounds them too.
    """
    supported, affordable = round(np.sqrt(n_rows / 1000)), np.sqrt(_MATRIX_CELLS / n_vectors) - 1
    return int(np.clip(min(supported, affordable), 10, 32))


@MODELS.add
class BayesTMTF(TrainsInEpochs, TempersWeights, HasItemEmbeddings, PredictsStd, Model):
    """The posterior mean. docs/methods/bayes.md describes the model."""

    description = ModelDescription(
        feature_sources=("item", "user"),
        losses=("naive", "dancer"),
        takes_weights=True,
        settings_class=BayesSettings,
        defaults={"weight_power": 1.0},  # It tempers the weights itself.
        lineups=("rating", "impressions"),
        cost=10,
    )

    def epochs(self, data: "TrainingSet", settings: BayesSettings) -> Iterator[float]:
        from recbole_dancer.dancer.rating_models.bayes.sampler import GibbsSampler

        rows, items, users = data.rows, data.catalogue, data.user_features
        rating = rows.rating if data.stars is None else data.stars
        n_tastes = min(_MOST_TASTES, _TASTE_CELLS // rows.n_users)
        sampler = GibbsSampler(
            rows.user, rows.item, rows.age, data.time, rating, rows.weight,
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
                if data.has_labels:
                    self.state["cut_and_spread"] = self._cut_and_spread(rows, rating, data.time)
            yield loss

    def predict(self, user: Ints, item: Ints, age: Ints, time: Floats) -> Floats:
        return self._finished(posterior.predict_mean(self.state, user, item, age, time))

    def score(self, queries: Queries, store: EventStore) -> Floats:
        def score_users(users: Ints, time: float) -> Floats:
            return posterior.score_all(self.state, users, queries.ages_at(time), time)

        return self._finished(score_by_time(queries.fitted_users, queries.times, score_users))

    def _cut_and_spread(self, rows: Rows, stars: Floats, time: Floats | None) -> Floats:
        """The rating that parts the labels, and a rating's typical predictive deviation."""
        is_one, some = rows.rating > 0, slice(None, None, len(rows) // _ROWS_FOR_SPREAD + 1)
        below = stars.max(initial=stars.min() - 1, where=~is_one)
        above = stars.min(initial=stars.max() + 1, where=is_one)
        own, time = rows.take(some), None if time is None else time[some]
        spread = posterior.predict(self.state, own.user, own.item, own.age, time)[1]
        return np.array([(below + above) / 2, spread.mean()])

    def _finished(self, mean: Floats) -> Floats:
        """On labels it learns from the ratings, and gives the chance of one above the cut."""
        if "cut_and_spread" not in self.state:
            return mean
        cut, spread = self.state["cut_and_spread"]
        return sigmoid(_AS_NORMAL * (mean - cut) / spread)

    def item_embeddings(self) -> Floats:
        means = self.state["item_means"][:, :, 1:]
        return means.reshape(len(means), -1)

    def predict_std(self, user: Ints, item: Ints, age: Ints, time: Floats) -> Floats:
        mean, spread = posterior.predict(self.state, user, item, age, time)
        if "cut_and_spread" not in self.state:
            return spread
        return np.sqrt(self._finished(mean) * (1 - self._finished(mean)))

    @classmethod
    def temper_weights(cls, weights: Floats) -> Floats:
        from recbole_dancer.dancer.rating_models.bayes.weighting import temper

        return temper(weights)

    @classmethod
    def check(cls, settings: BayesSettings, run: "RunSettings", loss: "LossProperties") -> None:
        check_exact_factors(cls.name, settings.embedding_size or 0)
        if run.age_correction is not None:
            raise SettingsError(
                f"{cls.name} corrects its ages whenever it is weighted. Unset age_correction."
            )
