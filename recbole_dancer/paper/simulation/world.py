"""A biased log together with the truth that a real log hides."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from recbole_dancer.arrays import Floats
from recbole_dancer.data.log import Log


@dataclass(frozen=True)
class World:
    """Three logs over the same `user_ids` and `item_ids`."""

    log: Log  # with each row's true propensity, and true births in `release`
    test: Log  # true ratings of uniformly drawn cells; for clicks, uniformly drawn relevant pairs
    sample: Log | None = None  # more ratings of randomly shown items, none of them in `test`
    mean_rating_by_age: Floats | None = None  # over all cells, observed or not; None for clicks

    def write(self, folder: str | Path) -> list[Path]:
        """Write log.csv, test.csv and, if there is a sample, sample.csv. Returns their paths."""
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        paths = []
        for name, log in {"log": self.log, "test": self.test, "sample": self.sample}.items():
            if log is not None:
                paths.append(folder / f"{name}.csv")
                _as_frame(log).to_csv(paths[-1], index=False)
        return paths


def _as_frame(log: Log) -> pd.DataFrame:
    numbers = {
        "rating": log.rating,
        "timestamp": log.time,
        "propensity": log.propensity,
        "release": None if log.release is None else log.release[log.item],
    }
    # `convert_dtypes` makes whole numbers print without a decimal point.
    present = {k: pd.Series(v).convert_dtypes() for k, v in numbers.items() if v is not None}
    return pd.DataFrame({"user": log.user_ids[log.user], "item": log.item_ids[log.item], **present})
