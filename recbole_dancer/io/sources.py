"""Opening a file by its kind, and saying why when it cannot be opened."""

import codecs
import io
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TextIO, TypeAlias

import pandas as pd
import pyarrow as pa

from recbole_dancer.errors import LogError, SettingsError
from recbole_dancer.io import table
from recbole_dancer.io.columns import Wanted
from recbole_dancer.io.delimited import read_delimited
from recbole_dancer.io.folders import PartFile, files_at
from recbole_dancer.io.ids import as_id_text
from recbole_dancer.io.records import FRAME, read_frame, read_json_lines, read_parquet
from recbole_dancer.io.table import NoRows, Table, check_size, constant, joined
from recbole_dancer.notices import logger

_COMPRESSION = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_JSON_LINES = {".jsonl", ".ndjson", ".json"}
_REMEDIES = {
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "is a spreadsheet. Save the sheet as CSV."),
    **dict.fromkeys((".zip", ".tar", ".tgz", ".7z", ".xz"), "is an archive. Unpack it first."),
}


Source: TypeAlias = str | Path | pd.DataFrame | Sequence[str | Path | pd.DataFrame]


def source_name(source: Source) -> str:
    if isinstance(source, list | tuple):
        return ", ".join(map(source_name, source))
    return FRAME if isinstance(source, pd.DataFrame) else str(source)


def read_table(
    source: Source, wanted: Wanted, encoding: str | None, option: str = "--encoding"
) -> Table:
    """Return the wanted columns, with at least one row, of a file, a frame, a folder or several.

    `option` is the one by which the user names this source's encoding.
    """
    parts, tables = _parts_of(source), dict[int, Table]()
    keys = [part.keys if isinstance(part, PartFile) else {} for part in parts]
    fixed = [key for key in keys[0] if all(own.get(key) == keys[0][key] for own in keys)]
    for number, part in enumerate(parts):
        own = replace(wanted, quiet=wanted.quiet or bool(tables))
        try:
            if isinstance(part, PartFile):
                own = own.with_keys(part.keys, fixed)
                columns = _read_file(part.path, own, encoding or "utf-8", option)
            else:
                columns = read_frame(part, own)
            if not len(first := next(iter(columns.values()))):
                raise NoRows(f"{source_name(part)} has a header but no rows. Check the export.")
            keyed = {role: key for role, key in own.keyed.items() if role not in columns}
            tables[number] = columns | {
                r: constant(own.keys[k], r, k, first) for r, k in keyed.items()
            }
        except NoRows:
            if number == len(parts) - 1 and not tables:
                raise
    if len(parts) == 1:
        return tables[0]
    logger.info("Read %d parts that have rows.", len(tables))
    for role in {"user", "item"} & {*wanted.required}:
        if len({own[role].values.type for own in tables.values()}) > 1:
            tables = {n: own | {role: as_id_text(own[role])} for n, own in tables.items()}
    return joined(list(tables.values()), [source_name(parts[number]) for number in tables])


def _parts_of(source: Source) -> list[Any]:
    parts: list[Any] = []
    for each in source if isinstance(source, list | tuple) and source else [source]:
        if isinstance(each, pd.DataFrame):
            parts.append(each)
        elif not isinstance(each, str | os.PathLike):
            kind = f"{type(each).__module__.partition('.')[0]}.{type(each).__name__}"
            raise LogError(
                f"Expected a path or a pandas DataFrame, not {kind.removeprefix('builtins.')}."
            )
        elif not os.fspath(each).strip():
            raise LogError("A file's name is empty. Check the variable that it came from.")
        else:
            parts += files_at(Path(each).expanduser())
    for path, count in Counter(p.path.resolve() for p in parts if isinstance(p, PartFile)).items():
        if count > 1:
            raise LogError(f"{path} is named twice, and its rows would count twice. Name it once.")
    return parts


def check_exists(path: Path) -> None:
    if not path.exists():
        raise LogError(f"{path} does not exist. Check the path.")


def _read_file(path: Path, wanted: Wanted, encoding: str, option: str) -> Table:
    compression = _COMPRESSION.get(path.suffix.lower())
    kind = (path.with_suffix("") if compression else path).suffix.lower()
    try:
        check_exists(path)
        if kind in _REMEDIES:
            raise LogError(f"{path} {_REMEDIES[kind]}")
        if kind in (".parquet", ".pq"):
            return read_parquet(path, wanted)
        if compression is None:
            check_line_count(path)
        with _open_text(path, compression, encoding, option) as file:
            read = read_json_lines if kind in _JSON_LINES else read_delimited
            return read(file, wanted, str(path))
    except UnicodeError as error:
        raise LogError(
            f"{path} is not {encoding} text ({getattr(error, 'reason', error)}). Name the right "
            f"one, as in {option} cp1252, {option} latin-1 or {option} utf-16."
        ) from None
    except (OSError, pa.ArrowException) as error:
        raise LogError(
            f"{path} cannot be read: {error}. Check that it is whole and readable."
        ) from None


def _open_text(path: Path, compression: str | None, encoding: str, option: str) -> TextIO:
    try:
        "".encode(encoding)
    except LookupError:
        raise SettingsError(f"Unknown {option} {encoding!r}. Try utf-8 or cp1252.") from None
    if codecs.lookup(encoding).name == "utf-8":
        encoding = "utf-8-sig"
    if compression is None:
        return path.open(encoding=encoding)
    return io.TextIOWrapper(pa.input_stream(str(path), compression), encoding=encoding)


def check_line_count(path: Path) -> None:
    """Refuse a huge file before it fills the memory. Only one that looks too long is counted."""
    size = path.stat().st_size
    if size < table.MAX_ROWS:
        return
    with path.open("rb") as file:
        lines = 0
        for block in iter(partial(file.read, 1 << 20), b""):
            lines += block.count(b"\n")
            check_size(str(path), lines - 1)
            if lines * size / file.tell() < table.MAX_ROWS:
                return
