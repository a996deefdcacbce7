"""Opening a file by its format, and saying why when it cannot be opened."""

import codecs
import io
import lzma
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

import pyarrow as pa

from recbole_dancer.errors import LogError, SettingsError
from recbole_dancer.io import table
from recbole_dancer.io.columns.request import ColumnRequest
from recbole_dancer.io.formats.containers import chosen_member
from recbole_dancer.io.formats.databases import SQLITE_FILES, read_database
from recbole_dancer.io.formats.delimited import read_delimited
from recbole_dancer.io.formats.delta import read_delta
from recbole_dancer.io.formats.frames import (
    read_arrow_file,
    read_arrow_stream,
    read_orc,
    read_parquet,
)
from recbole_dancer.io.formats.json_records import read_json
from recbole_dancer.io.formats.workbooks import is_workbook, read_workbook
from recbole_dancer.io.table import Table, check_size

STANDARD_INPUT = "-"

# Each format's first bytes, and its usual endings. An ending counts only if no format's bytes
# match, so that a damaged file is refused as what it claims to be.
_FORMATS: dict[str, tuple[bytes, tuple[str, ...]]] = {
    "gzip": (rb"\x1f\x8b", (".gz", ".tgz")),
    "bz2": (rb"BZh[1-9](1AY&SY|\x17rE8P)", (".bz2",)),
    "zstd": (rb"\x28\xb5\x2f\xfd", (".zst",)),
    "lz4": (rb"\x04\x22\x4d\x18", (".lz4",)),
    "xz": (rb"\xfd7zXZ\x00", (".xz", ".lzma")),
    "zip": (rb"PK(\x03\x04|\x05\x06)", (".zip",)),
    "workbook": (rb"\xd0\xcf\x11\xe0", (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")),
    "SQLite": (rb"SQLite format 3\x00", SQLITE_FILES),
    "Parquet": (rb"PAR1\x15", (".parquet", ".pq")),
    "Arrow": (rb"ARROW1\x00", (".arrow", ".feather")),
    "Arrow stream": (rb"\xff\xff\xff\xff", (".arrows",)),
    "ORC": (rb"ORC.*\x00", (".orc",)),
    "Avro": (rb"Obj\x01", (".avro",)),
    "pickle": (rb"\x80[\x02-\x05]", (".pkl", ".pickle")),
    "archive": (rb".{257}ustar( {2})?\x00|7z\xbc\xaf|Rar!\x1a", (".tar", ".7z", ".rar")),
    "JSON": (rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"', (".json", ".jsonl", ".ndjson")),
}
_COMPRESSIONS = ("gzip", "bz2", "zstd", "lz4", "xz")
_BINARY_READERS = {
    "workbook": read_workbook,
    "Parquet": read_parquet,
    "Arrow": read_arrow_file,
    "Arrow stream": read_arrow_stream,
    "ORC": read_orc,
}
_REFUSALS = {
    "archive": "is an archive. Unpack it first.",
    "SQLite": "is a SQLite database. Save it as a file of its own, and name that.",
    "Avro": "is an Avro file, which cannot be read. Export it as Parquet, CSV or JSON.",
    "pickle": "is a pickle, which is never opened. Export it as Parquet, CSV or JSON.",
}
# What libraries raise for damaged bytes. ZipFile raises a RuntimeError if the archive is encrypted
# or packed in an unknown way.
_DAMAGE = (
    OSError,
    EOFError,
    RuntimeError,
    BadZipFile,
    zlib.error,
    lzma.LZMAError,
    pa.ArrowException,
    UnicodeError,
)
_BLOCK_BYTES = 1 << 20


@dataclass(frozen=True)
class TextEncoding:
    name: str
    option: str  # by which the user can name another


def may_hold_tables(path: Path) -> bool:
    """Say whether this file is a database, a workbook or a zip."""
    return _format_of_path(path) in ("SQLite", "workbook", "zip")


def read_file(path: Path, wanted: ColumnRequest, encoding: TextEncoding) -> Table:
    """Return the wanted columns of a file, a Delta table's folder or standard input."""
    name = "Standard input" if str(path) == STANDARD_INPUT else str(path)
    with _reporting_damage(name):
        if str(path) == STANDARD_INPUT:
            return _read_bytes(io.BytesIO(_contents_of(sys.stdin.buffer)), name, wanted, encoding)
        if path.is_dir():
            return read_delta(path, wanted)
        file_format = _format_of_path(path)
        if file_format == "SQLite":
            return read_database(path, wanted)
        if file_format == "text":
            check_line_count(path)
        with path.open("rb") as file:
            return _read_bytes(file, name, wanted, encoding, tuple(path.suffixes))


@contextmanager
def _reporting_damage(name: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        if isinstance(error, MemoryError):
            raise
        cause = str(error).strip().removesuffix(".") or "it ends too early"
        raise LogError(
            f"{name} cannot be read: {cause}. Check that it is whole and readable."
        ) from None


@lru_cache(maxsize=1)
def _contents_of(stream: IO[bytes]) -> bytes:
    """Read a stream once and keep its bytes, as a verb may read its log twice."""
    return stream.read()


def _format_of_path(path: Path) -> str:
    head = b""
    with suppress(OSError):
        if path.is_file():  # A pipe would lose the bytes that are looked at.
            with path.open("rb") as file:
                head = file.peek()
    return _format_of(head, tuple(path.suffixes))


def _format_of(head: bytes, endings: tuple[str, ...]) -> str:
    ending = endings[-1].lower() if endings else ""
    for name, (signature, _) in _FORMATS.items():
        if re.match(signature, head[:512], re.DOTALL):
            return name
    return next((name for name, (_, usual) in _FORMATS.items() if ending in usual), "text")


def _read_bytes(
    stream: Any,
    name: str,
    wanted: ColumnRequest,
    encoding: TextEncoding,
    endings: tuple[str, ...] = (),
    is_unpacked: bool = False,
) -> Table:
    """Read a stream in whichever format it has. It `is_unpacked` from a zip or a compression."""
    buffered = io.BufferedReader(stream)
    file: IO[bytes] = buffered
    try:
        file_format = _format_of(buffered.peek(), endings)
        if file_format in _REFUSALS:
            raise LogError(f"{name} {_REFUSALS[file_format]}")
        if file_format in _COMPRESSIONS:
            unpacked = _decompressed(file, file_format)
            return _read_bytes(unpacked, name, wanted, encoding, endings[:-1], is_unpacked=True)
        if file_format in ("text", "JSON"):
            return _read_text(file, file_format, name, wanted, encoding)
        # The remaining formats are read from their end, which needs a file on disk or a copy.
        is_on_disk = isinstance(stream, io.BufferedReader) and stream.seekable()
        if not is_on_disk:
            file = io.BytesIO(file.read())
        if file_format == "zip":
            return _read_zip(file, name, wanted, encoding, is_unpacked)
        return _BINARY_READERS[file_format](file, wanted, name)
    except LogError:
        if is_unpacked:
            # Damage first shows as garbled rows. Reading on lets the checksum name the true cause.
            buffered.read(64 * _BLOCK_BYTES)
        raise


def _decompressed(file: IO[bytes], compression: str) -> Any:
    if compression == "xz":
        return lzma.LZMAFile(file)
    return pa.CompressedInputStream(file, compression)


def _read_zip(
    file: IO[bytes], name: str, wanted: ColumnRequest, encoding: TextEncoding, is_unpacked: bool
) -> Table:
    with ZipFile(file) as archive:
        if is_workbook(archive):
            return read_workbook(file, wanted, name)
        if is_unpacked:
            raise LogError(f"{name} {_REFUSALS['archive']}")
        member = chosen_member(archive, wanted, name)
        member_name = f"{name}/{member}"
        request = replace(wanted, query=None)
        endings = tuple(Path(member).suffixes)
        with _reporting_damage(member_name), archive.open(member) as stream:
            return _read_bytes(stream, member_name, request, encoding, endings, is_unpacked=True)


def _read_text(
    file: IO[bytes], file_format: str, name: str, wanted: ColumnRequest, encoding: TextEncoding
) -> Table:
    try:
        "".encode(encoding.name)
    except LookupError:
        raise SettingsError(
            f"Unknown {encoding.option} {encoding.name!r}. Try utf-8 or cp1252."
        ) from None
    is_utf8 = codecs.lookup(encoding.name).name == "utf-8"
    text = io.TextIOWrapper(file, "utf-8-sig" if is_utf8 else encoding.name)
    try:
        if file_format == "JSON":
            return read_json(text, wanted, name)
        return read_delimited(text, wanted, name)
    except UnicodeError as error:
        line = _first_undecodable_line(text)
        place = f"{name}, line {line}," if line else name
        option = encoding.option
        raise LogError(
            f"{place} is not {encoding.name} text ({getattr(error, 'reason', error)}). Name the "
            f"right one, as in {option} cp1252, {option} latin-1 or {option} utf-16."
        ) from None
    finally:
        text.detach()  # Otherwise it would close the file, which the caller may still read.


def _first_undecodable_line(text: io.TextIOWrapper) -> int | None:
    """Read the text again to find that line. Return None if it cannot be read twice."""
    with suppress(OSError, UnicodeError):
        text.seek(0)
        text.reconfigure(errors="replace")
        for number, line in enumerate(text, start=1):
            if "\N{REPLACEMENT CHARACTER}" in line:
                return number
    return None


def check_line_count(path: Path) -> None:
    """Refuse a huge file before it fills the memory. Only one that looks too long is counted."""
    size = path.stat().st_size
    if size < table.MAX_ROWS:
        return
    with path.open("rb") as file:
        lines = 0
        for block in iter(partial(file.read, _BLOCK_BYTES), b""):
            lines += block.count(b"\n")
            check_size(str(path), lines - 1)
            if lines * size / file.tell() < table.MAX_ROWS:
                return
