"""Progress bars, which appear only where the package's progress messages do."""

import logging
import sys

from tqdm import tqdm

from recbole_dancer.notices import prints_progress_in_notebook

_DELAY_SECONDS = 0.5  # In a terminal, work that ends sooner shows no bar.


def progress_bar(description: str, total: int | None, unit: str) -> tqdm:
    """Return a bar that shows in a notebook, or in a terminal if progress is being logged."""
    disable: bool | None
    if prints_progress_in_notebook():
        stream = sys.stdout
        disable = False
        # A message redraws a bar that is still delayed, and tqdm then never erases it.
        delay = 0.0
    else:
        stream = sys.stderr
        delay = _DELAY_SECONDS
        is_logging_progress = logging.getLogger("recbole_dancer").isEnabledFor(logging.INFO)
        # With None, tqdm leaves the bar out unless the stream is a terminal.
        disable = None if is_logging_progress else True
    return tqdm(
        desc=description,
        total=total,
        unit=unit,
        file=stream,
        leave=False,
        delay=delay,
        disable=disable,
    )
