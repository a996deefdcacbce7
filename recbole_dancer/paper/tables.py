"""From runs to the cells of a table: mean, spread, significance and the published figure."""

import functools
from collections.abc import Callable, Iterator, Mapping
from importlib.resources import files
from typing import NotRequired

import numpy as np
import pandas as pd
from scipy.stats import ttest_1samp
from typing_extensions import TypedDict

from recbole_dancer.evaluation.intervals.estimates import Difference, Estimate, Interval
from recbole_dancer.evaluation.metrics.names import smaller_is_better
from recbole_dancer.experiments.tuning.comparison import Outcome
from recbole_dancer.paper.methods import Method, Run

SIGNIFICANCE = 0.01


class TableCell(TypedDict):
    """One method's figure in one column of a table, beside the published one."""

    method: str
    split: str
    metric: str
    higher_is_better: bool
    mean: float
    std: float | None
    paper: float | None
    p_value: float | None
    marked: bool
    values: list[float]
    interval: NotRequired[Interval | None]  # this and the next are of Tables 3 and 4
    minus_dancer: NotRequired[Difference]


def cells(
    table: int,
    split: str,
    rows: Mapping[str, Outcome[Run]],
    metrics: Mapping[str, str],
    is_rival: Callable[[Method, Method], bool],
    reference: Outcome[Run] | None = None,
) -> Iterator[TableCell]:
    """A method is `marked` if it beats each of its rivals in a paired t-test over the seeds.

    `metrics` goes from the paper's names to the plugin's. With a `reference`, each cell also gets
    its interval over users, and its paired difference from that.
    """

    def estimate(outcome: Outcome[Run], metric: str) -> Estimate:
        return Estimate.mean_of([run.estimates[metric] for run in outcome.runs])

    def values(outcome: Outcome[Run], metric: str) -> np.ndarray:
        return np.array([run.metrics[metric] for run in outcome.runs], dtype=float)

    for name, outcome in rows.items():
        rivals = [other for other in rows.values() if is_rival(outcome.config, other.config)]
        for metric, ours in metrics.items():
            own, sign = values(outcome, metric), 1 if smaller_is_better(ours) else -1
            p_values = [p_of_gain(sign * own, sign * values(rival, metric)) for rival in rivals]
            p_value = np.max(p_values) if p_values else np.nan
            cell: TableCell = {
                "method": name,
                "split": split,
                "metric": metric,
                "higher_is_better": sign < 0,
                "mean": own.mean(),
                "std": own.std(ddof=1) if len(own) > 1 else None,
                "paper": published().get((table, name, split, metric)),
                "p_value": p_value,
                "marked": bool(p_value < SIGNIFICANCE),
                "values": own.tolist(),
            }
            if reference:
                gap, ends = estimate(outcome, metric).minus(estimate(reference, metric))
                cell["interval"] = estimate(outcome, metric).interval()
                cell["minus_dancer"] = {"difference": gap, "interval": ends}
            yield cell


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
