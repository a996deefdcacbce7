"""The options with which a user says how a log is to be read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, TypeAlias

from recbole_dancer.durations import parse_duration
from recbole_dancer.timezones import get_timezone

# As the header of an optional column, this says that the column is not to be read.
NO_COLUMN = "none"
SECONDS_PER_UNIT = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3} | {
    unit: parse_duration(f"1{unit}") for unit in ("s", "min", "h", "d", "w")
}
# These options are settings too, so that they also apply to RecBole's atomic files.
ROW_CHECK_KEYS = ("keep_stray_times", "drop_incomplete")
SETTING_KEYS = (*ROW_CHECK_KEYS, "timezone")

DateOrder: TypeAlias = Literal["dmy", "mdy", "ymd"]


@dataclass(frozen=True)
class ReadOptions:
    """How to read a log and its catalogue. An option left at None is inferred from the file."""

    # The role of each column by position, as in "user,item,-,timestamp".
    columns: str | None = None
    # The header of each role's column, or NO_COLUMN.
    user_column: str | None = None
    item_column: str | None = None
    rating_column: str | None = None
    time_column: str | None = None
    birth_column: str | None = None
    event_column: str | None = None
    quantity_column: str | None = None
    click_column: str | None = None
    propensity_column: str | None = None
    # The header that each role had in an earlier log. It is used if the file has it too.
    usual_columns: Mapping[str, str] | None = None

    # The event types that count, with their weights, as in "view=1,purchase=5".
    events: str | Mapping[str, float] | Sequence[str] | None = None
    date_order: DateOrder | None = None  # It says how to read 03/04/21.
    time_unit: str | None = None  # It applies to times that are numbers.
    timezone: str | None = None  # It applies to times that have no offset, and is UTC by default.
    keep_stray_times: bool | None = None  # If true, outlying times stay as they are.
    drop_incomplete: bool | None = None  # If true, any share of the rows may be left out.

    # A query is SQL or a table's name for a database, a sheet's name for a workbook, or a file's
    # name for a zip.
    query: str | None = None
    catalogue_query: str | None = None
    catalogue_in_log: bool | None = None  # If true, the catalogue's query ran on the log's source.

    # The Unix time of reading, by the machine's clock. The log lacks a server's later events.
    read_at: float | None = None

    # Text is UTF-8 unless these say otherwise.
    encoding: str | None = None
    catalogue_encoding: str | None = None
    user_features_encoding: str | None = None

    def __post_init__(self) -> None:
        if self.timezone is not None:
            get_timezone(str(self.timezone))  # It refuses an unknown zone.

    def for_later_logs(self) -> dict[str, Any]:
        """Return the options to save with a model, as keywords for reading its later logs.

        A named header moves to `usual_columns`, because a later log may lack that column.
        """
        usual_columns = dict(self.usual_columns or {})
        saved: dict[str, Any] = {"usual_columns": usual_columns}
        for option in fields(self):
            name = option.name
            value = getattr(self, name)
            if value is None or name in ("usual_columns", *ROW_CHECK_KEYS):
                continue
            if name.endswith("_column") and value.lower() != NO_COLUMN:
                usual_columns[name.removesuffix("_column")] = value
            else:
                saved[name] = value
        return saved
