"""Reading the filled cells of an OpenDocument spreadsheet (.ods).

The format writes a run of empty rows or cells as one element with a count. Libraries expand those
runs, so one stray cell far from the table would cost gigabytes.
"""

import datetime
from collections.abc import Iterator
from typing import IO, TypeAlias
from xml.etree.ElementTree import Element, iterparse

import pandas as pd

_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_TEXT = "{urn:oasis:names:tc:opendocument:xmlns:text:1.0}"
_CALC = "{urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0}"

# A row's number, from 1, and the value of each of its filled cells, by column from 0.
ValueRow: TypeAlias = tuple[int, dict[int, object]]


def read_sheets(content: IO[bytes]) -> dict[str, list[ValueRow]]:
    """Return each sheet's rows that have a filled cell, from the file's `content.xml`."""
    sheets = {}
    rows: list[ValueRow] = []
    row_number = 1
    for _, element in iterparse(content):
        if element.tag == _TABLE + "table-row":
            repeats = int(element.get(_TABLE + "number-rows-repeated", 1))
            cells = dict(_filled_cells(element))
            if cells:
                rows += [(row_number + repeat, cells) for repeat in range(repeats)]
            row_number += repeats
            element.clear()
        elif element.tag == _TABLE + "table":
            sheets[element.get(_TABLE + "name", "")] = rows
            rows = []
            row_number = 1
    return sheets


def _filled_cells(row: Element) -> Iterator[tuple[int, object]]:
    """Yield the column, from 0, and the value of each filled cell of a row."""
    column = 0
    for cell in row:
        repeats = int(cell.get(_TABLE + "number-columns-repeated", 1))
        value = _cell_value(cell)
        if value != "":
            yield from ((column + repeat, value) for repeat in range(repeats))
        column += repeats


def _cell_value(cell: Element) -> object:
    """Return a cell's value as a Python object, or "" if it is empty or holds an error."""
    if cell.get(_CALC + "value-type") == "error":
        return ""
    displayed_text = "\n".join(map(_paragraph_text, cell.findall(_TEXT + "p")))
    match cell.get(_OFFICE + "value-type"):
        case "float" | "percentage" | "currency":
            number = float(cell.attrib[_OFFICE + "value"])
            # A number that is displayed_text as 00042 is an id, and keeps its zeros.
            is_padded = (
                displayed_text.isdecimal()
                and displayed_text.startswith("0")
                and int(displayed_text) == number
            )
            return displayed_text if is_padded else number
        case "date":
            return datetime.datetime.fromisoformat(cell.attrib[_OFFICE + "date-value"])
        case "time":
            return pd.Timedelta(cell.attrib[_OFFICE + "time-value"]).to_pytimedelta()
        case "boolean":
            return cell.attrib[_OFFICE + "boolean-value"].lower() == "true"
    return cell.get(_OFFICE + "string-value", displayed_text)


def _paragraph_text(element: Element) -> str:
    """Return a paragraph's text, in which spaces and line breaks may be elements."""
    if element.tag == _TEXT + "s":
        return " " * int(element.get(_TEXT + "c", 1))
    if element.tag in (_TEXT + "tab", _TEXT + "line-break"):
        return " "
    children = [_paragraph_text(child) + (child.tail or "") for child in element]
    return (element.text or "") + "".join(children)
