"""From runs to the cells of a table: mean, spread, significance and the published figure."""

import functools
from collections.abc import Callable, Iterator, Mapping
from importlib.resources import files
from typing import NotRequired

import numpy as np
import pandas as pd
from scipy.stats import ttest_1samp
from typing_extensions import TypedDict

from recbole_dancer.arrays import Floats
from recbole_dancer.evaluation.intervals.estimates import Difference, Estimate, Interval
from recbole_dancer.evaluation.metrics.names import smaller_is_better
from recbole_dancer.experiments.tuning.comparison import Outcome
from recbole_dancer.paper.methods import Method, Run

SIGNIFICANCE = 0.01  # as in the paper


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


def table_cells(
    table: int,
    split: str,
    rows: Mapping[str, Outcome[Run]],
    metrics: Mapping[str, str],
    must_beat: Callable[[Method, Method], bool],
    reference: Outcome[Run] | None = None,
) -> Iterator[TableCell]:
    """Yield a table's cell for each row and metric, with the mean and spread over the seeds.

    A method is `marked` if, in a paired t-test over the seeds, it beats every other method for
    which `must_beat(method, other)` holds. `metrics` maps the paper's names to the plugin's. With a
    `reference`, each cell also gets its interval over users, and its paired difference from that.
    """
    for name, outcome in rows.items():
        baselines = [other for other in rows.values() if must_beat(outcome.config, other.config)]
        for metric, plugin_metric in metrics.items():
            higher_is_better = not smaller_is_better(plugin_metric)
            values = _values_by_seed(outcome, metric)
            p_values = [
                _p_value_of_gain(values, _values_by_seed(baseline, metric), higher_is_better)
                for baseline in baselines
            ]
            p_value = np.max(p_values) if p_values else np.nan
            cell: TableCell = {
                "method": name,
                "split": split,
                "metric": metric,
                "higher_is_better": higher_is_better,
                "mean": values.mean(),
                "std": values.std(ddof=1) if len(values) > 1 else None,
                "paper": published_figures().get((table, name, split, metric)),
                "p_value": p_value,
                "marked": bool(p_value < SIGNIFICANCE),
                "values": values.tolist(),
            }
            if reference is not None:
                estimate = _mean_estimate(outcome, metric)
                difference, interval = estimate.minus(_mean_estimate(reference, metric))
                cell["interval"] = estimate.interval()
                cell["minus_dancer"] = {"difference": difference, "interval": interval}
            yield cell


def _values_by_seed(outcome: Outcome[Run], metric: str) -> Floats:
    return np.array([run.metrics[metric] for run in outcome.runs], dtype=float)


def _mean_estimate(outcome: Outcome[Run], metric: str) -> Estimate:
    """Return a metric's estimate, with its resamples of the users, averaged over the seeds."""
    return Estimate.mean_of([run.estimates[metric] for run in outcome.runs])


def _p_value_of_gain(values: Floats, baseline_values: Floats, higher_is_better: bool) -> float:
    """Return the two-sided p-value of a paired t-test if `values` are better, and otherwise 1.

    A baseline that no seed changes has one value. Returns NaN if the differences have no spread.
    """
    gain = values - baseline_values if higher_is_better else baseline_values - values
    if len(values) < 2 or np.ptp(gain) == 0:
        return np.nan
    return float(ttest_1samp(gain, 0).pvalue) if gain.mean() > 0 else 1.0


@functools.cache
def published_figures() -> dict[tuple[int, str, str, str], float]:
    """Return the figures in the paper's tables, by (table, method, split, metric)."""
    with (files(__package__) / "published.csv").open("rb") as file:
        frame = pd.read_csv(file, comment="#", index_col=["table", "method", "split", "metric"])
    return frame["mean"].to_dict()
