"""Listing the files in a folder of parts, and the columns that their folders' names stand for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from recbole_dancer.errors import LogError

_KEY_AND_VALUE = re.compile(r"(?P<key>\w[\w .-]*)=(?P<value>.*)")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_DATE = re.compile(r"\d{4}-\d\d(-\d\d)?|(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d")
# A versioned table keeps its removed and replaced rows on disk, beside a record of which files
# count. These patterns find that record.
_VERSION_RECORDS = {"Delta": "_delta_log", "Iceberg": "metadata/*.metadata.json", "Hudi": ".hoodie"}


@dataclass(frozen=True)
class PartFile:
    """One file of a source, or the folder of a Delta table."""

    path: Path
    # The `key=value` folders above it. Each is a column with that value in all the file's rows.
    folder_keys: dict[str, str | None]

    def __str__(self) -> str:
        return str(self.path)


def list_part_files(path: Path) -> list[PartFile]:
    """Return this file, or those in this folder, each with the `key=value` folders above it."""
    if (path / _VERSION_RECORDS["Delta"]).is_dir():
        return [PartFile(path, {})]
    folder = path if path.is_dir() else path.parent
    key_folders = list(takewhile(_KEY_AND_VALUE.fullmatch, reversed(folder.parts)))[::-1]
    if path.is_dir() or path.suffix.lower() == ".parquet":
        table_root = Path(*folder.parts[: len(folder.parts) - len(key_folders)])
        if table_root.name == "data":  # Iceberg keeps its record beside that folder.
            _refuse_versioned_table(table_root.parent)
        _refuse_versioned_table(table_root)
    if not path.is_dir():
        return [PartFile(path, _parse_folder_keys(key_folders))]

    files = []
    for entry in sorted(path.rglob("*"), key=_natural_sort_key):
        names = entry.relative_to(path).parts
        # An export has files of its own, such as _SUCCESS and .part-0.crc.
        if entry.suffix == ".crc" or any(name.startswith(("_", ".")) for name in names):
            continue
        if entry.is_dir():
            _refuse_versioned_table(entry)
        else:
            files.append(PartFile(entry, _parse_folder_keys([*key_folders, *names[:-1]])))
    if not files:
        raise LogError(f"{path} is a folder with no file to read. Check the export.")
    return files


def _natural_sort_key(path: Path) -> list[str]:
    """Return a sort key that puts `part-2` before `part-10`.

    The order matters, because a later part's rating replaces an earlier one's.
    """
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), name) for name in path.parts]


def _refuse_versioned_table(folder: Path) -> None:
    """Refuse to read the files of a Delta, Iceberg or Hudi table as if they were plain parts."""
    for table_format, pattern in _VERSION_RECORDS.items():
        if any(folder.glob(pattern)):
            is_readable = table_format == "Delta"
            remedy = "Name that folder itself" if is_readable else "Export its rows as Parquet"
            raise LogError(
                f"{folder} is a table in the {table_format} format, whose files include rows that "
                f"were since removed. {remedy}."
            )


def _parse_folder_keys(folder_names: Sequence[str]) -> dict[str, str | None]:
    """Return the keys and values of the folders that are named `key=value`, as by Hive and Spark.

    Keys that give a date, such as `dt` or `year` and `month`, also yield one called `date`. With an
    `hour` they yield one called `timestamp`.
    """
    keys: dict[str, str | None] = {}
    for name in folder_names:
        if match := _KEY_AND_VALUE.fullmatch(name):
            is_null = match["value"] in ("", _HIVE_NULL)
            keys[match["key"]] = None if is_null else unquote(match["value"])

    lower_case_keys = {key.lower(): value for key, value in keys.items()}
    date = _date_in_keys(keys, lower_case_keys)
    if date is None:
        return keys
    hour = lower_case_keys.get("hour")
    if hour:
        return {"timestamp": f"{date}T{hour.zfill(2)}:00", **keys}
    if "date" not in lower_case_keys:
        return {"date": date, **keys}
    return keys


def _date_in_keys(
    keys: dict[str, str | None], lower_case_keys: dict[str, str | None]
) -> str | None:
    """Return the most precise date among the keys' values, or one made of year, month and day."""
    dates = [value for value in keys.values() if value and _DATE.fullmatch(value)]
    if dates:
        return max(dates, key=len)
    year = lower_case_keys.get("year")
    if not year or "month" not in lower_case_keys:
        return None
    month = str(lower_case_keys["month"]).zfill(2)
    day = str(lower_case_keys.get("day", 1)).zfill(2)
    return f"{year}-{month}-{day}"
