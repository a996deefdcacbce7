"""Users, items and histories as a caller passes them: in lists, frames, files or one text."""

import csv
import io
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from recbole_dancer.errors import SettingsError
from recbole_dancer.io.columns import Wanted
from recbole_dancer.io.events import is_no_pick
from recbole_dancer.io.fields import to_clicks
from recbole_dancer.io.ids import as_id, encode_ids, without_point
from recbole_dancer.io.sources import read_table
from recbole_dancer.io.table import NoRows, Table
from recbole_dancer.io.times import event_times

Id: TypeAlias = str | int | bytes
Users: TypeAlias = Id | Iterable[Id] | pd.DataFrame | None

_TEXTS = str | bytes | bytearray | memoryview


@dataclass(frozen=True)
class NamedItems:
    """Items that a query names. With `users`, each entry is for that user alone."""

    items: list[str]
    users: list[str] | None = None

    def of_user(self, user: str | None, option: str) -> list[str]:
        """Return the entries for this user, or for a caller who names none."""
        distinct = set(self.users or ())
        if user is None and len(distinct) > 1:
            raise SettingsError(
                f"{option} has rows of {len(distinct):,} users, and the query names none. "
                "Name the user, or pass the items alone."
            )
        if user is None or self.users is None:
            return self.items
        pairs = zip(self.items, self.users, strict=True)
        return [item for item, own in pairs if without_point(own) == without_point(user)]


@dataclass(frozen=True)
class ItemFile:
    """A file of items in an encoding of its own, as the command line passes it."""

    path: str
    encoding: str | None


Items: TypeAlias = Iterable[Id] | str | Path | pd.DataFrame | ItemFile | None


def ids_in(given: Any, role: str) -> list[str]:
    """Return the ids in one value, in a collection, or in a table's column of that role."""
    if (table := _as_table(given)) is not None:
        return _cells(_read(table, Wanted((role,), quiet=True)), role)
    if isinstance(given, Mapping) and any(map(is_several, given.values())):
        raise SettingsError(f"Pass the {role}s as a list or a data frame, and not as a mapping.")
    return [as_id(each) for each in (given if is_several(given) else [given])]


def items_in(
    given: Any, headers: Mapping[str, str] | None = None, is_history: bool = False
) -> NamedItems:
    """Read `among`, `exclude` or a history. A text is a file's name. `headers` are the log's.

    Of a table that `is_history`, only the clicked rows count, in the order of their times.
    """
    given, encoding = (given.path, given.encoding) if isinstance(given, ItemFile) else (given, None)
    source = given if isinstance(given, str | os.PathLike) else _as_table(given)
    if source is None:
        return NamedItems(ids_in(given, "item"))
    roles = ("user", "time", "click", "event") if is_history else ("user",)
    wanted = Wanted(("item",), roles, preferred={**(headers or {})}, quiet=True)
    table = _read(source, wanted, encoding)
    items, users = _cells(table, "item"), _cells(table, "user")
    rows = np.flatnonzero([bool(item) for item in items])
    if kind := next(filter(is_no_pick, set(_cells(table, "event"))), None):
        raise SettingsError(
            f"history has an event {kind!r}, and every row of it counts as a pick. Leave such rows "
            "out, and pass their items as exclude."
        )
    if "click" in table:
        rows = rows[to_clicks(table["click"])[rows] > 0]
    if "time" in table:
        rows = rows[np.argsort(event_times(table["time"], None)[rows], kind="stable")]
    return NamedItems([items[n] for n in rows], [users[n] for n in rows] if users else None)


def listed_in(text: str) -> list[str]:
    """Return the ids in one text, which has commas or line breaks between them."""
    try:
        lines = list(csv.reader(io.StringIO(text, newline=None), skipinitialspace=True))
    except csv.Error as error:
        raise SettingsError(f"history cannot be read ({error}). Write it as a,b,c.") from None
    return [cell for line in lines for cell in line if cell.strip()]


def is_several(given: object) -> bool:
    """Whether this is a collection of values. A text or bytes is one value."""
    is_scalar = isinstance(given, _TEXTS) or getattr(given, "ndim", 1) == 0
    return isinstance(given, Iterable) and not is_scalar


def _as_table(given: Any) -> pd.DataFrame | None:
    """Iterating over a frame of pandas, Polars or Arrow would give its columns, not its rows."""
    if isinstance(given, pd.DataFrame):
        return given
    if hasattr(given, "columns") and hasattr(given, "__arrow_c_stream__"):
        return pa.table(given).to_pandas(types_mapper=pd.ArrowDtype)
    return None


def _read(source: Any, wanted: Wanted, encoding: str | None = None) -> Table:
    try:
        return read_table(source, wanted, encoding)
    except NoRows:
        return {}


def _cells(table: Table, role: str) -> list[str]:
    if role not in table:
        return []
    codes, ids = encode_ids(table[role])
    return np.append(ids, "")[codes].tolist()
