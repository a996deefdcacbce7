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
    usual_columns: Mapping[str, str] | None = None  # role -> header, used where a file has it

    def to_reuse(self) -> dict[str, Any]:
        """For a later log, which may lack a column that was named for this one."""
        kept: dict[str, Any] = {
            "events": self.events,
            "usual_columns": dict(self.usual_columns or {}),
        }
        for role in ("user", "item", "rating", "time", "event", "quantity"):
            if (header := getattr(self, f"{role}_column")) and header.lower() == NO_COLUMN:
                kept[f"{role}_column"] = header
            elif header:
                kept["usual_columns"][role] = header
        return kept
