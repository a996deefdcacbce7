"""Keeping the warnings of a piece of work, so that its result can carry them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_logger = logging.getLogger("recbole_dancer")
# This thread's open recordings, outermost first: each one's messages, and whether it shows them.
_recordings: ContextVar[tuple[tuple[list[str], bool], ...]] = ContextVar("recordings", default=())


class _Recorder(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        text, recordings = record.getMessage(), _recordings.get()
        is_due = not recordings or (recordings[0][1] and text not in recordings[0][0])
        for messages, _ in recordings:
            if text not in messages:
                messages.append(text)
        # Having any handler turns off the one that Python falls back on.
        has_others = len(_logger.handlers) > 1 or logging.getLogger().hasHandlers()
        if is_due and not has_others and logging.lastResort:
            logging.lastResort.handle(record)


_logger.addHandler(_Recorder(logging.WARNING))


@contextmanager
def recorded_warnings(show: bool = True) -> Iterator[list[str]]:
    """Yields a list that fills with each distinct warning that the package logs in this thread.

    A worker process passes `show=False` and leaves the showing to its parent.
    """
    messages: list[str] = []
    token = _recordings.set((*_recordings.get(), (messages, show)))
    try:
        yield messages
    finally:
        _recordings.reset(token)
