"""From a file or a data frame to a `Log`. docs/input.md lists what is accepted."""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa

from recbole_dancer.arrays import Mask
from recbole_dancer.data.log import Log
from recbole_dancer.errors import LogError
from recbole_dancer.files.columns import Wanted
from recbole_dancer.files.fields import to_propensities, to_ratings, to_releases, with_clock
from recbole_dancer.files.ids import encode_ids
from recbole_dancer.files.options import ReadOptions
from recbole_dancer.files.sources import read_table, source_name
from recbole_dancer.files.table import Column, Table
from recbole_dancer.files.times import event_times

logger = logging.getLogger(__name__)

T = TypeVar("T")
_DEFAULTS = ReadOptions()


def read_log(source: str | Path | pd.DataFrame, options: ReadOptions = _DEFAULTS) -> Log:
    """Every row that has no empty field, in the source's order. The others are counted."""
    wanted = Wanted.from_options(options, ("rating", "time", "propensity", "birth"))
    table = read_table(source, wanted, options.encoding)
    locate = table["user"].locate
    log = _without_incomplete_rows(_convert(table, options), locate)
    if not len(log):
        raise LogError(
            f"{source_name(source)} has no complete row ({', '.join(log.left_out)}). "
            "Fill the empty fields, or skip their column with a - in --columns."
        )
    return log


def read_pairs(source: str | Path | pd.DataFrame, options: ReadOptions = _DEFAULTS) -> Log:
    """Users, items and perhaps times to predict for, row for row. An empty time is NaN."""
    table = read_table(source, Wanted.from_options(options, ("time",)), options.encoding)
    locate = table["user"].locate
    log = _convert(table, options)
    for role, codes in (("user", log.user), ("item", log.item)):
        if codes.min() < 0:
            raise LogError(
                f"{locate(int(codes.argmin()))}: the {role} is empty. Fill it in or remove the row."
            )
    return log


def read_titles(path: str | Path | pd.DataFrame, encoding: str = "utf-8") -> dict[str, str]:
    """The title of each item that has one."""
    table = read_table(path, Wanted(("item", "title")), encoding)
    (items, ids), (titles, texts) = encode_ids(table["item"]), encode_ids(table["title"])
    known = (items >= 0) & (titles >= 0)
    return dict(zip(ids[items[known]], texts[titles[known]], strict=True))


def _convert(table: Table, options: ReadOptions) -> Log:
    """All rows, with -1 or NaN in empty fields. The table is emptied as it goes, to save memory."""

    def convert(role: str, to_values: Callable[[Column], T]) -> T:
        values = to_values(table.pop(role))
        pa.default_memory_pool().release_unused()  # NumPy cannot reuse what Arrow holds on to
        return values

    if "clock" in table:
        table["time"] = with_clock(table["time"], table.pop("clock"))
    user, user_ids = convert("user", encode_ids)
    item, item_ids = convert("item", encode_ids)
    log = Log(user, item, user_ids, item_ids)
    if "time" in table:
        log = replace(log, time=convert("time", lambda c: event_times(c, options.date_order)))
    if "rating" in table:
        log = replace(log, rating=convert("rating", to_ratings))
    if "propensity" in table:
        log = replace(log, propensity=convert("propensity", to_propensities))
    if "birth" in table:
        log = replace(log, release=convert("birth", lambda c: to_releases(c, log, options)))
    return log


def _without_incomplete_rows(log: Log, locate: Callable[[int], str]) -> Log:
    empty: dict[str, Mask] = {"user": log.user < 0, "item": log.item < 0}
    for role in ("rating", "time", "propensity"):
        if (values := getattr(log, role)) is not None:
            empty[role] = np.isnan(values)
    keep = np.ones(len(log), dtype=bool)
    left_out = {}
    for role, rows in empty.items():
        if count := int(np.count_nonzero(rows := rows & keep)):  # a row counts only once
            left_out[f"empty_{role}"] = count
            keep &= ~rows
            logger.warning(
                "%s: the %s is empty. Left out %d such row%s; fill the field to keep them.",
                *(locate(int(rows.argmax())), role, count, "s" * (count > 1)),
            )
    if not left_out:
        return log
    return replace(log.take(keep).renumbered()[0], left_out=left_out)
