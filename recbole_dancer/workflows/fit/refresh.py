"""`fit --like`: training a saved model again, on a newer export of its log."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from recbole_dancer.data.split_log import SplitLog
from recbole_dancer.errors import LogError, SettingsError
from recbole_dancer.io.data_source import DataSource
from recbole_dancer.io.values.event_types import parse_event_weights
from recbole_dancer.io.values.times import format_date
from recbole_dancer.models.facts import LogFacts
from recbole_dancer.models.storage import (
    HAD_USER_FEATURES,
    READING,
    SETTINGS,
    SavedModel,
    class_of,
    read_model,
)
from recbole_dancer.notices import logger
from recbole_dancer.serving.refresh import feature_changes, log_changes
from recbole_dancer.settings import UserSettings
from recbole_dancer.training.spec import ModelRef

_OF_A_TEST = (
    "eval_args",
    "windows",
    "replay",
    "train_on_valid",
    "test_is_random",
    "reference_date",
)
_OF_THAT_RUN = ("model", "threads", "metrics", "valid_metric", "benchmark_filename")


@dataclass(frozen=True)
class Refresh:
    """A saved model that is to be trained again, as `fit --like` does."""

    folder: Path
    facts: LogFacts
    saved: SavedModel
    force: bool  # whether to go on with a log that looks broken

    @classmethod
    def from_folder(cls, folder: Path, force: bool) -> "Refresh":
        return cls(folder, *read_model(folder), force)

    def model(self, own_class: ModelRef | None) -> ModelRef:
        if isinstance(own_class, str):
            raise SettingsError(f"--like takes the model from {self.folder}. Leave --model unset.")
        return class_of(self.saved, own_class) or self.saved.name

    def settings(self, user_settings: UserSettings) -> UserSettings:
        """Return what was given, with all else as it was for the saved model."""
        if SETTINGS not in self.saved.details:
            raise SettingsError(
                f"{self.folder} is from a release that saved no settings. Once, fit with --model "
                f"{self.saved.name} and --config_files set to the config.yaml beside it, or to the "
                "settings in its report."
            )
        saved = self.saved.details[SETTINGS].items()
        return user_settings.with_defaults(
            {k: v for k, v in saved if k not in (*_OF_A_TEST, *_OF_THAT_RUN)}
        )

    def source(self, given: DataSource, settings: UserSettings) -> DataSource:
        """Return the source with the saved reading options and features, where it has none."""
        reading = self.saved.details.get(READING, {}).items()
        if reading and not (given.is_raw or given.dataset or "dataset" in settings):
            raise SettingsError(
                f"--like needs the new log, as {self.folder} holds none. Pass --log."
            )
        if not given.is_raw:
            return given
        unset: dict[str, Any] = {k: v for k, v in reading if getattr(given.options, k) is None}
        kept = {}
        is_queried = unset.pop("catalogue_in_log", None) or given.options.catalogue_query
        for name in ["user_features"] + ["catalogue"] * (not (is_queried and given.container)):
            if getattr(given, name) is None and (features := getattr(self.facts, name)):
                logger.info("Using the saved %s. To renew that, pass it again.", name)
                kept[name] = features
        return replace(given, options=replace(given.options, **unset), **kept)

    def check(self, source: DataSource, data: SplitLog) -> None:
        """Refuse a broken export, so that it does not replace a good model."""
        events, described = source.options.events, data.side_information
        named = None if events is None else parse_event_weights(events)
        changes = [
            *log_changes(self.facts, data.log, data.event_types, named),
            *feature_changes("catalogue", self.facts.catalogue, described.items),
            *feature_changes("file of users' features", self.facts.user_features, described.users),
        ]
        if self.saved.details.get(HAD_USER_FEATURES) and described.users is None:
            changes.append(
                "That model had users' features and did not keep them: pass --user-features."
            )
        now = self.saved.updates[0]["now"] if self.saved.updates else -np.inf
        if data.log.time is not None and now > data.log.time.max():
            logger.warning(
                "%s was updated up to %s, and this log ends earlier. Give the new model those "
                "rows again, with update.", self.folder, format_date(now),
            )  # fmt: skip
        if not changes:
            return
        problem = (
            f"This export is unlike the one that {self.folder} was trained on. {' '.join(changes)}"
        )
        if not self.force:
            raise LogError(f"{problem} Nothing was replaced. If this is meant, pass --force.")
        logger.warning("%s", problem)
