"""Keeping the warnings of a piece of work, so that its result can carry them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def recorded_warnings(show: bool = True) -> Iterator[list[str]]:
    """Yields a list that fills with each distinct warning that the package logs meanwhile.

    A worker process passes `show=False` and leaves the showing to its parent.
    """
    messages: list[str] = []
    logger = logging.getLogger("recbole_dancer")
    shown_elsewhere = logger.hasHandlers()

    class Recorder(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.getMessage() not in messages:
                messages.append(record.getMessage())
                if (
                    show and not shown_elsewhere and logging.lastResort
                ):  # adding a handler turns it off
                    logging.lastResort.handle(record)

    recorder = Recorder(logging.WARNING)
    logger.addHandler(recorder)
    try:
        yield messages
    finally:
        logger.removeHandler(recorder)
