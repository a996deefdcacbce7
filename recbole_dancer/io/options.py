"""What a user can say about how a log is to be read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, TypeAlias

from recbole_dancer.durations import parse_duration
from recbole_dancer.timezones import get_timezone

NO_COLUMN = "none"
SECONDS_PER_UNIT = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3} | {
    unit: parse_duration(f"1{unit}") for unit in ("s", "min", "h", "d", "w")
}
# These options are settings too, so that they also reach RecBole's atomic files.
ROW_CHECK_KEYS = ("keep_stray_times", "drop_incomplete")
SETTING_KEYS = (*ROW_CHECK_KEYS, "timezone")

DateOrder: TypeAlias = Literal["dmy", "mdy", "ymd"]


@dataclass(frozen=True)
class ReadOptions:
    """Whatever is left at None follows from the file."""

    columns: str | None = None  # by position, as "user,item,-,timestamp"
    # By header, or NO_COLUMN for an optional one that is not to be read.
    user_column: str | None = None
    item_column: str | None = None
    rating_column: str | None = None
    time_column: str | None = None
    birth_column: str | None = None
    event_column: str | None = None
    quantity_column: str | None = None
    click_column: str | None = None
    propensity_column: str | None = None
    usual_columns: Mapping[str, str] | None = None  # role -> header, used where a file has it

    events: str | Mapping[str, float] | Sequence[str] | None = None  # as "view=1,purchase=5"
    date_order: DateOrder | None = None  # how to read 03/04/21
    time_unit: str | None = None  # of times that are numbers
    timezone: str | None = None  # of times that have no offset; UTC by default
    keep_stray_times: bool | None = None
    drop_incomplete: bool | None = None

    # SQL or a table's name for a database, a sheet's for a workbook, or a file's for a zip.
    query: str | None = None
    catalogue_query: str | None = None
    catalogue_in_log: bool | None = None  # whether that query ran on the log's own source

    read_at: float | None = None  # by the machine's clock; a server's later rows are not in it

    # Text is UTF-8 unless these say otherwise.
    encoding: str | None = None
    catalogue_encoding: str | None = None
    user_features_encoding: str | None = None

    def __post_init__(self) -> None:
        if self.timezone is not None:
            get_timezone(str(self.timezone))

    def to_reuse(self) -> dict[str, Any]:
        """Return the options for a later log, which may lack a column that was named here."""
        given = {own.name: getattr(self, own.name) for own in fields(self)}
        usual = dict(given.pop("usual_columns") or {})
        kept: dict[str, Any] = {"usual_columns": usual}
        for name, value in given.items():
            if value is None or name in ROW_CHECK_KEYS:
                continue
            if name.endswith("_column") and value.lower() != NO_COLUMN:
                usual[name.removesuffix("_column")] = value
            else:
                kept[name] = value
        return kept
