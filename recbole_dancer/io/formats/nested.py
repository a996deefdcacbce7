"""Fields inside objects and structs, which serve as columns under names such as `product.id`."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from recbole_dancer.io.columns.headers import is_known_header, normalized_name
from recbole_dancer.io.columns.request import ColumnRequest

# A column's name, followed by the keys that lead from its cells to one field.
FieldPath: TypeAlias = tuple[Any, ...]


def dotted(path: FieldPath) -> str:
    return ".".join(map(str, path))


def paths_in_objects(objects: Iterable[Any], above: FieldPath = ()) -> Iterator[FieldPath]:
    """Yield the path of every field that these objects have, each before those inside it."""
    inner_objects: dict[Any, list[Any]] = {}
    for each in objects:
        if isinstance(each, dict):
            for key, value in each.items():
                inner = inner_objects.setdefault(key, [])
                if isinstance(value, dict):
                    inner.append(value)
    for key, inner in inner_objects.items():
        yield (*above, key)
        yield from paths_in_objects(inner, (*above, key))


def paths_in_schema(
    fields: Iterable[pa.Field], wanted: ColumnRequest, above: FieldPath = ()
) -> Iterator[FieldPath]:
    """Yield the path of every field, each before those inside it."""
    for field in fields:
        path = (*above, field.name)
        yield path
        if pa.types.is_struct(field.type):
            yield from paths_in_schema(field.type, wanted, path)
        elif pa.types.is_map(field.type) and pa.types.is_string(field.type.key_type):
            # A schema does not list a map's keys, so only those that the user names are offered.
            prefix = dotted(path) + "."
            for name in _chosen_names(wanted):
                if name.startswith(prefix):
                    yield (*path, name.removeprefix(prefix))


def usable_paths(paths: Sequence[FieldPath], wanted: ColumnRequest) -> list[FieldPath]:
    """Return the paths that make up the source's header.

    In a log, an object gives way to its fields. In a catalogue it stays whole, as one column of
    categories, unless the ids are inside it.
    """
    columns = [path for path in paths if len(path) == 1]
    if len(columns) == len(paths) or wanted.positions:
        return columns
    chosen = _chosen_names(wanted)
    objects = {path[:-1] for path in paths}
    column_names = {dotted(path) for path in columns}
    if wanted.others:
        opened = _columns_with_ids(paths, objects, wanted)
    else:
        opened = {path[0] for path in columns}
    plain_names = {normalized_name(name) for name in column_names}

    def is_usable(path: FieldPath) -> bool:
        name = dotted(path)
        if len(path) > 1 and name in column_names:
            return False
        if name in chosen:
            return True
        if path[0] not in opened:
            return len(path) == 1
        if path in objects:  # An object called `rating` is refused, and not passed over.
            return not wanted.others and is_known_header(name)
        return len(path) == 1 or normalized_name(name) not in plain_names

    return [path for path in paths if is_usable(path)]


def _columns_with_ids(
    paths: Sequence[FieldPath], objects: set[FieldPath], wanted: ColumnRequest
) -> set[Any]:
    """Return the columns that have a field of ids, or none if a column holds the ids itself."""
    ids = [path for path in paths if path not in objects and wanted.is_header([dotted(path)])]
    if any(len(path) == 1 for path in ids):
        return set()
    return {path[0] for path in ids}


def _chosen_names(wanted: ColumnRequest) -> list[str]:
    names = [*wanted.named.values(), *wanted.preferred.values()]
    return [name for name in dict.fromkeys(names) if name]


def field_of_objects(cells: Sequence[Any], keys: FieldPath) -> Sequence[Any]:
    """Return that field of each cell, or None where a cell lacks it."""
    for key in keys:
        cells = [cell.get(key) if isinstance(cell, dict) else None for cell in cells]
    return cells


def field_of_arrow(values: pa.ChunkedArray, keys: FieldPath) -> pa.ChunkedArray:
    """Return that field of each struct or map, or null where a cell lacks it."""
    for key in keys:
        if pa.types.is_map(values.type):
            values = pc.map_lookup(values, key, "first")
        else:
            values = pc.struct_field(values, [values.type.get_field_index(key)])
    return values
