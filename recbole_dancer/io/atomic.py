"""Reading and writing RecBole's atomic files."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recbole_dancer.arrays import Floats, Ints, Texts
from recbole_dancer.data.log import Log
from recbole_dancer.errors import LogError, OutputError
from recbole_dancer.io.formats.delimited import read_rows
from recbole_dancer.io.formats.files import check_line_count
from recbole_dancer.io.formats.layout import Layout
from recbole_dancer.io.table import Column, matches
from recbole_dancer.io.values.numbers import to_numbers, unread_cells
from recbole_dancer.notices import logger

_BATCH = 500_000
# RecBole loads with pandas' defaults, which take these for missing values, quoted or not.
_READ_AS_MISSING = {
    *("NA", "N/A", "n/a", "<NA>", "#NA", "#N/A", "#N/A N/A", "NULL", "null", "None"),
    *("NaN", "-NaN", "nan", "-nan", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"),
}
_PADDING = "[PAD]"


def read_atomic(
    path: Path, columns: Sequence[str], separator: str, encoding: str | None
) -> pd.DataFrame:
    """These `name:type` columns. Only an empty id is missing: `NA` and `null` are ids."""
    check_line_count(path)
    with path.open(encoding=encoding) as file:
        header = file.readline().rstrip("\n").split(separator)
        positions = {name: header.index(name) for name in columns}
        layout = Layout(separator, 1, len(header), len(header), positions, as_recbole=True)
        table = read_rows("", file, layout, str(path))
    converted = {}
    for name in columns:
        converted[name] = _converted(table.pop(name))
        pa.default_memory_pool().release_unused()  # NumPy cannot reuse what Arrow holds on to
    return pd.DataFrame(converted, copy=False)


def categorical(codes: Ints, tokens: Any) -> pd.Categorical:
    """A code of -1 is a missing token."""
    return pd.Categorical.from_codes(codes, pd.Index(tokens, dtype=object))


def _converted(column: Column) -> Any:
    if column.label.endswith(":float"):
        numbers = to_numbers(column)
        if column.is_text and np.isnan(numbers).any():  # pandas writes booleans so
            for word, number in (("false", 0), ("true", 1)):
                numbers[matches(column.values, f"(?i)^{word}$")] = number
        column.refuse(unread_cells(column, numbers) & np.isnan(numbers), "is not a number.")
        return numbers
    if not column.label.endswith(":token"):  # sequences, which RecBole splits
        return pd.Series(column.values.cast(pa.string()).fill_null("").to_pylist(), dtype=object)
    encoded = column.values.dictionary_encode().combine_chunks()
    codes = encoded.indices.fill_null(-1).to_numpy()
    tokens = encoded.dictionary.cast(pa.string())
    if len(pc.utf8_trim_whitespace(tokens).unique()) < len(tokens):
        logger.warning("Some of %s differ only by spaces, and count as two ids.", column.label)
    return categorical(codes, tokens.to_pylist())


def write_atomic(log: Log, path: str | Path) -> None:
    """A `.inter` file in UTF-8, whose numbers read back bit for bit."""
    _warn_of_reserved("user", log.user_ids)
    _warn_of_reserved("item", log.item_ids)
    users, items = _tokens(log.user_ids), _tokens(log.item_ids)
    numbers = {"rating": log.rating, "timestamp": log.time, "propensity": log.propensity}
    numbers["release"] = None if log.release is None else log.release[log.item]
    present = {name: values for name, values in numbers.items() if values is not None}
    header = ["user_id:token", "item_id:token", *(f"{name}:float" for name in present)]
    try:
        with Path(path).open("w", encoding="utf-8", newline="") as file:
            file.write("\t".join(header) + "\n")
            for start in range(0, len(log), _BATCH):
                rows = slice(start, start + _BATCH)
                cells = [users.take(log.user[rows]), items.take(log.item[rows])]
                cells += [_digits(values[rows]) for values in present.values()]
                lines = pc.binary_join_element_wise(*cells, "\t")
                file.write("\n".join(lines.to_pylist()) + "\n")
    except OSError as error:
        raise OutputError(
            f"Cannot write {path}: {error.strerror}. Choose another folder."
        ) from None


def has_standard_header(path: Path) -> bool:
    """Whether its header is one that `write_atomic` gives."""
    numbers = "".join(
        f"(\t{name}:float)?" for name in ("rating", "timestamp", "propensity", "release")
    )
    with path.open("rb") as file:
        return bool(
            re.fullmatch(f"user_id:token\titem_id:token{numbers}\n".encode(), file.readline())
        )


def check_dataset_folder(folder: Path, name: str) -> None:
    if not folder.is_dir():
        raise LogError(
            f"There is no dataset folder {folder}. Point data_path at the folder that holds "
            f"{name}/{name}.inter, or pass a raw log with --log."
        )


def check_header(path: Path, separator: str, encoding: str | None, fields: Sequence[str]) -> None:
    """RecBole would report only a tuple of the wrong length, and pass over one of `fields`."""
    with path.open(encoding=encoding) as file:
        header = file.readline().rstrip("\n")
    for column in header.split(separator):
        if column.count(":") > 1:
            used = re.search(r":[a-z_]+(.)", column)
            raise LogError(
                f"{path}: the columns are separated by {used[1] if used else 'another mark'!r}, "
                f"and field_separator is {separator!r}. Set it, or read the file with --log."
            )
        name = column.partition(":")[0]
        if (meant := name.strip().lower()) in fields and f"{meant}:" not in header:
            raise LogError(
                f"{path}: {name!r} would not be read as the field {meant!r}. Rename it, or name it "
                "with RATING_FIELD or TIME_FIELD."
            )
        if ":" not in column:
            raise LogError(
                f"{path}: the column {column!r} has no type. Write the header as in "
                "user_id:token, rating:float; or read the file with --log."
            )


def _tokens(ids: Texts) -> pa.Array:
    """Quoted as in CSV, where that is needed."""
    texts = pd.Series(ids, dtype=object)
    quoted = '"' + texts.str.replace('"', '""') + '"'
    return pa.array(texts.mask(texts.str.contains(r'["\t\r\n]'), quoted), pa.string())


def _digits(values: Floats) -> pa.Array:
    return pa.array(values, from_pandas=True).cast(pa.string()).fill_null("")


def _warn_of_reserved(role: str, ids: Texts) -> None:
    if reserved := [text for text in ids if text in _READ_AS_MISSING or text == _PADDING]:
        logger.warning(
            "RecBole by itself takes the %s ids %s for missing values or padding, and loses "
            "them. Rename them if other RecBole programs are to read this file.",
            *(role, ", ".join(map(repr, reserved))),
        )
