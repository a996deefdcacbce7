"""Reading pandas data frames, and converting the frames of other libraries to Arrow."""

from collections.abc import Hashable
from typing import Any

import pandas as pd
import pyarrow as pa

from recbole_dancer.errors import LogError
from recbole_dancer.io.columns.matching import match_header, match_without_header
from recbole_dancer.io.columns.request import ColumnRequest
from recbole_dancer.io.formats.cells import cells_to_text, series_to_arrow, to_column
from recbole_dancer.io.formats.nested import (
    FieldPath,
    dotted_name,
    extract_arrow_field,
    extract_object_field,
    paths_in_objects,
    paths_in_schema,
    usable_paths,
)
from recbole_dancer.io.table import BATCH_ROWS, EXTRA_PREFIX, Locate, Table, check_row_count

FRAME_NAME = "The data frame"  # Messages call any frame this.


def read_frame(frame: pd.DataFrame, request: ColumnRequest) -> Table:
    """Read the requested columns of a pandas frame. Its named index levels count as columns."""
    check_row_count(FRAME_NAME, len(frame))
    index = frame.index
    frame = _with_index_levels_as_columns(frame)

    def locate(row: int) -> str:
        return f"{FRAME_NAME}, index {index[row]}"

    paths: list[FieldPath] = []
    series_by_name: dict[Hashable, pd.Series] = {}
    for name, series in frame.items():
        series_by_name[name] = series
        paths += [(name,), *_nested_paths(series, name, request)]
    paths = usable_paths(paths, request)

    has_no_header = len(frame) > 0 and list(frame.columns) == list(range(frame.shape[1]))
    if has_no_header and not request.named_headers:
        paths = [(name,) for name in frame.columns]
        first_row = [str(cell) for cell in frame.head(1).astype(object).iloc[0]]
        positions = match_without_header(request, first_row, FRAME_NAME)
    else:
        positions = match_header(request, [dotted_name(path) for path in paths], FRAME_NAME)

    table = {}
    for role, position in positions.items():
        path = paths[position]
        # A position also tells apart columns that share a name.
        series = frame.iloc[:, position] if request.roles_by_position else series_by_name[path[0]]
        values = _field_to_arrow(series, path[1:], role, locate)
        header = dotted_name(path) if isinstance(path[0], str) else None
        table[role] = to_column(values, role, locate, header)
    return table


def _with_index_levels_as_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the frame with a column for each named index level that is not one already."""
    levels = [name for name in frame.index.names if name is not None and name not in frame]
    if not levels:
        return frame
    level_columns = frame.index.to_frame(index=False)[levels]
    return pd.concat([frame.reset_index(drop=True), level_columns], axis=1)


def _nested_paths(series: pd.Series, name: Hashable, request: ColumnRequest) -> list[FieldPath]:
    """Return the paths of the fields inside the structs or dicts of the column `name`."""
    if isinstance(series.dtype, pd.ArrowDtype):
        field = pa.field(str(name), series.dtype.pyarrow_dtype)
        return [(name, *path[1:]) for path in paths_in_schema([field], request) if len(path) > 1]
    if series.dtype == object:
        return list(paths_in_objects(series.to_numpy()[:BATCH_ROWS], (name,)))
    return []


def _field_to_arrow(
    series: pd.Series, keys: FieldPath, role: str, locate: Locate
) -> pa.Array | pa.ChunkedArray:
    """Return the field that `keys` lead to in each cell, or the cells themselves without keys."""
    if not keys:
        return series_to_arrow(series, role, locate)
    if isinstance(series.dtype, pd.ArrowDtype):
        return extract_arrow_field(pa.array(series), keys)
    cells = extract_object_field(series.tolist(), keys)
    return series_to_arrow(pd.Series(cells, dtype=object), role, locate)


def to_arrow_table(frame: Any) -> pa.Table:
    """Return the rows of any frame that offers the Arrow stream interface, such as Polars's."""
    if type(frame).__module__.startswith("polars.dataframe"):
        frame = frame.with_columns(_portable_polars_series(series) for series in frame)
    try:
        return pa.table(frame)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise LogError(f"This {type(frame).__name__} is no table of rows: {error}") from None


def _portable_polars_series(series: Any) -> Any:
    """Return a Polars column in a type that Arrow knows."""
    import polars

    if series.dtype == polars.Object:  # Polars would hand over the objects' addresses.
        role = EXTRA_PREFIX + series.name
        texts = cells_to_text(series.to_list(), role, lambda row: f"{FRAME_NAME}, row {row + 1}")
        return polars.Series(series.name, texts)
    dtype = _portable_polars_type(series.dtype)
    return series if dtype == series.dtype else series.cast(dtype)


def _portable_polars_type(dtype: Any) -> Any:
    """Return a Polars type with text in place of 128-bit integers, which Arrow lacks."""
    import polars

    if isinstance(dtype, polars.Struct):
        return polars.Struct(
            {field.name: _portable_polars_type(field.dtype) for field in dtype.fields}
        )
    if isinstance(dtype, polars.List):
        return polars.List(_portable_polars_type(dtype.inner))
    if isinstance(dtype, polars.Array):
        return polars.Array(_portable_polars_type(dtype.inner), dtype.size)
    return polars.String if str(dtype) in ("Int128", "UInt128") else dtype
