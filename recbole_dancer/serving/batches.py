"""Later rows and a later catalogue, read as a saved model's own were."""

import time as wall_clock
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from recbole_dancer.arrays import Floats, Mask
from recbole_dancer.data.features import Features
from recbole_dancer.durations import DAY
from recbole_dancer.errors import unknown_name
from recbole_dancer.io.options import ReadOptions
from recbole_dancer.io.readers.features import FeatureFile
from recbole_dancer.io.readers.log import RawLog, read_batch
from recbole_dancer.io.sources import Source
from recbole_dancer.io.table import Column, NoRowsError
from recbole_dancer.io.values.event_types import parse_event_weights
from recbole_dancer.io.values.ids import is_placeholder
from recbole_dancer.io.values.times import parse_event_times
from recbole_dancer.models.facts import LogFacts
from recbole_dancer.models.storage import IS_OF_IMPRESSIONS, READING, SETTINGS, SavedModel
from recbole_dancer.notices import logger
from recbole_dancer.serving.queries import as_table
from recbole_dancer.timezones import DEFAULT_TIMEZONE

Rows: TypeAlias = Source | Sequence[Mapping[str, Any]] | Mapping[str, Any]
# The optional columns, as a `LogProfile` names them.
_IN_WORDS = {
    "time": "times",
    "event": "kinds of event",
    "click": "rows that are no clicks",
}


class BatchReader:
    def __init__(self, facts: LogFacts, saved: SavedModel) -> None:
        self._reading, settings = saved.details.get(READING, {}), saved.details.get(SETTINGS, {})
        self.timezone: str = settings.get("timezone") or DEFAULT_TIMEZONE
        self._facts, columns = facts, facts.profile.columns
        self._usual = tuple(role for role, words in _IN_WORDS.items() if words in columns)
        # For a model of labels, the least rating that is a 1.
        least = min((settings.get("threshold") or {"": 1}).values())
        self._least_click = least if saved.details.get(IS_OF_IMPRESSIONS) else None
        self._val_interval = settings.get("val_interval") or {}
        # A batch cannot show whether its 0 is a low rating or no click, but the log did.
        stars = facts.profile.ratings
        self._least = -np.inf if facts.scale or (stars and stars[1] > 1) else 1.0
        if settings.get("threshold") and facts.scale is None:
            self._least = min(settings["threshold"].values())

    @property
    def headers(self) -> dict[str, str]:
        """Those that the user named for the log's columns, by role."""
        return self._reading.get("usual_columns", {})

    @property
    def export_time(self) -> float | None:
        """When the model's log ended or was read, whichever is earlier; None without times."""
        end = self._facts.last_time
        return None if end is None else min(end, self._reading.get("read_at", end))

    @property
    def rating_range(self) -> list[float] | None:
        return self._facts.profile.ratings

    @property
    def plainest_kind(self) -> str | None:
        """The kind of event that weighs as much as a row without one, if kinds were named."""
        named = parse_event_weights(self._reading["events"]) if "events" in self._reading else {}
        return min(filter(named.get, named), key=named.__getitem__, default=None)

    def seconds(self, times: Sequence[object]) -> Floats:
        """Return times that are written as the log's, or as ISO dates. None gives NaN."""
        texts = pa.chunked_array(
            [[None if own is None else str(own) for own in times]], pa.string()
        )
        column, options = (
            Column(texts, "timestamp", lambda row: f"Row {row + 1}"),
            self._options({}),
        )
        return parse_event_times(column, options.date_order, options.time_unit, options.timezone)

    def events(self, given: Rows, needs_users: bool = True, **reading: Any) -> RawLog:
        """Return the rows that are picks, with those set aside that bar an item or make it had."""
        source, options = _as_source(given), self._options(reading)
        if isinstance(source, pd.DataFrame) and options.columns and "item" in source:
            options = replace(options, columns=None)
        raw = read_batch(source, options, needs_users, self._usual)
        rating = raw.log.rating
        raw = replace(raw, log=replace(raw.log, is_impression_log=False))
        if rating is not None and self._least_click is not None:
            clicks = np.nan_to_num(rating, nan=np.inf) >= self._least_click
            raw = replace(
                raw, log=replace(raw.log, rating=clicks.astype(float), is_impression_log=True)
            )
        elif rating is not None:
            had = rating < (0 if self._least == 1 else self._least)
            raw = raw.without(rating < self._least, "not_positive", had)
        if self._val_interval and len(raw.log):
            from recbole_dancer.io.loading.filters import passes_values

            raw = raw.without(~passes_values(raw.log, self._val_interval), "filtered")
        return raw

    def later_events(self, given: Rows, **reading: Any) -> RawLog:
        """Return `events`, less the rows that a fit would have left out among the others."""
        raw = self.events(given, **reading)
        for role, known in self._placeholders.items():
            ids, codes = getattr(raw.log, f"{role}_ids"), getattr(raw.log, role)
            if odd := [n for n, own in enumerate(ids) if is_placeholder(own) and own not in known]:
                logger.warning(
                    "The %s %r is a placeholder. Its rows are left out.", role, ids[odd[0]]
                )
                raw = _dropped(raw, np.isin(codes, odd), f"placeholder_{role}")
        time = np.zeros(0) if raw.log.time is None else raw.log.time
        if np.isnan(time).any() and np.fmax.reduce(time) < wall_clock.time() - DAY:
            logger.warning("Rows without a time are left out, as the others are not of today.")
            raw = _dropped(raw, np.isnan(time), "empty_time")
        return raw

    @cached_property
    def _placeholders(self) -> dict[str, set[str]]:
        """The ids that look like placeholders, and that the fit took for real."""
        ids = {"user": self._facts.user_ids, "item": self._facts.item_ids}
        return {role: {*filter(is_placeholder, own)} for role, own in ids.items()}

    def catalogue(self, given: Rows, earlier: Features | None, **reading: Any) -> Features | None:
        """Return the earlier catalogue with these rows, which replace any of the same items."""
        options = self._options(reading)
        options = replace(options, item_column=options.item_column or self.headers.get("item"))
        try:
            file = FeatureFile.read(_as_source(given), "item", options)
        except NoRowsError:
            return None
        later = replace(file.features(like=earlier), read_at=None)
        return later if earlier is None else earlier.updated_with(later)

    def _options(self, reading: Mapping[str, Any]) -> ReadOptions:
        for key in reading.keys() - ReadOptions.__dataclass_fields__.keys():
            raise unknown_name("reading option", key, ReadOptions.__dataclass_fields__)
        given = {key: value for key, value in reading.items() if value is not None}
        return ReadOptions(**{**self._reading, "timezone": self.timezone, **given})


def _as_source(given: Any) -> Source:
    if isinstance(given, pd.DataFrame) and not given.shape[1]:
        given = []
    records = [dict(given)] if isinstance(given, Mapping | pd.Series) else given
    records = list(records) if isinstance(records, Iterator) else records
    if isinstance(records, list | tuple) and all(isinstance(own, Mapping) for own in records):
        # As objects, long ids keep their digits beside an empty cell.
        return pd.DataFrame(records, columns=None if records else ["user", "item"], dtype=object)
    table = as_table(given)
    return given if table is None else table


def _dropped(raw: RawLog, rows: Mask, reason: str) -> RawLog:
    return replace(raw, log=raw.without(rows, reason).log.renumbered())
