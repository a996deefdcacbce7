"""What a user can say about how a log is to be read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

NO_COLUMN = "none"

DateOrder: TypeAlias = Literal["dmy", "mdy"]


@dataclass(frozen=True)
class ReadOptions:
    """Whatever is left at None follows from the file."""

    columns: str | None = None  # by position, as "user,item,-,timestamp"
    user_column: str | None = (
        None  # by header; NO_COLUMN for an optional one that is not to be read
    )
    item_column: str | None = None
    rating_column: str | None = None
    time_column: str | None = None
    birth_column: str | None = None
    event_column: str | None = None
    quantity_column: str | None = None
    events: str | Mapping[str, float] | Sequence[str] | None = None  # as "view=1,purchase=5"
    encoding: str = "utf-8"
    date_order: DateOrder | None = None  # how to read 03/04/2021

    def of_meaning(self) -> dict[str, Any]:
        """Those that say which rows count and how much, where the rest describe one file."""
        names = [
            name
            for name in ("rating_column", "quantity_column")
            if (getattr(self, name) or "").lower() == NO_COLUMN
        ]
        kept: dict[str, Any] = dict.fromkeys(names, NO_COLUMN)
        if self.events is not None:
            kept |= {"events": self.events, "event_column": self.event_column}
        return kept
