"""JSON: an object on each line, an array of objects, or one object that holds the table."""

import json
import re
from array import array
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, TextIO, TypeAlias

import pyarrow as pa

from recbole_dancer.errors import LogError
from recbole_dancer.io.columns.request import ColumnRequest
from recbole_dancer.io.formats.cells import cells_to_text
from recbole_dancer.io.formats.frames import BATCH
from recbole_dancer.io.formats.nested import (
    dotted,
    field_of_objects,
    paths_in_objects,
    usable_paths,
)
from recbole_dancer.io.table import Column, NoRowsError, Table, check_size

Record: TypeAlias = dict[str, Any]

# Numbers stay as they were written, so that a long id loses no digit.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)
_SPACE = re.compile(r"\s*")
_EXAMPLE = '{"user": "7", "item": "12"}'


def read_json(file: TextIO, wanted: ColumnRequest, source: str) -> Table:
    lines = array("q")  # on which each record starts

    def locate(row: int) -> str:
        shares_its_line = lines[max(row - 1, 0) : row + 2].count(lines[row]) > 1
        return f"{source}, line {lines[row]}" + (f", record {row + 1}" if shares_its_line else "")

    def records() -> Iterator[Record]:
        for line, value in _rows_in(_values_in(file, source), wanted):
            lines.append(line)
            if not isinstance(value, dict):
                raise LogError(
                    f"{locate(len(lines) - 1)}: {json.dumps(value)[:60]} is not a JSON object. "
                    f"Write each row as one, as in {_EXAMPLE}."
                )
            yield value

    unread = records()
    batch = list(islice(unread, BATCH))
    if not batch:
        raise NoRowsError(f"{source} is empty. It needs a JSON object for each row.")
    paths = usable_paths(list(paths_in_objects(batch)), wanted)
    positions = wanted.in_header([dotted(path) for path in paths], source)
    chunks: dict[str, list[pa.Array]] = {role: [] for role in positions}
    while batch:
        check_size(source, len(lines))
        for role, position in positions.items():
            cells = field_of_objects(batch, paths[position])
            chunks[role].append(cells_to_text(cells, role, locate, len(lines) - len(batch)))
        batch = list(islice(unread, BATCH))
    return {
        role: Column(pa.chunked_array(parts), role, locate, header=dotted(paths[positions[role]]))
        for role, parts in chunks.items()
    }


def _values_in(file: TextIO, source: str) -> Iterator[tuple[int, Any]]:
    """Yield each value and its line. A file of JSON Lines is never held in memory whole."""
    is_json_lines = False
    for number, line in enumerate(file, start=1):
        if line.isspace():
            continue
        if not is_json_lines and line.lstrip().startswith("["):
            yield from _values_in_text(line + file.read(), number, source)
            return
        try:
            value = _DECODER.decode(line)
        except (json.JSONDecodeError, RecursionError):
            if is_json_lines:
                raise LogError(
                    f"{source}, line {number}: {line.strip()[:60]!r} is not a JSON object. "
                    f"Write one on each line, as in {_EXAMPLE}."
                ) from None
            yield from _values_in_text(line + file.read(), number, source)
            return
        is_json_lines = True
        yield number, value


def _values_in_text(text: str, first_line: int, source: str) -> Iterator[tuple[int, Any]]:
    """Yield values that may span lines, each with its line. An array gives its elements."""

    def after_space(position: int) -> int:
        match = _SPACE.match(text, position)
        return match.end() if match else position

    line = first_line
    counted_to = 0
    is_in_array = False
    position = after_space(0)
    try:
        while position < len(text) or is_in_array:
            if text.startswith("]" if is_in_array else "[", position):
                is_in_array = not is_in_array
                position = after_space(position + 1)
                continue
            line += text.count("\n", counted_to, position)
            counted_to = position
            value, position = _DECODER.raw_decode(text, position)
            yield line, value
            position = after_space(position)
            if text.startswith(",", position):
                position = after_space(position + 1)
    except json.JSONDecodeError as error:
        raise LogError(
            f"{source}, line {first_line + error.lineno - 1}, column {error.colno}: the JSON is "
            f"damaged or cut off ({error.msg.removesuffix(' at')}). Mend it, or export it again."
        ) from None
    except RecursionError:
        raise LogError(f"{source}, line {line}: the JSON is nested too deeply to read.") from None


def _rows_in(values: Iterator[tuple[int, Any]], wanted: ColumnRequest) -> Iterator[tuple[int, Any]]:
    """Return these values, or the rows inside them if there is only one and it holds a table."""
    first_two = list(islice(values, 2))
    if len(first_two) == 1 and isinstance(first_two[0][1], dict):
        line, document = first_two[0]
        return ((line, row) for row in _rows_of_document(document, wanted))
    return chain(first_two, values)


def _rows_of_document(document: Record, wanted: ColumnRequest) -> list[Any]:
    """Return the rows of a table as APIs and pandas write one, or else the object as one row."""
    values = list(document.values())
    if isinstance(document.get("columns"), list) and _is_list_of(list, document.get("data")):
        header = [str(name) for name in document["columns"]]
        return [dict(zip(header, row, strict=False)) for row in document["data"]]
    if not wanted.is_header(list(document)):
        tables = [value for value in values if _is_list_of(dict, value)]
        filled = [table for table in tables if table] or tables[:1]
        if len(filled) == 1:
            return filled[0]
    if _is_list_of(list, values) and len({len(column) for column in values}) == 1:
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if values and _is_list_of(dict, values) and all(map(str.isdecimal, chain(*values))):
        labels = dict.fromkeys(chain(*values))
        return [{name: cells.get(label) for name, cells in document.items()} for label in labels]
    return [document]


def _is_list_of(kind: type, value: object) -> bool:
    return isinstance(value, list) and all(isinstance(element, kind) for element in value)
