"""One trained model with its training rows, ready to be evaluated or exported for serving."""

from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.dancer.losses import loss_named, propensities_for_loss
from recbole_dancer.dancer.propensity.weighted_log import WeightedLog
from recbole_dancer.dancer.training_set import build_training_set
from recbole_dancer.data.log import Log
from recbole_dancer.data.popularity import shares_over_time
from recbole_dancer.data.split_log import SplitLog
from recbole_dancer.data.splits import Part
from recbole_dancer.errors import DivergedError, SettingsError
from recbole_dancer.evaluation.evaluator import Evaluator, RecBoleMetric
from recbole_dancer.evaluation.intervals.estimates import Estimate
from recbole_dancer.evaluation.metrics.names import unweighted_name
from recbole_dancer.evaluation.metrics.ranking import ScoredRanks
from recbole_dancer.evaluation.metrics.ratings import ScoredRatings
from recbole_dancer.evaluation.scores import MetricValues
from recbole_dancer.evaluation.splitters import Holdout
from recbole_dancer.io.output.serialization import to_plain_data
from recbole_dancer.models.contract import Model
from recbole_dancer.models.description import ModelDescription
from recbole_dancer.models.facts import LogFacts
from recbole_dancer.models.profile import LogProfile
from recbole_dancer.models.scorer import Scorer, squash
from recbole_dancer.models.served import ServedModel
from recbole_dancer.models.storage import (
    HAS_FORECAST,
    ID_TYPES,
    IS_OF_IMPRESSIONS,
    IS_SQUASHED,
    RANKER,
    READING,
    REPEATS,
    SETTINGS,
    TRAINED_SHARE,
    USER_CLASS,
    SavedModel,
)
from recbole_dancer.models.training_set import TrainingSet
from recbole_dancer.notices import logger
from recbole_dancer.rankers.base import PopularityState, half_life_in
from recbole_dancer.rankers.with_forecast import ForecastPowers, WithForecast, fit_forecast
from recbole_dancer.settings import Settings, UserSettings

# These decide a run, so they are recorded whether or not the user set them.
_ALWAYS_RECORDED_KEYS = (
    "task",
    "debias",
    "solver",
    "seed",
    "embedding_size",
    "reg_weight",
    "offset_reg_weight",
    "epochs",
    "cg_steps",
    "eval_args",
    "metrics",
    "valid_metric",
    "threshold",
)
# These steer a search, whose outcome is recorded in their place.
_SEARCH_KEYS = ("seeds", "p_values_against", "model_settings", "search_space")


@dataclass(frozen=True)
class Evaluation:
    """One model's scores and weighted responses on one part of its split."""

    scores: MetricValues
    scored: ScoredRatings | ScoredRanks


class ExportedModel(NamedTuple):
    """A trained model as plain data, from which serving makes a `Recommender`."""

    facts: LogFacts
    saved: SavedModel
    model: Model


@dataclass
class Fit:
    """A model and its data. It is made before training, so that it can validate between epochs."""

    description: ModelDescription
    settings: Settings
    weighted_log: WeightedLog
    roles: Ints  # a Part or LEFT_OUT for each row
    user_settings: UserSettings = field(default_factory=UserSettings)  # with any overrides
    recbole_metric: RecBoleMetric | None = None
    model: Model = field(default_factory=Model)
    best_epoch: int = 0
    forecast_power: float | None = None  # as stated or chosen, if the run adds a forecast
    seconds: dict[str, float] = field(default_factory=dict)
    _facts: dict[int, LogFacts] = field(default_factory=dict)  # by the part that comes next

    @property
    def data(self) -> SplitLog:
        return self.weighted_log.data

    @property
    def reads_sequences(self) -> bool:
        return self.description.reads_sequences

    @cached_property
    def training_rows(self) -> Ints:
        """The rows that the model trains on. A ranker that is scored on labels gets only the 1s."""
        is_training = self.roles == Part.TRAIN
        if self._is_squashed:
            is_training &= self.data.log.rating != 0
        rows = np.flatnonzero(is_training)
        if not len(rows):
            raise SettingsError(f"No row is left to train {self.description.name} on.")
        return rows

    @property
    def training_set(self) -> TrainingSet:
        return build_training_set(self.weighted_log, self.settings, self.training_rows)

    @property
    def follows_exposure_in_time(self) -> bool:
        """Whether exposure is taken to vary with time, and not only by item.

        Under a random split it is not. No row is in the future there, and a forecast as of a
        held-out row's time would give that time away.
        """
        is_static = loss_named(self.settings.debias).exposure_differs == "by item"
        return self.data.split.by_time and self.data.log.time is not None and not is_static

    @property
    def takes_exposure_out(self) -> bool:
        """Whether the ranker's negatives, or its softmax over items, follow the items' exposure.

        Where rows are held out at random, they were exposed just as the training rows were. Taking
        that out and putting it back then gains nothing, so it needs a stated `nearest_share`.
        """
        is_wanted = self.data.split.by_time or self.settings.get("nearest_share") is not None
        return is_wanted and self.description.corrects_exposure(self.settings)

    @property
    def popularity(self) -> PopularityState:
        """The forecast of exposure, for a model to which the run adds one."""
        half_life = self.settings.get("half_life")
        return fit_forecast(self.training_set, half_life, self.follows_exposure_in_time)

    @property
    def ranker(self) -> Model:
        """The model without any forecast that was added to it."""
        return self.model.ranker if isinstance(self.model, WithForecast) else self.model

    def add_forecast(self, power: float | None) -> None:
        """Give the model the forecast of exposure at this power, unless that is None."""
        if power is None:
            return
        real_time_power = self.settings.real_time_forecast_power
        powers = ForecastPowers(power, power if real_time_power is None else real_time_power)
        self.forecast_power = power
        self.model = WithForecast.around(self.ranker, self.popularity, powers)

    def live_after(self, time: float) -> "Fit":
        """Return a copy that takes the rows after this time, its validation rows, as updates."""
        facts = replace(self._facts_before(Part.VALID), last_time=time)
        return replace(self, _facts={Part.VALID: facts})

    def with_batch_lists(self) -> "Fit":
        """Return a copy that makes one list for each user, and reads none of their later rows."""
        return replace(self, description=replace(self.description, reads_sequences=False))

    def predict(self, log: Log) -> Floats:
        """Return a rating for each of these rows, which are under the ids of the model's log."""
        scores = self.model.predict_log(log, self.data.timeline).astype(float)
        if np.isnan(scores).any():
            raise DivergedError
        if self._is_squashed:
            return squash(scores)
        is_users_model_of_labels = self.data.has_labels and self.description.is_user_defined
        if is_users_model_of_labels and (np.abs(scores - 0.5) > 1).any():
            logger.warning(
                "%s predicts far outside 0 to 1, and is clipped. On labels, predict must give "
                "chances.",
                self.description.name,
            )
        return self.data.scale.clip(scores)

    def scorer(self, before: int) -> Scorer:
        """Return the model as it would be served just before this part."""
        if before not in self._facts:
            self._facts[before] = self._facts_before(before)
        return Scorer(ServedModel(self._facts[before], self.model), self._is_squashed)

    def evaluate(self, part: Part) -> Evaluation | None:
        """Return every metric on one part of the split, or None if that has no rows."""
        evaluator = self._evaluator
        responses, _ = evaluator.collect_responses(lambda _: self, only=part)
        is_target = evaluator.targets.counted_in(part)
        if not is_target.any():
            return None
        return Evaluation(
            scores=evaluator.score_targets(responses, is_target),
            scored=evaluator.weights.weigh(responses, is_target),
        )

    def target_ranks(self, part: Part) -> Ints:
        """Return the rank of the item of each row of this part, in the order of the rows.

        It is quicker than `evaluate`, as it makes no lists and fits no propensities.
        """
        evaluator = self._evaluator
        responses, _ = evaluator.collect_responses(lambda _: self, only=part, with_lists=False)
        is_target = evaluator.targets.counted_in(part)
        ranks = responses.value[is_target]
        rows = evaluator.targets.row[is_target]
        return ranks[np.argsort(rows)]

    def stopping_score(self) -> float:
        """Return the score on the validation rows that early stopping watches."""
        metric = self.settings.valid_metric.lower()
        if self.settings.stop_unweighted:
            metric = unweighted_name(metric)
        return round(self.validate(metric).value, self.settings.metric_decimal_place)

    def validate(self, metric: str) -> Estimate:
        """Return one metric on the validation rows, with an interval over their users alone."""
        return self._evaluator.validate(lambda _: self, metric)

    def repeatable_settings(self) -> dict[str, Any]:
        """Return config values that repeat this run on the same data, even if defaults change."""
        settings = self.settings
        values = self.user_settings.without(_SEARCH_KEYS).to_config()
        for key in (*_ALWAYS_RECORDED_KEYS, *sorted(self.description.config_keys)):
            if settings.get(key) is not None:
                values[key] = settings.get(key)
        if settings.stop_unweighted:
            values["stop_unweighted"] = True
        values["model"] = self.description.reference
        values |= self.data.timeline.repeatable_settings()
        values["eval_args"] = settings.eval_args.to_config()
        if self.data.has_test_file:  # The files decide the split.
            values["eval_args"] = {"mode": settings.eval_args.mode.to_config()}

        evaluation_estimator = self.weighted_log.evaluation_estimator(settings)
        values["eval_propensity_model"] = evaluation_estimator().reference
        propensities = propensities_for_loss(self.weighted_log, settings)
        if propensities:
            values["propensity_model"] = propensities.estimator.reference
            values["weight_power"] = settings.weight_power
        return to_plain_data(values)

    def export(
        self, as_tested: bool = False, ranker: str | None = None, held_share: float = 1.0
    ) -> ExportedModel:
        """Return the model as it is saved and served.

        If `as_tested`, the test rows are still to come for it, so at the time of a user's last
        test row it gives the list that was scored. `ranker` names a model that is saved beside it
        and makes better lists. `held_share` is how much of the user's log this fit was given.
        """
        data = self.data
        before = Part.TEST if as_tested else len(Part)
        model, details = self._detached(before)
        if isinstance(self.model, WithForecast):
            model = WithForecast(model, self.model.state)
            details[HAS_FORECAST] = True
        details |= self._details_to_save(ranker, held_share)
        served = self.scorer(before).served
        trained_items = np.flatnonzero(served.facts.item_trained)
        served.confirmations.warn_of_barred(
            trained_items, served.store.just_after_now, f"the log's {len(trained_items):,} items"
        )
        has_user_features = served.facts.user_features is not None
        profile = LogProfile.from_log(data.log, data.event_types, has_user_features)
        saved = SavedModel(self.description.name, model.to_arrays(), details)
        return ExportedModel(replace(served.facts, profile=profile), saved, model)

    def _details_to_save(self, ranker: str | None, held_share: float) -> dict[str, Any]:
        """Return what model.json records of this fit. The arguments are as for `export`."""
        data = self.data
        is_impression_log = data.log.is_impression_log
        trained_share = (self.roles == Part.TRAIN)[data.is_self_selected].mean() * held_share
        optional = {
            USER_CLASS: self.description.reference if self.description.user_class else None,
            RANKER: ranker,
            IS_SQUASHED: self._is_squashed,
            IS_OF_IMPRESSIONS: is_impression_log or self.model.description.needs_labels,
            REPEATS: self.settings.repeatable if is_impression_log else self.settings.lists_repeats,
            TRAINED_SHARE: trained_share if trained_share < 1 else None,
        }
        details: dict[str, Any] = {key: value for key, value in optional.items() if value}
        details[SETTINGS] = {**self.repeatable_settings(), "epochs": self.best_epoch}
        if self.forecast_power is not None:
            details[SETTINGS]["forecast_power"] = self.forecast_power
        details[READING] = data.read_options
        details[ID_TYPES] = asdict(data.log.id_types)
        return details

    def _facts_before(self, part: int) -> LogFacts:
        """Return what a served model knows of the log just before this part."""
        settings = self.settings
        is_rating = settings.task == "rating"
        reads_features = bool(self.model.description.feature_sources)
        if is_rating:
            return LogFacts.from_split(self.data, self.roles, part, True, reads_features)
        # Rankers that are trained on a log's own split have the same facts.
        cache = self.data.training_events.fit_cache if self.roles is self.data.split.part else {}
        key = f"facts {int(part)} {reads_features}"
        if key not in cache:
            cache[key] = LogFacts.from_split(self.data, self.roles, part, False, reads_features)
        facts = cache[key]
        half_life = half_life_in(settings) if self.description.has_setting("half_life") else None
        shares = shares_over_time(self.data.training_events, settings.horizon_seconds, half_life)
        return facts.with_recent_popularity(*shares)

    def _detached(self, before: int) -> tuple[Model, dict[str, Any]]:
        """Return `ranker` as it would be rebuilt from its arrays, and the details that takes."""
        return self.ranker, {}

    @cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator(Holdout(self.weighted_log, self.roles), self.settings, self.recbole_metric)

    @property
    def _is_squashed(self) -> bool:
        """Whether this is a ranker that is scored on labels, so its scores are mapped to 0 to 1."""
        return self.settings.task == "rating" and self.description.trains_on_positives(
            self.settings
        )
