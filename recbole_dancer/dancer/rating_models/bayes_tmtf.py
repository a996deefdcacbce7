"""BayesTMTF: TMTF with implicit feedback and calendar terms, fitted by Gibbs sampling."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.dancer.rating_models.bayes.posterior import Posterior, concatenated_factors
from recbole_dancer.dancer.scores import sigmoid
from recbole_dancer.data.event_store.queries import Queries
from recbole_dancer.data.event_store.store import EventStore
from recbole_dancer.data.features import FeatureType
from recbole_dancer.data.state import stored_as
from recbole_dancer.errors import SettingsError
from recbole_dancer.models.abilities import (
    HasItemEmbeddings,
    PredictsStd,
    TempersWeights,
    TrainsInEpochs,
)
from recbole_dancer.models.base import score_by_period
from recbole_dancer.models.contract import MODELS, Model, check_exact_factors
from recbole_dancer.models.description import ModelDescription, WholeFitSettings
from recbole_dancer.models.rating_rows import RatingRows

if TYPE_CHECKING:
    from recbole_dancer.dancer.rating_models.bayes.sampler import GibbsSampler
    from recbole_dancer.models.training_set import LossProperties, TrainingSet
    from recbole_dancer.settings import Settings as RunSettings

_TAGGED_FEATURES: tuple[FeatureType, ...] = ("category", "number")
_MAX_PRIOR_TAGS = 5000  # that inform the prior means of users, or of items
_MAX_OFFSET_TAGS = 200  # for which each user gets an offset
_MAX_TAG_OFFSETS = 20_000_000  # users times such tags

_PROBIT_SCALE = 1.702  # with it the sigmoid is within 0.01 of the normal distribution function
_MAX_ROWS_FOR_STD = 20_000


@dataclass(frozen=True)
class BayesSettings(WholeFitSettings):
    embedding_size: int | None = None  # by default the log's size decides
    epochs: int = 100  # Gibbs sweeps


@dataclass(frozen=True)
class BayesState:
    posterior: Posterior = stored_as("")
    # On labels: the rating that parts the 0s from the 1s, and a typical predictive deviation.
    threshold_and_std: Floats | None = stored_as("cut_and_spread", default=None)


@MODELS.add
class BayesTMTF(TrainsInEpochs, TempersWeights, HasItemEmbeddings, PredictsStd, Model):
    """The posterior mean of p_u . (q_i + a_t) + b + b_u + b_i + b_t + calendar and tag offsets.

    On labels that a threshold made, it learns from the ratings behind them, and predicts the chance
    of a rating above the threshold. docs/methods/bayes.md describes the model.
    """

    State = BayesState
    state: BayesState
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
        """Run the Gibbs sampler, and yield each sweep's mean squared error.

        Summarising the chain is costly, so the state is set only when it will be read.
        """
        rows = data.rows
        stars = rows.rating if data.stars is None else data.stars
        sampler = _build_sampler(replace(rows, rating=stars), data, settings)
        for sweep in range(1, settings.epochs + 1):
            loss = sampler.sweep()
            is_validated = settings.eval_step > 0 and sweep % settings.eval_step == 0
            if is_validated or sweep == settings.epochs:
                posterior = sampler.posterior()
                threshold_and_std = None
                if data.has_labels:
                    threshold = _threshold_between_labels(stars, is_positive=rows.rating > 0)
                    std = _typical_std(posterior, rows, data.time)
                    threshold_and_std = np.array([threshold, std])
                self.state = BayesState(posterior, threshold_and_std)
            yield loss

    def predict(self, user: Ints, item: Ints, age: Ints, time: Floats) -> Floats:
        return self._to_predictions(self.state.posterior.predict_mean(user, item, age, time))

    def score(self, queries: Queries, store: EventStore) -> Floats:
        mean_ratings = score_by_period(queries, self.state.posterior.predict_all_items)
        return self._to_predictions(mean_ratings)

    def predict_std(self, user: Ints, item: Ints, age: Ints, time: Floats) -> Floats:
        """Return the predictive standard deviation of each row's rating, or of its label."""
        mean, std = self.state.posterior.predict(user, item, age, time)
        if self.state.threshold_and_std is None:
            return std
        probability = self._to_predictions(mean)
        return np.sqrt(probability * (1 - probability))

    def _to_predictions(self, mean_rating: Floats) -> Floats:
        """Return the mean ratings, or on labels the chance of a rating above the threshold."""
        if self.state.threshold_and_std is None:
            return mean_rating
        threshold, std = self.state.threshold_and_std
        return sigmoid(_PROBIT_SCALE * (mean_rating - threshold) / std)

    def item_embeddings(self) -> Floats:
        return concatenated_factors(self.state.posterior.items.means)

    @classmethod
    def temper_weights(cls, weights: Floats) -> Floats:
        from recbole_dancer.dancer.rating_models.bayes.weighting import temper

        return temper(weights)

    @classmethod
    def check(cls, settings: BayesSettings, run: "RunSettings", loss: "LossProperties") -> None:
        check_exact_factors(cls.name, settings.embedding_size or 0)
        if run.age_correction is not None:
            raise SettingsError(
                f"{cls.name} corrects its offsets when it is weighted. Unset age_correction."
            )


def _build_sampler(
    rows: RatingRows, data: "TrainingSet", settings: BayesSettings
) -> "GibbsSampler":
    """Return a Gibbs sampler for these rows, with the tags of any user and item features."""
    from recbole_dancer.dancer.rating_models.bayes.sampler import GibbsSampler

    user_tags = item_tags = offset_tags = None
    user_features = data.user_features
    if user_features:
        user_tags = user_features.tags(_TAGGED_FEATURES, _MAX_PRIOR_TAGS)
    catalogue = data.catalogue
    if catalogue:
        rows = replace(rows, n_items=len(catalogue))  # it may have items without rows
        item_tags = catalogue.tags(_TAGGED_FEATURES, _MAX_PRIOR_TAGS)
        n_offset_tags = min(_MAX_OFFSET_TAGS, _MAX_TAG_OFFSETS // rows.n_users)
        offset_tags = catalogue.tags(_TAGGED_FEATURES, n_offset_tags)
    return GibbsSampler(
        rows,
        data.time,
        n_sweeps=settings.epochs,
        seed=data.seed,
        threads=data.threads,
        n_factors=settings.embedding_size,
        user_tags=user_tags,
        item_tags=item_tags,
        offset_tags=offset_tags,
    )


def _threshold_between_labels(stars: Floats, is_positive: Mask) -> float:
    """Return the midpoint of the highest rating labelled 0 and the lowest rating labelled 1."""
    highest_negative = stars.max(initial=stars.min() - 1, where=~is_positive)
    lowest_positive = stars.min(initial=stars.max() + 1, where=is_positive)
    return (highest_negative + lowest_positive) / 2


def _typical_std(posterior: Posterior, rows: RatingRows, time: Floats | None) -> float:
    """Return the mean predictive standard deviation over an even selection of the rows."""
    every_nth = slice(None, None, len(rows) // _MAX_ROWS_FOR_STD + 1)
    some = rows.take(every_nth)
    some_times = None if time is None else time[every_nth]
    return posterior.predict(some.user, some.item, some.age, some_times).std.mean()
