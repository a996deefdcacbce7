"""Typed state, and the flat dict of arrays that it becomes in order to be saved.

A model's state is a dataclass. Each of its fields is stored under its own name, or under the one
that `stored_as` gives it, and has one of these types:

    Type                  Stored as
    an array              name
    bool, int or float    name, as an array of one element
    SparseMatrix          name.data, name.indices, name.indptr and name.shape
    another dataclass     name.field, name_field under stored_as("name_"), field under stored_as("")
    dict[str, T]          name.key, where T is an array, a number or a SparseMatrix
    T | None              nothing, if it is None
"""

from collections.abc import Mapping
from dataclasses import MISSING, Field, field, fields, is_dataclass
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Any, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np

from recbole_dancer.arrays import Array

if TYPE_CHECKING:
    from scipy.sparse import csr_array as SparseMatrix
else:

    class SparseMatrix:
        """Stands for SciPy's `csr_array` in annotations, because SciPy is slow to import."""


State = TypeVar("State")
_STORED_NAME = "stored_name"
_SPARSE_PARTS = ("data", "indices", "indptr", "shape")


def stored_as(name: str, default: Any = MISSING) -> Any:
    """Declare a dataclass field whose name on disk differs from its name in memory."""
    return field(default=default, metadata={_STORED_NAME: name})


def flatten(state: Any, name: str = "") -> dict[str, Array]:
    """Return the arrays that `state` holds, by their stored names. They are not copied."""
    if state is None:
        return {}
    if isinstance(state, np.ndarray):
        return {name: state}
    if isinstance(state, bool | int | float | np.generic):
        return {name: np.array([state])}

    if is_dataclass(state):
        parts = [(_stored_name(part), getattr(state, part.name)) for part in fields(state)]
    elif isinstance(state, Mapping):
        parts = list(state.items())
    else:
        parts = [(part, np.asarray(getattr(state, part))) for part in _SPARSE_PARTS]
    arrays: dict[str, Array] = {}
    for part_name, part in parts:
        arrays |= flatten(part, _join(name, part_name))
    return arrays


def restore(state_type: type[State], arrays: Mapping[str, Array]) -> State:
    """Rebuild a state of this type from what `flatten` returned. The arrays are not copied.

    Raises:
        KeyError: If an array is missing for a field that has no default and cannot be None.
    """
    return _restore(state_type, "", arrays)


def _restore(annotation: Any, name: str, arrays: Mapping[str, Array]) -> Any:
    """Rebuild the value of the annotated type that is stored under `name`."""
    required = _without_none(annotation)
    if required is not annotation and not _is_stored(required, name, arrays):
        return None
    if required in (bool, int, float):
        return required(arrays[name].item())
    if required is SparseMatrix:
        return _restore_sparse_matrix(name, arrays)
    if get_origin(required) is dict:
        return _restore_dict(get_args(required)[1], name, arrays)
    if is_dataclass(required):
        return _restore_dataclass(required, name, arrays)
    return arrays[name]


def _restore_dataclass(state_type: Any, name: str, arrays: Mapping[str, Array]) -> Any:
    """Rebuild a dataclass. A field that is not stored takes its default, if it has one."""
    values = {}
    for part, annotation in _annotated_fields(state_type):
        part_name = _join(name, _stored_name(part))
        has_default = part.default is not MISSING or part.default_factory is not MISSING
        if not has_default or _is_stored(annotation, part_name, arrays):
            values[part.name] = _restore(annotation, part_name, arrays)
    return state_type(**values)


def _restore_dict(value_type: Any, name: str, arrays: Mapping[str, Array]) -> dict[str, Any]:
    """Rebuild a dict from every array whose stored name starts with `name`."""
    prefix = f"{name}." if name else ""
    keys = [stored.removeprefix(prefix) for stored in arrays if stored.startswith(prefix)]
    if value_type is SparseMatrix:
        keys = [key.removesuffix(".indptr") for key in keys if key.endswith(".indptr")]
    return {key: _restore(value_type, prefix + key, arrays) for key in keys}


def _restore_sparse_matrix(name: str, arrays: Mapping[str, Array]) -> SparseMatrix:
    from scipy import sparse

    data, indices, indptr, shape = (arrays[_join(name, part)] for part in _SPARSE_PARTS)
    return sparse.csr_array((data, indices, indptr), tuple(shape))


def _is_stored(annotation: Any, name: str, arrays: Mapping[str, Array]) -> bool:
    """Say whether any array of a value of the annotated type is stored under `name`."""
    required = _without_none(annotation)
    if required is SparseMatrix:
        return _join(name, "indptr") in arrays
    if get_origin(required) is dict:
        return any(stored.startswith(f"{name}.") for stored in arrays)
    if is_dataclass(required):
        return any(
            _is_stored(part_annotation, _join(name, _stored_name(part)), arrays)
            for part, part_annotation in _annotated_fields(required)
        )
    return name in arrays


def _annotated_fields(state_type: Any) -> list[tuple[Field[Any], Any]]:
    """Return each field of a dataclass with its evaluated type annotation."""
    annotations = get_type_hints(state_type)
    return [(part, annotations[part.name]) for part in fields(state_type)]


def _without_none(annotation: Any) -> Any:
    """Return `T` for `T | None`, and any other annotation as it is."""
    if get_origin(annotation) not in (Union, UnionType):
        return annotation
    (required,) = (option for option in get_args(annotation) if option is not NoneType)
    return required


def _stored_name(part: Field[Any]) -> str:
    return part.metadata.get(_STORED_NAME, part.name)


def _join(prefix: str, name: str) -> str:
    """Join two parts of a stored name with a dot, unless the first ends in an underscore."""
    needs_dot = prefix and name and not prefix.endswith("_")
    return f"{prefix}.{name}" if needs_dot else prefix + name
