"""Progress bars, shown only while the package's logger is set to show progress."""

import logging

from tqdm import tqdm


def progress_bar(description: str, total: int | None, unit: str) -> tqdm:
    shown = logging.getLogger("recbole_dancer").isEnabledFor(logging.INFO)
    # disable=None leaves the bar out where stderr is not a terminal.
    return tqdm(
        desc=description, total=total, unit=unit, leave=False, delay=0.5, disable=not shown or None
    )
