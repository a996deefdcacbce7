"""Reading JSON: an object on each line, an array of objects, or one object that holds the table."""

import json
import re
from array import array
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, TextIO, TypeAlias

import pyarrow as pa

from recbole_dancer.errors import LogError
from recbole_dancer.io.columns.matching import match_header
from recbole_dancer.io.columns.request import ColumnRequest
from recbole_dancer.io.formats.cells import cells_to_text
from recbole_dancer.io.formats.nested import (
    dotted_name,
    extract_object_field,
    paths_in_objects,
    usable_paths,
)
from recbole_dancer.io.table import BATCH_ROWS, Column, NoRowsError, Table, check_row_count

Record: TypeAlias = dict[str, Any]

# Numbers stay as they were written, so that a long id loses no digit.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)
_WHITESPACE = re.compile(r"\s*")
_EXAMPLE_RECORD = '{"user": "7", "item": "12"}'


def read_json(file: TextIO, request: ColumnRequest, source: str) -> Table:
    """Read the requested fields of a JSON file as text. Its first records show which it has."""
    line_numbers = array("q")  # The line on which each record starts, for those read so far.

    def locate(row: int) -> str:
        location = f"{source}, line {line_numbers[row]}"
        nearby_lines = line_numbers[max(row - 1, 0) : row + 2]
        shares_its_line = nearby_lines.count(line_numbers[row]) > 1
        return f"{location}, record {row + 1}" if shares_its_line else location

    def read_records() -> Iterator[Record]:
        for line, value in _unwrap_document(_parse_values(file, source), request):
            line_numbers.append(line)
            if not isinstance(value, dict):
                raise LogError(
                    f"{locate(len(line_numbers) - 1)}: {json.dumps(value)[:60]} is not a JSON "
                    f"object. Write each row as one, as in {_EXAMPLE_RECORD}."
                )
            yield value

    records = read_records()
    batch = list(islice(records, BATCH_ROWS))
    if not batch:
        raise NoRowsError(f"{source} is empty. It needs a JSON object for each row.")
    paths = usable_paths(list(paths_in_objects(batch)), request)
    header = [dotted_name(path) for path in paths]
    positions = match_header(request, header, source)
    chunks_by_role: dict[str, list[pa.Array]] = {role: [] for role in positions}
    while batch:
        check_row_count(source, len(line_numbers))
        first_row = len(line_numbers) - len(batch)
        for role, position in positions.items():
            cells = extract_object_field(batch, paths[position])
            chunks_by_role[role].append(cells_to_text(cells, role, locate, first_row))
        batch = list(islice(records, BATCH_ROWS))
    return {
        role: Column(pa.chunked_array(chunks), role, locate, header=header[positions[role]])
        for role, chunks in chunks_by_role.items()
    }


def _parse_values(file: TextIO, source: str) -> Iterator[tuple[int, Any]]:
    """Yield the line and value of each JSON value. JSON Lines are never held in memory whole."""
    is_json_lines = False
    for number, line in enumerate(file, start=1):
        if line.isspace():
            continue
        if not is_json_lines and line.lstrip().startswith("["):
            yield from _parse_values_in_text(line + file.read(), number, source)
            return
        try:
            value = _DECODER.decode(line)
        except (json.JSONDecodeError, RecursionError):
            if is_json_lines:
                raise LogError(
                    f"{source}, line {number}: {line.strip()[:60]!r} is not a JSON object. "
                    f"Write one on each line, as in {_EXAMPLE_RECORD}."
                ) from None
            yield from _parse_values_in_text(line + file.read(), number, source)
            return
        is_json_lines = True
        yield number, value


def _parse_values_in_text(text: str, first_line: int, source: str) -> Iterator[tuple[int, Any]]:
    """Yield the line and value of each JSON value in a text. An array gives its elements."""

    def skip_whitespace(position: int) -> int:
        match = _WHITESPACE.match(text, position)
        return match.end() if match else position

    line = first_line
    lines_counted_up_to = 0
    is_in_array = False
    position = skip_whitespace(0)
    try:
        while position < len(text) or is_in_array:
            if text.startswith("]" if is_in_array else "[", position):
                is_in_array = not is_in_array
                position = skip_whitespace(position + 1)
                continue
            line += text.count("\n", lines_counted_up_to, position)
            lines_counted_up_to = position
            value, position = _DECODER.raw_decode(text, position)
            yield line, value
            position = skip_whitespace(position)
            if text.startswith(",", position):
                position = skip_whitespace(position + 1)
    except json.JSONDecodeError as error:
        raise LogError(
            f"{source}, line {first_line + error.lineno - 1}, column {error.colno}: the JSON is "
            f"damaged or cut off ({error.msg.removesuffix(' at')}). Mend it, or export it again."
        ) from None
    except RecursionError:
        raise LogError(f"{source}, line {line}: the JSON is nested too deeply to read.") from None


def _unwrap_document(
    values: Iterator[tuple[int, Any]], request: ColumnRequest
) -> Iterator[tuple[int, Any]]:
    """Return a file's numbered values or, if it has just one object, the rows that this holds."""
    first_two = list(islice(values, 2))
    if len(first_two) == 1 and isinstance(first_two[0][1], dict):
        line, document = first_two[0]
        return ((line, row) for row in _rows_of_document(document, request))
    return chain(first_two, values)


def _rows_of_document(document: Record, request: ColumnRequest) -> list[Any]:
    """Return the rows of a table as APIs and pandas write one, or else the object as one row."""
    values = list(document.values())

    # {"columns": ["user", "item"], "data": [[7, 12], ...]}
    if isinstance(document.get("columns"), list) and _is_list_of(list, document.get("data")):
        header = [str(name) for name in document["columns"]]
        return [dict(zip(header, row, strict=False)) for row in document["data"]]

    # {"count": 2, "results": [{"user": 7, "item": 12}, ...]}
    if not request.is_header(list(document)):
        tables = [value for value in values if _is_list_of(dict, value)]
        filled_tables = [table for table in tables if table]
        if len(filled_tables) == 1:
            return filled_tables[0]
        if tables and not filled_tables:
            return []

    # {"user": [7, 8], "item": [12, 13]}
    if _is_list_of(list, values) and len({len(column) for column in values}) == 1:
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]

    # {"user": {"0": 7, "1": 8}, "item": {"0": 12, "1": 13}}
    if values and _is_list_of(dict, values):
        row_labels = dict.fromkeys(chain.from_iterable(values))
        if all(label.isdecimal() for label in row_labels):
            return [
                {name: cells.get(label) for name, cells in document.items()} for label in row_labels
            ]
    return [document]


def _is_list_of(element_type: type, value: object) -> bool:
    return isinstance(value, list) and all(isinstance(element, element_type) for element in value)
