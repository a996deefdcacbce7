"""Reading Delta tables, with their rows in the order of writing where that is known."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa

from recbole_dancer.errors import LogError, needing_extra
from recbole_dancer.io.columns.headers import is_header_of
from recbole_dancer.io.columns.request import ColumnRequest
from recbole_dancer.io.formats.arrow import read_columns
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
    """The commit that added a file to the table."""

    version: int
    # A compaction, update or deletion copies older rows into new files, in any order.
    has_only_new_rows: bool


_UNKNOWN_COMMIT = _Commit(version=-1, has_only_new_rows=False)


class _DataFile(NamedTuple):
    """One of the table's current files, without the rows that have since been deleted."""

    commit: _Commit
    rows: pa.Table


def read_delta(folder: Path, request: ColumnRequest) -> Table:
    """Read a Delta table's current rows, in an order that is the same each time."""
    with needing_extra("delta", "A Delta table"):
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError

    files: list[_DataFile] = []

    def fetch(names: list[str]) -> pa.Table:
        """Load these columns, and note in `files` which commit each row came from."""
        columns = pa.schema([schema.field(name) for name in names])
        if _has_plain_files(delta):
            files.extend(_read_files(delta, folder, columns))
        else:
            files.append(_DataFile(_UNKNOWN_COMMIT, _scan(delta, columns)))
        return pa.concat_tables([columns.empty_table(), *(file.rows for file in files)])

    try:
        delta = DeltaTable(folder)
        schema = pa.schema(delta.schema().to_arrow())
        table = read_columns(schema, delta.count(), fetch, request, str(folder))
    except DeltaError as error:
        raise LogError(f"{folder} cannot be read as a Delta table: {error}") from None
    if request.is_log:
        _refuse_ratings_in_unknown_order(table, files, folder)
    return table


def _has_plain_files(delta: "DeltaTable") -> bool:
    """Say whether the table's Parquet files can be read one by one, without the Delta library."""
    column_mapping = delta.metadata().configuration.get("delta.columnMapping.mode", "none")
    features = set(delta.protocol().reader_features or ())
    return column_mapping == "none" and features <= _PLAIN_FEATURES


def _scan(delta: "DeltaTable", columns: pa.Schema) -> pa.Table:
    """Read the rows through the Delta library, sorted because they come in no fixed order."""
    rows = pa.table(delta.scan(columns.names)).cast(columns)
    sortable = [field.name for field in columns if not pa.types.is_nested(field.type)]
    return rows.sort_by([(name, "ascending") for name in sortable]) if sortable else rows


def _read_files(delta: "DeltaTable", folder: Path, columns: pa.Schema) -> list[_DataFile]:
    """Return these columns of each of the table's current files, oldest commit first."""
    import pyarrow.parquet

    commits = _first_commits(folder)
    selection_by_file = {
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
        if path.name in selection_by_file:
            selection = selection_by_file[path.name]  # It may end before the file does.
            is_kept = np.ones(len(rows), bool)
            is_kept[: len(selection)] = selection
            rows = rows.filter(is_kept)
        commit = commits.get(unquote(action["path"]), _UNKNOWN_COMMIT)
        files.append(_DataFile(commit, rows))
    return sorted(files, key=lambda file: file.commit.version)


def _first_commits(folder: Path) -> dict[str, _Commit]:
    """Return the commit that first added each file, as far back as the table's record goes."""
    commits: dict[str, _Commit] = {}
    for record in sorted(folder.glob("_delta_log/*.json")):
        if not record.stem.isdecimal():
            continue
        actions = [json.loads(line) for line in record.read_bytes().splitlines() if line.strip()]
        commit = _Commit(int(record.stem), _adds_only_new_rows(actions))
        for action in actions:
            if "add" in action:
                commits.setdefault(unquote(action["add"]["path"]), commit)
    return commits


def _adds_only_new_rows(actions: list[dict[str, Any]]) -> bool:
    """Say whether a commit with these actions appends rows, or overwrites the whole table."""
    commit_infos = [action["commitInfo"] for action in actions if "commitInfo" in action]
    commit_info = commit_infos[0] if commit_infos else {}
    predicate = commit_info.get("operationParameters", {}).get("predicate", "[]")
    is_whole_write = commit_info.get("operation") == "WRITE" and predicate == "[]"
    removes_files = any("remove" in action for action in actions)
    return is_whole_write or not removes_files


def _refuse_ratings_in_unknown_order(table: Table, files: list[_DataFile], folder: Path) -> None:
    """Refuse two ratings of one pair if neither their times nor the table say which is later."""
    if not {"user", "item", "rating"} <= table.keys():
        return
    if is_header_of("click", table["rating"].header):
        return  # A click outweighs a non-click, whichever came first.
    keys = [role for role in ("user", "item", "time", "clock") if role in table]
    rows = pa.table({role: table[role].values for role in [*keys, "rating"]})
    frame = rows.to_pandas(types_mapper=pd.ArrowDtype)
    frame["file"] = np.repeat(np.arange(len(files)), [len(file.rows) for file in files])
    frame = frame.dropna(subset=["user", "item", "rating"])
    repeats = frame[frame.duplicated(keys, keep=False)]
    if repeats.empty:
        return

    # The last row of each group is the one that would count.
    last = repeats.groupby(keys, dropna=False)[["rating", "file"]].transform("last")
    version_by_file = np.array([file.commit.version for file in files])
    is_file_in_order = np.array([file.commit.has_only_new_rows for file in files])
    is_in_last_file = (repeats["file"] == last["file"]).to_numpy()
    is_in_earlier_commit = version_by_file[repeats["file"]] < version_by_file[last["file"]]
    is_order_known = is_file_in_order[last["file"]] & (is_in_last_file | is_in_earlier_commit)
    differs_from_last = (repeats["rating"] != last["rating"]).to_numpy(bool)
    conflicts = repeats[differs_from_last & ~is_order_known]
    if len(conflicts):
        row = conflicts.iloc[0]
        remedy = "times that tell them apart" if "time" in table else "a column of times"
        raise LogError(
            f"{folder}: the user {str(row['user'])!r} gave the item {str(row['item'])!r} different "
            "ratings, and this Delta table does not record which is the latest. Give it "
            f"{remedy}, or keep one rating for each user and item."
        )
