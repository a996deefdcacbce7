"""Another system's lists, policy or predictions, as the rows of a file give them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats, Mask
from recbole_dancer.data.log import Log
from recbole_dancer.errors import LogError
from recbole_dancer.io.columns.request import ColumnRequest
from recbole_dancer.io.options import ReadOptions
from recbole_dancer.io.readers.log import ANY_USER, blank_repeated_headers, has_user_column
from recbole_dancer.io.sources import Source, read_table, rereadable
from recbole_dancer.io.table import Column, Table, constant
from recbole_dancer.io.values.ids import encode_ids
from recbole_dancer.io.values.numbers import to_numbers, unread_cells
from recbole_dancer.io.values.times import parse_event_times


@dataclass(frozen=True)
class ExternalOutput:
    """The arrays have NaN where a cell is empty."""

    pairs: Log  # with times, if the file of predictions has them
    value: Floats | None  # a rank or a prediction; a policy need not have ranks
    probability: Floats | None  # of a policy's showing the item; None for fixed lists
    window: Floats | None  # of a backtest, from 1
    locate: Callable[[int], str]

    @property
    def is_for_everyone(self) -> bool:
        """Whether the file has no column of users."""
        return not has_user_column(self.pairs)


def read_predictions(source: Source, options: ReadOptions, encoding: str | None) -> ExternalOutput:
    wanted = _wanted(("user", "item", "prediction"), ("time",), options)
    table = _without_repeated_headers(
        read_table(source, wanted, encoding, "--predictions-encoding")
    )
    pairs = _pairs(table)
    if "time" in table:
        time = parse_event_times(table["time"], options.date_order, None, options.timezone)
        pairs = replace(pairs, time=time)
    return ExternalOutput(pairs, _numbers(table["prediction"]), None, None, table["item"].locate)


def read_lists(source: Source, options: ReadOptions, encoding: str | None) -> ExternalOutput:
    """Read each user's list, one list for everyone, or a policy's probabilities."""
    table = _read_list_columns(rereadable(source), options, encoding)
    if "user" not in table:
        table["user"] = constant(ANY_USER, "user", "user", table["item"])
    table = _without_repeated_headers(table)
    pairs = _pairs(table)
    window = _windows(table["window"]) if "window" in table else None
    rank = _ranks(table["rank"], pairs, window) if "rank" in table else None

    probability = None
    if "probability" in table and (rank is None or _shares_ranks(pairs, rank, window)):
        probability = _numbers(table["probability"])
        is_outside = (probability < 0) | (probability > 1)
        table["probability"].refuse(is_outside, "is not a probability from 0 to 1.")
    return ExternalOutput(pairs, rank, probability, window, table["item"].locate)


def _read_list_columns(source: Source, options: ReadOptions, encoding: str | None) -> Table:
    """Only a file of `user,rank,item` may lack a header, so that layout is tried first."""
    usual = _wanted(("user", "rank", "item"), ("window", "probability"), options)
    try:
        return read_table(source, usual, encoding, "--lists-encoding")
    except LogError as refusal:
        by_header = _wanted(("item",), ("user", "rank", "window", "probability"), options)
        try:
            table = read_table(source, by_header, encoding, "--lists-encoding")
        except LogError:
            raise refusal from None
        if not table.keys() & {"rank", "probability"}:
            raise
        return table


def _wanted(
    required: tuple[str, ...], optional: tuple[str, ...], options: ReadOptions
) -> ColumnRequest:
    """The log's names for users and items hold here too."""
    preferred = {"user": options.user_column, "item": options.item_column}
    return ColumnRequest(required, optional, preferred=preferred, quiet=True)


def _without_repeated_headers(table: Table) -> Table:
    is_header = blank_repeated_headers(table)
    if not is_header.any():
        return table
    return {role: column.without(is_header) for role, column in table.items()}


def _pairs(table: Table) -> Log:
    user, user_ids = encode_ids(table["user"])
    item, item_ids = encode_ids(table["item"])
    table["user"].refuse(user < 0, "is empty. Fill it in or remove the row.")
    table["item"].refuse(item < 0, "is empty. Fill it in or remove the row.")
    return Log(user, item, user_ids, item_ids)


def _numbers(column: Column) -> Floats:
    values = to_numbers(column)
    column.refuse(unread_cells(column, values), "is not a finite number.")
    return values


def _windows(column: Column) -> Floats:
    window = _numbers(column)
    column.refuse(_is_no_count(window), "is not a whole number from 1.")
    return window


def _ranks(column: Column, pairs: Log, window: Floats | None) -> Floats:
    """Return ranks from 1. The file may count from 0, if all of its lists do."""
    rank = _numbers(column)
    rows = pd.DataFrame({"user": pairs.user, "window": 1 if window is None else window})
    first_ranks = rows.assign(rank=rank).groupby(["user", "window"])["rank"].min().dropna()
    if (first_ranks == 0).all():
        rank = rank + 1
    column.refuse(
        _is_no_count(rank), "is not a whole number from 1. The first place is 1, or 0 in all lists."
    )
    return rank


def _is_no_count(values: Floats) -> Mask:
    return (values < 1) | (np.nan_to_num(values) % 1 != 0)


def _shares_ranks(pairs: Log, rank: Floats, window: Floats | None) -> bool:
    """Say whether several items share a place. If none do, a probability is only a score."""
    rows = pairs.frame().assign(rank=rank, window=1 if window is None else window)
    rows = rows.dropna(subset="rank").drop_duplicates()
    return bool(rows.duplicated(["user", "window", "rank"]).any())
