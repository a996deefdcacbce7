"""`fit --like`: training a saved model again, on a newer export of its log."""

import math
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from recbole_dancer.data.id_types import IdTypes
from recbole_dancer.data.split_log import SplitLog
from recbole_dancer.errors import LogError, SettingsError
from recbole_dancer.io.data_source import DataSource
from recbole_dancer.io.store.contents import StoreContents
from recbole_dancer.io.store.records import Position
from recbole_dancer.io.values.event_types import parse_event_weights
from recbole_dancer.io.values.times import format_date
from recbole_dancer.models.contract import MODELS
from recbole_dancer.models.facts import LogFacts
from recbole_dancer.models.storage import (
    ID_TYPES,
    IS_OF_IMPRESSIONS,
    READING,
    SETTINGS,
    STORE_POSITION,
    SavedModel,
    read_model,
    user_class_for,
)
from recbole_dancer.notices import logger
from recbole_dancer.serving.export_checks import feature_changes, log_changes
from recbole_dancer.settings import FORECAST_POWER_KEYS, KEYS_NOT_REFITTED, UserSettings
from recbole_dancer.training.model_defaults import ModelRef


@dataclass(frozen=True)
class PreviousModel:
    """The saved model that `--like` names, from which a new fit takes whatever it is not given."""

    folder: Path
    facts: LogFacts
    saved: SavedModel
    force: bool  # whether to train even if `check_new_export` finds signs of a broken export

    @classmethod
    def from_folder(cls, folder: Path, force: bool) -> Self:
        facts, saved = read_model(folder)
        return cls(folder, facts, saved, force)

    def model_to_train(self, user_class: ModelRef | None) -> ModelRef:
        """Return this model's name, or the user's class if it was saved from one."""
        if isinstance(user_class, str):
            raise SettingsError(
                f"--like takes the model from {self.folder}. Leave --model unset. To serve another "
                "model, name only that one in compare, or fit it without --like."
            )
        return user_class_for(self.saved, user_class) or self.saved.name

    def complete_settings(self, user_settings: UserSettings) -> UserSettings:
        """Return the user's settings, with this model's values for the keys that are unset."""
        if SETTINGS not in self.saved.details:
            raise SettingsError(
                f"{self.folder} is from a release that saved no settings. Once, fit with --model "
                f"{self.saved.name} and --config_files set to the config.yaml beside it, or to the "
                "settings in its report."
            )
        saved_settings = self.saved.details[SETTINGS]
        not_reused = set(KEYS_NOT_REFITTED)
        # The forecast's two powers were chosen together, and for one loss.
        has_new_loss = "debias" in user_settings and (
            user_settings.debias.lower() != saved_settings.get("debias")
        )
        chose_powers = MODELS.find(self.saved.name) is None  # Ours take theirs from the user.
        if chose_powers and (has_new_loss or "forecast_power" in user_settings):
            not_reused.update(FORECAST_POWER_KEYS)
        return user_settings.with_defaults(
            {key: value for key, value in saved_settings.items() if key not in not_reused}
        )

    def complete_source(self, source: DataSource, user_settings: UserSettings) -> DataSource:
        """Return the source, with this model's removals, and its options and features if unset."""
        source = replace(
            source,
            removals=source.removals.merged_with(self.saved.removals),
            learns_from_non_clicks=bool(self.saved.details.get(IS_OF_IMPRESSIONS)),
        )
        saved_options = self.saved.details.get(READING, {})
        names_data = source.is_raw or source.dataset or "dataset" in user_settings
        if saved_options and not names_data:
            raise SettingsError(
                f"--like needs the new log, as {self.folder} holds none. Pass --log."
            )
        if not source.is_raw:
            return source

        reused_options = {
            name: value
            for name, value in saved_options.items()
            if getattr(source.options, name) is None
        }
        was_catalogue_in_log = reused_options.pop("catalogue_in_log", None)
        has_catalogue_query = was_catalogue_in_log or source.options.catalogue_query
        reusable_features = ["user_features"]
        if not (has_catalogue_query and source.container):  # or the query finds a newer catalogue
            reusable_features.append("catalogue")

        reused_features: dict[str, Any] = {}
        for name in reusable_features:
            if getattr(source, name) is None and getattr(self.facts, name):
                logger.info("Using the saved %s. To renew that, pass it again.", name)
                reused_features[name] = getattr(self.facts, name)
        return replace(source, options=replace(source.options, **reused_options), **reused_features)

    def complete_id_types(self, new_model: SavedModel) -> SavedModel:
        """Return the new model, with this one's types for any ids that came from no data frame."""
        previous_types = IdTypes(**self.saved.details.get(ID_TYPES, {}))
        id_types = IdTypes(**new_model.details[ID_TYPES]).filled_from(previous_types)
        return replace(new_model, details={**new_model.details, ID_TYPES: asdict(id_types)})

    def check_new_export(
        self, source: DataSource, data: SplitLog, store: StoreContents | None
    ) -> None:
        """Refuse data that looks like a broken export, so that it cannot replace a good model.

        The signs, such as lost rows or renumbered ids, come from comparing it with this model's
        log.
        """
        changes = self._suspicious_changes(source, data)
        if self._lacks_stored_events(data, store):
            changes.append(
                "That model had later events from a server's store, and this log lacks them. Add "
                "the store to --log, unless you left it out on purpose."
            )
        self._warn_if_updates_are_lost(data)
        if not changes:
            return
        problem = (
            f"This export is unlike the one that {self.folder} was trained on. {' '.join(changes)}"
        )
        if not self.force:
            raise LogError(f"{problem} No model was saved. If this is meant, pass --force.")
        logger.warning("%s", problem)

    def _suspicious_changes(self, source: DataSource, data: SplitLog) -> list[str]:
        """Return a sentence for each sign that the new log or its features are broken."""
        events = source.options.events
        event_weights = None if events is None else parse_event_weights(events)
        features = data.side_information
        changes = [
            *log_changes(self.facts, data.log, data.event_types, event_weights),
            *feature_changes("catalogue", self.facts.catalogue, features.items),
            *feature_changes("file of users' features", self.facts.user_features, features.users),
        ]
        if self.facts.profile.has_user_features and features.users is None:
            changes.append(
                "That model had users' features, and this fit has none: pass --user-features."
            )
        return changes

    def _lacks_stored_events(self, data: SplitLog, store: StoreContents | None) -> bool:
        """Say whether this model was fitted on a store whose events the new log lacks.

        The new log has them if it includes that store, or goes on as long without it.
        """
        if STORE_POSITION not in self.saved.details or data.log.time is None:
            return False
        position = Position(*self.saved.details[STORE_POSITION])
        if store is not None and position.is_of_store(store.position):
            return False
        # An export may have its times in whole seconds.
        return bool(data.log.time.max() < math.floor(self.facts.last_time or 0))

    def _warn_if_updates_are_lost(self, data: SplitLog) -> None:
        """Warn if this model was updated with events that are later than the new log's last."""
        if not self.saved.updates or data.log.time is None:
            return
        updated_until = self.saved.updates.now
        if updated_until > data.log.time.max():
            logger.warning(
                "%s was updated up to %s, and this log ends earlier. Give the new model those "
                "rows again, with update.",
                self.folder,
                format_date(updated_until),
            )
