"""The ways in which this package changes RecBole. None touches pandas or torch."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any


def wrap(owner: object, name: str, replacement: Callable[..., Any]) -> None:
    """Replace `owner.name`. The replacement gets the original as its first argument."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return replacement(original, *args, **kwargs)

    setattr(owner, name, wrapper)


def specialise(base: Any, choose: Callable[..., type]) -> None:
    """RecBole picks classes by the model's name alone, so the choice is amended at construction.

    `choose` gets the class that was called and its arguments, and returns it or a subclass.
    """
    base.__new__ = staticmethod(lambda cls, *a, **k: object.__new__(choose(cls, *a, **k)))


def overlay(library: ModuleType, **replaced: Any) -> ModuleType:
    """A library as one of RecBole's modules is to see it. The library itself stays as it is."""
    view = ModuleType(library.__name__)
    vars(view).update(replaced, __getattr__=functools.partial(getattr, library))
    return view
