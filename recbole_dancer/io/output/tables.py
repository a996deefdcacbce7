"""Lists and predictions as a file of CSV, JSON Lines or Parquet, written a block at a time."""

import csv
import json
import re
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import IO

import pandas as pd
import pyarrow as pa

from recbole_dancer.errors import OutputError
from recbole_dancer.io.output.folders import staged_file
from recbole_dancer.notices import logger

_TEXTS = ("user", "item", "source", "because", "driver", "title")


def write_blocks(blocks: Iterable[pd.DataFrame], path: Path, overwrite: bool = False) -> None:
    """Write the format that the file's ending names. The file appears whole or not at all."""
    if (ending := path.suffix.lower()) not in (".csv", ".jsonl", ".ndjson", ".parquet", ".pq"):
        raise OutputError(f"--out {path}: the name must end in .csv, .jsonl or .parquet.")
    with staged_file(path, overwrite) as staged:
        if ending in (".parquet", ".pq"):
            return _write_parquet(map(_as_arrow, blocks), staged)
        with staged.open("w", encoding="utf-8", newline="") as file:
            (print_csv if ending == ".csv" else _print_json_lines)(blocks, file)


def print_csv(blocks: Iterable[pd.DataFrame], file: IO[str]) -> None:
    for number, block in enumerate(blocks):
        write_csv(block, file, header=number == 0)


def frame_to_records(frame: pd.DataFrame) -> list[dict[str, object]]:
    """Return the rows in the types of JSON, with None for a missing value."""
    names, rows = list(frame), frame.to_numpy(object).tolist()
    return [{k: v if v == v else None for k, v in zip(names, row, strict=True)} for row in rows]


def _print_json_lines(blocks: Iterable[pd.DataFrame], file: IO[str]) -> None:
    rows = chain.from_iterable(map(frame_to_records, blocks))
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


# A signed number runs nothing, and nor does a dash before letters alone: they name no cell.
_FORMULA = re.compile(r"\s*(?![-+]\d*\.?\d*\Z|-[a-z]+\Z)[-+=@]")
_LINE_END = re.compile(r"\r\n?")


def write_csv(frame: "pd.DataFrame", target: Path | IO[str], header: bool = True) -> None:
    """Ids and titles go out as typed, unless a spreadsheet would run them as a formula."""
    frame, has_return = frame.copy(deep=False), False
    for name in frame.columns.intersection(["user", "item", "source", "because", "title", "model"]):
        distinct = [str(text) for text in frame[name].dropna().unique()]
        has_return |= any("\r" in text for text in distinct)
        if formulas := list(filter(_FORMULA.match, distinct)):
            runs = frame[name].isin(formulas)
            logger.warning(
                "Put ' before %d %ss that read as spreadsheet formulas.",
                runs.sum(),
                name.replace("because", "reason"),
            )
            frame[name] = frame[name].mask(runs, "'" + frame[name].astype(str))
    if "timestamp" in frame:
        frame["timestamp"] = frame["timestamp"].convert_dtypes()  # no ".0" on whole seconds
    # Python would leave a carriage return unquoted, and a spreadsheet would start a row there.
    quoting = csv.QUOTE_NONNUMERIC if has_return else csv.QUOTE_MINIMAL
    frame.to_csv(target, index=False, header=header, lineterminator="\n", quoting=quoting)


def ids_by_written_form(ids: Iterable[str]) -> dict[str, str]:
    """For the ids that `write_csv` alters: from what is read back, to the id."""
    known = set(ids)
    odd = (each for each in known if "\r" in each or _FORMULA.match(each))
    written = {"'" * bool(_FORMULA.match(each)) + _LINE_END.sub("\n", each): each for each in odd}
    return {form: own for form, own in written.items() if form not in known}
