"""Reading another system's output for evaluation: its lists, its policy or its predictions."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats, Mask
from recbole_dancer.data.log import Log
from recbole_dancer.io.columns.request import ColumnRequest
from recbole_dancer.io.options import ReadOptions
from recbole_dancer.io.parts import blank_repeated_headers
from recbole_dancer.io.readers.log import ANY_USER, has_user_column
from recbole_dancer.io.sources import Source, read_table
from recbole_dancer.io.table import Column, Locate, Table, constant_column
from recbole_dancer.io.values.ids import encode_ids
from recbole_dancer.io.values.numbers import is_unparsed, parse_numbers
from recbole_dancer.io.values.times import parse_event_times


@dataclass(frozen=True)
class ExternalOutput:
    """The rows of another system's file. Each array has NaN where a cell is empty."""

    pairs: Log  # The users and items, with times if a file of predictions has them.
    value: Floats | None  # A rank from 1, or a predicted rating. A policy need not have ranks.
    probability: Floats | None  # The chance that a policy shows the item, or None for fixed lists.
    window: Floats | None  # The backtest window that the row is for, from 1.
    locate: Locate

    @property
    def is_for_everyone(self) -> bool:
        """Say whether the file has no column of users, so that it applies to all of them."""
        return not has_user_column(self.pairs)


def read_predictions(source: Source, options: ReadOptions, encoding: str | None) -> ExternalOutput:
    """Read a predicted rating for each user and item. `options` are those of the log."""
    request = ColumnRequest(
        required=("user", "item", "prediction"),
        optional=("time",),
        preferred_headers=_id_headers(options),
        quiet=True,
    )
    table = read_table(source, request, encoding, "--predictions-encoding")
    table = _without_repeated_headers(table)
    pairs = _parse_pairs(table)
    if "time" in table:
        time = parse_event_times(table["time"], options.date_order, timezone=options.timezone)
        pairs = replace(pairs, time=time)
    predictions = _parse_finite_numbers(table["prediction"])
    return ExternalOutput(
        pairs, value=predictions, probability=None, window=None, locate=table["item"].locate
    )


def read_lists(source: Source, options: ReadOptions, encoding: str | None) -> ExternalOutput:
    """Read each user's list, one list for everyone, or a policy's probabilities.

    A source without a header must have the columns user, rank and item, in that order.
    """
    request = ColumnRequest(
        required=("user", "rank", "item"),
        optional=("window", "probability"),
        alternatives=(("item", "rank"), ("item", "probability")),
        preferred_headers=_id_headers(options),
        quiet=True,
    )
    table = read_table(source, request, encoding, "--lists-encoding")
    if "user" not in table:
        table["user"] = constant_column(ANY_USER, "user", "user", like=table["item"])
    table = _without_repeated_headers(table)
    pairs = _parse_pairs(table)
    window = _parse_windows(table["window"]) if "window" in table else None
    rank = _parse_ranks(table["rank"], pairs, window) if "rank" in table else None

    # If each rank has one item, the lists are fixed and a probability is only a score.
    probability = None
    if "probability" in table and (rank is None or _items_share_ranks(pairs, rank, window)):
        probability = _parse_finite_numbers(table["probability"])
        is_out_of_range = (probability < 0) | (probability > 1)
        table["probability"].refuse_any(is_out_of_range, "is not a probability from 0 to 1.")
    return ExternalOutput(pairs, rank, probability, window, table["item"].locate)


def _id_headers(options: ReadOptions) -> dict[str, str | None]:
    """Return the headers that the user named for the log's ids, which are tried here too."""
    return {"user": options.user_column, "item": options.item_column}


def _without_repeated_headers(table: Table) -> Table:
    is_header = blank_repeated_headers(table)
    if not is_header.any():
        return table
    return {role: column.without_rows(is_header) for role, column in table.items()}


def _parse_pairs(table: Table) -> Log:
    """Return the table's users and items as a log. Refuse a row that lacks either."""
    user, user_ids = encode_ids(table["user"])
    item, item_ids = encode_ids(table["item"])
    table["user"].refuse_any(user < 0, "is empty. Fill it in or remove the row.")
    table["item"].refuse_any(item < 0, "is empty. Fill it in or remove the row.")
    return Log(user, item, user_ids, item_ids)


def _parse_finite_numbers(column: Column) -> Floats:
    """Return the numbers, with NaN for an empty cell. Refuse any other cell."""
    numbers = parse_numbers(column)
    column.refuse_any(is_unparsed(column, numbers), "is not a finite number.")
    return numbers


def _parse_windows(column: Column) -> Floats:
    window = _parse_finite_numbers(column)
    column.refuse_any(_is_below_one_or_fractional(window), "is not a whole number from 1.")
    return window


def _parse_ranks(column: Column, pairs: Log, window: Floats | None) -> Floats:
    """Return ranks that count from 1. The file may count from 0, if all of its lists do."""
    rank = _parse_finite_numbers(column)
    rows = pd.DataFrame(
        {"user": pairs.user, "window": 1 if window is None else window, "rank": rank}
    )
    first_ranks = rows.groupby(["user", "window"])["rank"].min().dropna()
    if (first_ranks == 0).all():
        rank = rank + 1
    column.refuse_any(
        _is_below_one_or_fractional(rank),
        "is not a whole number from 1. The first position is 1, or 0 in all lists.",
    )
    return rank


def _is_below_one_or_fractional(numbers: Floats) -> Mask:
    """Mark the numbers that are not among 1, 2, 3 and so on. NaN is not marked."""
    return (numbers < 1) | (np.nan_to_num(numbers) % 1 != 0)


def _items_share_ranks(pairs: Log, rank: Floats, window: Floats | None) -> bool:
    """Say whether some list has several items at one rank, as a random policy's does."""
    rows = pairs.frame().assign(rank=rank, window=1 if window is None else window)
    rows = rows.dropna(subset="rank").drop_duplicates()
    return bool(rows.duplicated(["user", "window", "rank"]).any())
