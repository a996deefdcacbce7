"""RecBole's filters on rows, applied so that no later row decides the fate of an earlier one."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats, Mask
from recbole_dancer.data.log import Log
from recbole_dancer.errors import SettingsError, unknown_name
from recbole_dancer.settings import FILTER_KEYS, DataSettings

_INTERVAL = re.compile(r"\s*([(\[])([^,]+),([^,]+)([)\]])\s*")
_FIELDS = {"user_id": "user", "item_id": "item", "rating": "rating", "timestamp": "time"}


def within(values: Floats, intervals: object) -> Mask:
    """Mark the values in any of some intervals, written as in "[1,3);(5,inf)"."""
    inside = np.zeros(len(values), bool)
    for text in str(intervals).split(";"):
        try:
            opens, low, high, closes = _INTERVAL.fullmatch(text).groups()  # type: ignore[union-attr]
            above = values >= float(low) if opens == "[" else values > float(low)
            inside |= above & (values <= float(high) if closes == "]" else values < float(high))
        except (AttributeError, ValueError):
            raise SettingsError(
                f'{intervals!r} is no interval. Write it in quotes, as in "[5,inf)".'
            ) from None
    return inside


def passes_values(log: Log, val_interval: Mapping[str, Any]) -> Mask:
    """Mark the rows of a raw log whose values are in the intervals, or among the ids, given."""
    columns = {name: getattr(log, own) for name, own in _FIELDS.items()}
    columns["propensity"], passes = log.propensity, np.ones(len(log), bool)
    for name, allowed in val_interval.items():
        if (values := columns.get(name)) is None:
            known = [key for key, column in columns.items() if column is not None]
            raise unknown_name("field in val_interval", name, known)
        if name.endswith("_id"):
            passes &= np.isin(getattr(log, f"{name}s"), np.array(allowed, str))[values]
        else:
            passes &= within(values, allowed)
    return passes


def depends_on_other_rows(settings: DataSettings) -> bool:
    """Whether a filter is set that judges a row by the others."""
    return any(map(settings.get, FILTER_KEYS - {"val_interval", "promotions"}))


def passes_counts(log: Log, settings: DataSettings, decides: Mask) -> Mask:
    """Mark the rows that `rm_dup_inter` and the intervals on users' and items' rows leave.

    Only the rows that `decides` marks are counted. Any other row goes with its user or its item,
    and stays if they have no such row.
    """
    keep = np.ones(len(log), bool)
    if settings.rm_dup_inter:
        rows = np.flatnonzero(decides | (settings.rm_dup_inter == "first"))
        rows = rows[np.argsort(log.time_or_zero[rows], kind="stable")]
        keep[rows] = ~pd.Index(log.pair[rows]).duplicated(settings.rm_dup_inter)
    sides = [
        (ids, interval)
        for ids, interval in (
            (log.user, settings.user_inter_num_interval),
            (log.item, settings.item_inter_num_interval),
        )
        if interval is not None
    ]
    while True:
        before, counted = keep.sum(), keep & decides
        for ids, interval in sides:
            counts, seen = np.bincount(ids, counted), np.bincount(ids, decides) > 0
            keep &= (within(counts, interval) | ~seen)[ids]
        if keep.sum() == before:
            return keep
