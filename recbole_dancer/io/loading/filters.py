"""RecBole's filters on rows, applied so that no later row decides whether an earlier one stays."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats, Mask
from recbole_dancer.data.log import Log
from recbole_dancer.errors import SettingsError, unknown_name
from recbole_dancer.settings import DataKeys

_INTERVAL = re.compile(r"\s*([(\[])([^,]+),([^,]+)([)\]])\s*")


def is_in_intervals(values: Floats, intervals: object) -> Mask:
    """Mark the values that lie in any of some intervals, written as in "[1,3);(5,inf)"."""
    malformed = SettingsError(f'{intervals!r} is no interval. Write it in quotes, as in "[5,inf)".')
    is_inside = np.zeros(len(values), bool)
    for text in str(intervals).split(";"):
        match = _INTERVAL.fullmatch(text)
        if match is None:
            raise malformed
        opening, low, high, closing = match.groups()
        try:
            is_above = values >= float(low) if opening == "[" else values > float(low)
            is_below = values <= float(high) if closing == "]" else values < float(high)
        except ValueError:
            raise malformed from None
        is_inside |= is_above & is_below
    return is_inside


def passes_values(log: Log, val_interval: Mapping[str, Any]) -> Mask:
    """Mark the rows that `val_interval` keeps. It gives each field intervals, or a list of ids."""
    numbers = {"rating": log.rating, "timestamp": log.time, "propensity": log.propensity}
    columns = {field: values for field, values in numbers.items() if values is not None}
    passes = np.ones(len(log), bool)
    for field, allowed in val_interval.items():
        if field == "user_id":
            passes &= np.isin(log.user_ids, np.array(allowed, str))[log.user]
        elif field == "item_id":
            passes &= np.isin(log.item_ids, np.array(allowed, str))[log.item]
        elif field in columns:
            passes &= is_in_intervals(columns[field], allowed)
        else:
            raise unknown_name("field in val_interval", field, ["user_id", "item_id", *columns])
    return passes


def depends_on_other_rows(settings: DataKeys) -> bool:
    """Return whether a filter is set under which other rows decide whether a row stays."""
    intervals = (settings.user_inter_num_interval, settings.item_inter_num_interval)
    return bool(settings.rm_dup_inter) or any(intervals)


def passes_counts(log: Log, settings: DataKeys, is_counted: Mask) -> Mask:
    """Mark the rows that `rm_dup_inter` and the intervals on users' and items' counts keep.

    Only the rows that `is_counted` marks count. Any other row is removed with its user or its
    item, and stays if they have no counted row.
    """
    is_kept = np.ones(len(log), bool)
    if settings.rm_dup_inter:
        # Keeping a pair's first row looks only at the past, so it can apply to every row.
        rows = np.flatnonzero(is_counted | (settings.rm_dup_inter == "first"))
        rows = rows[np.argsort(log.time_or_zero[rows], kind="stable")]
        is_kept[rows] = ~pd.Index(log.pair[rows]).duplicated(settings.rm_dup_inter)

    # Removing a user can take an item out of its interval, so repeat until nothing changes.
    while True:
        n_kept = is_kept.sum()
        still_counts = is_kept & is_counted
        for ids, interval in (
            (log.user, settings.user_inter_num_interval),
            (log.item, settings.item_inter_num_interval),
        ):
            if interval is not None:
                counts = np.bincount(ids, weights=still_counts)
                has_counted_row = np.bincount(ids, weights=is_counted) > 0
                is_kept &= (is_in_intervals(counts, interval) | ~has_counted_row)[ids]
        if is_kept.sum() == n_kept:
            return is_kept
