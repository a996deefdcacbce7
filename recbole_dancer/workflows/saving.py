"""Running a verb with its output folder claimed, and writing its result there."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from recbole_dancer.io.output.folders import clear_cache, output_folder
from recbole_dancer.workflows.result import Result

VerbResult = TypeVar("VerbResult", bound=Result[Any])


def compute_and_save(
    result_class: type[VerbResult],
    compute: Callable[[Path | None], VerbResult],
    *,
    out: str | Path | None,
    overwrite: bool,
    keep_cache: bool = False,
) -> VerbResult:
    """Call `compute`, and write the result that it returns to the folder `out`.

    The folder is claimed first, so that a clash is reported before the work and not after it.

    Args:
        result_class: The type of the result, which says what files the folder will get.
        compute: Does the work. It is passed the folder, in which it may cache finished fits.
        out: None writes nothing, and an empty text stands for a new folder under runs/.
        overwrite: Whether an earlier result in the folder may be replaced.
        keep_cache: Whether the finished fits stay in the folder, for a later command.
    """
    if out is None:
        return compute(None)
    with output_folder(out or None, result_class.output_files, overwrite) as staging:
        folder = staging.parent
        result = compute(folder)
        result.folder = folder
        result.write(staging)
    if not keep_cache:
        clear_cache(folder)
    return result
