"""Writing tables of lists and predictions as CSV, JSON Lines or Parquet, a block at a time."""

import csv
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import IO, TYPE_CHECKING

from recbole_dancer.errors import OutputError
from recbole_dancer.io.output.folders import staged_file
from recbole_dancer.notices import logger

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

_PARQUET_ENDINGS = (".parquet", ".pq")
_JSON_LINES_ENDINGS = (".jsonl", ".ndjson")
_TEXT_COLUMNS = ("user", "item", "source", "because", "driver", "title")
# These columns hold text that came from the user's files or code.
_UNTRUSTED_COLUMNS = ["user", "item", "source", "because", "title", "model"]
# A spreadsheet runs a cell that begins with one of these signs. A signed number runs nothing, and
# nor does a dash before letters alone, as they name no cell.
_FORMULA = re.compile(r"\s*(?![-+]\d*\.?\d*\Z|-[a-z]+\Z)[-+=@]")
_CARRIAGE_RETURN = re.compile(r"\r\n?")


def write_blocks(blocks: Iterable["pd.DataFrame"], path: Path, overwrite: bool = False) -> None:
    """Write the frames as one table, in the format of the file's ending, whole or not at all."""
    ending = path.suffix.lower()
    if ending not in (".csv", *_JSON_LINES_ENDINGS, *_PARQUET_ENDINGS):
        raise OutputError(f"The name {str(path)!r} must end in .csv, .jsonl or .parquet.")
    with staged_file(path, overwrite) as staged:
        if ending in _PARQUET_ENDINGS:
            _write_parquet(blocks, staged)
            return
        with staged.open("w", encoding="utf-8", newline="") as file:
            if ending in _JSON_LINES_ENDINGS:
                _print_json_lines(blocks, file)
            else:
                print_csv(blocks, file)


def print_csv(blocks: Iterable["pd.DataFrame"], file: IO[str]) -> None:
    """Write the frames to an open file as one CSV table, with one header."""
    for number, block in enumerate(blocks):
        write_csv(block, file, header=number == 0)


def write_csv(frame: "pd.DataFrame", target: Path | IO[str], header: bool = True) -> None:
    """Write a frame as CSV. An id or title that a spreadsheet would run gets a ' before it."""
    frame = frame.copy(deep=False)
    has_carriage_returns = False
    for name in frame.columns.intersection(_UNTRUSTED_COLUMNS):
        distinct = [str(text) for text in frame[name].dropna().unique()]
        has_carriage_returns |= any("\r" in text for text in distinct)
        formulas = [text for text in distinct if _FORMULA.match(text)]
        if formulas:
            is_formula = frame[name].isin(formulas)
            noun = "reason" if name == "because" else name
            logger.warning(
                "Put ' before %d %ss that read as spreadsheet formulas.", is_formula.sum(), noun
            )
            frame[name] = frame[name].mask(is_formula, "'" + frame[name].astype(str))
    if "timestamp" in frame:
        frame["timestamp"] = frame["timestamp"].convert_dtypes()  # Whole seconds get no ".0".
    # Python would leave a carriage return unquoted, and a spreadsheet would start a row there.
    quoting = csv.QUOTE_NONNUMERIC if has_carriage_returns else csv.QUOTE_MINIMAL
    frame.to_csv(target, index=False, header=header, lineterminator="\n", quoting=quoting)


def ids_by_written_form(ids: Iterable[str]) -> dict[str, str]:
    """Return the ids that change when `write_csv` writes them, by the text that is read back."""
    known_ids = set(ids)
    originals = {}
    for original in known_ids:
        is_formula = _FORMULA.match(original)
        if not is_formula and "\r" not in original:
            continue
        written = _CARRIAGE_RETURN.sub("\n", original)
        if is_formula:
            written = "'" + written
        if written not in known_ids:
            originals[written] = original
    return originals


def frame_to_records(frame: "pd.DataFrame") -> list[dict[str, object]]:
    """Return the rows as dicts in the types of JSON, with None for NaN."""
    names = list(frame.columns)
    return [
        # Only NaN differs from itself. This test is much quicker than `pd.isna`.
        {name: cell if cell == cell else None for name, cell in zip(names, row, strict=True)}
        for row in frame.to_numpy(object).tolist()
    ]


def _print_json_lines(blocks: Iterable["pd.DataFrame"], file: IO[str]) -> None:
    for block in blocks:
        records = frame_to_records(block)
        file.writelines(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def _write_parquet(blocks: Iterable["pd.DataFrame"], path: Path) -> None:
    """Write the frames, of which there must be at least one, as one Parquet file."""
    import pyarrow.parquet

    tables = map(_to_arrow, blocks)
    first_table = next(tables)
    with pyarrow.parquet.ParquetWriter(path, first_table.schema) as writer:
        writer.write_table(first_table)
        for table in tables:
            writer.write_table(table)


def _to_arrow(frame: "pd.DataFrame") -> "pa.Table":
    """Convert a frame to Arrow. Text columns get their type even if all their cells are missing."""
    import pyarrow as pa

    text_types = {name: "string" for name in _TEXT_COLUMNS if name in frame}
    table = pa.Table.from_pandas(frame.astype(text_types), preserve_index=False)
    return table.replace_schema_metadata()
