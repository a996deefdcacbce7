"""The one way in which this package changes RecBole."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any


def wrap(owner: object, name: str, replacement: Callable[..., Any]) -> None:
    """Replace `owner.name`. The replacement gets the original as its first argument."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return replacement(original, *args, **kwargs)

    setattr(owner, name, wrapper)


def run_within(owner: object, name: str, context: Callable[[], AbstractContextManager]) -> None:
    """Make every call of `owner.name` run inside a context."""

    def within(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with context():
            return original(*args, **kwargs)

    wrap(owner, name, within)
