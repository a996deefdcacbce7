"""Opening a file by its kind, and saying why when it cannot be opened."""

import codecs
import io
import os
from functools import partial
from pathlib import Path
from typing import TextIO

import pandas as pd
import pyarrow as pa

from recbole_dancer.errors import LogError, SettingsError
from recbole_dancer.files import table
from recbole_dancer.files.columns import Wanted
from recbole_dancer.files.delimited import read_delimited
from recbole_dancer.files.records import FRAME, read_frame, read_json_lines, read_parquet
from recbole_dancer.files.table import Table, check_size

_COMPRESSION = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_JSON_LINES = {".jsonl", ".ndjson", ".json"}
_REMEDIES = {
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "is a spreadsheet. Save the sheet as CSV."),
    **dict.fromkeys((".zip", ".tar", ".tgz", ".7z", ".xz"), "is an archive. Unpack it first."),
}


def source_name(source: str | Path | pd.DataFrame) -> str:
    return FRAME if isinstance(source, pd.DataFrame) else str(source)


def read_table(source: str | Path | pd.DataFrame, wanted: Wanted, encoding: str) -> Table:
    """The wanted columns, with at least one row."""
    if isinstance(source, pd.DataFrame):
        columns = read_frame(source, wanted)
    elif not isinstance(source, str | os.PathLike):
        raise LogError(f"Expected a path or a pandas DataFrame, not {type(source).__name__}.")
    else:
        columns = _read_file(Path(source).expanduser(), wanted, encoding)
    if not len(columns["item"]):
        raise LogError(f"{source_name(source)} has a header but no rows. Check the export.")
    return columns


def _read_file(path: Path, wanted: Wanted, encoding: str) -> Table:
    compression = _COMPRESSION.get(path.suffix.lower())
    kind = (path.with_suffix("") if compression else path).suffix.lower()
    try:
        if not path.exists():
            raise LogError(f"{path} does not exist. Check the path.")
        if path.is_dir():
            raise LogError(f"{path} is a folder. Name the file in it.")
        if kind in _REMEDIES:
            raise LogError(f"{path} {_REMEDIES[kind]}")
        if kind in (".parquet", ".pq"):
            return read_parquet(path, wanted)
        if compression is None:
            check_line_count(path)
        with _open_text(path, compression, encoding) as file:
            read = read_json_lines if kind in _JSON_LINES else read_delimited
            return read(file, wanted, str(path))
    except UnicodeError as error:
        raise LogError(
            f"{path} is not {encoding} text ({getattr(error, 'reason', error)}). Name the right "
            "one, as in --encoding cp1252, --encoding latin-1 or --encoding utf-16."
        ) from None
    except (OSError, pa.ArrowException) as error:
        raise LogError(
            f"{path} cannot be read: {error}. Check that it is whole and readable."
        ) from None


def _open_text(path: Path, compression: str | None, encoding: str) -> TextIO:
    try:
        "".encode(encoding)
    except LookupError:
        raise SettingsError(f"Unknown --encoding {encoding!r}. Try utf-8 or cp1252.") from None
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
