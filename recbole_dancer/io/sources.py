"""A source's parts, whether files, folders, frames or databases, read as one table."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
import pyarrow as pa

from recbole_dancer.errors import LogError, public_address
from recbole_dancer.io.columns.request import ColumnRequest
from recbole_dancer.io.formats.connections import is_url
from recbole_dancer.io.formats.databases import read_database
from recbole_dancer.io.formats.files import STANDARD_INPUT, TextEncoding, may_hold_tables, read_file
from recbole_dancer.io.formats.folders import PartFile, files_at
from recbole_dancer.io.formats.frames import FRAME_NAME, read_arrow, read_frame, to_arrow_table
from recbole_dancer.io.table import NoRowsError, Table, constant, joined
from recbole_dancer.io.values.ids import as_id_text
from recbole_dancer.io.values.numbers import with_shared_marks
from recbole_dancer.notices import logger

# A path, a URL or a frame. Any frame that offers the Arrow stream interface serves too.
Part: TypeAlias = str | Path | pd.DataFrame | pa.Table
Source: TypeAlias = Part | Sequence[Part]


def source_parts(source: Any) -> list[Any]:
    return list(source) if isinstance(source, list | tuple) and source else [source]


def is_frame(given: object) -> bool:
    return isinstance(given, pd.DataFrame) or hasattr(type(given), "__arrow_c_stream__")


def rereadable(source: Any) -> Any:
    """Return the source with each Arrow stream as a table, as a stream can be read only once."""
    if isinstance(source, list | tuple):
        return [*map(rereadable, source)]
    is_stream = is_frame(source) and not isinstance(source, pd.DataFrame)
    return to_arrow_table(source) if is_stream else source


def holds_tables(part: object) -> bool:
    """Say whether this is a source in which a query chooses the rows."""
    if is_url(part):
        return True
    return isinstance(part, str | Path) and may_hold_tables(Path(part).expanduser())


def source_name(source: Source) -> str:
    names = (
        FRAME_NAME if is_frame(part) else public_address(str(part)) for part in source_parts(source)
    )
    return ", ".join(names)


def read_table(
    source: Source, wanted: ColumnRequest, encoding: str | None, option: str = "--encoding"
) -> Table:
    """Return the wanted columns, with at least one row, of a file, a frame, a folder or several.

    `option` is the one by which the user names this source's encoding.
    """
    parts = _parts_of(source)
    keys = [part.keys if isinstance(part, PartFile) else {} for part in parts]
    fixed_keys = [key for key in keys[0] if all(each.get(key) == keys[0][key] for each in keys)]
    text_encoding = TextEncoding(encoding or "utf-8", option)
    tables: list[Table] = []
    names: list[str] = []
    for number, part in enumerate(parts, start=1):
        request = replace(
            wanted, quiet=wanted.quiet or bool(tables), has_other_parts=len(parts) > 1
        )
        if isinstance(part, PartFile):
            request = request.with_keys(part.keys, fixed_keys)
        try:
            tables.append(_read_part(part, request, text_encoding))
            names.append(source_name(part))
        except NoRowsError:
            if number == len(parts) and not tables:
                raise
    if len(parts) > 1:
        logger.info("Read %d parts that have rows.", len(tables))
        tables = with_shared_marks(tables)
    for role in {"user", "item"} & {*wanted.required}:
        if len({table[role].values.type for table in tables}) > 1:
            tables = [table | {role: as_id_text(table[role])} for table in tables]
    return joined(tables, names)


def _read_part(part: Any, wanted: ColumnRequest, encoding: TextEncoding) -> Table:
    """Return one part's columns, with those that its folders' names stand for."""
    if isinstance(part, PartFile):
        check_exists(part.path)
        table = read_file(part.path, wanted, encoding)
    elif isinstance(part, str):
        table = read_database(part, wanted)
    elif isinstance(part, pd.DataFrame):
        table = read_frame(part, wanted)
    else:
        table = read_arrow(part, wanted)
    first_column = next(iter(table.values()))
    if not len(first_column):
        raise NoRowsError(f"{source_name(part)} has a header but no rows. Check the export.")
    for role, key in wanted.keyed.items():
        if role not in table:
            table[role] = constant(wanted.keys[key], role, key, first_column)
    return table


def _parts_of(source: Source) -> list[Any]:
    parts: list[Any] = []
    for each in source_parts(rereadable(source)):
        if is_frame(each) or is_url(each):
            parts.append(each)
        elif not isinstance(each, str | os.PathLike):
            kind = f"{type(each).__module__.partition('.')[0]}.{type(each).__name__}"
            raise LogError(
                f"Expected a path, a URL or a DataFrame, not {kind.removeprefix('builtins.')}."
                + " Collect its rows first." * hasattr(each, "collect")
            )
        elif not os.fspath(each).strip():
            raise LogError("A file's name is empty. Check the variable that it came from.")
        else:
            parts += files_at(Path(each).expanduser())
    named = (p.path.resolve() if isinstance(p, PartFile) else p for p in parts if not is_frame(p))
    for path, count in Counter(named).items():
        if count > 1:
            shown = public_address(str(path))
            raise LogError(f"{shown} is named twice, and its rows would count twice. Name it once.")
    return parts


def check_exists(source: str | Path) -> None:
    if not (is_url(source) or str(source) == STANDARD_INPUT or Path(source).expanduser().exists()):
        raise LogError(f"{Path(source).expanduser()} does not exist. Check the path.")
