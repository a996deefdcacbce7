"""Classes by name: the only list of the models, of the losses, or of the estimators."""

import importlib
import pkgutil
from collections.abc import Iterator
from typing import Any, ClassVar, Generic, TypeVar

from recbole_dancer.errors import unknown_name


class Named:
    """A class goes by its own name, unless it sets `name`."""

    name: ClassVar[str]

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        cls.name = vars(cls).get("name", cls.__name__)


Entry = TypeVar("Entry", bound=Named)
Class = TypeVar("Class", bound=type)


class Registry(Generic[Entry]):
    """The modules of `packages` are imported on first use, so a new file needs no other edit."""

    def __init__(self, *packages: str) -> None:
        self._packages = packages
        self._classes: dict[str, Any] = {}

    def add(self, entry: Class) -> Class:
        """A class decorator."""
        if self._classes.setdefault(vars(entry)["name"].lower(), entry) is not entry:
            raise TypeError(f"{entry} has the name of another class.")
        return entry

    def __iter__(self) -> Iterator[type[Entry]]:
        # Within a module, classes are in the order of their definition.
        return iter(sorted(self._complete().values(), key=lambda entry: entry.__module__))

    def find(self, name: str) -> type[Entry] | None:
        return self._complete().get(name.lower())

    def named(self, name: str, key: str) -> type[Entry]:
        """`key` is the setting that gave the name."""
        if (entry := self.find(name)) is None:
            raise unknown_name(key, name, [entry.name for entry in self])
        return entry

    def _complete(self) -> dict[str, Any]:
        for package in self._packages:
            for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
                importlib.import_module(f"{package}.{module.name}")
        self._packages = ()
        return self._classes
