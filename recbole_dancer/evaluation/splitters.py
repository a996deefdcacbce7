"""Splitters decide which rows are predicted, and from which past each is predicted.

To add one, subclass `Splitter` and choose it in experiments/choosing.py. Other code asks the
splitter what it needs to know, and never which class it is.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from recbole_dancer.arrays import Array, Floats, Ints, Mask
from recbole_dancer.dancer.propensity.weighted_log import WeightedLog
from recbole_dancer.data.ages import latest_per_group
from recbole_dancer.data.split_log import SplitLog
from recbole_dancer.data.splits import Part
from recbole_dancer.evaluation.playback import Playback
from recbole_dancer.evaluation.scores import ModelEvaluation
from recbole_dancer.models.served import ServedModel
from recbole_dancer.notices import logger
from recbole_dancer.settings import ProtocolSettings

MANY_REPEATS = 0.1  # as a share of the held-out rows


@dataclass(frozen=True)
class Targets:
    """The held-out rows to be predicted. A user's targets in one window are ranked in one list."""

    row: Ints  # index into the splitter's whole log
    part: Ints  # Part.VALID or Part.TEST
    window: Ints  # numbered from 0
    time: Floats  # when the list is requested, which is the same for all of its targets
    is_counted: Mask  # in the main figures; the rest are reported apart, as cold-start users

    def __len__(self) -> int:
        return len(self.row)

    @classmethod
    def concatenate(cls, parts: Sequence["Targets"]) -> "Targets":
        names = [field.name for field in fields(cls)]
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))

    def take(self, selected: Mask | Ints) -> "Targets":
        return Targets(*(getattr(self, field.name)[selected] for field in fields(self)))

    def counted_in(self, part: Part) -> Mask:
        """Mark the targets on which this part's main figures are computed."""
        return (self.part == part) & self.is_counted


@dataclass(frozen=True)
class Fold:
    """The data for one training, and the targets that the trained model then predicts."""

    weighted_log: WeightedLog  # the log as the model may know it, possibly with renumbered ids
    is_target: Mask  # over the splitter's targets
    roles: Ints  # a Part or LEFT_OUT for each row of `weighted_log`

    @property
    def is_last(self) -> bool:
        """Whether this fold predicts the splitter's last target."""
        return bool(self.is_target[-1:].all())


class Splitter(ABC):
    """A subclass gives `weighted_log`, `targets` and `folds`. The defaults suit one fixed split."""

    # The whole log, under a split that puts each target's row in the target's part.
    weighted_log: WeightedLog
    targets: Targets

    # Whether each fold trains on all rows before a cutoff. Such a fold has no validation rows, so
    # tuning and early stopping use `for_tuning`, and every item is a candidate.
    has_cutoffs: ClassVar[bool] = False
    # Whether each target is a query at its own time, which needs a model's real-time scoring.
    is_real_time: ClassVar[bool] = False

    @abstractmethod
    def folds(self) -> Iterator[Fold]:
        """Yield folds that together cover each target once."""

    @property
    def data(self) -> SplitLog:
        return self.weighted_log.data

    # Training and tuning

    def implied_settings(self) -> dict[str, Any]:
        """Return the settings that this splitter decides for every model that it tests."""
        return {}

    def for_tuning(self, stops_early: bool) -> "Splitter | None":
        """Return the splitter on whose validation targets a model is tuned, or None if none can be.

        A model that `stops_early` needs validation rows in the log that it trains on.
        """
        return self

    # Scoring

    def playback(self, part: Part, served: ServedModel) -> Playback | None:
        """Return what feeds later events to a model between this part's queries, if any come."""
        return None

    def variants(self) -> Mapping[str, "Splitter"]:
        """Return the named variants under which the last fold's model is tested again."""
        return {}

    @property
    def n_windows(self) -> int:
        """The number of windows that get a score each, or 0 if only whole parts are scored."""
        return 0

    def item_coverage(self, lists: Ints) -> float | None:
        """Return the share of items that the targets' (targets, k) lists reach, if reported."""
        return None

    # Reporting

    def warn_of_repeats(self, settings: ProtocolSettings) -> None:
        """Warn if many test rows are of seen items, which the lists may not hold."""
        warn_of_repeats(self.data.is_repeat(Part.TEST), settings)

    def test_window_numbers(self, time: Floats) -> Ints | None:
        """Return each time's test window, from 1, or 0 before the first. None without windows."""
        return None

    def prediction_columns(self, selected: Ints) -> dict[str, Array]:
        """Return the columns that this splitter adds to predictions.csv for some test targets."""
        return {}

    def repeatable_settings(self) -> dict[str, Any]:
        """Return the settings that a config needs in order to choose this splitter again."""
        return {}

    def summarise(
        self,
        model: str,
        tested: ModelEvaluation,
        baselines: Mapping[str, ModelEvaluation],
        metric: str,
    ) -> dict[str, Any]:
        """Return the sections that this splitter adds to result.json for one tested model."""
        return {}


@dataclass(frozen=True)
class Holdout(Splitter):
    """One training on a split: by shares, by dates, leave-one-out or from ready-made files."""

    weighted_log: WeightedLog
    roles: Ints  # a Part or LEFT_OUT for each row
    parts: Sequence[Part] = (Part.VALID, Part.TEST)  # those whose rows are the targets

    @classmethod
    def from_split(cls, weighted_log: WeightedLog) -> "Holdout":
        """Return the holdout on the split that the log already has."""
        return cls(weighted_log, weighted_log.data.split.part)

    @cached_property
    def targets(self) -> Targets:  # type: ignore[override]
        """A user's list is requested at their last row in the part, when all its items exist."""
        rows = np.flatnonzero(np.isin(self.roles, self.parts))
        log = self.data.log.take(rows)
        part = self.roles[rows]
        window = (part == Part.TEST).astype(np.int64)
        query = window * log.n_users + log.user
        time = latest_per_group(query, log.time_or_zero, 2 * log.n_users)[query]
        return Targets(rows, part, window, time, is_counted=np.ones(len(rows), bool))

    def folds(self) -> Iterator[Fold]:
        yield Fold(self.weighted_log, np.ones(len(self.targets), bool), self.roles)


def warn_of_repeats(is_repeat: Mask, settings: ProtocolSettings) -> None:
    """Warn if many held-out rows are of seen items, and the user has not set `repeatable`."""
    if "repeatable" in settings or not len(is_repeat):
        return
    if is_repeat.mean() >= MANY_REPEATS:
        logger.warning(
            "%.0f%% of returning users' interactions are with an item that they had before. These "
            "lists hold only new items; to offer repeats too, set --repeatable=true.",
            100 * is_repeat.mean(),
        )
