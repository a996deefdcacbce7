"""`recommend_all`: every user's list as Parquet parts, which the workers of a cluster make."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from recbole_dancer.errors import SettingsError
from recbole_dancer.experiments.tuning.workers import KILLED, Workers
from recbole_dancer.io.output.folders import staged_folder
from recbole_dancer.io.output.tables import write_blocks
from recbole_dancer.notices import muted_warnings
from recbole_dancer.progress import progress_bar
from recbole_dancer.serving.recommender import Recommender

# Parts are large, since a worker unpickles the model anew for each, but enough to share out.
_MAX_USERS_PER_PART = 20_000
_MIN_PARTS = 8


class _Job(NamedTuple):
    """What every worker needs, whichever users it gets."""

    model: Recommender
    list_options: dict[str, Any]  # keywords for `model.recommend`


def write_all_lists(
    model: Recommender, out: Path, workers: Workers, list_options: Mapping[str, Any]
) -> None:
    """Write `out`/part-00000.parquet and so on. The folder appears whole or not at all."""
    model = model.with_text_ids()  # Then every part has the same schema, whichever ids it holds.
    job = _Job(model, dict(list_options))
    for name in ("among", "exclude"):  # These may name files, which a worker may not have.
        if list_options.get(name) is not None:
            job.list_options[name] = model.requests.named_items(list_options[name])

    users = model.users
    part_size = min(_MAX_USERS_PER_PART, len(users) // _MIN_PARTS + 1)
    parts = [users[start : start + part_size] for start in range(0, len(users), part_size)]
    # One list is made here, so that a mistake or a warning shows once, and not in each worker.
    model.recommend(users[0], **job.list_options)

    with staged_folder(out) as staging, progress_bar("Lists", len(parts), "part") as progress:
        for number, lists in workers.map_surviving(_make_lists, job, parts):
            if lists is None:
                raise SettingsError(f"Part {number} of the lists failed. {KILLED}")
            write_blocks([lists], staging / f"part-{number:05}.parquet")
            progress.update()


def _make_lists(job: _Job, users: list[str | int]) -> pd.DataFrame:
    with muted_warnings():
        return job.model.recommend(users, **job.list_options)
