"""From runs to the cells of a table: mean, spread, significance and the published figure."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import ttest_1samp

from recbole_dancer.studies.reproduce.contest import Entry

SIGNIFICANCE = 0.01


def cells(
    table: int,
    split: str,
    entries: Mapping[str, Entry],
    metrics: Sequence[str],
    rivals: Mapping[str, Sequence[str]],
) -> Iterator[dict[str, Any]]:
    """A method is `marked` if it beats each of its `rivals` in a paired t-test over the seeds."""

    def values(name: str, metric: str) -> np.ndarray:
        return np.array([run[metric] for run in entries[name].runs], dtype=float)

    for name in entries:
        for metric in metrics:
            own, sign = values(name, metric), -1 if metric.endswith("ACC") else 1
            p_values = [
                p_of_gain(sign * own, sign * values(rival, metric))
                for rival in rivals.get(name, ())
            ]
            p_value = np.max(p_values) if p_values else np.nan
            yield {
                "method": name,
                "split": split,
                "metric": metric,
                "mean": own.mean(),
                "std": own.std(ddof=1) if len(own) > 1 else None,
                "paper": published().get((table, name, split, metric)),
                "p_value": p_value,
                "marked": bool(p_value < SIGNIFICANCE),
                "values": own,
            }


def p_of_gain(loss: np.ndarray, rival_loss: np.ndarray) -> float:
    """The two-sided p-value if `loss` is the lower on average, and otherwise 1.

    A rival that no seed changes has one value. NaN if the differences have no spread to test by.
    """
    gap = loss - rival_loss
    if len(loss) < 2 or np.ptp(gap) == 0:
        return np.nan
    return float(ttest_1samp(gap, 0).pvalue) if gap.mean() < 0 else 1.0


@functools.cache
def published() -> dict[tuple[int, str, str, str], float]:
    with (files(__package__) / "published.csv").open("rb") as file:
        frame = pd.read_csv(file, comment="#", index_col=["table", "method", "split", "metric"])
    return frame["mean"].to_dict()
