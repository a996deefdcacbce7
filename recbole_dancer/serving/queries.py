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

from recbole_dancer.errors import SettingsError
from recbole_dancer.io.columns.request import ColumnRequest
from recbole_dancer.io.formats.frames import to_arrow_table
from recbole_dancer.io.sources import read_table
from recbole_dancer.io.table import NoRowsError, Table
from recbole_dancer.io.values.ids import as_id, encode_ids

Id: TypeAlias = str | int | bytes
Users: TypeAlias = Id | Iterable[Id] | pd.DataFrame | None

_TEXTS = str | bytes | bytearray | memoryview


@dataclass(frozen=True)
class NamedItems:
    """Items that a query names. With `users`, each entry is for that user alone."""

    items: list[str]
    users: list[str] | None = None

    def of_one_user(self, option: str) -> list[str]:
        """Return the entries for a caller who names no user."""
        if len(distinct := set(self.users or ())) > 1:
            raise SettingsError(
                f"{option} has rows of {len(distinct):,} users, and the query names none. "
                "Name the user, or pass the items alone."
            )
        return self.items


@dataclass(frozen=True)
class ItemFile:
    """A file of items in an encoding of its own, as the command line passes it."""

    path: str
    encoding: str | None


Items: TypeAlias = Iterable[Id] | str | Path | pd.DataFrame | ItemFile | None


def ids_in(given: Any, role: str) -> list[str]:
    """Return the ids in one value, in a collection, or in a table's column of that role."""
    if (table := as_table(given)) is not None:
        return _cells(_read(table, ColumnRequest((role,), quiet=True)), role)
    if isinstance(given, Mapping) and any(map(is_several, given.values())):
        raise SettingsError(f"Pass the {role}s as a list or a data frame, and not as a mapping.")
    return [as_id(each) for each in (given if is_several(given) else [given])]


def items_in(given: Any, headers: Mapping[str, str] | None = None) -> NamedItems:
    """Read `among` or `exclude`. A text is a file's name. `headers` are the log's."""
    if isinstance(given, NamedItems):
        return given
    given, encoding = (given.path, given.encoding) if isinstance(given, ItemFile) else (given, None)
    source = given if isinstance(given, str | os.PathLike) else as_table(given)
    if source is None:
        return NamedItems(ids_in(given, "item"))
    wanted = ColumnRequest(("item",), ("user",), preferred_headers={**(headers or {})}, quiet=True)
    table = _read(source, wanted, encoding)
    items, users = _cells(table, "item"), _cells(table, "user")
    rows = np.flatnonzero([bool(item) for item in items])
    return NamedItems([items[n] for n in rows], [users[n] for n in rows] if users else None)


def listed_in(text: str) -> list[str]:
    """Return the ids in one text, which has commas or line breaks between them."""
    try:
        lines = list(csv.reader(io.StringIO(text, newline=None), skipinitialspace=True))
    except csv.Error as error:
        raise SettingsError(f"The ids cannot be read ({error}). Write them as a,b,c.") from None
    return [cell for line in lines for cell in line if cell.strip()]


def is_several(given: object) -> bool:
    """Whether this is a collection of values. A text or bytes is one value."""
    is_scalar = isinstance(given, _TEXTS) or getattr(given, "ndim", 1) == 0
    return isinstance(given, Iterable) and not is_scalar


def as_table(given: Any) -> pd.DataFrame | None:
    """Iterating over a frame of pandas, Polars or Arrow would give its columns, not its rows."""
    if isinstance(given, pd.DataFrame):
        return given
    if hasattr(given, "columns") and hasattr(given, "__arrow_c_stream__"):
        return to_arrow_table(given).to_pandas(types_mapper=pd.ArrowDtype)
    return None


def _read(source: Any, wanted: ColumnRequest, encoding: str | None = None) -> Table:
    try:
        return read_table(source, wanted, encoding)
    except NoRowsError:
        return {}


def _cells(table: Table, role: str) -> list[str]:
    if role not in table:
        return []
    codes, ids = encode_ids(table[role])
    return np.append(ids, "")[codes].tolist()
