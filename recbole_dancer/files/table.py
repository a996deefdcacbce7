"""Columns as a source holds them, each able to say where one of its rows came from."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from recbole_dancer.arrays import Mask
from recbole_dancer.errors import LogError

MAX_ROWS = 100_000_000


@dataclass(frozen=True)
class Column:
    values: pa.ChunkedArray
    label: str  # what a message calls a value: "rating"
    locate: Callable[[int], str] = field(repr=False)  # row -> "ratings.csv, line 7"
    decimal_comma: bool = False  # 1,234 is known to be a little more than 1

    def __len__(self) -> int:
        return len(self.values)

    @property
    def is_text(self) -> bool:
        return pa.types.is_string(self.values.type) or pa.types.is_large_string(self.values.type)

    def holding(self, values: pa.ChunkedArray) -> "Column":
        return replace(self, values=values)

    def describe_first(self, rows: Mask) -> str:
        row = int(rows.argmax())
        return f"{self.locate(row)}: the {self.label} {str(self.values[row])[:60]!r}"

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
