"""The three ways in which this package changes RecBole. None of them touches pandas or torch."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any


def wrap(owner: object, name: str, replacement: Callable[..., Any]) -> None:
    """Replace the function `owner.name` by one that gets the original as its first argument."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return replacement(original, *args, **kwargs)

    setattr(owner, name, wrapper)


def specialise(base: Any, choose_class: Callable[..., type]) -> None:
    """Let `choose_class` decide which class is instantiated when `base` or a subclass is called.

    It gets the class that was called and the call's arguments, and returns that class or a
    subclass. RecBole picks classes by the model's name alone, and this amends its choice.
    """

    def new(cls: type, *args: Any, **kwargs: Any) -> object:
        return object.__new__(choose_class(cls, *args, **kwargs))

    base.__new__ = staticmethod(new)


def overlay(library: ModuleType, **replaced: Any) -> ModuleType:
    """Return a view of a library with some attributes replaced, for one of RecBole's modules.

    The library itself stays as it is.
    """
    view = ModuleType(library.__name__)
    vars(view).update(replaced, __getattr__=functools.partial(getattr, library))
    return view
