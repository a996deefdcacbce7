"""The package's logger, which also keeps a piece of work's warnings for its result."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from recbole_dancer.errors import without_passwords

# This thread's open recordings, outermost first: each one's messages, and whether it shows them.
_recordings: ContextVar[tuple[tuple[list[str], bool], ...]] = ContextVar("recordings", default=())


class _Logger(logging.LoggerAdapter):
    def log(self, level: int, msg: object, *args: object, **_: Any) -> None:
        """Record a warning whatever the logger's level, and show it once in each piece of work."""
        text = without_passwords(str(msg) % args if args else str(msg))
        recordings = _recordings.get() if level >= logging.WARNING else ()
        if not recordings or (recordings[0][1] and text not in recordings[0][0]):
            self.logger.log(level, "%s", text)
        for messages, _shows in recordings:
            if text not in messages:
                messages.append(text)


logger = _Logger(logging.getLogger("recbole_dancer"))


@contextmanager
def recorded_warnings(show: bool = True) -> Iterator[list[str]]:
    """Yield a list that fills with each distinct warning that the package logs in this thread.

    A worker process passes `show=False` and leaves the showing to its parent.
    """
    messages: list[str] = []
    token = _recordings.set((*_recordings.get(), (messages, show)))
    try:
        yield messages
    finally:
        _recordings.reset(token)


@contextmanager
def muted_warnings() -> Iterator[None]:
    """Neither show nor record the warnings of some side work."""
    token = _recordings.set((([], False),))
    try:
        yield
    finally:
        _recordings.reset(token)
