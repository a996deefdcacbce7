"""A model with the rows that it was trained on: to be evaluated, or turned into a Recommender."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from recbole_dancer.arrays import Array, Floats, Ints, Mask
from recbole_dancer.dancer.losses import propensities_for_loss
from recbole_dancer.dancer.propensity.weighted_log import WeightedLog
from recbole_dancer.dancer.training_set import build_training_set
from recbole_dancer.data.log import Log
from recbole_dancer.data.popularity import shares_over_time
from recbole_dancer.data.split_log import SplitLog
from recbole_dancer.data.splits import Part
from recbole_dancer.errors import DivergedError, SettingsError
from recbole_dancer.evaluation.evaluator import Evaluator, RecBoleMetric
from recbole_dancer.evaluation.metrics.names import is_estimated, unweighted_name
from recbole_dancer.evaluation.metrics.ranking import ScoredRanks
from recbole_dancer.evaluation.metrics.ratings import ScoredRatings
from recbole_dancer.evaluation.responses import Responses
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
from recbole_dancer.rankers.base import half_life_in
from recbole_dancer.settings import Settings, UserSettings

# These decide a run, so they are recorded whether or not the user set them.
_RECORDED = (
    *("task", "debias", "solver", "seed", "embedding_size", "reg_weight", "offset_reg_weight"),
    *("epochs", "cg_steps", "eval_args", "metrics", "valid_metric", "threshold"),
)
_OF_A_SEARCH = ("seeds", "model_settings", "search_space")


@dataclass(frozen=True)
class Evaluation:
    """One model on one part of its split."""

    scores: MetricValues
    rows: Ints  # of the log
    output: Array  # a prediction or a rank for each of `rows`
    scored: ScoredRatings | ScoredRanks


class ExportedModel(NamedTuple):
    """A trained model as plain data, from which serving makes a `Recommender`."""

    facts: LogFacts
    saved: SavedModel
    model: Model


@dataclass
class Fit:
    """It is made before its model is trained, so that it can validate that between epochs."""

    description: ModelDescription
    settings: Settings
    weighted_log: WeightedLog
    roles: Ints  # a Part or LEFT_OUT for each row
    user_settings: UserSettings = field(default_factory=UserSettings)  # those that were no defaults
    recbole_metric: RecBoleMetric | None = None
    model: Model = field(default_factory=Model)
    best_epoch: int = 0
    seconds: dict[str, float] = field(default_factory=dict)
    _facts: dict[int, LogFacts] = field(default_factory=dict)

    @property
    def data(self) -> SplitLog:
        return self.weighted_log.data

    @property
    def reads_sequences(self) -> bool:
        return self.description.reads_sequences

    @cached_property
    def training_rows(self) -> Ints:
        trains = self.roles == Part.TRAIN
        rows = np.flatnonzero(trains & (self.data.log.rating != 0) if self._is_squashed else trains)
        if not len(rows):
            raise SettingsError(f"No row is left to train {self.description.name} on.")
        return rows

    @property
    def training_set(self) -> TrainingSet:
        return build_training_set(self.weighted_log, self.settings, self.training_rows)

    def predict(self, log: Log) -> Floats:
        """Return a rating for each of these rows, which are under the ids of the model's log."""
        scores = self.model.predict_log(log, self.data.timeline).astype(float)
        if np.isnan(scores).any():
            raise DivergedError
        if self._is_squashed:
            return squash(scores)
        if (
            self.data.has_labels
            and (np.abs(scores - 0.5) > 1).any()
            and self.description.is_user_defined
        ):
            logger.warning(
                "%s predicts far outside 0 to 1, and is clipped. On labels, predict must give "
                "chances.", self.description.name,
            )  # fmt: skip
        return self.data.scale.clip(scores)

    def scorer(self, before: int) -> Scorer:
        """Return the model as it would be served just before this part."""
        if before not in self._facts:
            rates, settings = self.settings.task == "rating", self.settings
            facts = LogFacts.from_split(
                self.data, self.roles, before, rates, bool(self.model.description.feature_sources)
            )
            if not rates:
                half_life = (
                    half_life_in(settings) if self.description.has_setting("half_life") else None
                )
                events = self.data.training_events
                facts = facts.with_recent_popularity(
                    *shares_over_time(events, settings.horizon_seconds, half_life)
                )
            self._facts[before] = facts
        return Scorer(ServedModel(self._facts[before], self.model), self._is_squashed)

    def evaluate(self, part: Part) -> Evaluation | None:
        """Return every metric on one part of the split, or None if that has no rows."""
        evaluator, responses, entries = self._asked(part)
        if not entries.any():
            return None
        scores, scored = (
            evaluator.score_targets(responses, entries),
            evaluator.weights.weigh(responses, entries),
        )
        return Evaluation(scores, evaluator.targets.row[entries], responses.value[entries], scored)

    def stopping_score(self) -> float:
        """Return the score on the validation rows that early stopping watches."""
        settings, metric = self.settings, self.settings.valid_metric.lower()
        metric = unweighted_name(metric) if settings.stop_unweighted else metric
        evaluator, responses, entries = self._asked(Part.VALID)
        if not is_estimated(metric):
            return evaluator.score_targets(responses, entries).metrics[metric]
        score = evaluator.weights.weigh(responses, entries).estimate(metric).value
        return round(score, settings.metric_decimal_place)

    def repeatable_settings(self) -> dict[str, Any]:
        """Return settings that repeat this run on the same data, even if defaults change."""
        settings, timeline = self.settings, self.data.timeline
        keys = (*_RECORDED, *sorted(self.description.config_keys))
        values = {key: settings.get(key) for key in keys if settings.get(key) is not None}
        values.update(
            model=self.description.reference, age_unit=timeline.unit, age_bins=timeline.bins
        )
        values["eval_args"] = settings.eval_args.to_config()
        if self.data.has_test_file:
            values["eval_args"] = {"mode": settings.eval_args.mode.to_config()}
        values["eval_propensity_model"] = self.weighted_log.evaluation_estimator(
            settings
        )().reference
        if fitted := propensities_for_loss(self.weighted_log, settings):
            values["propensity_model"] = fitted.estimator.reference
            values["weight_power"] = settings.weight_power
        return to_plain_data(self.user_settings.without(_OF_A_SEARCH).to_config() | values)

    def export(
        self, as_tested: bool = False, ranker: str | None = None, held_share: float = 1.0
    ) -> ExportedModel:
        """Return the model as it is saved and served.

        If `as_tested`, the test rows are still to come for it, so at the time of a user's last
        test row it gives the list that was scored. `ranker` names a model that is saved beside it
        and makes better lists. `held_share` is how much of the user's log this fit was given.
        """
        data, before = self.data, Part.TEST if as_tested else len(Part)
        model, details = self._detached(before)
        share = (self.roles == Part.TRAIN)[data.is_self_selected].mean() * held_share
        optional = {
            USER_CLASS: self.description.user_class and self.description.reference,
            RANKER: ranker,
            IS_SQUASHED: self._is_squashed,
            IS_OF_IMPRESSIONS: data.log.is_impression_log or self.model.description.needs_labels,
            REPEATS: self.settings.repeatable
            if data.log.is_impression_log
            else self.settings.lists_repeats,
            TRAINED_SHARE: share < 1 and share,
        }
        details |= {key: value for key, value in optional.items() if value}
        details[SETTINGS] = {**self.repeatable_settings(), "epochs": self.best_epoch}
        details[READING] = data.read_options
        served = self.scorer(before).served
        trained_items = np.flatnonzero(served.facts.item_trained)
        served.confirmations.warn_of_barred(
            trained_items, served.store.just_after_now, f"the log's {len(trained_items):,} items"
        )
        facts = replace(
            served.facts,
            profile=LogProfile.from_log(
                data.log, data.event_types, served.facts.user_features is not None
            ),
        )
        return ExportedModel(
            facts, SavedModel(self.description.name, model.to_arrays(), details), model
        )

    def _detached(self, before: int) -> tuple[Model, dict[str, Any]]:
        """Return the model as its arrays alone give it, and what else is saved with those."""
        return self.model, {}

    @cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator(Holdout(self.weighted_log, self.roles), self.settings, self.recbole_metric)

    def _asked(self, part: Part) -> tuple[Evaluator, Responses, Mask]:
        evaluator = self._evaluator
        return (
            evaluator,
            evaluator.collect_responses(lambda _: self, part)[0],
            evaluator.targets.counted_in(part),
        )

    @property
    def _is_squashed(self) -> bool:
        """Whether a ranker is scored on labels."""
        return self.settings.task == "rating" and self.description.trains_on_positives(
            self.settings
        )
