"""Delta tables, with their rows in the order in which they were written, where that is known."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa

from recbole_dancer.errors import LogError, needing_extra
from recbole_dancer.io.columns.headers import HEADERS, normalized_name
from recbole_dancer.io.columns.request import ColumnRequest
from recbole_dancer.io.formats.frames import read_columns
from recbole_dancer.io.table import Table

if TYPE_CHECKING:
    from deltalake import DeltaTable

# A table that needs no other reader feature than these can be read one file at a time.
_PLAIN_FEATURES = {
    "timestampNtz",
    "deletionVectors",
    "v2Checkpoint",
    "variantType",
    "vacuumProtocolCheck",
}


@dataclass(frozen=True)
class _Commit:
    version: int
    # A compaction, update or deletion copies older rows into new files, in any order.
    has_only_new_rows: bool


_UNKNOWN_COMMIT = _Commit(version=-1, has_only_new_rows=False)


def read_delta(folder: Path, wanted: ColumnRequest) -> Table:
    """Read a Delta table's current rows, in an order that is the same each time."""
    with needing_extra("delta", "A Delta table"):
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError

    files: list[tuple[_Commit, pa.Table]] = []

    def read(names: list[str]) -> pa.Table:
        columns = pa.schema([schema.field(name) for name in names])
        if _has_plain_files(delta):
            files.extend(_read_files(delta, folder, columns))
        else:
            files.append((_UNKNOWN_COMMIT, _scan(delta, columns)))
        return pa.concat_tables([columns.empty_table(), *(rows for _, rows in files)])

    try:
        delta = DeltaTable(folder)
        schema = pa.schema(delta.schema().to_arrow())
        table = read_columns(schema, delta.count(), read, wanted, str(folder))
    except DeltaError as error:
        raise LogError(f"{folder} cannot be read as a Delta table: {error}") from None
    if wanted.is_log:
        _refuse_ratings_in_unknown_order(table, files, folder)
    return table


def _has_plain_files(delta: "DeltaTable") -> bool:
    column_mapping = delta.metadata().configuration.get("delta.columnMapping.mode", "none")
    features = set(delta.protocol().reader_features or ())
    return column_mapping == "none" and features <= _PLAIN_FEATURES


def _scan(delta: "DeltaTable", columns: pa.Schema) -> pa.Table:
    """Read any table. Its rows come in no fixed order, so they are sorted to be repeatable."""
    rows = pa.table(delta.scan(columns.names)).cast(columns)
    flat = [field.name for field in columns if not pa.types.is_nested(field.type)]
    return rows.sort_by([(name, "ascending") for name in flat]) if flat else rows


def _read_files(
    delta: "DeltaTable", folder: Path, columns: pa.Schema
) -> list[tuple[_Commit, pa.Table]]:
    """Return each current file's commit and remaining rows, oldest commit first."""
    import pyarrow.parquet

    commits = _first_commits(folder)
    kept_rows = {
        Path(unquote(vector["filepath"])).name: vector["selection_vector"]
        for vector in pa.table(delta.deletion_vectors()).to_pylist()
    }
    files = []
    actions = pa.table(delta.get_add_actions(flatten=True)).sort_by("path")
    for action in actions.to_pylist():
        path = folder / unquote(action["path"]).removeprefix("file://")
        rows = pyarrow.parquet.read_table(path, schema=columns, partitioning=None)
        for position, field in enumerate(columns):
            if f"partition.{field.name}" in action:
                value = pa.scalar(action[f"partition.{field.name}"], field.type)
                rows = rows.set_column(position, field, pa.repeat(value, len(rows)))
        if path.name in kept_rows:
            is_kept = np.ones(len(rows), bool)
            is_kept[: len(kept_rows[path.name])] = kept_rows[path.name]
            rows = rows.filter(is_kept)
        files.append((commits.get(unquote(action["path"]), _UNKNOWN_COMMIT), rows))
    return sorted(files, key=lambda file: file[0].version)


def _first_commits(folder: Path) -> dict[str, _Commit]:
    """Return the commit that first added each file, as far back as the table's record goes."""
    commits: dict[str, _Commit] = {}
    for record in sorted(folder.glob("_delta_log/*.json")):
        if not record.stem.isdecimal():
            continue
        actions = [json.loads(line) for line in record.read_bytes().splitlines() if line.strip()]
        notes = [action["commitInfo"] for action in actions if "commitInfo" in action]
        about = notes[0] if notes else {}
        condition = about.get("operationParameters", {}).get("predicate", "[]")
        is_overwrite = about.get("operation") == "WRITE" and condition == "[]"
        removes_files = any("remove" in action for action in actions)
        commit = _Commit(int(record.stem), has_only_new_rows=is_overwrite or not removes_files)
        for action in actions:
            if "add" in action:
                commits.setdefault(unquote(action["add"]["path"]), commit)
    return commits


def _refuse_ratings_in_unknown_order(
    table: Table, files: list[tuple[_Commit, pa.Table]], folder: Path
) -> None:
    """Refuse two ratings of one pair if neither their times nor the table say which is later."""
    if not {"user", "item", "rating"} <= table.keys():
        return
    if normalized_name(table["rating"].header or "") in HEADERS["click"]:
        return  # A click outweighs a non-click, whichever came first.
    keys = [role for role in ("user", "item", "time", "clock") if role in table]
    rows = pa.table({role: table[role].values for role in [*keys, "rating"]})
    frame = rows.to_pandas(types_mapper=pd.ArrowDtype)
    frame["file"] = np.repeat(np.arange(len(files)), [len(part) for _, part in files])
    frame = frame.dropna(subset=["user", "item", "rating"])
    frame = frame[frame.duplicated(keys, keep=False)]
    if frame.empty:
        return
    last = frame.groupby(keys, dropna=False)[["rating", "file"]].transform("last")
    versions = np.array([commit.version for commit, _ in files])
    is_in_order = np.array([commit.has_only_new_rows for commit, _ in files])
    is_before_last = (frame["file"] == last["file"]).to_numpy() | (
        versions[frame["file"]] < versions[last["file"]]
    )
    is_settled = is_in_order[last["file"]] & is_before_last
    unsettled = frame[(frame["rating"] != last["rating"]).to_numpy(bool) & ~is_settled]
    if len(unsettled):
        row = unsettled.iloc[0]
        remedy = "times that tell them apart" if "time" in table else "a column of times"
        raise LogError(
            f"{folder}: the user {str(row['user'])!r} gave the item {str(row['item'])!r} different "
            "ratings, and this Delta table does not record which is the latest. Give it "
            f"{remedy}, or keep one rating for each user and item."
        )
