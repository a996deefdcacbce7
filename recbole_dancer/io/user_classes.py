"""A user's own class, given as `file.py:Name`."""

import hashlib
import inspect
import re
import sys
import sysconfig
import traceback
import uuid
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

from recbole_dancer.errors import SettingsError, unknown_name

_REFERENCE = re.compile(r"(.+\.py):(\w+)", re.IGNORECASE)
_MODULE_PREFIX = "_dancer_user_"
_INSTALLED = (
    *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parent),
)


def import_user_class(value: Any) -> Any:
    """The class that `file.py:Name` names. Any other value comes back as it is.

    This runs the file, so it is only for what the caller typed, and never for what was saved.
    """
    if not isinstance(value, str) or ".py" not in value.lower():
        return value
    if not (match := _REFERENCE.fullmatch(value)):
        raise SettingsError(
            f"{value!r} is not of the form my_file.py:MyClass. A loss goes in --debias."
        )
    members = vars(_module(Path(match[1]).expanduser().resolve()))
    classes = {name: member for name, member in members.items() if isinstance(member, type)}
    if match[2] not in classes:
        own = [name for name, each in classes.items() if each.__module__ == members["__name__"]]
        raise unknown_name(f"class in {match[1]}:", match[2], own or classes)
    return classes[match[2]]


def file_in_reference(text: str) -> str | None:
    """The file that `file.py:Name` names, whatever follows."""
    match = _REFERENCE.match(text)
    return match[1] if match else None


def class_reference(cls: type) -> str:
    """How a result names the class: as `file.py:Name`, if it came that way."""
    if cls.__module__.startswith(_MODULE_PREFIX) and cls.__module__ in sys.modules:
        return f"{inspect.getfile(cls)}:{cls.__name__}"
    return cls.__name__


def source_digest(cls: type) -> str:
    """Changes with the class's file and the user's files that it imports; always, without one."""
    sources: dict[str, bytes] = {}

    def add(name: str) -> None:
        module = sys.modules[name]
        sources[name] = Path(inspect.getfile(module)).read_bytes()
        for value in list(vars(module).values()):
            other = inspect.getmodule(value) if callable(value) or inspect.ismodule(value) else None
            file = getattr(other, "__file__", None)
            if other and file and other.__name__ not in sources and not file.startswith(_INSTALLED):
                add(other.__name__)

    try:
        add(cls.__module__)
    except (KeyError, OSError, TypeError):
        return uuid.uuid4().hex
    return hashlib.sha256(b"".join(sources.values())).hexdigest()


def _module(path: Path) -> Any:
    import cloudpickle

    try:
        source = path.read_bytes()
    except OSError as error:
        raise SettingsError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    name = _MODULE_PREFIX + hashlib.sha256(bytes(path) + source).hexdigest()[:16]
    if name not in sys.modules:
        spec = spec_from_file_location(name, path)
        assert spec is not None
        sys.modules[name] = module = module_from_spec(spec)
        try:
            # Not the loader's exec_module, whose cached bytecode can outlive a quick edit.
            exec(compile(source, path, "exec"), vars(module))
        except Exception as error:
            del sys.modules[name]
            message = f"{path} fails on import: {_located(error, path)}"
            if isinstance(error, ModuleNotFoundError):
                message += " Install it, or put its folder on PYTHONPATH."
            raise SettingsError(message) from error
        cloudpickle.register_pickle_by_value(module)  # a worker may not have the file
    return sys.modules[name]


def _located(error: Exception, path: Path) -> str:
    lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
    return f"{type(error).__name__}: {error}" + (f" (line {lines[-1]})." if lines else ".")
