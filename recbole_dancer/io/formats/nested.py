"""Treating the fields inside objects and structs as columns, with names such as `product.id`."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from recbole_dancer.io.columns.headers import is_known_header, normalized_name
from recbole_dancer.io.columns.request import ColumnRequest

# A column's name, followed by the keys that lead from its cells to one field.
FieldPath: TypeAlias = tuple[Any, ...]


def dotted_name(path: FieldPath) -> str:
    """Return the header under which a field is offered, such as `product.id`."""
    return ".".join(map(str, path))


def paths_in_objects(objects: Iterable[Any], prefix_path: FieldPath = ()) -> Iterator[FieldPath]:
    """Yield the path of every field that these objects have, each before those inside it."""
    objects_by_key: dict[Any, list[Any]] = {}
    for cell in objects:
        if isinstance(cell, dict):
            for key, value in cell.items():
                inner = objects_by_key.setdefault(key, [])
                if isinstance(value, dict):
                    inner.append(value)
    for key, inner in objects_by_key.items():
        yield (*prefix_path, key)
        yield from paths_in_objects(inner, (*prefix_path, key))


def paths_in_schema(
    fields: Iterable[pa.Field], request: ColumnRequest, prefix_path: FieldPath = ()
) -> Iterator[FieldPath]:
    """Yield the path of every field of an Arrow schema, each before those inside it."""
    for field in fields:
        path = (*prefix_path, field.name)
        yield path
        if pa.types.is_struct(field.type):
            yield from paths_in_schema(field.type, request, path)
        elif pa.types.is_map(field.type) and pa.types.is_string(field.type.key_type):
            # A schema does not list a map's keys, so only those that the user names are offered.
            prefix = dotted_name(path) + "."
            for name in _headers_from_user(request):
                if name.startswith(prefix):
                    yield (*path, name.removeprefix(prefix))


def usable_paths(paths: Sequence[FieldPath], request: ColumnRequest) -> list[FieldPath]:
    """Return those of a source's columns and nested fields that are to make up its header.

    In a log, an object gives way to its fields. In a catalogue it stays whole, as one column of
    categories, unless the ids are inside it.
    """
    column_paths = [path for path in paths if len(path) == 1]
    if len(column_paths) == len(paths) or request.roles_by_position:
        return column_paths
    user_headers = _headers_from_user(request)
    object_paths = {path[:-1] for path in paths}
    column_names = {dotted_name(path) for path in column_paths}
    normalized_column_names = {normalized_name(name) for name in column_names}
    if request.reads_extra_columns:
        expanded_columns = _columns_with_nested_ids(paths, object_paths, request)
    else:
        expanded_columns = {path[0] for path in column_paths}

    def is_usable(path: FieldPath) -> bool:
        """Say whether to offer this path. A column comes before a field with the same name."""
        name = dotted_name(path)
        is_column = len(path) == 1
        if not is_column and name in column_names:
            return False
        if name in user_headers:
            return True
        if path[0] not in expanded_columns:
            return is_column
        if path in object_paths:
            # An object called `rating` is offered, so that it is refused and not passed over.
            return not request.reads_extra_columns and is_known_header(name)
        return is_column or normalized_name(name) not in normalized_column_names

    return [path for path in paths if is_usable(path)]


def _columns_with_nested_ids(
    paths: Sequence[FieldPath], object_paths: set[FieldPath], request: ColumnRequest
) -> set[Any]:
    """Return the columns that have a field of ids, or none if a column holds the ids itself."""
    id_paths = [
        path
        for path in paths
        if path not in object_paths and request.is_header([dotted_name(path)])
    ]
    if any(len(path) == 1 for path in id_paths):
        return set()
    return {path[0] for path in id_paths}


def _headers_from_user(request: ColumnRequest) -> list[str]:
    """Return the distinct headers that the user named, for this source or an earlier one."""
    names = [*request.named_headers.values(), *request.preferred_headers.values()]
    return [name for name in dict.fromkeys(names) if name]


def extract_object_field(cells: Sequence[Any], keys: FieldPath) -> Sequence[Any]:
    """Return the field that `keys` lead to in each dict, or None where a cell lacks it."""
    for key in keys:
        cells = [cell.get(key) if isinstance(cell, dict) else None for cell in cells]
    return cells


def extract_arrow_field(values: pa.ChunkedArray, keys: FieldPath) -> pa.ChunkedArray:
    """Return the field that `keys` lead to in each struct or map, or null where a cell lacks it."""
    for key in keys:
        if pa.types.is_map(values.type):
            values = pc.map_lookup(values, key, "first")
        else:
            values = pc.struct_field(values, [values.type.get_field_index(key)])
    return values
