"""The files in a folder of parts, and the columns that their folders' names stand for."""

import re
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from recbole_dancer.errors import LogError

_KEY_AND_VALUE = re.compile(r"(\w[\w .-]*)=(.*)")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_DATE = re.compile(r"\d{4}-\d\d(-\d\d)?|(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d")
# Such a table keeps its removed and replaced rows on disk, beside a record of which files count.
_VERSIONED = {"Delta": "_delta_log", "Iceberg": "metadata/*.metadata.json", "Hudi": ".hoodie"}


@dataclass(frozen=True)
class PartFile:
    path: Path
    keys: dict[str, str | None]  # a value for each of its rows

    def __str__(self) -> str:
        return str(self.path)


def files_at(path: Path) -> list[PartFile]:
    """Return this file, or those in this folder, each with the `key=value` folders above it."""
    if (path / _VERSIONED["Delta"]).is_dir():
        return [PartFile(path, {})]
    folder = path if path.is_dir() else path.parent
    above = list(takewhile(_KEY_AND_VALUE.fullmatch, reversed(folder.parts)))[::-1]
    if path.is_dir() or path.suffix.lower() == ".parquet":
        table = Path(*folder.parts[: len(folder.parts) - len(above)])
        if table.name == "data":  # Iceberg keeps its record beside that folder
            _refuse_versioned(table.parent)
        _refuse_versioned(table)
    if not path.is_dir():
        return [PartFile(path, _keys_in(above))]
    files = []
    for each in sorted(path.rglob("*"), key=_natural_order):
        names = each.relative_to(path).parts
        # An export's own files, such as _SUCCESS and .part-0.crc, start with a mark.
        if each.suffix == ".crc" or any(name.startswith(("_", ".")) for name in names):
            continue
        if each.is_dir():
            _refuse_versioned(each)
        else:
            files.append(PartFile(each, _keys_in([*above, *names[:-1]])))
    if not files:
        raise LogError(f"{path} is a folder with no file to read. Check the export.")
    return files


def _natural_order(path: Path) -> list[str]:
    """Put `part-2` before `part-10`, since a later row's rating replaces an earlier one."""
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), name) for name in path.parts]


def _refuse_versioned(folder: Path) -> None:
    for kind, pattern in _VERSIONED.items():
        if any(folder.glob(pattern)):
            remedy = "Name that folder itself" if kind == "Delta" else "Export its rows as Parquet"
            raise LogError(
                f"{folder} is a table in the {kind} format, whose files include rows that were "
                f"since removed. {remedy}."
            )


def _keys_in(names: list[str]) -> dict[str, str | None]:
    """Return the keys of folders as Hive and Spark name them.

    Keys that give a date, such as `dt` or `year` and `month`, also yield one called `date`.
    """
    found = filter(None, map(_KEY_AND_VALUE.fullmatch, names))
    keys = {own[1]: None if own[2] in ("", _NO_VALUE) else unquote(own[2]) for own in found}
    lower = {key.lower(): value for key, value in keys.items()}
    date = max(filter(_is_date, keys.values()), key=lambda own: len(own or ""), default=None)
    if date is None and lower.get("year"):
        month, day = (str(lower.get(unit, 1)).zfill(2) for unit in ("month", "day"))
        date = f"{lower['year']}-{month}-{day}" if "month" in lower else None
    if date and (hour := lower.get("hour")):
        return {"timestamp": f"{date}T{hour.zfill(2)}:00", **keys}
    return {"date": date, **keys} if date and "date" not in lower else keys


def _is_date(text: str | None) -> bool:
    return bool(text and _DATE.fullmatch(text))
