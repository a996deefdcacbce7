"""The filled cells of an OpenDocument spreadsheet (.ods).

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
Cells: TypeAlias = tuple[int, dict[int, object]]


def read_sheets(content: IO[bytes]) -> dict[str, list[Cells]]:
    """Return each sheet's rows that have a filled cell, from the file's `content.xml`."""
    sheets = {}
    rows: list[Cells] = []
    number = 1
    for _, element in iterparse(content):
        if element.tag == _TABLE + "table-row":
            repeats = int(element.get(_TABLE + "number-rows-repeated", 1))
            cells = dict(_filled_cells(element))
            if cells:
                rows += [(number + repeat, cells) for repeat in range(repeats)]
            number += repeats
            element.clear()
        elif element.tag == _TABLE + "table":
            sheets[element.get(_TABLE + "name", "")] = rows
            rows = []
            number = 1
    return sheets


def _filled_cells(row: Element) -> Iterator[tuple[int, object]]:
    column = 0
    for cell in row:
        repeats = int(cell.get(_TABLE + "number-columns-repeated", 1))
        value = _value_of(cell)
        if value != "":
            yield from ((column + repeat, value) for repeat in range(repeats))
        column += repeats


def _value_of(cell: Element) -> object:
    if cell.get(_CALC + "value-type") == "error":
        return ""
    shown = "\n".join(map(_text_of, cell.findall(_TEXT + "p")))
    match cell.get(_OFFICE + "value-type"):
        case "float" | "percentage" | "currency":
            number = float(cell.attrib[_OFFICE + "value"])
            is_padded = shown.isdecimal() and shown.startswith("0") and int(shown) == number
            return shown if is_padded else number
        case "date":
            return datetime.datetime.fromisoformat(cell.attrib[_OFFICE + "date-value"])
        case "time":
            return pd.Timedelta(cell.attrib[_OFFICE + "time-value"]).to_pytimedelta()
        case "boolean":
            return cell.attrib[_OFFICE + "boolean-value"].lower() == "true"
    return cell.get(_OFFICE + "string-value", shown)


def _text_of(element: Element) -> str:
    """Return a paragraph's text, in which spaces and line breaks may be elements."""
    if element.tag == _TEXT + "s":
        return " " * int(element.get(_TEXT + "c", 1))
    if element.tag in (_TEXT + "tab", _TEXT + "line-break"):
        return " "
    return (element.text or "") + "".join(_text_of(part) + (part.tail or "") for part in element)
