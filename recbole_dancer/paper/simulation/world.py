"""A biased log together with the truth that a real log hides."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.data.log import Log


@dataclass(frozen=True)
class World:
    """Up to three simulated logs over the same `user_ids` and `item_ids`."""

    log: Log  # with each row's true propensity, and true births in `release`
    test: Log  # true ratings of uniformly drawn cells; for clicks, uniformly drawn relevant pairs
    sample: Log | None = None  # more ratings of randomly shown items, none of them in `test`
    mean_rating_by_age: Floats | None = None  # over all cells, observed or not; None for clicks
    mean_rating_by_period: Floats | None = None  # in its place, in a world of weekdays or tenures

    def write(self, folder: str | Path) -> list[Path]:
        """Write log.csv, test.csv and, if there is a sample, sample.csv. Return their paths."""
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        paths = []
        for name, log in {"log": self.log, "test": self.test, "sample": self.sample}.items():
            if log is not None:
                path = folder / f"{name}.csv"
                _as_frame(log).to_csv(path, index=False)
                paths.append(path)
        return paths


def mean_by_age(age: Ints, values: Floats, n_ages: int = 0) -> Floats:
    """Return the mean of the values at each age, for at least `n_ages`. An empty age gets NaN."""
    count = np.bincount(age, minlength=n_ages)
    return np.bincount(age, values, minlength=n_ages) / np.where(count > 0, count, np.nan)


def _as_frame(log: Log) -> pd.DataFrame:
    """Return a log as a table with its ids, and with those numeric columns that it has."""
    columns = {"user": log.user_ids[log.user], "item": log.item_ids[log.item]}
    numbers = {
        "rating": log.rating,
        "timestamp": log.time,
        "propensity": log.propensity,
        "release": None if log.release is None else log.release[log.item],
    }
    for name, values in numbers.items():
        if values is not None:
            columns[name] = pd.Series(values).convert_dtypes()  # whole numbers lose their ".0"
    return pd.DataFrame(columns)
