"""What a user can say about how a log is to be read."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

DateOrder: TypeAlias = Literal["dmy", "mdy"]


@dataclass(frozen=True)
class ReadOptions:
    """Whatever is left at None follows from the file."""

    columns: str | None = None  # by position, as "user,item,-,timestamp"
    user_column: str | None = None  # by header
    item_column: str | None = None
    rating_column: str | None = None
    time_column: str | None = None
    birth_column: str | None = None
    encoding: str = "utf-8"
    date_order: DateOrder | None = None  # how to read 03/04/2021
