"""Importing a user's own class, which is given by a reference of the form `file.py:Name`."""

import hashlib
import inspect
import re
import sys
import sysconfig
import traceback
import uuid
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from recbole_dancer.errors import SettingsError, unknown_name

_REFERENCE = re.compile(r"(?P<file>.+\.py):(?P<name>\w+)", re.IGNORECASE)
_MODULE_PREFIX = "_dancer_user_"
# Files under these folders are not the user's own.
_LIBRARY_FOLDERS = (
    *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parent),
)


def import_user_class(value: Any) -> Any:
    """Return the class that a text of the form `file.py:Name` names. Other values pass through.

    This runs the file, so it is only for what the caller typed, and never for what was saved.
    """
    if not isinstance(value, str) or ".py" not in value.lower():
        return value
    match = _REFERENCE.fullmatch(value)
    if not match:
        raise SettingsError(
            f"{value!r} is not of the form my_file.py:MyClass. A loss goes in --debias."
        )
    module = _import_file(Path(match["file"]).expanduser().resolve())
    classes = {name: member for name, member in vars(module).items() if isinstance(member, type)}
    if match["name"] not in classes:
        defined_here = [name for name, cls in classes.items() if cls.__module__ == module.__name__]
        raise unknown_name(f"class in {match['file']}:", match["name"], defined_here or classes)
    return classes[match["name"]]


def file_in_reference(text: str) -> str | None:
    """Return the file in a text that begins with `file.py:Name`, or None for any other text."""
    match = _REFERENCE.match(text)
    return match["file"] if match else None


def class_reference(cls: type) -> str:
    """Return `file.py:Name` for a class that was imported that way, and else the class's name."""
    if cls.__module__.startswith(_MODULE_PREFIX) and cls.__module__ in sys.modules:
        return f"{inspect.getfile(cls)}:{cls.__name__}"
    return cls.__name__


def source_digest(cls: type) -> str:
    """Return a hash of the class's file, and of the user's own files that it imports.

    A class without a readable file gets a new value each time, so nothing cached is reused for it.
    """
    sources: dict[str, bytes] = {}
    try:
        _collect_sources(cls.__module__, sources)
    except (KeyError, OSError, TypeError):
        return uuid.uuid4().hex
    return hashlib.sha256(b"".join(sources.values())).hexdigest()


def _collect_sources(module_name: str, sources: dict[str, bytes]) -> None:
    """Add the module's source to `sources`, and that of each of the user's modules that it uses."""
    module = sys.modules[module_name]
    sources[module_name] = Path(inspect.getfile(module)).read_bytes()
    for member in list(vars(module).values()):
        if not callable(member) and not inspect.ismodule(member):
            continue
        origin = inspect.getmodule(member)
        if origin is None or origin.__name__ in sources:
            continue
        file = getattr(origin, "__file__", None)
        if file and not file.startswith(_LIBRARY_FOLDERS):
            _collect_sources(origin.__name__, sources)


def _import_file(path: Path) -> ModuleType:
    """Run a Python file as a module. It is run again only if its contents have changed."""
    import cloudpickle

    try:
        source = path.read_bytes()
    except OSError as error:
        raise SettingsError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    name = _MODULE_PREFIX + hashlib.sha256(bytes(path) + source).hexdigest()[:16]
    if name in sys.modules:
        return sys.modules[name]

    spec = spec_from_file_location(name, path)
    assert spec is not None
    module = module_from_spec(spec)
    sys.modules[name] = module
    try:
        # The loader's exec_module caches bytecode, which can outlive a quick edit.
        exec(compile(source, path, "exec"), vars(module))
    except Exception as error:
        del sys.modules[name]
        raise SettingsError(_import_failure_message(error, path)) from error
    cloudpickle.register_pickle_by_value(module)  # A worker process may not have the file.
    return module


def _import_failure_message(error: Exception, path: Path) -> str:
    """Return a message that gives the error, and the line of the user's file that raised it."""
    message = f"{path} fails on import: {type(error).__name__}: {error}"
    frames = traceback.extract_tb(error.__traceback__)
    line_numbers = [frame.lineno for frame in frames if frame.filename == str(path)]
    if line_numbers:
        message += f" (line {line_numbers[-1]})"
    message += "."
    if isinstance(error, ModuleNotFoundError):
        message += " Install it, or put its folder on PYTHONPATH."
    return message
