"""Reading and writing RecBole's atomic files, such as `ml-100k.inter`."""

import re
from collections.abc import Sequence
from pathlib import Path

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
from recbole_dancer.io.values.numbers import is_unparsed, parse_numbers
from recbole_dancer.notices import logger

_ROWS_PER_WRITE = 500_000
_ID_HEADERS = ("user_id:token", "item_id:token")
_NUMERIC_FIELDS = ("rating", "timestamp", "propensity", "release")
# RecBole loads with pandas' defaults, which take these for missing values, quoted or not.
# fmt: off
_READ_AS_MISSING = {
    "NA", "N/A", "n/a", "<NA>", "#NA", "#N/A", "#N/A N/A", "NULL", "null", "None",
    "NaN", "-NaN", "nan", "-nan", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN",
}
# fmt: on
_PADDING_TOKEN = "[PAD]"


def read_atomic(
    path: Path, columns: Sequence[str], separator: str, encoding: str | None
) -> pd.DataFrame:
    """Read the columns with these `name:type` headers from an atomic file.

    Only an empty token is missing. Unlike in RecBole, `NA` and `null` are ids.
    """
    check_line_count(path)
    with path.open(encoding=encoding) as file:
        header = file.readline().rstrip("\n").split(separator)
        layout = Layout(
            separator,
            n_skipped_lines=1,
            width=len(header),
            padded_width=len(header),
            positions={name: header.index(name) for name in columns},
            is_atomic_file=True,
        )
        table = read_rows("", file, layout, str(path))
    parsed: dict[str, Floats | pd.Categorical | pd.Series] = {}
    for name in columns:
        parsed[name] = _parse_by_declared_type(table.pop(name))
        pa.default_memory_pool().release_unused()  # NumPy cannot reuse what Arrow holds on to.
    return pd.DataFrame(parsed, copy=False)


def categorical(codes: Ints, tokens: Sequence[str] | Texts) -> pd.Categorical:
    """Return `tokens[codes]` as a pandas categorical. A code of -1 is a missing token."""
    return pd.Categorical.from_codes(codes, pd.Index(tokens, dtype=object))


def _parse_by_declared_type(column: Column) -> Floats | pd.Categorical | pd.Series:
    """Parse a `:float` or `:token` column. A sequence stays text, for RecBole to split."""
    if column.label.endswith(":float"):
        return _parse_floats(column)
    if column.label.endswith(":token"):
        return _parse_tokens(column)
    return pd.Series(column.values.cast(pa.string()).fill_null("").to_pylist(), dtype=object)


def _parse_floats(column: Column) -> Floats:
    """Return the numbers, with NaN for an empty cell. `True` and `False` are 1 and 0."""
    numbers = parse_numbers(column)
    if column.is_text and np.isnan(numbers).any():
        numbers[matches(column.values, "(?i)^false$")] = 0
        numbers[matches(column.values, "(?i)^true$")] = 1
    column.refuse_any(is_unparsed(column, numbers) & np.isnan(numbers), "is not a number.")
    return numbers


def _parse_tokens(column: Column) -> pd.Categorical:
    """Return the tokens exactly as they are written, as RecBole keeps the spaces around them."""
    encoded = column.values.dictionary_encode().combine_chunks()
    codes = encoded.indices.fill_null(-1).to_numpy()
    tokens = encoded.dictionary.cast(pa.string())
    if len(pc.utf8_trim_whitespace(tokens).unique()) < len(tokens):
        logger.warning("Some of %s differ only by spaces, and count as two ids.", column.label)
    return categorical(codes, tokens.to_pylist())


def check_dataset_folder(folder: Path, name: str) -> None:
    """Refuse the folder of the dataset `name` if it does not exist."""
    if not folder.is_dir():
        raise LogError(
            f"There is no dataset folder {folder}. Point data_path at the folder that holds "
            f"{name}/{name}.inter, or pass a raw log with --log."
        )


def check_header(path: Path, separator: str, encoding: str | None, fields: Sequence[str]) -> None:
    """Refuse an atomic file's header if it is malformed, or if it misspells one of `fields`.

    RecBole would report only a tuple of the wrong length, and would ignore the misspelt field.
    """
    with path.open(encoding=encoding) as file:
        header = file.readline().rstrip("\n")
    for column in header.split(separator):
        if column.count(":") > 1:
            after_type = re.search(r":[a-z_]+(.)", column)
            true_separator = after_type[1] if after_type else "another mark"
            raise LogError(
                f"{path}: the columns are separated by {true_separator!r}, "
                f"and field_separator is {separator!r}. Set it, or read the file with --log."
            )
        name = column.partition(":")[0]
        intended_name = name.strip().lower()
        if intended_name in fields and f"{intended_name}:" not in header:
            raise LogError(
                f"{path}: {name!r} would not be read as the field {intended_name!r}. Rename it, "
                "or name it with RATING_FIELD or TIME_FIELD."
            )
        if ":" not in column:
            raise LogError(
                f"{path}: the column {column!r} has no type. Write the header as in "
                "user_id:token, rating:float; or read the file with --log."
            )


def write_atomic(log: Log, path: str | Path) -> None:
    """Write the log as a `.inter` file in UTF-8, whose numbers read back bit for bit."""
    _warn_of_reserved_ids("user", log.user_ids)
    _warn_of_reserved_ids("item", log.item_ids)
    user_tokens = _quoted_where_needed(log.user_ids)
    item_tokens = _quoted_where_needed(log.item_ids)
    release_by_row = None if log.release is None else log.release[log.item]
    arrays = (log.rating, log.time, log.propensity, release_by_row)
    numeric_fields = {
        name: values
        for name, values in zip(_NUMERIC_FIELDS, arrays, strict=True)
        if values is not None
    }
    header = [*_ID_HEADERS, *(f"{name}:float" for name in numeric_fields)]
    try:
        with Path(path).open("w", encoding="utf-8", newline="") as file:
            file.write("\t".join(header) + "\n")
            for start in range(0, len(log), _ROWS_PER_WRITE):
                rows = slice(start, start + _ROWS_PER_WRITE)
                cells = [user_tokens.take(log.user[rows]), item_tokens.take(log.item[rows])]
                cells += [_numbers_as_text(values[rows]) for values in numeric_fields.values()]
                lines = pc.binary_join_element_wise(*cells, "\t")
                file.write("\n".join(lines.to_pylist()) + "\n")
    except OSError as error:
        raise OutputError(
            f"Cannot write {path}: {error.strerror}. Choose another folder."
        ) from None


def has_standard_header(path: Path) -> bool:
    """Say whether the file's header is one that `write_atomic` could have written."""
    optional_headers = "".join(f"(\t{name}:float)?" for name in _NUMERIC_FIELDS)
    pattern = "\t".join(_ID_HEADERS) + optional_headers + "\n"
    with path.open("rb") as file:
        return bool(re.fullmatch(pattern.encode(), file.readline()))


def _quoted_where_needed(ids: Texts) -> pa.Array:
    """Return the ids, quoted as in CSV if they hold a quote, a tab or a line break."""
    texts = pd.Series(ids, dtype=object)
    quoted = '"' + texts.str.replace('"', '""') + '"'
    needs_quotes = texts.str.contains(r'["\t\r\n]')
    return pa.array(texts.mask(needs_quotes, quoted), pa.string())


def _numbers_as_text(numbers: Floats) -> pa.Array:
    """Return each number in the fewest digits that read back exactly. NaN becomes ""."""
    return pa.array(numbers, from_pandas=True).cast(pa.string()).fill_null("")


def _warn_of_reserved_ids(role: str, ids: Texts) -> None:
    """Warn of ids that stock RecBole would read as missing values or as padding."""
    reserved = [text for text in ids if text in _READ_AS_MISSING or text == _PADDING_TOKEN]
    if reserved:
        logger.warning(
            "RecBole by itself takes the %s ids %s for missing values or padding, and loses "
            "them. Rename them if other RecBole programs are to read this file.",
            role,
            ", ".join(map(repr, reserved)),
        )
