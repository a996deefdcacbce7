"""What a splitter is: the rows to be predicted, and the past from which each is predicted.

docs/architecture.md shows how to add one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Protocol

import numpy as np

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.dancer.propensity.weighted_log import WeightedLog
from recbole_dancer.data.ages import latest_per_group
from recbole_dancer.data.splits import Part
from recbole_dancer.notices import logger
from recbole_dancer.settings import Settings

MANY_REPEATS = 0.1  # of the held-out rows


@dataclass(frozen=True)
class Targets:
    """Held-out rows, one entry each. A user's entries in one window are ranked in one list."""

    row: Ints  # of the splitter's whole log
    part: Ints  # Part.VALID or Part.TEST
    window: Ints  # from 0
    time: Floats  # when the list is asked for; the same for all of its entries
    counts: Mask  # whether the entry is in the main figures, or in those for new users

    def __len__(self) -> int:
        return len(self.row)

    def take(self, entries: Mask | Ints) -> "Targets":
        return Targets(*(getattr(self, each.name)[entries] for each in fields(self)))

    def of_part(self, part: Part) -> Mask:
        """Mark the entries behind this part's main figures."""
        return (self.part == part) & self.counts


@dataclass(frozen=True)
class Fold:
    """One training, and the targets that its model then predicts."""

    weighted_log: WeightedLog  # the log as the model may know it, which may have ids of its own
    entries: Mask  # of the targets
    roles: Ints  # a Part or LEFT_OUT for each row of that log


class Splitter(Protocol):
    @property
    def weighted_log(self) -> WeightedLog:
        """The whole log, under a split that has each target's row in the target's part."""

    @property
    def targets(self) -> Targets: ...

    def folds(self) -> Iterator[Fold]:
        """Yield folds that together cover each target once."""


@dataclass(frozen=True)
class Holdout:
    """One training on a split: by shares, by dates, leave-one-out or from ready-made files."""

    weighted_log: WeightedLog
    roles: Ints  # a Part or LEFT_OUT for each row; as a rule, the split's own
    parts: Sequence[Part] = (Part.VALID, Part.TEST)

    @cached_property
    def targets(self) -> Targets:
        """A user asks at the time of their last row in the part, when all of its items exist."""
        rows = np.flatnonzero(np.isin(self.roles, self.parts))
        log, part = self.weighted_log.data.log.take(rows), self.roles[rows]
        window = (part == Part.TEST).astype(np.int64)
        query = window * log.n_users + log.user
        time = latest_per_group(query, log.time_or_zero, 2 * log.n_users)[query]
        return Targets(rows, part, window, time, np.ones(len(rows), bool))

    def folds(self) -> Iterator[Fold]:
        yield Fold(self.weighted_log, np.ones(len(self.targets), bool), self.roles)


def warn_of_repeats(is_repeat: Mask, settings: Settings) -> None:
    """Warn if many held-out picks are of items that their user had, and no list may hold those."""
    if "repeatable" not in settings.stated and len(is_repeat) and is_repeat.mean() >= MANY_REPEATS:
        logger.warning(
            "%.0f%% of what returning users pick is an item that they had before. These lists "
            "hold new items alone; to offer repeats too, set repeatable=true.",
            100 * is_repeat.mean(),
        )
