"""Lists and predictions as a file of CSV, JSON Lines or Parquet, written a block at a time."""

import json
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import IO

import pandas as pd
import pyarrow as pa

from recbole_dancer.errors import OutputError
from recbole_dancer.io.csv_output import write_csv
from recbole_dancer.io.output import whole_file

_TEXTS = ("user", "item", "source", "because", "driver", "title")


def write_blocks(blocks: Iterable[pd.DataFrame], path: Path, overwrite: bool = False) -> None:
    """Write the format that the file's ending names. The file appears whole or not at all."""
    if (ending := path.suffix.lower()) not in (".csv", ".jsonl", ".ndjson", ".parquet", ".pq"):
        raise OutputError(f"--out {path}: the name must end in .csv, .jsonl or .parquet.")
    with whole_file(path, overwrite) as staged:
        if ending in (".parquet", ".pq"):
            return _write_parquet(map(_as_arrow, blocks), staged)
        with staged.open("w", encoding="utf-8", newline="") as file:
            (print_csv if ending == ".csv" else _print_json_lines)(blocks, file)


def print_csv(blocks: Iterable[pd.DataFrame], file: IO[str]) -> None:
    for number, block in enumerate(blocks):
        write_csv(block, file, header=number == 0)


def records_of(frame: pd.DataFrame) -> list[dict[str, object]]:
    """Return the rows in the types of JSON, with None for a missing value."""
    names, rows = list(frame), frame.to_numpy(object).tolist()
    return [{k: v if v == v else None for k, v in zip(names, row, strict=True)} for row in rows]


def _print_json_lines(blocks: Iterable[pd.DataFrame], file: IO[str]) -> None:
    rows = chain.from_iterable(map(records_of, blocks))
    file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def _as_arrow(frame: pd.DataFrame) -> pa.Table:
    """Give the texts their type, which a block without any value could not show."""
    texts = {name: "string" for name in _TEXTS if name in frame}
    return pa.Table.from_pandas(frame.astype(texts), preserve_index=False).replace_schema_metadata()


def _write_parquet(tables: Iterable[pa.Table], path: Path) -> None:
    import pyarrow.parquet

    first = next(tables := iter(tables))
    with pyarrow.parquet.ParquetWriter(path, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)
