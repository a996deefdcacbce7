"""Reading delimited text, such as CSV, a block of lines at a time.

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
from typing import NamedTuple, TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from recbole_dancer.errors import LogError
from recbole_dancer.io.columns.request import ColumnRequest
from recbole_dancer.io.formats.arrow_memory import reader_of_bytes
from recbole_dancer.io.formats.layout import Layout, find_layout
from recbole_dancer.io.table import Column, Table, check_row_count
from recbole_dancer.io.values.numbers import decimal_mark_of_file

BLOCK_CHARACTERS = 1 << 20
_SAMPLED_LINES = 200
# Every number with so many digits fits the type.
_INT32_DIGITS = 9
_INT64_DIGITS = 18


class _Block(NamedTuple):
    """The parsed rows of a stretch of the file."""

    rows: pa.Table  # It has a column of text for each role.
    line_numbers: Sequence[int]  # The line on which each row starts, from 1.
    next_line: int


def read_delimited(file: TextIO, request: ColumnRequest, source: str) -> Table:
    """Read the requested columns of a text file, finding its layout from its first lines."""
    first_lines = list(islice(file, _SAMPLED_LINES))
    if first_lines and "\0" in first_lines[0]:
        raise LogError(f"{source} is not plain text. If it is UTF-16, pass --encoding utf-16-le.")
    layout = find_layout(first_lines, request, source)
    return read_rows("".join(first_lines[layout.n_skipped_lines :]), file, layout, source)


def read_rows(first_rows: str, file: TextIO, layout: Layout, source: str) -> Table:
    """Read the rows in `first_rows`, which the caller has taken from the file, and all the rest."""
    chunks_by_role: dict[str, list[pa.Array]] = {role: [] for role in layout.positions}
    line_numbers_by_block: list[Sequence[int]] = []
    block_start_rows = [0]
    for block in _parse_blocks(first_rows, file, layout, source):
        for role, chunks in chunks_by_role.items():
            chunks.extend(map(_as_integers_if_lossless, block.rows[role].chunks))
        line_numbers_by_block.append(block.line_numbers)
        block_start_rows.append(block_start_rows[-1] + len(block.rows))
        check_row_count(source, block_start_rows[-1])

    def locate(row: int) -> str:
        block_index = bisect_right(block_start_rows, row) - 1
        line = line_numbers_by_block[block_index][row - block_start_rows[block_index]]
        return f"{source}, line {line}"

    values_by_role = {role: _join_chunks(chunks) for role, chunks in chunks_by_role.items()}
    decimal_mark = "." if layout.is_atomic_file else decimal_mark_of_file(values_by_role)
    return {
        role: Column(
            values,
            label=role,
            locate=locate,
            header=layout.header[layout.positions[role]] if layout.header else None,
            decimal_mark=decimal_mark,
            has_semicolons=layout.separator == ";",
        )
        for role, values in values_by_role.items()
    }


def _parse_blocks(first_rows: str, file: TextIO, layout: Layout, source: str) -> Iterator[_Block]:
    """Yield the file's rows in blocks of whole lines. The first block begins with `first_rows`."""
    line = layout.n_skipped_lines + 1
    text = first_rows + file.read(BLOCK_CHARACTERS) + file.readline()
    while text:
        if not layout.allows_quotes:
            text = text.replace(layout.separator, layout.delimiter)
        block = _try_parse_with_arrow(text, line, layout)
        if block is None:
            block = _parse_with_csv_module(text, file, line, layout, source)
        yield block
        line = block.next_line
        text = file.read(BLOCK_CHARACTERS) + file.readline()


def _as_integers_if_lossless(texts: pa.Array) -> pa.Array:
    """Return the texts as integers if they would print back the same, and else as they are.

    Integers take half the memory, and are quicker to hash.
    """
    if not pc.all(pc.ascii_is_decimal(texts)).as_py():
        return texts
    lengths = pc.binary_length(texts)
    max_digits = pc.max(lengths).as_py()
    has_leading_zero = pc.any(pc.and_(pc.starts_with(texts, "0"), pc.greater(lengths, 1))).as_py()
    if has_leading_zero or max_digits > _INT64_DIGITS:
        return texts
    return texts.cast(pa.int32() if max_digits <= _INT32_DIGITS else pa.int64())


def _join_chunks(chunks: list[pa.Array]) -> pa.ChunkedArray:
    """Join a column's chunks in the narrowest of int32, int64 and text that holds them all."""
    types = {chunk.type for chunk in chunks}
    if pa.string() in types:
        common_type = pa.string()
    elif pa.int64() in types:
        common_type = pa.int64()
    else:
        common_type = pa.int32()
    return pa.chunked_array([chunk.cast(common_type) for chunk in chunks], common_type)


def _try_parse_with_arrow(text: str, first_line: int, layout: Layout) -> _Block | None:
    """Parse a block quickly if each of its lines is one whole row. Otherwise return None."""
    data = text.encode()
    if _would_mislead_arrow(text, data, layout):
        return None
    names = [str(position) for position in layout.positions.values()]
    try:
        rows = pyarrow.csv.read_csv(
            reader_of_bytes(data),
            pyarrow.csv.ReadOptions(
                column_names=[str(position) for position in range(layout.padded_width)],
                block_size=len(data) + 1,
                use_threads=False,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=layout.delimiter, quote_char='"' if layout.allows_quotes else False
            ),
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

    n_lines = _count_character(data, "\n")
    if not text.endswith("\n"):
        n_lines += 1
    is_blank_row = reduce(pc.and_, map(pc.is_null, rows.columns))
    if len(rows) != n_lines or pc.any(is_blank_row).as_py():
        return None
    next_line = first_line + n_lines
    rows = rows.rename_columns(list(layout.positions))
    return _Block(rows, range(first_line, next_line), next_line)


def _would_mislead_arrow(text: str, data: bytes, layout: Layout) -> bool:
    """Say whether Arrow would misread the block without an error. `data` is `text` in UTF-8."""
    if layout.allows_quotes and '"' in text:
        # Arrow lets a quote stay open, and does not see one that follows a space.
        has_open_quote = _count_character(data, '"') % 2 == 1
        if has_open_quote or f'{layout.separator} "' in text:
            return True
    if layout.separator == " ":
        # Arrow would take each surplus space for an empty cell.
        return text.startswith(" ") or "  " in text or " \n" in text or "\n " in text
    return False


def _count_character(data: bytes, character: str) -> int:
    """Count an ASCII character. NumPy does that faster than `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(character)))


def _parse_with_csv_module(
    text: str, rest_of_file: TextIO, first_line: int, layout: Layout, source: str
) -> _Block:
    """Parse any block, skipping its blank rows. Refuse a row with too few or too many fields."""
    cells_by_role: dict[str, list[str | None]] = {role: [] for role in layout.positions}
    line_numbers = array("q")
    next_line = first_line
    for cells, line, line_after in _read_records(text, rest_of_file, first_line, layout, source):
        next_line = line_after
        is_blank = not "".join(cells[: layout.width]).strip()
        if is_blank:
            continue
        if layout.is_atomic_file:
            cells += [""] * (layout.width - len(cells))
        elif len(cells) < layout.width or "".join(cells[layout.padded_width :]).strip():
            raise LogError(
                f"{source}, line {line}: the row has {len(cells)} fields, and needs "
                f"{layout.width}. Mend or remove it. "
                "A value with the separator in it needs double quotes."
            )
        line_numbers.append(line)
        for role, position in layout.positions.items():
            cells_by_role[role].append(cells[position] or None)
    schema = pa.schema([(role, pa.string()) for role in cells_by_role])
    return _Block(pa.table(cells_by_role, schema), line_numbers, next_line)


def _read_records(
    text: str, rest_of_file: TextIO, first_line: int, layout: Layout, source: str
) -> Iterator[tuple[list[str], int, int]]:
    """Yield the cells of each record in `text`, with its line and the line after it.

    A quoted cell may span lines, so the last record may run on into the rest of the file.
    """
    lines = io.StringIO(text).readlines()
    reader = csv.reader(
        chain(lines, rest_of_file),
        delimiter=layout.delimiter,
        quoting=csv.QUOTE_MINIMAL if layout.allows_quotes else csv.QUOTE_NONE,
        skipinitialspace=not layout.is_atomic_file,
        strict=True,
    )
    while reader.line_num < len(lines):
        line = first_line + reader.line_num
        try:
            cells = next(reader)
        except csv.Error as error:
            spans_lines = first_line + reader.line_num > line + 1
            if spans_lines or not layout.is_atomic_file:
                raise LogError(
                    f"{source}, line {line}: a quote is unclosed or misplaced ({error}). "
                    'Close it; a quote inside a quoted value is written twice ("").'
                ) from None
            cells = _split_as_recbole_does(lines[line - first_line], layout)
        yield cells, line, first_line + reader.line_num


def _split_as_recbole_does(line: str, layout: Layout) -> list[str]:
    """Split a line with pandas, which accepts a very long field and text after a closing quote."""
    frame = pd.read_csv(
        io.StringIO(line), sep=layout.delimiter, header=None, dtype=str, na_filter=False
    )
    return frame.iloc[0].tolist()
