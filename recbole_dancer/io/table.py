"""Columns as a source holds them, each able to say where one of its rows came from."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from recbole_dancer.arrays import Mask
from recbole_dancer.errors import LogError
from recbole_dancer.notices import logger

MAX_ROWS = 100_000_000
OTHER = "column "  # It begins the role of a column that is read for whatever it holds.
UNREAD = OTHER + "to check "  # Such a column of a log is read only to see whether it is needed.

Locate: TypeAlias = Callable[[int], str]  # from a row to its place, as in "ratings.csv, line 7"


class NoRowsError(LogError):
    """The source is empty. That is allowed for one file among several."""


@dataclass(frozen=True)
class Column:
    values: pa.ChunkedArray
    label: str  # what a message calls a value: "rating"
    locate: Locate = field(repr=False)
    header: str | None = None
    decimal_mark: str | None = None  # "." or ",", if the file's numbers show which it uses
    has_semicolons: bool = False  # as the file's separator, which is usual where commas are decimal
    is_optional: bool = False  # a store's column; it counts only if the other parts have it

    def __len__(self) -> int:
        return len(self.values)

    @property
    def is_text(self) -> bool:
        return pa.types.is_string(self.values.type) or pa.types.is_large_string(self.values.type)

    def holding(self, values: pa.ChunkedArray) -> "Column":
        return replace(self, values=values)

    def without(self, rows: Mask) -> "Column":
        kept = (~rows).nonzero()[0]
        return replace(self.holding(self.values.take(kept)), locate=lambda n: self.locate(kept[n]))

    def describe_first(self, rows: Mask) -> str:
        row = int(rows.argmax())
        text = str(self.values[row]) if self.values[row].is_valid else ""
        return f"{self.locate(row)}: the {self.label} {text[:60]!r}"

    def refuse(self, rows: Mask, problem: str) -> None:
        """Raise on the first of these rows, if there is one."""
        if rows.any():
            raise LogError(f"{self.describe_first(rows)} {problem}")


Table: TypeAlias = dict[str, Column]  # by role: "user", "item", "rating", ...


def matches(texts: pa.ChunkedArray, pattern: str) -> Mask:
    return pc.match_substring_regex(texts, pattern).fill_null(False).to_numpy()


def check_size(source: str, rows: int) -> None:
    if rows > MAX_ROWS:
        raise LogError(
            f"{source} has more than {MAX_ROWS:,} rows, the most that can be read. "
            "Keep a sample of its users, or a shorter period."
        )


def constant(value: str | None, role: str, key: str, like: Column) -> Column:
    """Return a column that has one value in each row of another."""
    values = pa.repeat(pa.scalar(value, pa.string()), len(like))
    return Column(pa.chunked_array([values]), role, like.locate, header=key)


def joined(tables: Sequence[Table], names: Sequence[str]) -> Table:
    """Return the parts of one log as one table, whose values are then read by the same rules."""
    roles = {role for table in tables for role, own in table.items() if not own.is_optional}
    roles = roles or {
        role for table in tables for role, own in table.items() if own.values.null_count < len(own)
    }
    tables = [_restricted(table, roles) for table in tables]
    if len(tables) == 1:
        return tables[0]
    tables = _with_same_unread_columns(tables)
    for table, name in zip(tables, names, strict=True):
        for role in table.keys() ^ tables[0].keys():
            lacking, having = (name, names[0]) if role in tables[0] else (names[0], name)
            raise LogError(
                f"{lacking} has no {role} column, though {having} has. Give all parts of a log "
                "the same columns."
            )
    firsts = [next(iter(table.values())) for table in tables]
    starts, locators = [0, *accumulate(map(len, firsts))], [column.locate for column in firsts]
    check_size(", ".join(names[:2]) + " and the rest", starts[-1])

    def locate(row: int) -> str:
        part = bisect_right(starts, row) - 1
        return locators[part](row - starts[part])

    whole = {
        role: replace(first, values=as_one([own[role].values for own in tables]), locate=locate)
        for role, first in tables[0].items()
    }
    if any(own.is_optional for own in firsts):
        marks = pa.chunked_array([pa.repeat(own.is_optional, len(own)) for own in firsts])
        whole["stored"] = Column(marks, "stored", locate)
    return whole


def _with_same_unread_columns(tables: Sequence[Table]) -> list[Table]:
    """Give each part an empty column for any unread one that only other parts have."""
    unread = {
        role: column
        for table in tables
        for role, column in table.items()
        if role.startswith(UNREAD)
    }
    completed = []
    for table in tables:
        first = next(iter(table.values()))
        missing = {
            role: constant(None, role, column.header or "", first)
            for role, column in unread.items()
            if role not in table
        }
        completed.append(table | missing)
    return completed


def _restricted(table: Table, roles: set[str]) -> Table:
    """Drop a store's columns that the other parts lack, and any row that they mark as no pick."""
    for role in {"click", "quantity"} & table.keys() - roles:
        is_no_pick = table[role].values.cast(pa.float64()).to_numpy() <= 0
        if is_no_pick.any():
            logger.warning(
                "Left out %d stored events whose %s is 0 or less.", is_no_pick.sum(), role
            )
            table = {name: own.without(is_no_pick) for name, own in table.items()}
    if "click" in roles & table.keys() and table["click"].is_optional:  # there, empty means clicked
        table = table | {
            "click": table["click"].holding(table["click"].values.cast(pa.int8()).fill_null(1))
        }
    return {role: own for role, own in table.items() if role in roles}


def as_one(parts: Sequence[pa.ChunkedArray]) -> pa.ChunkedArray:
    """Join a column's parts, as text unless all that have a value are of one type."""
    kinds = {part.type for part in parts if part.null_count < len(part)}
    kind = kinds.pop() if len(kinds) == 1 else pa.large_string()
    return pa.chunked_array([chunk for part in parts for chunk in _cast(part, kind).chunks], kind)


def _cast(values: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    if values.null_count == len(values):
        return pa.chunked_array([pa.nulls(len(values), kind)])
    if pa.types.is_duration(values.type) and kind != values.type:
        # Arrow would write a bare count of ticks, which could pass for a Unix time.
        texts = [None if span is None else str(span) for span in values.to_pylist()]
        return pa.chunked_array([texts], kind)
    return values.cast(kind)
