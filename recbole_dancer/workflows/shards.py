"""Every user's list as Parquet parts, which the workers of a cluster make."""

from pathlib import Path
from typing import Any

import pandas as pd

from recbole_dancer.errors import SettingsError
from recbole_dancer.experiments.tuning.workers import KILLED, Workers
from recbole_dancer.io.output.folders import staged_folder
from recbole_dancer.io.output.tables import write_blocks
from recbole_dancer.notices import muted_warnings
from recbole_dancer.progress import progress_bar
from recbole_dancer.serving.recommender import Recommender

_MOST_USERS, _FEWEST_PARTS = 20_000, 8  # a worker unpacks the model anew for each part


def write_shards(model: Recommender, out: Path, workers: Workers, **options: Any) -> None:
    """Write `out`/part-00000.parquet and so on. The folder appears whole or not at all."""
    for key in ("among", "exclude"):  # a worker may not have these files
        if options.get(key) is not None:
            options[key] = model.rules.named_items(options[key])
    users = model.users
    size = min(_MOST_USERS, len(users) // _FEWEST_PARTS + 1)
    shards = [users[start : start + size] for start in range(0, len(users), size)]
    model.recommend(users[0], **options)  # a mistake or a warning shows here, and not in a worker
    with staged_folder(out) as staging, progress_bar("Lists", len(shards), "part") as bar:
        for number, lists in workers.map_surviving(_lists, (model, options), shards):
            if lists is None:
                raise SettingsError(f"Part {number} of the lists failed. {KILLED}")
            write_blocks([lists], staging / f"part-{number:05}.parquet")
            bar.update()


def _lists(shared: tuple[Recommender, dict[str, Any]], users: list[str]) -> pd.DataFrame:
    with muted_warnings():
        return shared[0].recommend(users, **shared[1])
