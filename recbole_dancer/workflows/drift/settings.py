"""The options of `drift`: the recommenders, the dates, the metric and how much to sample."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, field_validator

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.data.campaigns import Campaign
from recbole_dancer.data.log import Log
from recbole_dancer.errors import SettingsError
from recbole_dancer.evaluation.metrics.names import RANKING_BASES
from recbole_dancer.evaluation.reweighting import reference_time
from recbole_dancer.io.values.times import format_date, parse_date
from recbole_dancer.notices import logger
from recbole_dancer.settings import UserSettings, validated

_TARGET_TEST_ROWS = 2000  # Each round tests one row per user, so few users need more rounds.
_MAX_DEFAULT_ROUNDS = 4


class DriftSettings(BaseModel):
    """The validated options of `drift`."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    reference: Any = None  # a date, in any form that `parse_date` takes
    models: tuple[str, ...] = ("Pop", "ItemKNN")
    items: tuple[str, ...] = ()  # the ids in a fixed list, which is scored beside the models
    dates: tuple[Any, ...] = ()
    steps: int = Field(default=4, ge=1, le=200)
    rounds: int | None = Field(default=None, ge=1, le=1000)
    metric: str = "Hit@10"

    @classmethod
    def from_options(cls, user_settings: UserSettings, **options: object) -> "DriftSettings":
        """Validate options, which are named as the fields. One that is None takes its default.

        The defaults of `reference` and `models` are the settings `reference_date` and `model`.
        """
        values = {
            "reference": user_settings.get("reference_date"),
            "models": user_settings.get("model"),
        }
        values = {name: value for name, value in values.items() if value is not None}
        values |= {name: value for name, value in options.items() if value is not None}
        if "dates" in values and "steps" in values:
            raise SettingsError("Give --dates or --steps, and not both.")
        return validated(cls, values)

    @field_validator("models", "items", "dates", mode="before")
    @classmethod
    def _as_list(cls, value: object) -> object:
        """Accept a single value in place of a list."""
        return np.atleast_1d(np.array(value, dtype=object)).tolist()

    def parse_metric(self) -> tuple[str, int]:
        """Return the metric's name and its k, such as ("NDCG", 10)."""
        for name in RANKING_BASES:
            if match := re.fullmatch(rf"{name}@([1-9]\d{{0,5}})", self.metric, re.IGNORECASE):
                return name, int(match[1])
        raise SettingsError(
            f"--metric {self.metric!r}: write one of {', '.join(RANKING_BASES)} with a cut-off, as "
            "in NDCG@10."
        )

    def choose_reference_time(self, log: Log, campaigns: Sequence[Campaign]) -> float:
        """Return the time of the item distribution to which scores are reweighted.

        By default that is just before the largest burst, or the log's median time if it has none.
        `campaigns` are the log's bursts, the largest first.
        """
        if log.time is None:
            raise SettingsError("drift needs a log with times, and this one has none.")
        if self.reference is not None:
            return reference_time(log, self.reference)
        if not campaigns:
            logger.info("No item shows a burst, so the reference is the log's median time.")
            return float(np.median(log.time))
        # Go back to the start of any other burst that was still running when the largest began.
        largest = campaigns[0]
        start = min(campaign.start for campaign in campaigns if campaign.end >= largest.start)
        logger.info("The reference is just before the largest burst, at %s.", format_date(start))
        return float(log.time[log.time < start].max())

    def snapshot_times(self, log: Log, reference: float) -> Floats:
        """Return the times to score at: the reference, then `dates` or even steps to the end."""
        end = log.time_or_zero.max()
        if reference >= end:
            raise SettingsError("No row is later than the reference date. Choose an earlier one.")
        if not self.dates:
            return np.linspace(reference, end, self.steps + 1)
        times = [parse_date(date, "--dates", log.timezone) for date in self.dates]
        if min(times) < reference:
            raise SettingsError(
                f"--dates has {format_date(min(times))}, which is before the reference date."
            )
        return np.unique([reference, *times])

    def item_indices(self, log: Log) -> Ints:
        """Return the log's index of each of `items`, without repeats."""
        index_by_id = {item_id: index for index, item_id in enumerate(log.item_ids)}
        for item_id in self.items:
            if item_id not in index_by_id:
                raise SettingsError(f"--items has {item_id!r}, which is not an item of the log.")
        return np.array([index_by_id[item_id] for item_id in dict.fromkeys(self.items)], dtype=int)

    def choose_rounds(self, n_users: int) -> int:
        """Return how many times to hold out an item of each user, and train the models anew."""
        if self.rounds is not None:
            return self.rounds
        return min(math.ceil(_TARGET_TEST_ROWS / n_users), _MAX_DEFAULT_ROUNDS)
