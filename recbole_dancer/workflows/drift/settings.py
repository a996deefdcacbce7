"""What `drift` is asked: the dates, the metric and how much to sample."""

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

_WANTED_DRAWS, _MAX_DEFAULT_ROUNDS = 2000, 4


class DriftSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    reference: Any = None
    models: tuple[str, ...] = ("Pop", "ItemKNN")
    items: tuple[str, ...] = ()  # a constant recommender's list
    dates: tuple[Any, ...] = ()
    steps: int = Field(default=4, ge=1, le=200)
    rounds: int | None = Field(default=None, ge=1, le=1000)
    metric: str = "Hit@10"

    @classmethod
    def of(cls, config: UserSettings, **options: Any) -> "DriftSettings":
        """Options that are None fall back on the config's `reference_date` and `model`."""
        values = {"reference": config.get("reference_date"), "models": config.get("model")}
        values = {k: v for k, v in [*values.items(), *options.items()] if v is not None}
        if "dates" in values and "steps" in values:
            raise SettingsError("Give --dates or --steps, and not both.")
        return validated(cls, values)

    @field_validator("models", "items", "dates", mode="before")
    @classmethod
    def _one_or_many(cls, value: object) -> object:
        return np.atleast_1d(np.array(value, dtype=object)).tolist()

    def metric_parts(self) -> tuple[str, int]:
        for name in RANKING_BASES:
            if match := re.fullmatch(rf"{name}@([1-9]\d{{0,5}})", self.metric, re.IGNORECASE):
                return name, int(match[1])
        raise SettingsError(
            f"--metric {self.metric}: write one of {', '.join(RANKING_BASES)} with a cut-off, as "
            "in NDCG@10."
        )

    def reference_in(self, log: Log, campaigns: Sequence[Campaign]) -> float:
        """By default it is the last row before the largest burst, or without one the median."""
        if log.time is None:
            raise SettingsError("drift needs a log with times, and this one has none.")
        if self.reference is not None:
            return reference_time(log, self.reference)
        if not campaigns:
            logger.info("No item shows a burst, so the reference is the log's median time.")
            return float(np.median(log.time))
        first = min(own.start for own in campaigns if own.end >= campaigns[0].start)
        logger.info("The reference is just before the largest burst, at %s.", format_date(first))
        return float(log.time[log.time < first].max())

    def moments(self, log: Log, reference: float) -> Floats:
        """The reference date, then the given dates or even steps to the end of the log."""
        end = log.time_or_zero.max()
        if reference >= end:
            raise SettingsError("No row is later than the reference date. Choose an earlier one.")
        if not self.dates:
            return np.linspace(reference, end, self.steps + 1)
        moments = [parse_date(date, "--dates", log.timezone) for date in self.dates]
        if min(moments) < reference:
            raise SettingsError(
                f"--dates has {format_date(min(moments))}, which is before the reference date."
            )
        return np.unique([reference, *moments])

    def listed_items(self, log: Log) -> Ints:
        places = {item: place for place, item in enumerate(log.item_ids)}
        if unknown := [item for item in self.items if item not in places]:
            raise SettingsError(f"--items has {unknown[0]!r}, which is not an item of the log.")
        return np.array([places[item] for item in dict.fromkeys(self.items)], dtype=int)

    def rounds_for(self, n_users: int) -> int:
        return self.rounds or min(math.ceil(_WANTED_DRAWS / n_users), _MAX_DEFAULT_ROUNDS)
