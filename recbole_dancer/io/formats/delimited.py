"""Delimited text, a block of lines at a time.

Arrow parses a block in which each line is one whole row. Any other block goes through the `csv`
module, which is slower but knows its line. Either way every row's line number is known.
"""

import csv
import io
from array import array
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import chain, islice
from typing import TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from recbole_dancer.errors import LogError
from recbole_dancer.io.columns.request import ColumnRequest
from recbole_dancer.io.formats.arrow_memory import reader_of_bytes
from recbole_dancer.io.formats.layout import Layout, find_layout
from recbole_dancer.io.table import Column, Table, check_size
from recbole_dancer.io.values.numbers import decimal_mark_of_file

BLOCK_CHARACTERS = 1 << 20
_SAMPLE_LINES = 200


def read_delimited(file: TextIO, wanted: ColumnRequest, source: str) -> Table:
    head = list(islice(file, _SAMPLE_LINES))
    if head and "\0" in head[0]:
        raise LogError(f"{source} is not plain text. If it is UTF-16, pass --encoding utf-16-le.")
    layout = find_layout(head, wanted, source)
    return read_rows("".join(head[layout.skip :]), file, layout, source)


def read_rows(text: str, file: TextIO, layout: Layout, source: str) -> Table:
    """The rows in `text`, which follows the header, and in the rest of the file."""
    chunks: dict[str, list[pa.Array]] = {role: [] for role in layout.positions}
    lines: list[Sequence[int]] = []  # of each block's rows
    starts = [0]  # each block's first row
    line = layout.skip + 1
    while text := text + file.read(BLOCK_CHARACTERS) + file.readline():
        if not layout.quoted:
            text = text.replace(layout.separator, layout.delimiter)
        block = _parse_regular(text, layout)
        if block is None:
            block, numbers, line = _parse_irregular(text, file, line, layout, source)
        else:
            numbers, line = range(line, line + len(block)), line + len(block)
        for role, parts in chunks.items():
            parts += map(_compact, block[role].chunks)
        lines.append(numbers)
        starts.append(starts[-1] + len(block))
        check_size(source, starts[-1])
        text = ""

    def locate(row: int) -> str:
        index = bisect_right(starts, row) - 1
        return f"{source}, line {lines[index][row - starts[index]]}"

    headers = {role: layout.header[n] for role, n in layout.positions.items() if layout.header}
    columns = {role: _join(parts) for role, parts in chunks.items()}
    mark = "." if layout.as_recbole else decimal_mark_of_file(columns)
    has_semicolons = layout.separator == ";"
    return {
        role: Column(values, role, locate, headers.get(role), mark, has_semicolons)
        for role, values in columns.items()
    }


def _compact(texts: pa.Array) -> pa.Array:
    """Integers, if they print back as the same text: half the memory, and quicker to hash."""
    if not pc.all(pc.ascii_is_decimal(texts)).as_py():
        return texts
    lengths = pc.binary_length(texts)
    digits = pc.max(lengths).as_py()
    has_leading_zero = pc.any(pc.and_(pc.starts_with(texts, "0"), pc.greater(lengths, 1))).as_py()
    if has_leading_zero or digits > 18:
        return texts
    return texts.cast(pa.int32() if digits <= 9 else pa.int64())


def _join(parts: list[pa.Array]) -> pa.ChunkedArray:
    kinds = {part.type for part in parts}
    widest = next((kind for kind in (pa.string(), pa.int64()) if kind in kinds), pa.int32())
    return pa.chunked_array([part.cast(widest) for part in parts], widest)


def _parse_regular(text: str, layout: Layout) -> pa.Table | None:
    """The block's columns, or None unless its lines are all plain rows."""
    data = text.encode()
    if layout.quoted and '"' in text and (_count(data, '"') % 2 or f'{layout.separator} "' in text):
        return None  # Arrow lets a quote stay open, and does not see one that follows a space
    if layout.separator == " " and (" \n" in text or "  " in text or "\n " in "\n" + text):
        return None
    names = [str(position) for position in layout.positions.values()]
    try:
        block = pyarrow.csv.read_csv(
            reader_of_bytes(data),
            pyarrow.csv.ReadOptions(
                column_names=[str(i) for i in range(layout.padded_width)],
                block_size=len(data) + 1,
                use_threads=False,
            ),
            pyarrow.csv.ParseOptions(delimiter=layout.delimiter, quote_char=layout.quoted and '"'),
            pyarrow.csv.ConvertOptions(
                include_columns=names,
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid:
        return None
    has_blank_row = pc.any(reduce(pc.and_, map(pc.is_null, block.columns))).as_py()
    if has_blank_row or len(block) != _count(data, "\n") + (not text.endswith("\n")):
        return None
    return block.rename_columns(list(layout.positions))


def _count(data: bytes, character: str) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(character)))


def _parse_irregular(
    text: str, rest: TextIO, first_line: int, layout: Layout, source: str
) -> tuple[pa.Table, Sequence[int], int]:
    """The block's columns, each row's line, and the next line to be read."""
    columns: dict[str, list[str | None]] = {role: [] for role in layout.positions}
    numbers = array("q")
    next_line = first_line
    for line, next_line, cells in _records(text, rest, first_line, layout, source):  # noqa: B007
        if not "".join(cells[: layout.width]).strip():
            continue
        if layout.as_recbole:
            cells += [""] * (layout.width - len(cells))
        elif len(cells) < layout.width or "".join(cells[layout.padded_width :]).strip():
            raise LogError(
                f"{source}, line {line}: expected {layout.width} fields, found {len(cells)}. "
                "Mend or remove the row; a value with the separator in it needs double quotes."
            )
        numbers.append(line)
        for role, position in layout.positions.items():
            columns[role].append(cells[position] or None)
    schema = pa.schema([(role, pa.string()) for role in columns])
    return pa.table(columns, schema), numbers, next_line


def _records(
    text: str, rest: TextIO, first_line: int, layout: Layout, source: str
) -> Iterator[tuple[int, int, list[str]]]:
    """Each record's line, the line after it and its cells. The last may run on into `rest`."""
    lines = io.StringIO(text).readlines()
    reader = csv.reader(
        chain(lines, rest),
        delimiter=layout.delimiter,
        quoting=csv.QUOTE_MINIMAL if layout.quoted else csv.QUOTE_NONE,
        skipinitialspace=not layout.as_recbole,
        strict=True,
    )
    while reader.line_num < len(lines):
        line = first_line + reader.line_num
        try:
            cells = next(reader)
        except csv.Error as error:
            if not layout.as_recbole or first_line + reader.line_num > line + 1:
                raise LogError(
                    f"{source}, line {line}: a quote is unclosed or misplaced ({error}). "
                    'Close it; a quote inside a quoted value is written twice ("").'
                ) from None
            cells = _lenient_cells(lines[line - first_line], layout)
        yield line, first_line + reader.line_num, cells


def _lenient_cells(line: str, layout: Layout) -> list[str]:
    """One line that `csv` refuses, for text after a closing quote or a very long field."""
    frame = pd.read_csv(
        io.StringIO(line), sep=layout.delimiter, header=None, dtype=str, na_filter=False
    )
    return frame.iloc[0].tolist()
