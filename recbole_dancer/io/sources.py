"""Opening a source by its kind, and saying why when it cannot be opened."""

import codecs
import io
import os
import sys
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any, TypeAlias
from zipfile import BadZipFile, ZipFile

import pandas as pd
import pyarrow as pa

from recbole_dancer.errors import LogError, SettingsError, without_passwords
from recbole_dancer.io import table
from recbole_dancer.io.columns import Wanted
from recbole_dancer.io.containers import WORKBOOKS, chosen_member, read_workbook
from recbole_dancer.io.databases import SQLITE_FILES, is_url, read_database
from recbole_dancer.io.delimited import read_delimited
from recbole_dancer.io.folders import PartFile, files_at
from recbole_dancer.io.ids import as_id_text
from recbole_dancer.io.records import (
    FRAME,
    read_arrow,
    read_delta,
    read_frame,
    read_json_lines,
    read_parquet,
)
from recbole_dancer.io.table import NoRows, Table, check_size, constant, joined
from recbole_dancer.notices import logger

_COMPRESSION = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_JSON_LINES = {".jsonl", ".ndjson", ".json"}
_PARQUET = (".parquet", ".pq")
_ARCHIVES = (".tar", ".tgz", ".7z", ".xz", ".rar")
STANDARD_INPUT = "-"

# A path, a URL or a frame. Any frame that offers the Arrow stream interface serves too.
Part: TypeAlias = str | Path | pd.DataFrame | pa.Table
Source: TypeAlias = Part | Sequence[Part]


def parts_in(source: Any) -> list[Any]:
    return list(source) if isinstance(source, list | tuple) and source else [source]


def is_frame(given: object) -> bool:
    return isinstance(given, pd.DataFrame) or hasattr(type(given), "__arrow_c_stream__")


def rereadable(source: Any) -> Any:
    """Return the source with each Arrow stream as a table, as a stream can be read only once."""
    if isinstance(source, list | tuple):
        return [*map(rereadable, source)]
    try:
        is_stream = is_frame(source) and not isinstance(source, pd.DataFrame)
        return pa.table(source) if is_stream else source
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise LogError(f"This {type(source).__name__} is no table of rows: {error}") from None


def holds_tables(part: object) -> bool:
    """Say whether this is a source in which a query chooses the rows."""
    kinds = (*SQLITE_FILES, *WORKBOOKS, ".zip")
    return is_url(part) or (isinstance(part, str | Path) and Path(part).suffix.lower() in kinds)


def source_name(source: Source) -> str:
    names = (FRAME if is_frame(part) else without_passwords(str(part)) for part in parts_in(source))
    return ", ".join(names)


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
        own = replace(wanted, quiet=wanted.quiet or bool(tables), has_other_parts=len(parts) > 1)
        try:
            if isinstance(part, PartFile):
                own = own.with_keys(part.keys, fixed)
                columns = _read_file(part.path, own, encoding or "utf-8", option)
            elif isinstance(part, str):
                columns = read_database(part, own)
            else:
                columns = (read_frame if isinstance(part, pd.DataFrame) else read_arrow)(part, own)
            if not len(first := next(iter(columns.values()))):
                raise NoRows(f"{source_name(part)} has a header but no rows. Check the export.")
            keyed = {role: key for role, key in own.keyed.items() if role not in columns}
            tables[number] = columns | {
                r: constant(own.keys[k], r, k, first) for r, k in keyed.items()
            }
        except NoRows:
            if number == len(parts) - 1 and not tables:
                raise
    if len(parts) > 1:
        logger.info("Read %d parts that have rows.", len(tables))
    for role in {"user", "item"} & {*wanted.required}:
        if len({own[role].values.type for own in tables.values()}) > 1:
            tables = {n: own | {role: as_id_text(own[role])} for n, own in tables.items()}
    return joined(list(tables.values()), [source_name(parts[number]) for number in tables])


def _parts_of(source: Source) -> list[Any]:
    parts: list[Any] = []
    for each in parts_in(rereadable(source)):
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
            raise LogError(f"{path} is named twice, and its rows would count twice. Name it once.")
    return parts


def check_exists(source: str | Path) -> None:
    if not (is_url(source) or str(source) == STANDARD_INPUT or Path(source).expanduser().exists()):
        raise LogError(f"{Path(source).expanduser()} does not exist. Check the path.")


def _read_file(path: Path, wanted: Wanted, encoding: str, option: str) -> Table:
    check_exists(path)
    name, kind = str(path), path.suffix.lower()
    try:
        if name == STANDARD_INPUT:
            content = _contents_of(sys.stdin.buffer)
            kind = {b"{": ".jsonl", b"\x1f": ".gz"}.get(content[:1], ".csv")
            return _read_bytes(
                io.BytesIO(content), "Standard input", [kind], wanted, encoding, option
            )
        if path.is_dir():
            return read_delta(path, wanted)
        if kind in SQLITE_FILES:
            return read_database(path, wanted)
        if kind == ".zip":
            with ZipFile(path) as archive:
                member = chosen_member(archive, wanted, name)
                with archive.open(member) as file:
                    own, endings = replace(wanted, query=None), Path(member).suffixes
                    return _read_bytes(file, f"{name}/{member}", endings, own, encoding, option)
        if kind not in (*_COMPRESSION, *_PARQUET, *WORKBOOKS):
            check_line_count(path)
        with path.open("rb") as file:
            return _read_bytes(file, name, path.suffixes, wanted, encoding, option)
    except UnicodeError as error:
        raise LogError(
            f"{path} is not {encoding} text ({getattr(error, 'reason', error)}). Name the right "
            f"one, as in {option} cp1252, {option} latin-1 or {option} utf-16."
        ) from None
    # ZipFile raises a RuntimeError for an archive that is encrypted or packed in an unknown way.
    except (OSError, pa.ArrowException, BadZipFile, zlib.error, RuntimeError) as error:
        raise LogError(
            f"{path} cannot be read: {error}. Check that it is whole and readable."
        ) from None


@lru_cache(maxsize=1)
def _contents_of(stream: IO[bytes]) -> bytes:
    """Read a stream once and keep its bytes, as a verb may read its log twice."""
    return stream.read()


def _read_bytes(
    file: IO[bytes], name: str, endings: list[str], wanted: Wanted, encoding: str, option: str
) -> Table:
    *_, inner, kind = "", "", *map(str.lower, endings)
    if kind in _COMPRESSION:
        file, kind = pa.input_stream(file, _COMPRESSION[kind]), inner
    if kind in (*_ARCHIVES, ".zip"):
        raise LogError(f"{name} is an archive. Unpack it first.")
    if kind in (*_PARQUET, *WORKBOOKS):
        return (read_parquet if kind in _PARQUET else read_workbook)(file, wanted, name)
    try:
        "".encode(encoding)
    except LookupError:
        raise SettingsError(f"Unknown {option} {encoding!r}. Try utf-8 or cp1252.") from None
    text = io.TextIOWrapper(
        file, "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    )
    with text:
        return (read_json_lines if kind in _JSON_LINES else read_delimited)(text, wanted, name)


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
