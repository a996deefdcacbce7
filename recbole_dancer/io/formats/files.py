"""Detecting a file's format, unpacking it, and saying why when it cannot be read."""

import codecs
import io
import lzma
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, NamedTuple
from zipfile import BadZipFile, ZipFile

import pyarrow as pa

from recbole_dancer.errors import LogError, SettingsError
from recbole_dancer.io import table
from recbole_dancer.io.columns.request import ColumnRequest
from recbole_dancer.io.formats.arrow import (
    read_arrow_file,
    read_arrow_stream,
    read_orc,
    read_parquet,
)
from recbole_dancer.io.formats.databases import read_database
from recbole_dancer.io.formats.delimited import read_delimited
from recbole_dancer.io.formats.delta import read_delta
from recbole_dancer.io.formats.json_records import read_json
from recbole_dancer.io.formats.workbooks import is_workbook, read_workbook
from recbole_dancer.io.table import Table, check_row_count

STANDARD_INPUT = "-"


class _Format(NamedTuple):
    signature: bytes  # A regular expression for the file's first bytes.
    endings: tuple[str, ...]


_FORMATS = {
    "gzip": _Format(rb"\x1f\x8b", (".gz", ".tgz")),
    "bz2": _Format(rb"BZh[1-9](1AY&SY|\x17rE8P)", (".bz2",)),
    "zstd": _Format(rb"\x28\xb5\x2f\xfd", (".zst",)),
    "lz4": _Format(rb"\x04\x22\x4d\x18", (".lz4",)),
    "xz": _Format(rb"\xfd7zXZ\x00", (".xz", ".lzma")),
    "zip": _Format(rb"PK(\x03\x04|\x05\x06)", (".zip",)),
    "workbook": _Format(rb"\xd0\xcf\x11\xe0", (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")),
    "SQLite": _Format(rb"SQLite format 3\x00", (".db", ".sqlite", ".sqlite3")),
    "Parquet": _Format(rb"PAR1\x15", (".parquet", ".pq")),
    "Arrow": _Format(rb"ARROW1\x00", (".arrow", ".feather")),
    "Arrow stream": _Format(rb"\xff\xff\xff\xff", (".arrows",)),
    "ORC": _Format(rb"ORC.*\x00", (".orc",)),
    "Avro": _Format(rb"Obj\x01", (".avro",)),
    "pickle": _Format(rb"\x80[\x02-\x05]", (".pkl", ".pickle")),
    "archive": _Format(rb".{257}ustar( {2})?\x00|7z\xbc\xaf|Rar!\x1a", (".tar", ".7z", ".rar")),
    "JSON": _Format(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"', (".json", ".jsonl", ".ndjson")),
}
_SIGNATURE_BYTES = 512
_COMPRESSIONS = ("gzip", "bz2", "zstd", "lz4", "xz")
_BINARY_READERS = {
    "workbook": read_workbook,
    "Parquet": read_parquet,
    "Arrow": read_arrow_file,
    "Arrow stream": read_arrow_stream,
    "ORC": read_orc,
}
# The formats that cannot be read from a stream. Each message follows the file's name.
_REFUSALS = {
    "archive": "is an archive. Unpack it first.",
    "SQLite": "is a SQLite database. Save it as a file of its own, and name that.",
    "Avro": "is an Avro file, which cannot be read. Export it as Parquet, CSV or JSON.",
    "pickle": "is a pickle, which is never opened. Export it as Parquet, CSV or JSON.",
}
# Libraries raise these for damaged bytes. ZipFile raises a RuntimeError if the archive is
# encrypted or packed in an unknown way.
_DAMAGE_ERRORS = (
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
_BYTES_READ_TO_REACH_CHECKSUM = 64 << 20


@dataclass(frozen=True)
class TextEncoding:
    """The encoding to read text in, and the option with which the user can name another."""

    name: str
    option: str


def may_hold_tables(path: Path) -> bool:
    """Say whether this file is a database, a workbook or a zip."""
    return _detect_format_of_path(path) in ("SQLite", "workbook", "zip")


def read_file(path: Path, request: ColumnRequest, encoding: TextEncoding) -> Table:
    """Return the requested columns of a file, a Delta table's folder or standard input."""
    is_standard_input = str(path) == STANDARD_INPUT
    name = "Standard input" if is_standard_input else str(path)
    with _damage_as_log_error(name):
        if is_standard_input:
            contents = io.BytesIO(_read_and_keep(sys.stdin.buffer))
            return _read_stream(contents, name, request, encoding)
        if path.is_dir():
            return read_delta(path, request)
        file_format = _detect_format_of_path(path)
        if file_format == "SQLite":
            return read_database(path, request)
        if file_format == "text":
            check_line_count(path)
        with path.open("rb") as file:
            return _read_stream(file, name, request, encoding, tuple(path.suffixes))


@contextmanager
def _damage_as_log_error(name: str) -> Iterator[None]:
    """Convert the errors that libraries raise for a damaged or unreadable file to `LogError`."""
    try:
        yield
    except _DAMAGE_ERRORS as error:
        if isinstance(error, MemoryError):  # Arrow's is an ArrowException too.
            raise
        cause = str(error).strip().removesuffix(".") or "it ends too early"
        raise LogError(
            f"{name} cannot be read: {cause}. Check that it is whole and readable."
        ) from None


@lru_cache(maxsize=1)
def _read_and_keep(stream: IO[bytes]) -> bytes:
    """Read a stream that cannot be rewound, and cache its bytes for a second read of the log."""
    return stream.read()


def _detect_format_of_path(path: Path) -> str:
    """Return the file's format. That of a pipe or an unreadable file comes from its ending."""
    first_bytes = b""
    with suppress(OSError):
        if path.is_file():  # A pipe would lose the bytes that are looked at.
            with path.open("rb") as file:
                first_bytes = file.peek()
    return _detect_format(first_bytes, tuple(path.suffixes))


def _detect_format(first_bytes: bytes, endings: tuple[str, ...]) -> str:
    """Return the format that the first bytes show, else that of the last ending, else "text".

    The ending is consulted so that a damaged file is refused as what it claims to be.
    """
    for name, file_format in _FORMATS.items():
        if re.match(file_format.signature, first_bytes[:_SIGNATURE_BYTES], re.DOTALL):
            return name
    ending = endings[-1].lower() if endings else ""
    for name, file_format in _FORMATS.items():
        if ending in file_format.endings:
            return name
    return "text"


def _read_stream(
    stream: Any,
    name: str,
    request: ColumnRequest,
    encoding: TextEncoding,
    endings: tuple[str, ...] = (),
    is_nested: bool = False,
) -> Table:
    """Read a binary stream in whichever format it has.

    `endings` are those of its name, as in (".csv", ".gz"). `is_nested` says that it comes out of a
    zip or a compressed file.
    """
    buffered = io.BufferedReader(stream)
    try:
        file_format = _detect_format(buffered.peek(), endings)
        if file_format in _REFUSALS:
            raise LogError(f"{name} {_REFUSALS[file_format]}")
        if file_format in _COMPRESSIONS:
            unpacked = _decompress(buffered, file_format)
            return _read_stream(unpacked, name, request, encoding, endings[:-1], is_nested=True)
        if file_format in ("text", "JSON"):
            return _read_text(buffered, file_format, name, request, encoding)
        # The remaining formats are read from their end, which needs a file on disk or a copy.
        is_on_disk = isinstance(stream, io.BufferedReader) and stream.seekable()
        file: IO[bytes] = buffered if is_on_disk else io.BytesIO(buffered.read())
        if file_format == "zip":
            return _read_zip(file, name, request, encoding, is_nested)
        return _BINARY_READERS[file_format](file, request, name)
    except LogError:
        if is_nested:
            # Damage first shows as garbled rows. Reading on lets the checksum name the true cause.
            buffered.read(_BYTES_READ_TO_REACH_CHECKSUM)
        raise


def _decompress(file: IO[bytes], compression: str) -> lzma.LZMAFile | pa.CompressedInputStream:
    if compression == "xz":
        return lzma.LZMAFile(file)
    return pa.CompressedInputStream(file, compression)


def _read_zip(
    file: IO[bytes], name: str, request: ColumnRequest, encoding: TextEncoding, is_nested: bool
) -> Table:
    """Read a table from a zip: either an Excel or OpenDocument workbook, or an archive of files.

    In an archive, `request.query` names the file to read, unless there is only one. An archive that
    `is_nested` in another archive or in a compressed file is refused.
    """
    with ZipFile(file) as archive:
        if is_workbook(archive):
            return read_workbook(file, request, name)
        if is_nested:
            raise LogError(f"{name} {_REFUSALS['archive']}")
        member = _choose_member(archive, request, name)
        member_name = f"{name}/{member}"
        request = replace(request, query=None)  # The query has been used to choose the member.
        endings = tuple(Path(member).suffixes)
        with _damage_as_log_error(member_name), archive.open(member) as stream:
            return _read_stream(stream, member_name, request, encoding, endings, is_nested=True)


def _choose_member(archive: ZipFile, request: ColumnRequest, source: str) -> str:
    """Return the zip's only file, or the one that the query names with or without its folder.

    Folders, notes such as a README, and the files that macOS adds do not count.
    """
    skipped_prefixes = (".", "_", "readme", "license", "licence")
    file_names = {member: member.rpartition("/")[2] for member in archive.namelist()}
    members = [
        member
        for member, file_name in file_names.items()
        if file_name and not file_name.lower().startswith(skipped_prefixes)
    ]
    named_members = [member for member in members if file_names[member] == request.query]
    if len(named_members) == 1:
        return named_members[0]
    return request.choose_table(named_members or members, source, "file")


def _read_text(
    file: IO[bytes], file_format: str, name: str, request: ColumnRequest, encoding: TextEncoding
) -> Table:
    """Decode a stream, and read it as JSON or as delimited text."""
    try:
        "".encode(encoding.name)  # Unlike a lookup, this also refuses codecs such as base64.
    except LookupError:
        raise SettingsError(
            f"Unknown {encoding.option} {encoding.name!r}. Try utf-8 or cp1252."
        ) from None
    is_utf8 = codecs.lookup(encoding.name).name == "utf-8"
    text = io.TextIOWrapper(file, "utf-8-sig" if is_utf8 else encoding.name)
    try:
        if file_format == "JSON":
            return read_json(text, request, name)
        return read_delimited(text, request, name)
    except UnicodeError as error:
        line = _first_undecodable_line(text)
        location = f"{name}, line {line}," if line else name
        option = encoding.option
        raise LogError(
            f"{location} is not {encoding.name} text ({getattr(error, 'reason', error)}). Name the "
            f"right encoding, as in {option} cp1252, {option} latin-1 or {option} utf-16."
        ) from None
    finally:
        text.detach()  # Otherwise it would close the file, which the caller may still read.


def _first_undecodable_line(text: io.TextIOWrapper) -> int | None:
    """Return the first line that cannot be decoded, or None if the text cannot be read again."""
    with suppress(OSError, UnicodeError):
        text.seek(0)
        text.reconfigure(errors="replace")
        for number, line in enumerate(text, start=1):
            if "\N{REPLACEMENT CHARACTER}" in line:
                return number
    return None


def check_line_count(path: Path) -> None:
    """Refuse a text file with too many rows, before reading it fills the memory.

    The count stops as soon as the lines so far suggest that the file is short enough.
    """
    n_bytes = path.stat().st_size
    if n_bytes < table.MAX_ROWS:  # Every row takes at least one byte.
        return
    n_lines = 0
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            n_lines += block.count(b"\n")
            check_row_count(str(path), n_lines - 1)
            projected_lines = n_lines * n_bytes / file.tell()
            if projected_lines < table.MAX_ROWS:
                return
